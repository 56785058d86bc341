"""Whether 1,000 intervals verify at the first try on each QEMU, over four kinds of guest on a quiet and a loaded host.

Each is replayed twice: from its own checkpoint, and under an analysis, where a QEMU goes on from the interval before.
Naming loads or guests runs only their share of the 1,000. Runs with a failure are kept under target/bench/.
"""

import multiprocessing
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import workloads
from product import MIB, QEMUS, Document, qemu_version, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

LOADS = ["quiet", "loaded"]
GUESTS = list(workloads.SOAK_SCRIPTS)
INTERVALS_EACH = 1000 // (len(LOADS) * len(GUESTS))
INTERVAL_MS = 100


def spin(parent: int, _directory: Path) -> None:
    while os.getppid() == parent:
        sum(range(1_000_000))


def write_and_sync(parent: int, directory: Path) -> None:
    block = os.urandom(MIB)
    with tempfile.TemporaryFile(dir=directory) as file:
        while os.getppid() == parent:
            os.pwrite(file.fileno(), block, 0)
            os.fsync(file.fileno())


@contextmanager
def load(directory: Path) -> Iterator[None]:
    """Competes for every core, and for the disk."""
    tasks = [*[spin] * len(os.sched_getaffinity(0)), write_and_sync]
    forking = multiprocessing.get_context("fork")
    processes = [forking.Process(target=task, args=(os.getpid(), directory), daemon=True) for task in tasks]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def verified_at_first_try(simulation: Document) -> int:
    return sum(interval["verified"] and interval["attempts"] == 1 for interval in simulation.get("intervals", []))


def soak(directory: Path, qemu: str, guest: str) -> Counter[str]:
    """Records and replays until the guest has had its share of intervals, or a run fails."""
    tally: Counter[str] = Counter()
    milliseconds_each = INTERVAL_MS * 1.1
    while tally["intervals"] < INTERVALS_EACH and not tally["failed_runs"]:
        run = directory / "soak.run"
        duration = round((INTERVALS_EACH - tally["intervals"] + 2) * milliseconds_each)
        options = ("--interval", f"{INTERVAL_MS}ms", "--duration", f"{duration}ms", "--jobs", "2", "-o", str(run))
        outcome = simuboost("run", *options, *workloads.soak(guest), qemu=qemu, check=False)
        intervals = outcome.document.get("intervals", [])
        analysed = simuboost("simulate", run, "-a", "count", "--jobs", 2, qemu=qemu, check=False).document
        first_try = min(verified_at_first_try(outcome.document), verified_at_first_try(analysed))
        # An interval that had to be joined with its neighbour is missing from the list.
        recorded = len(simuboost("list", run, check=False).document.get("checkpoints", [])) - 1
        failed = outcome.status != 0 or not intervals
        tally.update(intervals=max(recorded, len(intervals)), first_try=first_try, failed_runs=int(failed))
        tally.update(seconds=round(outcome.wall_seconds))
        milliseconds_each = duration / max(len(intervals), 1)
        if run.exists() and (failed or first_try < recorded):
            kept = run.rename(tempfile.mkdtemp(prefix=f"failed-{guest}-", suffix=".run", dir=directory.parent))
            progress(f"kept {kept}")
        if failed:
            progress(outcome.messages)
        shutil.rmtree(run, ignore_errors=True)
    return tally


def main() -> None:
    parts = chosen_parts(__doc__, LOADS + GUESTS)
    loads = [part for part in parts if part in LOADS] or LOADS
    guests = [part for part in parts if part in GUESTS] or GUESTS
    card = Scorecard("soak")
    rows: list[dict[str, Cell]] = []
    with workspace("soak") as directory:
        for qemu in QEMUS:
            version = qemu_version(qemu)
            total: Counter[str] = Counter()
            for host in loads:
                for guest in guests:
                    with load(directory) if host == "loaded" else nullcontext():
                        tally = soak(directory, qemu, guest)
                    progress(f"QEMU {version}, {host}, {guest}: {tally['first_try']} of {tally['intervals']}")
                    rows.append({"qemu": version, "host": host, "guest": guest, **tally})
                    total.update(tally)
            expected = INTERVALS_EACH * len(loads) * len(guests)
            card.target(f"QEMU {version}: verified at the first try", total["first_try"], ">=", expected)
            failures = total["intervals"] - total["first_try"] + total["failed_runs"]
            card.target(f"QEMU {version}: other intervals, and failed runs", failures, "==", 0)
    card.table("guests", f"Intervals of {INTERVAL_MS} ms, replayed by 2 jobs during the recording", rows)
    card.finish()


if __name__ == "__main__":
    main()
