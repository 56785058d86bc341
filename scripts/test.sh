#!/usr/bin/env bash
# Runs the linters and all tests, and ends with a list of what this machine could not test. Use it through `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."

step() {
    echo "==> $*"
    "$@"
}

SIMUBOOST_TEST_QEMUS=$(scripts/qemus.sh)
SIMUBOOST_TEST_QEMUS_AARCH64=$(scripts/qemus.sh aarch64)
SIMUBOOST_TEST_QEMUS_RISCV64=$(scripts/qemus.sh riscv64)
export SIMUBOOST_TEST_QEMUS{,_AARCH64,_RISCV64}
printf 'Testing with %s\n' "$SIMUBOOST_TEST_QEMUS" "$SIMUBOOST_TEST_QEMUS_AARCH64" "$SIMUBOOST_TEST_QEMUS_RISCV64"

step cargo fmt --all --check
step shellcheck .ci/run scripts/*.sh crates/guest/init/*.sh
mapfile -t python < <(find bench crates examples -name '*.py')
step ruff check "${python[@]}"
step ruff format --check "${python[@]}"
step mypy --strict --cache-dir .cache/mypy bench examples
step cargo test --workspace --locked --no-run

scratch=$(mktemp -d) status=0
log=$scratch/tests lints=$scratch/lints
trap 'rm -rf "$scratch"' EXIT

# The cluster's tests leave half the processor idle, which clippy fills.
lint_beside_cluster() {
    until grep -qs 'Running.*tests/cluster' "$log" || [[ -e $scratch/ended || ! -d $scratch ]]; do sleep 1; done
    step nice -n 19 cargo clippy --workspace --all-targets --locked -- -D warnings
}
lint_beside_cluster &>"$lints" &
clippy=$!
# The output of passing tests goes only to the log, which is then searched for skipped ones.
step cargo test --workspace --locked --no-fail-fast -- --show-output 2>&1 | tee "$log" |
    sed -u '/^successes:$/,/^\(failures:\|test result:\)/{/^\(failures:\|test result:\)/!d}' || status=$?
touch "$scratch/ended"
wait "$clippy" || status=$?
grep -v '^ *\(Checking\|Compiling\) ' "$lints"
awk '/^---- .* stdout ----$/ { test = $2 ": " } /^test result:/ { test = "" } /SKIPPED/ { print test $0 }' "$log" | sort -u
exit "$status"
