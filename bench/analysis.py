"""The analyses beside their peers: `cache` against QEMU's cache plugin, the cost of merging, the accuracy of `plan`,
the size of a trace against zstd, and the time and memory that each analysis takes.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import costs
import workloads
from product import BINARY, MIB, QEMU, Document, FailedError, qemu_version, record, simuboost, workspace
from scorecard import Cell, Scorecard, progress

PARTS = ("peer", "merge", "trace", "costs", "memory")
CACHE = ("--analysis", "cache")
# The three levels that QEMU's plugin has, as our defaults have them. Ours simulates an LLC and two TLBs as well.
PEER_GEOMETRY = (
    "icachesize=32768,iassoc=8,iblksize=64,dcachesize=32768,dassoc=8,dblksize=64,"
    "l2cachesize=1048576,l2assoc=16,l2blksize=64,limit=0"
)
RECORD_BYTES = 32


@contextmanager
def cores(count: int) -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def peer_counts(simulation: Document) -> dict[str, Cell]:
    """From the row for core 0, which follows the header in the plugin's output."""
    log = Path(simulation["intervals"][0]["output_dir"], "plugin.log").read_text()
    row = log[log.index("core #") :].splitlines()[1].split()
    return {"L1D_accesses": int(row[1]), "L1D_misses": int(row[2]), "L1I_misses": int(row[5]), "L2_misses": int(row[8])}


def own_counts(simulation: Document) -> dict[str, Cell]:
    cache = simulation["results"]["cache"]
    misses = {f"{level.upper()}_misses": cache[level]["misses"] for level in ("l1d", "l1i", "l2")}
    return {"L1D_accesses": cache["l1d"]["accesses"], **misses}


def against_peer(card: Scorecard, directory: Path, library: Path) -> None:
    run = directory / "peer.run"
    record(run, workloads.database(rows=20_000))
    with cores(1):
        progress("simulating with QEMU's cache plugin on one core")
        plugin = f"{str(library).replace(',', ',,')},{PEER_GEOMETRY}"
        peer = simuboost("simulate", run, "--serial", "--plugin", plugin)
        progress("simulating with `cache` on one core")
        own = simuboost("simulate", run, "--serial", *CACHE)
        alike = simuboost("simulate", run, "--serial", "--analysis", "cache:straddle=off,hints=off")

    theirs, ours = peer_counts(peer.document), own_counts(alike.document)
    rows: list[dict[str, Cell]] = [
        {"simulator": "QEMU's cache plugin", "seconds": peer.wall_seconds, **theirs},
        {"simulator": "cache:straddle=off,hints=off", "seconds": alike.wall_seconds, **ours},
        {"simulator": "cache", "seconds": own.wall_seconds, **own_counts(own.document)},
    ]
    instructions = own.document["intervals"][0]["instructions"]
    card.table("peer", f"{instructions:,} instructions of sqlite3 on one core, QEMU {qemu_version(QEMU)}", rows)
    print(
        "  QEMU's plugin ignores the second line of an access that straddles two, and prefetches, as those options do."
    )
    card.target("QEMU's cache plugin / cache, time", peer.wall_seconds / own.wall_seconds, ">=", 3)
    difference = abs(int(ours["L1D_misses"] or 0) - int(theirs["L1D_misses"] or 0))
    card.target("L1D misses with those options, difference", difference, "==", 0)


