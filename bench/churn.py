"""A guest that is one boot sector, for experiments that need many recordings, and ways to look at its runs."""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from product import BINARY, QEMU, ROOT, Argument, FailedError, simuboost

Process = subprocess.Popen[bytes]
PATIENCE_SECONDS = 300


def wait_for(what: str, found: Callable[[], object], pause: float = 0.002) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not found():
        if time.monotonic() > deadline:
            raise FailedError(f"gave up waiting for {what}")
        time.sleep(pause)


@contextmanager
def started(*arguments: Argument) -> Iterator[Process]:
    """Runs simuboost in the background, and kills it at the end."""
    command = [str(BINARY), *map(str, arguments)]
    null = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=null, stdout=null, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def last_words(process: Process) -> str:
    return process.communicate(timeout=PATIENCE_SECONDS)[1].decode(errors="replace")


def names(directory: Path) -> set[str]:
    with suppress(FileNotFoundError):
        return {path.name for path in directory.iterdir()}
    return set()


def newest(run: Path) -> int:
    """Without starting a process; -1 before the first checkpoint."""
    return max((int(name[:8]) for name in names(run / "checkpoints") if name.endswith(".json")), default=-1)


def listed(run: Path) -> list[int]:
    return [checkpoint["index"] for checkpoint in simuboost("list", run).document["checkpoints"]]


def _digest(path: Path) -> bytes:
    """Skips holes, which an export leaves wherever a page is zero."""
    digest, end = hashlib.sha1(str(path.stat().st_size).encode()), 0
    with path.open("rb") as file, suppress(OSError):
        while True:
            start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            digest.update(str(start).encode() + os.pread(file.fileno(), end - start, start))
    return digest.digest()


@dataclass
class Reference:
    """A finished run, and what each of its checkpoints holds."""

    run: Path
    states: dict[int, bytes | None]

    def copy(self, target: Path) -> Path:
        shutil.rmtree(target, ignore_errors=True)
        return Path(shutil.copytree(self.run, target))


class Guest:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.image = directory / "churn.img"
        code = directory / "churn.o"
        subprocess.run(["cc", "-c", ROOT / "bench/programs/churn.s", "-o", code], check=True)
        subprocess.run(["objcopy", "-O", "binary", "-j", ".text", code, self.image], check=True)
        self.image.write_bytes(self.image.read_bytes() + random.Random(0).randbytes((1 << 20) - 512))

    @contextmanager
    def recording(self, run: Path, *options: Argument) -> Iterator[Process]:
        shutil.rmtree(run, ignore_errors=True)
        machine = ("--qemu", QEMU, "--memory", "16M", "--disk", self.image)
        with started("record", *machine, "--interval", "15ms", "-o", run, *options) as process:
            yield process

    def await_checkpoint(self, process: Process, run: Path, index: int) -> None:
        wait_for(f"checkpoint {index}", lambda: newest(run) >= index or process.poll() is not None)
        if newest(run) < index:
            raise FailedError(f"the recording ended early:\n{last_words(process)}")

    def state(self, run: Path, index: int) -> bytes | None:
        """A digest of a checkpoint's RAM, registers and disk; None if simuboost refuses to export it."""
        files = [self.directory / "core", self.directory / "disk"]
        outcome = simuboost("export", run, index, "--core", files[0], "--disk", files[1], check=False)
        if outcome.status not in (0, 1, 2):
            raise FailedError(f"export crashed:\n{outcome.messages}")
        return b"".join(map(_digest, files)) if outcome.status == 0 else None

    def reference(self, name: str, count: int) -> Reference:
        """The last `count` checkpoints of a recording that has got past the BIOS."""
        run = self.directory / name
        with self.recording(run) as process:
            self.await_checkpoint(process, run, 1)
            wait_for(
                "the boot",
                lambda: any(c["dirty_disk_bytes"] for c in simuboost("list", run).document["checkpoints"]),
                0.1,
            )
            self.await_checkpoint(process, run, newest(run) + count)
            process.send_signal(signal.SIGTERM)
            last_words(process)
        simuboost("prune", run, "--keep-last", count)
        states = {index: self.state(run, index) for index in listed(run)}
        if None in states.values() or len(set(states.values())) < count // 2:
            raise FailedError("the reference run cannot be exported, or its guest stands still")
        return Reference(run, states)
