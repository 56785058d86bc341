"""Guests without an operating system, which run in 64-bit ring 3.

Any KVM runs them at the speed of the hardware, also one with neither VT-x nor SVM beneath it.
"""

import math
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from product import ROOT, Argument, FailedError, Outcome, record
from workloads import PROGRAMS

UNDER_KVM = ("--mode", "fast", "--accel", "kvm")
START = ROOT / "crates/simuboost/tests/programs/bare_metal.s"
LOAD_ADDRESS = 0x100000
# The guest has no vector registers, no thread-local storage and no loader.
FREESTANDING = ("-O2", "-ffreestanding", "-mgeneral-regs-only", "-fno-stack-protector", "-fno-pic")
CALIBRATION_QUERIES = 500


def _guest(image: Path, symbols: dict[str, int], *objects: Path) -> list[str]:
    """Builds `image`, and returns the GUEST part of a command line."""
    start = image.with_suffix(".start.o")
    linked = image.with_suffix(".elf")
    disk = image.with_suffix(".img")
    definitions = [f"--defsym={name}={value}" for name, value in symbols.items()]
    subprocess.run(["as", *definitions, START, "-o", start], check=True)
    subprocess.run(["ld", f"-Ttext={LOAD_ADDRESS:#x}", f"-e{LOAD_ADDRESS}", start, *objects, "-o", linked], check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", "-j", ".rodata", linked, image], check=True)
    disk.write_bytes(bytes(1 << 20))
    # SeaBIOS runs in real mode, which a KVM without hardware support emulates slowly.
    firmware = ["--qemu-arg", "-bios", "--qemu-arg", "qboot.rom"]
    return ["--memory", "64M", "--disk", str(disk), "--kernel", str(image), *firmware]


def random_writes(directory: Path) -> list[str]:
    """A billion random writes to 2 MiB."""
    # With many more pages, a tracker that faults on each would spend a whole short interval on that.
    return _guest(directory.resolve() / "writes", {"ROUNDS": 500, "WRITES": 2_000_000, "AREA_BYTES": 2 << 20})


@dataclass
class Queries:
    """The same machine code of programs/queries.c, as a guest and as a process of the host."""

    guest: list[str]
    """The GUEST part of a command line."""
    process: list[str]
    checksum: str = ""
    """What both must print."""

    def run_on_host(self) -> float:
        """Returns the seconds that the process took."""
        start = time.monotonic()
        self.checksum = subprocess.run(self.process, capture_output=True, text=True, check=True).stdout
        return time.monotonic() - start

    def record(self, run: Path, *options: Argument) -> Outcome:
        """Records the guest under KVM, and checks what it printed."""
        if not self.checksum:
            self.run_on_host()
        outcome = record(run, self.guest, *UNDER_KVM, *options)
        printed = (run / "console.log").read_text()
        if printed != self.checksum:
            raise FailedError(f"the guest printed {printed!r}, and the host's process {self.checksum!r}")
        return outcome


def queries(directory: Path, seconds: float = 11) -> Queries:
    """Builds as many queries as this host runs in about `seconds`."""
    directory = directory.resolve()
    code = directory / "queries.o"
    program = directory / "queries-on-host"
    subprocess.run(["cc", *FREESTANDING, "-c", PROGRAMS / "queries.c", "-o", code], check=True)
    subprocess.run(["cc", "-O2", "-no-pie", PROGRAMS / "queries_on_host.c", code, "-o", program], check=True)

    def seconds_for(count: int) -> float:
        return min(Queries([], [str(program), str(count)]).run_on_host() for _ in range(2))

    seconds_each = (seconds_for(CALIBRATION_QUERIES) - seconds_for(0)) / CALIBRATION_QUERIES
    count = math.ceil(seconds / seconds_each)
    guest = _guest(directory / "queries", {"CALLS_WORK": 1, "ROUNDS": count}, code)
    return Queries(guest, [str(program), str(count)])
