"""Filesystems that can fill up or lose power, in a mount namespace that ends with the benchmark."""

import fcntl
import os
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from churn import wait_for
from product import FailedError

INSIDE = "SIMUBOOST_BENCH_NAMESPACE"
EXT4_IOC_SHUTDOWN = 0x8004587D
KEEP_JOURNAL, DROP_JOURNAL = 1, 2
LOOP_MAJOR = 7


class UnavailableError(Exception):
    """This machine or user cannot mount such a filesystem."""


def _succeeds(*command: str | Path) -> bool:
    with suppress(FileNotFoundError):
        return subprocess.run(command, capture_output=True).returncode == 0
    return False


def enter_namespace() -> None:
    """Starts this script again in a mount namespace of its own, if it can have one."""
    for flags in ("-m", "-rm"):
        if INSIDE not in os.environ and _succeeds("unshare", flags, "true"):
            os.execvpe("unshare", ["unshare", flags, sys.executable, *sys.argv], {**os.environ, INSIDE: "1"})


def _mount(path: Path, *arguments: str | Path) -> None:
    path.mkdir(exist_ok=True)
    if INSIDE not in os.environ or not _succeeds("mount", *arguments, path):
        raise UnavailableError(f"cannot mount {' '.join(map(str, arguments))}")


def _unmount(path: Path) -> None:
    # A QEMU takes a moment to follow its killed supervisor.
    wait_for(f"{path} to be unused", lambda: not path.is_mount() or _succeeds("umount", path), 0.02)


@contextmanager
def tiny_disk(path: Path, size: int) -> Iterator[Path]:
    _mount(path, "-t", "tmpfs", "-o", f"size={size}", "none")
    try:
        yield path
    finally:
        _unmount(path)


def fill(path: Path, but: int) -> Path:
    """Leaves `but` bytes free, and returns the file that takes the rest."""
    filler, space = path / "filler", os.statvfs(path)
    filler.write_bytes(bytes(max(0, space.f_bavail * space.f_frsize - but)))
    return filler


class FragileDisk:
    """ext4 on a loop device, with the options that write least unless asked to."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / "fragile"
        self._image = directory / "fragile.img"

    def __enter__(self) -> "FragileDisk":
        if not _succeeds("env", "PATH=/usr/sbin:/sbin:/usr/bin", "mkfs.ext4", "-qF", "-b4096", self._image, "256M"):
            raise UnavailableError("cannot run mkfs.ext4")
        self.power_on()
        return self

    def __exit__(self, *_: object) -> None:
        _unmount(self.path)

    def power_on(self) -> None:
        _unmount(self.path)
        _mount(self.path, "-t", "ext4", "-o", "loop,data=writeback,noauto_da_alloc,commit=600", self._image)

    def sync(self) -> None:
        subprocess.run(["sync", "-f", self.path], check=True)

    def power_off(self, keep_names: bool) -> None:
        """Drops all unsynced data. With `keep_names`, unsynced creations, renames and removals survive without it."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            if os.major(os.fstat(descriptor).st_dev) != LOOP_MAJOR or not self.path.is_mount():
                raise FailedError(f"{self.path} is not the benchmark's own filesystem")
            (self.path / "unsynced").write_text("never synced")
            fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", KEEP_JOURNAL if keep_names else DROP_JOURNAL))
        finally:
            os.close(descriptor)

    def lost_unsynced_data(self) -> bool:
        """After the power is back."""
        witness = self.path / "unsynced"
        lost = not witness.exists() or witness.read_bytes() != b"never synced"
        witness.unlink(missing_ok=True)
        return lost
