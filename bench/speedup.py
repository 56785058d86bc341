"""How much faster two workers simulate caches under sqlite3 than one serial replay, and in how much memory."""

import os

import workloads
from product import MIB, QEMU, qemu_version, record, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

JOBS = 2
GUEST_MIB = 512
INTERVAL = "1s"  # The default.
ANALYSIS = ("--analysis", "cache")


def main() -> None:
    chosen_parts(__doc__, [])
    # The targets are for two cores, and the recorder would use a third.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:JOBS])
    guest = ["--interval", INTERVAL, "--memory", f"{GUEST_MIB}M", *workloads.database()]
    with workspace("speedup") as directory:
        run = directory / "recorded.run"
        progress("filling the guest cache")
        record(directory / "warm-up.run", workloads.database(rows=100))
        progress("recording")
        recording = record(run, guest)
        progress("simulating serially")
        serial = simuboost("simulate", run, *ANALYSIS, "--fresh", "--serial")
        progress(f"simulating with {JOBS} jobs")
        parallel = simuboost("simulate", run, *ANALYSIS, "--fresh", "--jobs", JOBS)
        progress("recording and simulating at once")
        overlapped = simuboost("run", *ANALYSIS, "--jobs", JOBS, "-o", directory / "overlapped.run", *guest)

    outcomes = {
        "record": recording,
        "simulate --serial": serial,
        f"simulate --jobs {JOBS}": parallel,
        f"run --jobs {JOBS}": overlapped,
    }
    rows: list[dict[str, Cell]] = []
    for command, outcome in outcomes.items():
        intervals = outcome.document.get("intervals", [])
        rows.append(
            {
                "command": command,
                "seconds": outcome.wall_seconds,
                "intervals": len(intervals) or None,
                "instructions": sum(interval["instructions"] for interval in intervals) or None,
                "supervisor_MiB": outcome.peak_anonymous_bytes / MIB,
                "with_mappings_MiB": outcome.peak_resident_bytes / MIB,
            }
        )
    card = Scorecard("speedup")
    card.table(
        "commands", f"sqlite3 in {GUEST_MIB} MiB with `cache`, {INTERVAL} intervals, QEMU {qemu_version(QEMU)}", rows
    )
    card.target("serial time / parallel time", serial.wall_seconds / parallel.wall_seconds, ">=", 1.7)
    ideal_seconds = (recording.wall_seconds + serial.wall_seconds) / JOBS
    card.target("run / ((record + serial) / 2)", overlapped.wall_seconds / ideal_seconds, "<=", 1.15)
    peak = max(outcome.peak_anonymous_bytes for outcome in outcomes.values())
    card.target("supervisor's own memory, MiB", peak / MIB, "<=", GUEST_MIB + 256)
    card.finish()


if __name__ == "__main__":
    main()
