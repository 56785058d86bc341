"""Runs the simuboost binary and measures it from outside.

SIMUBOOST names the binary. SIMUBOOST_TEST_QEMUS lists QEMU programs, separated by colons; a benchmark that needs only
one takes the last.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("SIMUBOOST", ROOT / "target/release/simuboost")).resolve()
QEMUS = os.environ.get("SIMUBOOST_TEST_QEMUS", "qemu-system-x86_64").split(":")
QEMU = QEMUS[-1]
MIB = 1 << 20

Document = dict[str, Any]
Argument = str | int | Path


class FailedError(Exception):
    """The product exited with an error. Holds its last words."""


@dataclass
class Outcome:
    document: Document
    status: int
    messages: str
    wall_seconds: float
    peak_anonymous_bytes: int
    """The supervisor's own memory: not QEMU's, and not the guest RAM that it maps."""
    peak_resident_bytes: int
    """With all the guest RAM and files that the supervisor had mapped and touched."""


def qemu_version(qemu: str) -> str:
    return subprocess.run([qemu, "--version"], capture_output=True, text=True, check=True).stdout.split()[3]


@contextmanager
def workspace(name: str) -> Iterator[Path]:
    """A temporary directory under target/, since /tmp may be in memory. A failure of the product ends the benchmark."""
    parent = ROOT / "target/bench"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=parent) as directory:
        try:
            yield Path(directory)
        except FailedError as error:
            sys.exit(str(error))


def _sample_memory(pid: int, peaks: dict[str, int], done: threading.Event) -> None:
    while not done.wait(0.05):
        with suppress(OSError):
            for field, kib in re.findall(r"(RssAnon|VmHWM):\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                peaks[field] = max(peaks[field], int(kib) << 10)


def simuboost(verb: str, *arguments: Argument, qemu: str = QEMU, check: bool = True) -> Outcome:
    """Runs one verb with --json."""
    starts_qemu = verb in ("run", "record", "simulate", "restore", "verify")
    command = [str(BINARY), verb, "--json", *(["--qemu", qemu] if starts_qemu else []), *map(str, arguments)]
    peaks, done = {"RssAnon": 0, "VmHWM": 0}, threading.Event()
    start = time.monotonic()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        threading.Thread(target=_sample_memory, args=(process.pid, peaks, done), daemon=True).start()
        output, errors = process.communicate()
    seconds = time.monotonic() - start
    done.set()
    messages = errors.decode(errors="replace")[-2000:].strip()
    if check and process.returncode != 0:
        raise FailedError(f"simuboost {verb} exited with {process.returncode}:\n{messages}")
    document = json.loads(output) if output.strip() else {}
    return Outcome(document, process.returncode, messages, seconds, peaks["RssAnon"], peaks["VmHWM"])


def record(run: Path, guest: Sequence[str], *options: Argument, qemu: str = QEMU) -> Outcome:
    """Records a guest from `workloads`."""
    return simuboost("record", "-o", run, *options, *guest, qemu=qemu)