def merging_and_planning(card: Scorecard, directory: Path) -> None:
    run = directory / "merge.run"

    def predicted_seconds(workers: int) -> float:
        predictions = simuboost("plan", run).document["predictions"]
        return float(next(each["simulate_seconds"] for each in predictions if each["workers"] == workers))

    with cores(2):
        record(run, workloads.database())
        progress("simulating serially")
        serial = simuboost("simulate", run, *CACHE, "--fresh", "--serial")
        # Each prediction is made from the other number of workers, never from the simulation that it predicts.
        progress("simulating with 1 job")
        one = simuboost("simulate", run, *CACHE, "--fresh", "--jobs", 1)
        predicted_two = predicted_seconds(2)
        progress("simulating with 2 jobs")
        two = simuboost("simulate", run, *CACHE, "--fresh", "--jobs", 2)
        predicted_one = predicted_seconds(1)

    outcomes = [("--serial", serial, None), ("--jobs 1", one, predicted_one), ("--jobs 2", two, predicted_two)]
    rows: list[dict[str, Cell]] = [
        {
            "simulate": name,
            "intervals": len(outcome.document["intervals"]),
            "seconds": outcome.wall_seconds,
            "predicted": predicted,
            "merge_seconds": outcome.document["merge_seconds"],
            "LLC_misses": outcome.document["results"]["cache"]["llc"]["misses"],
        }
        for name, outcome, predicted in outcomes
    ]
    card.table("merge", f"sqlite3 with `cache` on two cores, QEMU {qemu_version(QEMU)}", rows)
    unequal = sum(outcome.document["results"] != serial.document["results"] for outcome in (one, two))
    card.target("parallel results that differ from --serial", unequal, "==", 0)
    for name, field, bound in (("merge", "merge_seconds", 5), ("sequential merge", "merge_sequential_seconds", 1)):
        card.target(f"{name}, % of the serial time", 100 * two.document[field] / serial.wall_seconds, "<=", bound)
    card.target("serial time / time with 2 jobs", serial.wall_seconds / two.wall_seconds, ">=", 1.7)
    for name, outcome, predicted in outcomes:
        if predicted is not None:
            card.target(f"plan's error for {name}, %", 100 * abs(predicted / outcome.wall_seconds - 1), "<=", 15)

    example = ["--workload", "3600s", "--simulation-slowdown", "100", "--logging-slowdown", "1.08"]
    speedup = simuboost("plan", *example, "--pause", "0.1s", "--load", "1.32s").document["speedup"]
    card.target("plan's speedup for the worked example", round(speedup, 1), "==", 84.3)


def zstd_bytes(results: Path) -> int:
    """The size of a trace's 32-byte records under `zstd -3`."""
    packed = results / "raw.zst"
    with subprocess.Popen([BINARY, "trace", results, "--format", "raw"], stdout=subprocess.PIPE) as export:
        subprocess.run(["zstd", "-3", "-q", "-f", "-o", packed], stdin=export.stdout, check=True)
    if export.returncode != 0:
        raise FailedError(f"simuboost trace exited with {export.returncode}")
    return packed.stat().st_size


def trace_size(card: Scorecard, directory: Path) -> None:
    guests = {
        "sqlite3": workloads.database(rows=2_000),
        "gcc": workloads.compile_c(directory, files=1, functions=2),
    }
    rows: list[dict[str, Cell]] = []
    for name, guest in guests.items():
        progress(f"tracing {name}")
        run = directory / f"{name}.run"
        record(run, guest)
        zstd = 0
        # The 32-byte records have no room for values, so they are the same for both traces.
        for spec in ("trace:values=off", "trace"):
            simulation = simuboost("simulate", run, "--analysis", spec).document
            zstd = zstd or zstd_bytes(Path(simulation["output_dir"]))
            records = simulation["results"]["trace"]["records"]
            size = sum(interval["results"]["trace"]["bytes"] for interval in simulation["intervals"])
            sizes = {"raw_MiB": records * RECORD_BYTES / MIB, "zstd_MiB": zstd / MIB, "trace_MiB": size / MIB}
            rows.append({"workload": name, "analysis": spec, "records": records, **sizes})
            card.target(f"32-byte records / {spec}, {name}", records * RECORD_BYTES / size, ">=", 33)
            card.target(f"zstd -3 / {spec}, {name}", zstd / size, ">=", 2)
    card.table("trace", f"Whole traces, QEMU {qemu_version(QEMU)}; zstd's records have no data values", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "library",
        nargs="?",
        type=Path,
        default=os.environ.get("QEMU_CACHE_PLUGIN"),
        help="QEMU's libcache.so, built for the QEMU in use as docs/analyses.md shows; also from QEMU_CACHE_PLUGIN",
    )
    parser.add_argument("--only", action="append", choices=PARTS, help="run only this part; can be repeated")
    arguments = parser.parse_args()
    parts = arguments.only or PARTS
    if arguments.library and not arguments.library.is_file():
        parser.error(f"{arguments.library} is not a file")

    card = Scorecard("analysis")
    with workspace("analysis") as directory:
        if "peer" in parts and arguments.library:
            against_peer(card, directory, arguments.library.resolve())
        elif "peer" in parts:
            print("SKIPPED the comparison with QEMU's cache plugin: give ARGS=PATH/libcache.so", file=sys.stderr)
        if "merge" in parts:
            merging_and_planning(card, directory)
        if "trace" in parts:
            trace_size(card, directory)
        if "costs" in parts:
            costs.times(card, directory)
        if "memory" in parts:
            costs.memory(card, directory)
    card.finish()


if __name__ == "__main__":
    main()
