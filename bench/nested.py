"""Records Linux guests under KVM: on this host if it has VT-x or SVM, and otherwise in an emulated machine that has.

The emulated machine runs the real KVM code and shows what is correct, but its times say nothing about speed. A
guest there takes a minute to boot, and runs about 100 million instructions in a second of the machine's clock, which is
ten of the host's. An interval below 100 ms leaves it little time between the cuts.
"""

import functools
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from bare_metal import UNDER_KVM
from product import BINARY, QEMU, ROOT, FailedError, record, simuboost

STATUS_UNAVAILABLE = 77


class UnavailableError(FailedError):
    """This host has neither the hardware nor what the emulated machine needs."""


@functools.cache
def has_hardware() -> bool:
    """Whether this host's own KVM can boot Linux."""
    checks = simuboost("doctor", check=False).document["checks"]
    return any(check["name"] == "Linux on KVM" and check["ok"] for check in checks)


def run_script(directory: Path, script: str) -> None:
    """Runs a bash script in `directory`, where KVM can boot Linux. It stops at the first command that fails.

    Only what it writes to `directory` is certain to be kept. Each call boots the emulated machine once.
    """
    command = ["bash", "-euc", script]
    if not has_hardware():
        # The emulated machine has no network, so the guests' kernel must be in the cache.
        simuboost("record", "--memory", "128M", "-o", directory / "cached.run", "--", "true")
        shutil.rmtree(directory / "cached.run")
        command = [str(ROOT / "scripts/nested-kvm.sh"), str(directory), *command]
    status = subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False).returncode
    if status == STATUS_UNAVAILABLE:
        raise UnavailableError("this host has neither VT-x nor SVM, and cannot emulate a machine that has")
    if status != 0:
        raise FailedError(f"a script under KVM exited with {status}")


def record_under_kvm(directory: Path, recordings: Mapping[str, Sequence[str]]) -> dict[str, Path]:
    """Records each guest in fast mode under KVM, and returns its run, which is NAME.run in `directory`.

    `recordings` maps a name to options of `record` and then the guest, such as
    {"pipeline": ["--cpus", "2", "--interval", "200ms", "--", "sh", "-c", "seq 999999 | gzip | md5sum"]}.
    """
    directory = directory.resolve()
    runs = {name: directory / f"{name}.run" for name in recordings}
    if has_hardware():
        for name, arguments in recordings.items():
            record(runs[name], arguments, *UNDER_KVM)
        return runs
    lines = []
    for name, arguments in recordings.items():
        command = shlex.join([str(BINARY), "record", "--qemu", QEMU, *UNDER_KVM])
        lines.append(f'{command} -o "$TMPDIR/run" {shlex.join(arguments)} >/dev/null')
        lines.append(f'mv "$TMPDIR/run" {shlex.quote(str(runs[name]))}')
    run_script(directory, "\n".join(lines))
    return runs
