#!/usr/bin/env bash
# Simulates the caches under sqlite3 and writes a report. Use it through `make demo`.
set -euo pipefail
cd "$(dirname "$0")/.."

simuboost=${SIMUBOOST:-target/release/simuboost}
mkdir -p target/demo
run=$(mktemp -d "target/demo/$(date +%Y%m%d-%H%M%S)-XXX")/sqlite.run

# The work is fixed and hosts differ in speed, so intervals are short enough that a fast host still gets many.
set -x
"$simuboost" run --analysis cache --interval 300ms -o "$run" -- sqlite3 shop.db <scripts/demo.sql
"$simuboost" report "$run"
