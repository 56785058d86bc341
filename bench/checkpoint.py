"""What checkpoints cost to take, to keep and to load, beside QEMU's own snapshots, zstd and restic.

pause     the guest's standstill, with 1 GiB of 2 GiB in use and 25,000 dirty pages a second
load      the time to an interval's first instruction, for that guest and a small one
overhead  how much each tracker and interval slows a compile
size      stored bytes for a compile and a database
backed    the size of a checkpoint whose RAM is half files from the base image
scale     checkpoint 1,000 against checkpoint 100, with 512 MiB and with 8 GiB
"""

import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median

import dumps
import plain_qemu
import workloads
from product import MIB, QEMU, Document, FailedError, qemu_version, record, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, percentile, progress

DIRTY_PAGES_PER_SECOND = 25_000
STEADY_INSTRUCTIONS = 8_000_000  # A second of dirtying takes 3 million; filling and freeing, far more.
PAUSES = 100
LOADS = 8
REPEATS = 3
COMPILES = 7
TRACKERS = ("log", "cow", "compare")
SCALE_EARLY, SCALE_LATE = 100, 1000
SCALE_INTERVAL_MS = 30
SCALE_PAGES_PER_SECOND = 8000
SCALE_WINDOW = 10

Row = dict[str, Cell]


@dataclass
class Recording:
    run: Path
    document: Document

    @property
    def checkpoints(self) -> list[Document]:
        return list(self.document["checkpoints"])

    def steady(self, count: int) -> list[Document]:
        """Up to `count` checkpoints of the dirtier's longest stretch without filling or freeing its memory."""

        def is_steady(pair: tuple[Document, Document]) -> bool:
            return bool(pair[1]["instructions"] - pair[0]["instructions"] < STEADY_INSTRUCTIONS)

        groups = groupby(pairwise(self.checkpoints[:-1]), is_steady)
        longest = max(([later for _, later in pairs] for steady, pairs in groups if steady), key=len)
        return longest[1:][-count:]

    def replay(self, checkpoints: list[Document]) -> list[Document]:
        """Replays the intervals that end at these checkpoints, one at a time."""
        first, end = checkpoints[0]["index"] - 1, checkpoints[-1]["index"]
        outcome = simuboost("simulate", self.run, "--fresh", "--jobs", 1, "--intervals", f"{first}..{end}")
        return list(outcome.document["intervals"])


@dataclass
class Peers:
    saves: dict[str, list[plain_qemu.Save] | str]
    """For each method, its measurements or why there are none."""
    savevm_pause_seconds: float
    loadvm_seconds: float


def median_of(field: str, items: Iterable[Document]) -> float:
    return float(median(item[field] for item in items))


def fastest(recordings: Iterable[Document]) -> float:
    """A shared host slows single runs by far more than checkpoints do, and never speeds one up."""
    return float(min(recording["record_seconds"] for recording in recordings))


def dirty_rate(checkpoints: list[Document]) -> float:
    pages = sum(checkpoint["dirty_pages"] for checkpoint in checkpoints[1:])
    return float(pages / (checkpoints[-1]["seconds"] - checkpoints[0]["seconds"]))


