#!/usr/bin/env bash
# usage: test.sh quick|long
#
# Runs one tier of the tests, and ends with their counts. Use it through `make test` and `make test-long`.
# A step that fails does not stop the others, so that one run shows everything that is wrong.
set -euo pipefail
cd "$(dirname "$0")/.."

# The tiers, as nextest's filter expressions. The long tier is whatever the quick one leaves, so no test is in neither.
readonly SLOW_BINARIES='binary_id(/^simuboost::(architectures|cluster|live)$/)'
readonly SLOW_MODULES='test(/^(cached_boot|disk_guests|effects|events|exports|failures|hosts|manual|packages|versions|released::runs)::/)'
readonly SLOW_TESTS='test(/(^|::)nested::|^keeping::kills_|^exactness::(a_guest_|freed_)|^host_view::a_guest_with/)'
readonly SLOW="$SLOW_BINARIES | (binary_id(simuboost::cli) & $SLOW_MODULES) | $SLOW_TESTS"
# A few tests from the slow binaries and modules, so that the quick tier also interrupts, restores and runs a group.
readonly QUICK_ANYWAY='test(/^(failures::ctrl_c|manual::every_|restore::every_checkpoint|groups::the_usual_verbs)/)'
readonly QUICK="(not ($SLOW) | $QUICK_ANYWAY)"
readonly ON_CLUSTER='(binary_id(simuboost::cluster) - test(/^copies::/))'
# The quick tier gives these tests the first QEMU, and the long tier gives them the others.
readonly ON_EACH_QEMU="($QUICK & test(/_on_each_qemu\$/))"

readonly REPORTS=target/test-reports/${1:-}
failed=()

step() {
    echo "==> $*"
    "$@" || failed+=("$*")
}

# Later steps take the test binaries from this list, so they need not wait for a cargo that runs beside them.
build_tests() {
    rm -rf "$REPORTS"
    mkdir -p "$REPORTS"
    cargo nextest list --workspace --locked --list-type binaries-only --message-format json >"$REPORTS/binaries.json"
    SECONDS=0
}

# run_tests NAME FILTER
run_tests() {
    local report=target/nextest/default/junit.xml
    echo "==> tests: $1, with $SIMUBOOST_TEST_QEMUS"
    rm -f "$report"
    cargo nextest run --binaries-metadata "$REPORTS/binaries.json" --filterset "$2" || failed+=("tests: $1")
    if [[ -e $report ]]; then mv "$report" "$REPORTS/$1.xml"; fi
}

quick_tier() {
    local python clippy
    SIMUBOOST_TEST_QEMUS=${SIMUBOOST_TEST_QEMUS:-qemu-system-x86_64}
    export SIMUBOOST_TEST_QEMUS=${SIMUBOOST_TEST_QEMUS%%:*}
    build_tests

    step cargo fmt --all --check
    step shellcheck --external-sources .ci/run scripts/*.sh crates/guest/init/*.sh
    mapfile -t python < <(find bench crates examples scripts -name '*.py')
    step ruff check "${python[@]}"
    step ruff format --check "${python[@]}"
    step mypy --strict --cache-dir .cache/mypy bench examples scripts
    step cargo test --quiet --workspace --locked --doc

    # Clippy gets the time in which the tests wait for their guests.
    nice -n 19 cargo clippy --quiet --workspace --all-targets --locked -- -D warnings &>"$REPORTS/clippy.log" &
    clippy=$!
    run_tests quick "$QUICK"
    echo "==> cargo clippy"
    wait "$clippy" || failed+=("cargo clippy")
    cat "$REPORTS/clippy.log"
}

# The tests share one cluster, since starting it takes longer than most of them do.
# If it does not start, each test tries to start its own, and is skipped or fails with the reason.
run_cluster_tests() {
    local input cluster dir
    mkfifo "$REPORTS/cluster-dir"
    exec {input}> >(scripts/cluster.sh 3 1 9000 >"$REPORTS/cluster-dir")
    cluster=$!
    read -r dir <"$REPORTS/cluster-dir" || dir=
    # The cluster ends when its input does, so no test may inherit that.
    SIMUBOOST_TEST_CLUSTER=$dir run_tests cluster "$ON_CLUSTER" {input}>&-
    exec {input}>&-
    wait "$cluster" || true
}

long_tier() {
    local released
    SIMUBOOST_TEST_QEMUS=$(scripts/qemus.sh)
    SIMUBOOST_TEST_QEMUS_AARCH64=$(scripts/qemus.sh aarch64)
    SIMUBOOST_TEST_QEMUS_RISCV64=$(scripts/qemus.sh riscv64)
    export SIMUBOOST_TEST_QEMUS SIMUBOOST_TEST_QEMUS_AARCH64 SIMUBOOST_TEST_QEMUS_RISCV64
    build_tests

    # The cluster's tests leave half the processor idle, in which the released version is built.
    # If that fails, its tests try again, and report why.
    nice -n 19 scripts/released.sh &>"$REPORTS/released.log" &
    released=$!
    run_cluster_tests
    wait "$released" || true

    run_tests long "not ($QUICK | $ON_CLUSTER)"
    if [[ $SIMUBOOST_TEST_QEMUS == *:* ]]; then
        SIMUBOOST_TEST_QEMUS=${SIMUBOOST_TEST_QEMUS#*:} run_tests other-qemus "$ON_EACH_QEMU"
    fi
}

case ${1:-} in
quick) quick_tier ;;
long) long_tier ;;
*)
    echo "usage: $0 quick|long" >&2
    exit 2
    ;;
esac

echo "==> The $1 tier took $SECONDS s after the build"
scripts/count_tests.py "$REPORTS"/*.xml
if ((${#failed[@]})); then
    printf 'FAILED STEP %s\n' "${failed[@]}"
    exit 1
fi
