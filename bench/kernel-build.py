"""Real work in Debian with systemd and 2 GiB, booted from a disk image. It takes root, and about 70 minutes.

kernel    ten minutes of a kernel's build: verified, a stretch simulated here and on Slurm, restored and pruned
database  Redis fills 1.2 GB and serves random requests: recorded and verified
"""

import os
from pathlib import Path
from statistics import median

import debian
from product import MIB, QEMU, Argument, Document, qemu_version, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress
from testbed import testbed

PARTS = ["kernel", "database"]
JOBS = 2
SECONDS = {"kernel": 600, "database": 300}
STRETCH = 100
ROUNDS = 3
KEPT = 60


def record_and_verify(card: Scorecard, job: str, run: Path) -> Document:
    guest = debian.guest(job)
    progress(f"recording: {job}")
    recording = simuboost("record", *guest, "--duration", SECONDS[job], "-o", run)
    listing, cuts = recording.document, recording.document["checkpoints"]
    progress(f"verifying {len(cuts) - 1} intervals")
    verifying = simuboost("verify", run, "--replay", "--jobs", JOBS, check=False)
    intervals = verifying.document["intervals"] or []
    figures = {
        "intervals": len(cuts) - 1,
        "verified": sum(interval["verified"] for interval in intervals),
        "dirty_bytes": sum(4096 * cut["dirty_pages"] + cut["dirty_disk_bytes"] for cut in cuts[1:]),
        "stored_bytes": listing["stored_bytes"],
        "median_pause_ms": median(cut["pause_ms"] for cut in cuts[1:]),
    }
    course: dict[str, Cell] = {
        "ending": listing["ending"],
        "seconds": listing["record_seconds"],
        "instructions": cuts[-1]["instructions"],
        "supervisor_MiB": recording.peak_anonymous_bytes / MIB,
        "retried": sum(interval["attempts"] > 1 for interval in intervals),
        "verifying_seconds": verifying.wall_seconds,
    }
    card.table(job, f"The {job} job, QEMU {qemu_version(QEMU)}", [figures | course])
    card.target(f"{job}: verified intervals", figures["verified"], "==", figures["intervals"])
    card.target(f"{job}: dirty bytes / stored bytes", figures["dirty_bytes"] / figures["stored_bytes"], ">=", 6)
    return figures


def simulate(card: Scorecard, run: Path, middle: int) -> float:
    """Gives the speedup."""
    stretch: list[Argument] = [run, "--intervals", f"{middle}..{middle + STRETCH}", "-a", "cache", "-a", "profile"]
    progress("simulating a stretch serially, on local workers, and on Slurm")
    ways = [["--serial"], [f"--jobs={JOBS}"]]
    rounds = [[simuboost("simulate", *stretch, *way).document for way in ways] for _ in range(ROUNDS)]
    by_time = (sorted(runs, key=lambda run: run["wall_seconds"]) for runs in zip(*rounds, strict=True))
    serial, local = (runs[len(runs) // 2] for runs in by_time)
    with testbed(run.parent, JOBS, 1) as bed:
        # The cluster's user is another, for whom the run's image is a stranger's.
        slurm = bed.simuboost("simulate", *stretch, "--trust", "--on", "slurm", "--nodes", JOBS, "--jobs", JOBS)
    rows: list[dict[str, Cell]] = [
        {
            "where": name,
            "wall_seconds": simulation["wall_seconds"],
            **{
                part: sum(interval[part] for interval in simulation["intervals"])
                for part in ("load_seconds", "simulate_seconds", "verify_seconds")
            },
            "merge_seconds": simulation["merge_seconds"],
        }
        for name, simulation in {"serial": serial, "local": local, "Slurm": slurm}.items()
    ]
    card.table("stretch", f"{STRETCH} intervals under cache and profile; local runs are medians of {ROUNDS}", rows)
    speedup = float(serial["wall_seconds"] / local["wall_seconds"])
    card.target("serial time / parallel time", speedup, ">=", 1.8)
    equal = sum(other["results"] == serial["results"] for other in (local, slurm))
    card.target("results that equal the serial ones", equal, "==", 2)
    return speedup


def restore_and_prune(card: Scorecard, run: Path, middle: int) -> None:
    progress("restoring and pruning")
    restored, child = simuboost("restore", run, middle, "--duration", "1s"), run.with_name("child.run")
    simuboost("restore", run, middle, "--duration", "5s", "-o", child)
    pruning = simuboost("prune", run, "--keep-last", KEPT)
    before, after = (pruning.document[field] / MIB for field in ("bytes_before", "bytes_after"))
    row = {"load_seconds": restored.document["load_seconds"], "MiB_before": before, "MiB_after": after}
    card.table("keeping", f"Restored, then pruned to {KEPT}", [row | {"prune_seconds": pruning.wall_seconds}])
    went_on = simuboost("verify", child, "--replay", check=False).document
    card.target(
        "the restored build goes on, and verifies", int(went_on["ok"] and len(went_on["intervals"]) > 2), "==", 1
    )
    card.target("the pruned run is whole", int(simuboost("verify", run, check=False).document["ok"]), "==", 1)


def main() -> None:
    parts = chosen_parts(__doc__, PARTS) or PARTS
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:JOBS])
    card, headlines = Scorecard("kernel-build"), Document()
    with workspace("kernel-build") as directory:
        if "kernel" in parts:
            run = directory / "kernel.run"
            headlines = record_and_verify(card, "kernel", run)
            headlines["speedup"] = simulate(card, run, headlines["intervals"] // 2)
            restore_and_prune(card, run, headlines["intervals"] // 2)
        if "database" in parts:
            record_and_verify(card, "database", directory / "database.run")
    card.finish(**headlines)


if __name__ == "__main__":
    main()