class Benchmark:
    """One method per part. Recordings that several parts need are made once."""

    def __init__(self, directory: Path, *, steady_seconds: int) -> None:
        self.directory = directory
        self.steady_seconds = steady_seconds
        self.card = Scorecard("checkpoint")
        self.recordings = 0

    def record(self, what: str, guest: list[str], *options: str) -> Recording:
        progress(" ".join(["recording", what, *options]))
        self.recordings += 1
        run = self.directory / f"{self.recordings}.run"
        # The peers boot the files of an isolated guest, and the file reader needs its data in the base image.
        return Recording(run, record(run, guest, "--isolate", *options).document)

    @cached_property
    def clock_speed(self) -> float:
        """Guest seconds per host second under the dirtier, which can only pace itself by the guest's clock."""
        guest = workloads.dirtier(self.directory, "256M", 128, DIRTY_PAGES_PER_SECOND, 7)
        return dirty_rate(self.record("to calibrate", guest, "--interval", "1s").steady(7)) / DIRTY_PAGES_PER_SECOND

    def record_dirtier(self, memory: str, used_mib: int, intervals: int) -> Recording:
        rate = round(DIRTY_PAGES_PER_SECOND * 1.03 / self.clock_speed)
        seconds = math.ceil((intervals * 1.05 + 4) * self.clock_speed)
        guest = workloads.dirtier(self.directory, memory, used_mib, rate, seconds)
        return self.record(f"the page dirtier in {memory}", guest, "--interval", "1s")

    @cached_property
    def large(self) -> Recording:
        return self.record_dirtier("2G", 1024, self.steady_seconds)

    @cached_property
    def compile(self) -> list[str]:
        return workloads.compile_c(self.directory)

    @cached_property
    def compiled(self) -> Recording:
        return self.record("the compile", self.compile, "--interval", "1s")

    @cached_property
    def peers(self) -> Peers:
        # This recording only supplies the guest, whose command must outlast the peers however slow they are.
        guest = workloads.dirtier(self.directory, "2G", 1024, DIRTY_PAGES_PER_SECOND, 3600)
        run = self.record("the peers' guest", guest, "--duration", "100ms", "--interval", "never").run
        progress("measuring savevm, migrate, background-snapshot and loadvm")
        saves: dict[str, list[plain_qemu.Save] | str] = {}
        with plain_qemu.boot(self.directory, run, "2G") as machine:
            machine.run_until(b"filled")
            saves["savevm"] = snapshots = [machine.savevm() for _ in range(REPEATS)]
            for method, background in (("migrate to a file", False), ("background-snapshot", True)):
                try:
                    saves[method] = [machine.migrate_to_file(background=background)]
                except plain_qemu.RefusedError as error:
                    saves[method] = f"unavailable: {error}"
        loads = [plain_qemu.loadvm_seconds(self.directory, run, "2G") for _ in range(REPEATS)]
        return Peers(saves, median(save.pause_seconds for save in snapshots), median(loads))

    def pause(self) -> None:
        steady = self.large.steady(PAUSES)
        pauses = [checkpoint["pause_ms"] for checkpoint in steady]
        rate = dirty_rate(steady)
        rows: list[Row] = [
            {
                "method": f"simuboost ({self.large.document['tracker']})",
                "samples": len(pauses),
                "median_pause_ms": median(pauses),
                "p99_pause_ms": percentile(pauses, 99),
                "save_ms": median_of("save_seconds", steady) * 1000,
                "dirty_pages_per_s": round(rate),
            }
        ]
        for method, saves in self.peers.saves.items():
            if isinstance(saves, str):
                rows.append({"method": method, "note": saves})
                continue
            pause_ms = median(save.pause_seconds for save in saves) * 1000
            save_ms = median(save.total_seconds for save in saves) * 1000
            rows.append({"method": method, "samples": len(saves), "median_pause_ms": pause_ms, "save_ms": save_ms})
        self.card.table("pause", f"Pause: 2 GiB guest, 1 GiB in use, 1 s intervals, QEMU {qemu_version(QEMU)}", rows)
        savevm_ms = self.peers.savevm_pause_seconds * 1000
        self.card.target("pause: savevm / median", savevm_ms / median(pauses), ">=", 400)
        self.card.target("pause: savevm / 99th percentile", savevm_ms / percentile(pauses, 99), ">=", 100)
        self.card.target("pause: dirty pages a second / 25,000", rate / DIRTY_PAGES_PER_SECOND, ">=", 0.95)

    def load(self) -> None:
        rows: list[Row] = []
        seconds = []
        small = self.record_dirtier("256M", 128, LOADS)
        for guest, recording in (("2 GiB, 1 GiB in use", self.large), ("256 MiB, 128 MiB in use", small)):
            intervals = recording.replay(recording.steady(LOADS))
            phases = {phase: median_of(f"{phase}_seconds", intervals) for phase in ("load", "simulate", "verify")}
            seconds.append(phases["load"])
            times = {f"{phase}_ms": value * 1000 for phase, value in phases.items()}
            rows.append({"method": "simuboost", "guest": guest, **times, "total_ms": sum(times.values())})
        rows.append({"method": "loadvm", "guest": "2 GiB, 1 GiB in use", "load_ms": self.peers.loadvm_seconds * 1000})
        self.card.table("load", "Load: from the start of a job to the first instruction, and a 1 s interval", rows)
        self.card.target("load: loadvm / 2 GiB", self.peers.loadvm_seconds / seconds[0], ">=", 10)
        self.card.target("load: 2 GiB / 256 MiB", seconds[0] / seconds[1], "<=", 1.5)

    def overhead(self) -> None:
        def compile_with(*options: str) -> Document:
            recording = self.record("the compile", self.compile, *options)
            shutil.rmtree(recording.run)
            return recording.document

        def row(tracker: str, interval: str, documents: list[Document]) -> Row:
            seconds = fastest(documents)
            cuts = [checkpoint for document in documents for checkpoint in document["checkpoints"][1:]]
            return {
                "tracker": tracker,
                "interval": interval,
                "runs": len(documents),
                "median_seconds": median_of("record_seconds", documents),
                "fastest_seconds": seconds,
                "slowdown_percent": (seconds / baseline_seconds - 1) * 100,
                "median_pause_ms": median_of("pause_ms", cuts),
            }

        # Taking turns spreads any drift in the host's speed over both sides.
        default, baseline = [self.compiled.document], [compile_with("--interval", "never")]
        for _ in range(COMPILES - 1):
            default.append(compile_with("--interval", "1s"))
            baseline.append(compile_with("--interval", "never"))
        baseline_seconds = fastest(baseline)
        chosen = default[0]["tracker"]
        rows = [row(chosen, "never", baseline)]
        for tracker in TRACKERS:
            for interval in ("100ms", "1s", "5s"):
                if (tracker, interval) == (chosen, "1s"):
                    rows.append(row(tracker, interval, default))
                    continue
                try:
                    rows.append(row(tracker, interval, [compile_with("--tracker", tracker, "--interval", interval)]))
                except FailedError as error:
                    rows.append({"tracker": tracker, "interval": interval, "note": str(error).splitlines()[-1]})
        self.card.table("overhead", "Overhead: recording gcc -O2", rows)
        slowdown = fastest(default) / baseline_seconds - 1
        self.card.target(f"overhead: percent, {chosen} at 1 s", slowdown * 100, "<=", 5)

    def size(self) -> None:
        rows: list[Row] = []
        database = self.record("the database", workloads.database(), "--interval", "1s")
        for workload, recording in (("compile", self.compiled), ("database", database)):
            progress(f"running zstd and restic on the {workload}")
            later = recording.checkpoints[1:]
            stored = sum(checkpoint["stored_bytes"] for checkpoint in later)
            dirty = sum(c["dirty_pages"] * dumps.PAGE_BYTES + c["dirty_disk_bytes"] for c in later)
            changed, zstd = dumps.changed_and_zstd_bytes(recording.run, len(later) + 1)
            restic = dumps.restic_bytes(recording.run, len(later) + 1)
            sizes = {"dirty": dirty, "changed": changed, "zstd_of_changed": zstd, "restic": restic, "stored": stored}
            mebibytes = {f"{name}_MiB": size / MIB for name, size in sizes.items()}
            rows.append({"workload": workload, "checkpoints": len(later), **mebibytes})
            self.card.target(f"size: dirty / stored, {workload}", dirty / stored, ">=", 6)
            self.card.target(f"size: zstd -3 / stored, {workload}", zstd / stored, ">=", 2)
        self.card.table("size", "Size: 1 s checkpoints, without the one that holds the booted system", rows)

    def backed(self) -> None:
        recording = self.record("the file reader", workloads.reader(self.directory, 512), "--interval", "never")
        nonzero = dumps.nonzero_ram_bytes(recording.run, recording.checkpoints[-1]["index"])
        # Checkpoint 0 counts too, as the one after the reading shares its pages.
        stored = sum(checkpoint["stored_bytes"] for checkpoint in recording.checkpoints)
        row: Row = {"nonzero_RAM_MiB": nonzero / MIB, "stored_MiB": stored / MIB}
        self.card.table("backed", "Disk-backed pages: 512 MiB guest after reading 256 MiB of random files", [row])
        self.card.target("backed: percent smaller than non-zero RAM", (1 - stored / nonzero) * 100, ">=", 80)

    def record_thousand(self, memory: str) -> Recording:
        guest = workloads.dirtier(self.directory, memory, 32, SCALE_PAGES_PER_SECOND, 3600)
        wanted = SCALE_LATE + SCALE_WINDOW + 2
        seconds = wanted * SCALE_INTERVAL_MS / 1000 * 1.3
        while True:
            options = ("--interval", f"{SCALE_INTERVAL_MS}ms", "--duration", f"{math.ceil(seconds)}s")
            recording = self.record(f"the page dirtier in {memory}", guest, *options)
            if len(recording.checkpoints) >= wanted:
                return recording
            seconds *= 1.15 * wanted / len(recording.checkpoints)
            shutil.rmtree(recording.run)

    def scale(self) -> None:
        rows: list[Row] = []
        for memory in ("512M", "8G"):
            recording = self.record_thousand(memory)
            figures = {}
            for count in (SCALE_EARLY, SCALE_LATE):
                around = recording.checkpoints[count - SCALE_WINDOW : count + SCALE_WINDOW]
                figures[count] = {
                    "dirty_pages": median_of("dirty_pages", around),
                    "pause_ms": median_of("pause_ms", around),
                    "save_ms": median_of("save_seconds", around) * 1000,
                    "load_ms": median_of("load_seconds", recording.replay(around)) * 1000,
                    "supervisor_MiB": median_of("supervisor_bytes", around) / MIB,
                }
                rows.append({"guest": memory, "checkpoint": count, **figures[count]})
            for name, field in (("save", "save_ms"), ("load", "load_ms"), ("memory", "supervisor_MiB")):
                ratio = figures[SCALE_LATE][field] / figures[SCALE_EARLY][field]
                self.card.target(f"scale: {name} at {SCALE_LATE:,} / at {SCALE_EARLY}, {memory}", ratio, "<=", 1.5)
        title = f"Scale: {SCALE_INTERVAL_MS} ms intervals, medians of {2 * SCALE_WINDOW} checkpoints"
        self.card.table("scale", title, rows)


PARTS: dict[str, Callable[[Benchmark], None]] = {
    "pause": Benchmark.pause,
    "load": Benchmark.load,
    "overhead": Benchmark.overhead,
    "size": Benchmark.size,
    "backed": Benchmark.backed,
    "scale": Benchmark.scale,
}


def main() -> None:
    parts = chosen_parts(__doc__, list(PARTS)) or list(PARTS)
    with workspace("checkpoint") as directory:
        benchmark = Benchmark(directory, steady_seconds=PAUSES if "pause" in parts else LOADS)
        for part in parts:
            PARTS[part](benchmark)
    benchmark.card.finish()


if __name__ == "__main__":
    main()
