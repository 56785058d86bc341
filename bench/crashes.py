"""Ends record, prune and repair at a random moment, by a kill, a power loss or a full disk, and checks the run."""

import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from churn import Guest, Process, Reference, last_words, listed, names, started, wait_for
from product import MIB, Argument, simuboost
from scorecard import progress
from small_disks import FragileDisk, fill, tiny_disk

ROLLING = 5


def _files(run: Path) -> set[str]:
    return names(run / "packs") | names(run / "checkpoints")


def _is_writing(run: Path) -> bool:
    return any(name.endswith(".tmp") for name in _files(run))


@dataclass
class Crashes:
    guest: Guest
    reference: Reference
    dice: random.Random
    place: Path
    """Where the runs go."""
    disk: FragileDisk | None = None
    """If set, it loses power with each kill."""

    def _crash(self, process: Process, run: Path) -> Counter[str]:
        """Counts nothing if the process had ended by itself."""
        process.send_signal(signal.SIGSTOP)
        writing = _is_writing(run)
        if self.disk:
            self.disk.power_off(keep_names=self.dice.random() < 0.5)
        process.kill()
        hit = process.wait() == -signal.SIGKILL
        if self.disk:
            self.disk.power_on()
            hit &= self.disk.lost_unsynced_data()
        return Counter(faults=int(hit), inside_a_write=int(hit and writing))

    def _check(self, run: Path, needed: Iterable[int], states: dict[int, bytes | None]) -> Counter[str]:
        """The run must verify and list all that is `needed`, and the checkpoints in `states` must be unchanged."""
        verdict = simuboost("verify", run, check=False)
        present = set(listed(run)) if verdict.status == 0 else set()
        wrong = {index for index in present & states.keys() if self.guest.state(run, index) != states[index]}
        lost = set(needed) - present | wrong
        if lost or verdict.status != 0:
            progress(f"lost {sorted(lost)}: {verdict.document}")
        return Counter(checkpoints_checked=len(present), checkpoints_lost=len(lost), damaged_runs=verdict.status != 0)

    def _sample(self, indices: list[int]) -> dict[int, bytes | None]:
        return {index: self.reference.states[index] for index in (indices[0], self.dice.choice(indices))}

    def _copy(self, place: Path) -> Path:
        return self.reference.copy(place / "run")

    def record(self) -> Counter[str]:
        run, rolling = self.place / "run", self.dice.random() < 0.5
        with self.guest.recording(run, *(("--keep-last", ROLLING) if rolling else ())) as process:
            self.guest.await_checkpoint(process, run, self.dice.randrange(30))
            shown = listed(run)
            if self.dice.random() < 0.5:
                wait_for("a write", lambda: _is_writing(run) or process.poll() is not None, 0)
            else:
                time.sleep(self.dice.uniform(0, 0.02))
            tally = self._crash(process, run)
        # A rolling policy may remove what is older than its window, and nothing else.
        last = max(shown + (listed(run) if rolling else []))
        tally.update(self._check(run, [index for index in shown if not rolling or index > last - ROLLING], {}))
        if self.dice.random() < 0.1 and len(present := listed(run)) > 1:
            replay = simuboost("simulate", run, "--intervals", f"{present[-2]}..", check=False)
            tally.update(replayed=1, damaged_runs=replay.status != 0)
        return tally

    def _interrupt(self, run: Path, *arguments: Argument) -> Counter[str]:
        """Crashes after a random number of the changes that the command makes."""
        if self.disk:
            self.disk.sync()
        files, changes = _files(run), self.dice.randint(1, 12)
        with started(*arguments) as process:
            while changes and process.poll() is None:
                before, files = files, _files(run)
                changes -= files != before
            return self._crash(process, run)

    def _to_keep(self) -> list[int]:
        return list(self.reference.states)[-self.dice.randint(1, 8) :]

    def _finish_prune(self, run: Path, kept: list[int]) -> Counter[str]:
        tally = self._check(run, kept, self._sample(listed(run)))
        simuboost("prune", run, "--keep-last", len(kept))
        tally.update(self._check(run, kept, self._sample(kept)))
        return tally

    def prune(self) -> Counter[str]:
        run, kept = self._copy(self.place), self._to_keep()
        tally = self._interrupt(run, "prune", run, "--keep-last", len(kept))
        tally.update(self._finish_prune(run, kept))
        return tally

    def _damage(self, run: Path) -> list[int]:
        """Spoils the index of most packs, and the newest pack beyond repair. Returns the checkpoints still intact."""
        *packs, newest_pack = sorted((run / "packs").iterdir())
        for pack in self.dice.sample(packs, len(packs) * 3 // 4):
            os.truncate(pack, pack.stat().st_size - self.dice.randint(1, 12))
        os.truncate(newest_pack, 10)
        return list(self.reference.states)[:-1]

    def _finish_repair(self, run: Path, intact: list[int]) -> Counter[str]:
        simuboost("repair", run)
        return self._check(run, intact, self._sample(intact))

    def repair(self) -> Counter[str]:
        run = self._copy(self.place)
        intact = self._damage(run)
        tally = self._interrupt(run, "repair", run)
        tally.update(self._finish_repair(run, intact))
        return tally

    def _count_full(self, status: int, messages: str) -> Counter[str]:
        full = status == 1 and "No space left" in messages
        if status != 0 and not full:
            progress(messages)
        return Counter(faults=int(full), unclear_errors=int(status != 0 and not full))

    def record_until_full(self) -> Counter[str]:
        with tiny_disk(self.place / "tiny", self.dice.randrange(3 * MIB, 6 * MIB)) as place:
            run, shown = place / "run", set[int]()
            with self.guest.recording(run) as process:
                self.guest.await_checkpoint(process, run, 0)
                while process.poll() is None:
                    shown.update(listed(run))
                    time.sleep(0.05)
                tally = self._count_full(process.returncode, last_words(process))
            tally.update(self._check(run, shown, {}))
            return tally

    def _run_when_full(self, run: Path, verb: str, *options: Argument) -> Counter[str]:
        with ExitStack() as readers:
            # What a reader has open frees no space when it is removed.
            for path in [*(run / "packs").iterdir(), *(run / "checkpoints").iterdir()]:
                readers.enter_context(path.open("rb"))
            readers.callback(fill(run.parent, but=self.dice.randrange(100_000)).unlink)
            outcome = simuboost(verb, run, *options, check=False)
        return self._count_full(outcome.status, outcome.messages)

    def prune_when_full(self) -> Counter[str]:
        with tiny_disk(self.place / "tiny", 24 * MIB) as place:
            run, kept = self._copy(place), self._to_keep()
            tally = self._run_when_full(run, "prune", "--keep-last", len(kept))
            tally.update(self._finish_prune(run, kept))
            return tally

    def repair_when_full(self) -> Counter[str]:
        with tiny_disk(self.place / "tiny", 24 * MIB) as place:
            run = self._copy(place)
            intact = self._damage(run)
            tally = self._run_when_full(run, "repair")
            tally.update(self._finish_repair(run, intact))
            return tally


def repeat(trial: Callable[[], Counter[str]], faults: int) -> Counter[str]:
    """Goes on until that many faults have really happened. The trials in which none did are checked too."""
    tally: Counter[str] = Counter()
    while tally["faults"] < faults and tally["trials"] < 10 * faults + 20:
        tally.update(trial(), trials=1)
    return tally
