"""A Debian root image with systemd, a kernel's source and Redis, which runs the job that its command line names.

It is built once under .cache/, with mmdebstrap, as root, from the Debian sources of this machine.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from product import ROOT, Argument
from scorecard import progress

HOME = ROOT / ".cache/debian"
PACKAGES = "systemd-sysv udev linux-image-cloud-amd64 gcc libc6-dev make bc flex bison libelf-dev libssl-dev perl"
PACKAGES += " xz-utils linux-source redis-server"
UNIT = """[Unit]
After=multi-user.target
[Service]
Type=idle
ExecStart=/bin/sh /job
StandardOutput=tty
TTYPath=/dev/ttyS0
[Install]
WantedBy=graphical.target
"""
JOB = """echo simuboost:begin
case $(cat /proc/cmdline) in
*job=kernel*) make -C /usr/src/linux -j2 ;;
*job=database*)
    redis-server --save '' --enable-debug-command yes --daemonize yes
    until redis-cli debug populate 300000 key 4000; do sleep 1; done
    redis-benchmark --csv -P 64 -r 300000 -d 1000 -n 200000 -t set,get
    redis-cli info memory | grep used_memory_human
    ;;
esac
echo simuboost:end
"""
PREPARE = """mkdir /usr/src/linux && cd /usr/src/linux
tar --strip-components=1 -xf ../linux-source-*.tar.xz && rm ../linux-source-*.tar.xz
make -s defconfig
systemctl enable job
systemctl mask redis-server serial-getty@ttyS0
"""


def mirror() -> str:
    """Where this machine gets Debian."""
    targets = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    sources = subprocess.run(targets, capture_output=True, text=True, check=True).stdout.split()
    return next(source for source in sources if source.rstrip("/").endswith("/debian"))


def _build(into: Path) -> None:
    release, root = platform.freedesktop_os_release(), into / "root"
    if os.geteuid() != 0 or release["ID"] != "debian" or platform.machine() != "x86_64":
        sys.exit("SKIPPED: the image is built by root on Debian for x86-64")
    progress("building the Debian image")
    shutil.rmtree(into, ignore_errors=True)
    into.mkdir(parents=True)
    bootstrap = ["mmdebstrap", "--quiet", "--variant=minbase", f"--include={PACKAGES}"]
    subprocess.run([*bootstrap, release["VERSION_CODENAME"], str(root), mirror()], check=True)
    (root / "etc/systemd/system/job.service").write_text(UNIT)
    (root / "job").write_text(JOB)
    subprocess.run(["chroot", root, "sh", "-ec", PREPARE], check=True, stdout=sys.stderr)
    for name, pattern in [("kernel", "vmlinuz-*"), ("initrd", "initrd.img-*")]:
        shutil.copy(next((root / "boot").glob(pattern)), into / name)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, into / "root.img", "8G"], check=True, stdout=sys.stderr)
    shutil.rmtree(root)


def guest(job: str) -> list[Argument]:
    """The options that boot it with 2 GiB, and take checkpoints only while `kernel` or `database` runs."""
    if not HOME.exists():
        _build(HOME.with_suffix(".partial"))
        HOME.with_suffix(".partial").rename(HOME)
    files: list[Argument] = ["--disk", HOME / "root.img", "--kernel", HOME / "kernel", "--initrd", HOME / "initrd"]
    return [*files, "--append", f"console=ttyS0 root=/dev/vda rw quiet pti=on job={job}", "--memory", "2G", "--roi"]
