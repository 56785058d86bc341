#!/usr/bin/env bash
# Prints the path of the released version's binary, which it first builds from git under .cache/.
# SIMUBOOST_TEST_RELEASED names a ready one instead. Exit status 77 means that this checkout lacks the commit.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly COMMIT=13caea8
readonly DIR=$PWD/.cache/released-$COMMIT
readonly TODAYS_BUILD=${CARGO_TARGET_DIR:-target}/debug

# Starts the build from copies of the dependencies that today's build has compiled. Cargo rebuilds those that differ.
# The two cannot share a target directory, since their own crates have the same names and would replace each other.
copy_dependencies() {
    [[ -d $TODAYS_BUILD/deps ]] || return 0
    mkdir -p "$1"
    (cd "$TODAYS_BUILD" && tar -c --format=posix --exclude='*simuboost*' .fingerprint build deps/lib* deps/*.d) |
        tar -x -C "$1"
}

build() {
    local source=$DIR/source crate unoptimised=()
    # Optimising these crates would take longer than it saves in the tests.
    for crate in simuboost simuboost-{cluster,engine,plan,report,tracefile}; do
        unoptimised+=(--config "profile.dev.package.$crate.opt-level=0")
    done
    rm -rf "$source"
    mkdir "$source"
    git archive "$COMMIT" | tar -x -C "$source"
    copy_dependencies "$source/target/debug"
    (cd "$source" && CARGO_TARGET_DIR=target CARGO_INCREMENTAL=0 cargo build --locked -p simuboost "${unoptimised[@]}")
    mv "$source/target/debug/simuboost" "$DIR/simuboost"
    rm -rf "$source"
}

if [[ -n ${SIMUBOOST_TEST_RELEASED:-} ]]; then
    realpath -e "$SIMUBOOST_TEST_RELEASED"
    exit
fi
if ! git cat-file -e "$COMMIT^{commit}" 2>/dev/null; then
    echo "this checkout's history lacks the released commit $COMMIT" >&2
    exit 77
fi
mkdir -p "$DIR"
# Several tests may ask at once. The first builds, and the others wait for it.
exec 9>"$DIR/lock"
flock 9
[[ -x $DIR/simuboost ]] || build >&2
echo "$DIR/simuboost"
