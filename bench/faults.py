"""Whether a run survives kills, power loss, a full disk and damage, and whether a rolling policy bounds its size.

`quick` runs a seeded share of each part; `make test-long` does that. Power loss needs root, to mount a loop device.
"""

import platform
import random
import re
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import corruption
from churn import Guest, Process, last_words, listed, newest
from crashes import Crashes, repeat
from product import MIB, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress
from small_disks import FragileDisk, UnavailableError, enter_namespace

KEPT = 20
MOST_EXTRA_TRIALS = 40
QUICK_SHARE = 20
SEED = 6


def _disk_bytes(run: Path, process: Process) -> int:
    """The run's files, and those that the recorder has removed but holds open."""
    blocks = {}
    for path in [*run.rglob("*"), *Path(f"/proc/{process.pid}/fd").iterdir()]:
        with suppress(OSError):
            if not path.is_symlink() or path.readlink().is_relative_to(run):
                status = path.stat()
                blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


def _memory_bytes(process: Process) -> int:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) << 10


@dataclass
class Benchmark:
    card: Scorecard
    guest: Guest
    quick: bool

    def share(self, count: int) -> int:
        return max(2, count // QUICK_SHARE) if self.quick else count

    @cached_property
    def crashes(self) -> Crashes:
        return Crashes(self.guest, self.guest.reference("long", 24), random.Random(SEED), self.guest.directory)

    def survive(self, key: str, title: str, trials: Mapping[str, tuple[Callable[[], Counter[str]], int]]) -> None:
        rows: list[dict[str, Cell]] = []
        total: Counter[str] = Counter()
        for verb, (trial, count) in trials.items():
            progress(f"{title}: {verb}")
            tally = repeat(trial, self.share(count))
            rows.append({"command": verb, **tally})
            total.update(tally)
        for _ in range(MOST_EXTRA_TRIALS):
            # The few trials of a quick run may all miss the moment in which a file is half written.
            if total.get("inside_a_write", 1) == 0:
                total.update(repeat(trials["prune"][0], 1))
        self.card.table(key, title, rows)
        self.card.target(f"{title}: faults", total["faults"], ">=", sum(self.share(n) for _, n in trials.values()))
        if "inside_a_write" in total:
            self.card.target(f"{title}: faults inside a write", total["inside_a_write"], ">=", 1)
        self.card.target(f"{title}: listed checkpoints lost", total["checkpoints_lost"], "==", 0)
        self.card.target(
            f"{title}: damaged runs, unclear errors", total["damaged_runs"] + total["unclear_errors"], "==", 0
        )

    def kills(self) -> None:
        it = self.crashes
        self.survive("kills", "Kills", {"record": (it.record, 100), "prune": (it.prune, 60), "repair": (it.repair, 40)})

    def power(self) -> None:
        with FragileDisk(self.guest.directory) as disk:
            it = replace(self.crashes, place=disk.path, disk=disk)
            trials = {"record": (it.record, 30), "prune": (it.prune, 20), "repair": (it.repair, 10)}
            self.survive("power", "Power loss", trials)

    def full(self) -> None:
        it = self.crashes
        trials = {"record": it.record_until_full, "prune": it.prune_when_full, "repair": it.repair_when_full}
        self.survive("full", "Full disk", {verb: (trial, 10) for verb, trial in trials.items()})

    def damage(self) -> None:
        reference, dice = self.guest.reference("short", 4), random.Random(SEED)
        rows: list[dict[str, Cell]] = []
        total: Counter[str] = Counter()
        for kind, weight in corruption.KINDS.items():
            progress(f"Damage: {kind}")
            tally: Counter[str] = Counter()
            for _ in range(self.share(1000 * weight // sum(corruption.KINDS.values()))):
                tally.update(corruption.trial(kind, self.guest, reference, dice))
            rows.append({"file": kind, **tally})
            total.update(tally)
        self.card.table("damage", "Changed bytes and truncations", rows)
        self.card.target("Damage: reported or harmless", total["reported"] + total["harmless"], "==", total["trials"])
        self.card.target("Damage: missed, or an affected checkpoint not named", total["missed"], "==", 0)
        self.card.target("Damage: exports with wrong guest data", total["wrong_data"], "==", 0)
        self.card.target("Damage: repairs that failed or dropped an intact checkpoint", total["bad_repairs"], "==", 0)

    def rolling(self) -> None:
        progress("Rolling")
        run, count = self.guest.directory / "rolling", 200 if self.quick else 1000
        quarters: list[list[tuple[int, int]]] = [[] for _ in range(4)]
        with self.guest.recording(run, "--keep-last", KEPT) as process:
            self.guest.await_checkpoint(process, run, 0)
            while (index := newest(run)) < count and process.poll() is None:
                quarters[max(index, 0) * 4 // count].append((_disk_bytes(run, process), _memory_bytes(process)))
                time.sleep(0.05)
            process.send_signal(signal.SIGTERM)
            last_words(process)
        disk, memory = (
            [max((sample[n] for sample in samples), default=0) / MIB for samples in quarters] for n in (0, 1)
        )
        rows: list[dict[str, Cell]] = [
            {
                "checkpoints": f"{n * count // 4}..{(n + 1) * count // 4}",
                "peak_disk_MiB": disk[n],
                "peak_memory_MiB": memory[n],
            }
            for n in range(4)
        ]
        self.card.table("rolling", f"Recording with --keep-last {KEPT}", rows)
        kept = listed(run)
        self.card.target("Rolling: checkpoints taken", kept[-1] + 1, ">=", count)
        self.card.target("Rolling: checkpoints kept", len(kept), "==", KEPT)
        replay = simuboost("simulate", run, "--serial", check=False)
        self.card.target("Rolling: exit status of their replay", replay.status, "==", 0)
        # The quick run ends while the recorder's caches are still filling, and tests must not depend on timing.
        if not self.quick:
            self.card.target("Rolling: disk, last quarter over second", disk[3] / disk[1], "<=", 1.2)
            self.card.target("Rolling: memory, last quarter over second", memory[3] / memory[1], "<=", 1.1)


def main() -> None:
    parts = ["kills", "power", "full", "damage", "rolling"]
    chosen = chosen_parts(__doc__, [*parts, "quick"])
    if platform.machine() != "x86_64":
        sys.exit("this benchmark assembles an x86 boot sector, which takes an x86-64 host")
    enter_namespace()
    card = Scorecard("faults")
    with workspace("faults") as directory:
        benchmark = Benchmark(card, Guest(directory), quick="quick" in chosen)
        for part in [part for part in chosen if part in parts] or parts:
            try:
                getattr(benchmark, part)()
            except UnavailableError as error:
                print(f"SKIPPED: {part}: {error}", file=sys.stderr)
                if not benchmark.quick:
                    card.target(f"{part}: could run here", 0, "==", 1)
    card.finish()


if __name__ == "__main__":
    main()
