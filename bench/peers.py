"""`cache` on two cores beside Cachegrind, and `record` beside the same command on the host.

Cachegrind sees the program alone. We simulate its kernel too, two more levels of cache, and two TLBs.
"""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import workloads
from product import QEMU, qemu_version, record, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

JOBS = 2
ROUNDS = 3
ANALYSIS = ("--analysis", "cache", "--jobs", JOBS)
CACHEGRIND = ("valgrind", "--quiet", "--tool=cachegrind", "--cache-sim=yes", "--trace-children=yes")
PROGRAMS: dict[str, Callable[[Path], list[str]]] = {
    "sqlite3": lambda _: workloads.database(rows=42_000),
    "gzip": workloads.on_log(16, "gzip", "--keep", "--force"),
    "xz": workloads.on_log(4, "xz", "--keep", "--force", "-T1", "-2"),
    "gcc": workloads.compile_c,
}


def seconds_on_host(command: Sequence[str], parent: Path) -> float:
    """Runs it in an empty directory."""
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        start = time.monotonic()
        subprocess.run(command, cwd=directory, capture_output=True, check=True)
        return time.monotonic() - start


def measure_once(guest: list[str], directory: Path) -> dict[str, float]:
    command = guest[guest.index("--") + 1 :]
    recorded = directory / "recorded.run"
    overlapped = directory / "overlapped.run"
    figures = {
        "host": seconds_on_host(command, directory),
        "Cachegrind": seconds_on_host([*CACHEGRIND, *command], directory),
        "record": record(recorded, guest).wall_seconds,
        "simulate": simuboost("simulate", recorded, *ANALYSIS).wall_seconds,
        "run": simuboost("run", *ANALYSIS, "-o", overlapped, *guest).wall_seconds,
    }
    shutil.rmtree(recorded)
    shutil.rmtree(overlapped)
    return figures


def main() -> None:
    names = chosen_parts(__doc__, list(PROGRAMS)) or list(PROGRAMS)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:JOBS])
    card = Scorecard("peers")
    rows: list[dict[str, Cell]] = []
    with workspace("peers") as directory:
        progress("filling the guest cache")
        record(directory / "warm-up.run", ["--", "true"])
        for name in names:
            progress(f"measuring {name}")
            guest = PROGRAMS[name](directory)
            rounds = [measure_once(guest, directory) for _ in range(ROUNDS)]
            seconds = {what: median(figures[what] for figures in rounds) for what in rounds[0]}
            ratios = {
                "record_/_host": seconds["record"] / seconds["host"],
                "run_/_Cachegrind": seconds["run"] / seconds["Cachegrind"],
            }
            rows.append({"program": name, **seconds, **ratios})
            card.target(f"{name}: simulate / Cachegrind", seconds["simulate"] / seconds["Cachegrind"], "<=", 1.05)
    card.table("peers", f"Seconds, as medians of {ROUNDS}, with {JOBS} jobs and QEMU {qemu_version(QEMU)}", rows)
    card.finish()


if __name__ == "__main__":
    main()
