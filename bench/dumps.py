"""The peers of the store: what zstd and restic make of a run's exported checkpoints."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from product import MIB, simuboost

PAGE_BYTES = 4096


def _data(path: Path) -> Iterator[bytes]:
    """A file's content in whole pages, less its larger holes."""
    with path.open("rb", buffering=0) as file:
        while True:
            try:
                file.seek(file.seek(file.tell(), os.SEEK_DATA) // MIB * MIB)
            except OSError:
                return
            yield file.read(MIB)


def nonzero_ram_bytes(run: Path, checkpoint: int) -> int:
    dump, zeros = run.with_name("ram.dump"), bytes(PAGE_BYTES)
    simuboost("export", run, checkpoint, "--ram", dump)
    pages = (chunk[at : at + PAGE_BYTES] for chunk in _data(dump) for at in range(0, len(chunk), PAGE_BYTES))
    count = sum(page != zeros for page in pages)
    dump.unlink()
    return count * PAGE_BYTES


def changed_and_zstd_bytes(run: Path, checkpoints: int) -> tuple[int, int]:
    """The pages and blocks that each checkpoint after the first changed: as they are, and under `zstd -3`."""
    dump = run.with_name("dirty.dump")
    changed = compressed = 0
    for checkpoint in range(1, checkpoints):
        simuboost("export", run, checkpoint, "--dirty", dump)
        changed += dump.stat().st_size
        compressed += len(subprocess.run(["zstd", "-3", "-c", dump], capture_output=True, check=True).stdout)
        dump.unlink()
    return changed, compressed


def restic_bytes(run: Path, checkpoints: int) -> int:
    """How much a restic repository grows from full dumps of the checkpoints after the first.

    The dumps leave out their holes, which would cost restic much time and next to no space.
    """
    repository, dumps = run.with_suffix(".restic"), [run.with_name("ram.dump"), run.with_name("disk.dump")]
    restic = ["restic", "--quiet", "--no-cache", "--repo", str(repository)]
    environment = {**os.environ, "RESTIC_PASSWORD": "benchmark"}
    subprocess.run([*restic, "init"], env=environment, check=True, stdout=subprocess.DEVNULL)
    sizes = []
    for checkpoint in range(checkpoints):
        simuboost("export", run, checkpoint, "--ram", dumps[0], "--disk", dumps[1])
        with subprocess.Popen([*restic, "backup", "--stdin"], env=environment, stdin=subprocess.PIPE) as backup:
            assert backup.stdin
            for dump in dumps:
                backup.stdin.writelines(_data(dump))
                dump.unlink()
        if backup.returncode != 0:
            raise subprocess.CalledProcessError(backup.returncode, backup.args)
        sizes.append(sum(path.stat().st_size for path in repository.rglob("*") if path.is_file()))
    return sizes[-1] - sizes[0]
