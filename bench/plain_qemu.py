"""The peers of a checkpoint: what QEMU itself offers, under plain TCG, for the guest of a recorded run."""

import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from product import QEMU, Document

PATIENCE_SECONDS = 600
MIGRATION_SECONDS = 60
OVERLAY = "peer.qcow2"
SNAPSHOT = "peer"


class RefusedError(Exception):
    """QEMU could not do what was asked."""


@dataclass
class Save:
    pause_seconds: float
    total_seconds: float


class Machine:
    """A running QEMU whose files are in `directory`."""

    def __init__(self, directory: Path, monitor: socket.socket, output: socket.socket, control: socket.socket) -> None:
        self._directory = directory
        self._monitor, self._output, self._control = monitor, output, control
        self._replies = monitor.makefile("rb")
        self._event_times: dict[str, float] = {}
        self._replies.readline()
        self.call("qmp_capabilities")

    def call(self, command: str, arguments: Document | None = None) -> Document:
        self._monitor.sendall(json.dumps({"execute": command, "arguments": arguments or {}}).encode())
        for line in self._replies:
            reply: Document = json.loads(line)
            if "error" in reply:
                raise RefusedError(reply["error"]["desc"])
            if "return" in reply:
                return reply
            self._event_times[reply["event"]] = reply["timestamp"]["seconds"] + reply["timestamp"]["microseconds"] / 1e6
        raise RefusedError("QEMU exited")

    def run_until(self, output: bytes) -> None:
        """Lets the guest boot and start its command, and waits for a line of the command's output."""
        next(line for line in self._control.makefile("rb") if b"simuboost-init: ready" in line)
        self._control.sendall(b"\n")
        next(line for line in self._output.makefile("rb") if output in line)

    def save(self) -> None:
        if message := self.call("human-monitor-command", {"command-line": f"savevm {SNAPSHOT}"})["return"]:
            raise RefusedError(message)

    def savevm(self) -> Save:
        start = time.monotonic()
        self.save()
        seconds = time.monotonic() - start
        return Save(self._last_pause(), seconds)

    def migrate_to_file(self, *, background: bool) -> Save:
        """Ordinary live migration without a bandwidth limit, or a write-protected background snapshot."""
        capability = {"capability": "background-snapshot", "state": background}
        self.call("migrate-set-capabilities", {"capabilities": [capability]})
        self.call("migrate-set-parameters", {"max-bandwidth": 1 << 40})
        start = time.monotonic()
        self.call("migrate", {"uri": "exec:cat >migrated"})
        while (state := self.call("query-migrate")["return"])["status"] != "completed":
            if state["status"] in ("failed", "cancelled"):
                raise RefusedError(state.get("error-desc", f"not complete after {MIGRATION_SECONDS} s"))
            if time.monotonic() - start > MIGRATION_SECONDS:
                self.call("migrate_cancel")
            time.sleep(0.02)
        seconds = time.monotonic() - start
        self.call("cont")
        (self._directory / "migrated").unlink()
        return Save(self._last_pause() if background else state["downtime"] / 1000, seconds)

    def _last_pause(self) -> float:
        self.call("query-status")
        return self._event_times.pop("RESUME") - self._event_times.pop("STOP")


def _descriptions(run: Path) -> list[Document]:
    contents = json.loads((run / "run.json").read_text())
    return list(contents.get("machines", [contents]))


def _create_overlay(directory: Path, base: Path) -> None:
    subprocess.run(
        ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", base, directory / OVERLAY], check=True
    )


@contextmanager
def _start(
    directory: Path, run: Path, memory: str, *extra: str, member: int = 0, cables: Sequence[socket.socket] = ()
) -> Iterator[Machine]:
    description = _descriptions(run)[member]
    described, (kernel, initrd) = description["machine"], (description[file]["path"] for file in ("kernel", "initrd"))
    # Here the guest's TSC is the host's and not a count of instructions, so the kernel has to calibrate it.
    append = " ".join(word for word in described["append"].split() if not word.startswith(("tsc_early_khz=", "lpj=")))
    command = [QEMU, "-nodefaults", "-display", "none", "-machine", "pc,hpet=off", "-accel", "tcg", "-m", memory]
    command += ["-cpu", described["cpu"], "-kernel", str(run / kernel), "-initrd", str(run / initrd)]
    command += ["-append", append, "-drive", f"file={OVERLAY},if=virtio", *extra]
    command += ["-mon", "monitor,mode=control", "-serial", "chardev:output", "-serial", "chardev:control"]
    with ExitStack() as stack:
        ours, theirs = [], list(cables)
        for name in ("monitor", "output", "control"):
            near, far = map(stack.enter_context, socket.socketpair())
            near.settimeout(PATIENCE_SECONDS)
            command += ["-chardev", f"socket,id={name},fd={far.fileno()}"]
            ours.append(near)
            theirs.append(far)
        process = stack.enter_context(subprocess.Popen(command, cwd=directory, pass_fds=[s.fileno() for s in theirs]))
        stack.callback(process.kill)
        for far in theirs:
            far.close()
        yield Machine(directory, *ours)


@contextmanager
def boot(directory: Path, run: Path, memory: str) -> Iterator[Machine]:
    """Boots the run's guest on a new overlay, which also takes the snapshots."""
    _create_overlay(directory, run / "root.img")
    with _start(directory, run, memory) as machine:
        yield machine


@contextmanager
def boot_group(directory: Path, run: Path, memory: str) -> Iterator[list[Machine]]:
    """The same for each machine of a group. The first one's QEMU has the hub that joins them."""
    descriptions = _descriptions(run)
    pairs = [socket.socketpair() for _ in descriptions[1:]]
    with ExitStack() as stack:
        machines = []
        for member, description in enumerate(descriptions):
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=directory)))
            _create_overlay(home, run / description["disk"]["path"])
            cables = [pairs[member - 1][1]] if member else [near for near, _ in pairs]
            mac = bytes(description["machine"]["cards"][0]).hex(":")
            extra = ["-device", f"virtio-net-pci,netdev=own,mac={mac},romfile=", "-netdev", "hubport,id=own,hubid=0"]
            for fd in (cable.fileno() for cable in cables):
                extra += ["-netdev", f"socket,id=s{fd},fd={fd}", "-netdev", f"hubport,id=p{fd},hubid=0,netdev=s{fd}"]
            machines.append(stack.enter_context(_start(home, run, memory, *extra, member=member, cables=cables)))
        yield machines


def loadvm_seconds(directory: Path, run: Path, memory: str) -> float:
    """From starting QEMU until the guest runs from the last `savevm`."""
    start = time.monotonic()
    with _start(directory, run, memory, "-loadvm", SNAPSHOT) as machine:
        while not machine.call("query-status")["return"]["running"]:
            time.sleep(0.001)
        return time.monotonic() - start
