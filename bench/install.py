"""Follows the README in a fresh Debian system, so that no step is hidden. It takes root, and tests the last commit.

packages  an ordinary user runs the main job from the .deb, the tarball and `cargo install --git`
old       the same from the tarball and `simuboost setup`, in Debian 11 (glibc 2.31) with no QEMU and no apt
checkout  `make demo` and `make test`
"""

import os
import platform
import shutil
import subprocess
import sys
import time
from pathlib import Path

import debian
from product import ROOT, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

PARTS = ["packages", "old", "checkout"]
OLD_RELEASE = "bullseye"
# How this machine reaches its package sources.
NETWORK_FILES = ["etc/resolv.conf", "etc/hosts", "etc/ssl/certs/ca-certificates.crt", "etc/pip.conf"]
NETWORK_VARIABLES = ("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE", "PIP_CERT", "PIP_INDEX_URL")
# A chroot would forbid user namespaces.
ENTER = """mount --rbind "$0" "$0"; cd "$0"
           for tree in dev proc sys; do mount --rbind /$tree $tree; done
           mount --rbind -o ro "$1" opt/rust
           pivot_root . mnt; umount -l /mnt; shift; exec "$@" """
UNPACK = "mkdir -p ~/.local; tar -C ~/.local --strip-components=1 -xf /dist/*.tar.gz"
JOB = """cd; rm -rf sort.run; simuboost doctor; simuboost run --analysis cache -o sort.run -- sort /etc/passwd >said
         grep ^root: said; simuboost report sort.run"""
# For each: what root does, and then the user.
STEPS = {
    "packages": {
        ".deb": ("apt-get update; apt-get -y install /dist/*.deb", f"man simuboost-run | grep -e --analysis; {JOB}"),
        "tarball": ("dpkg -r simuboost", f"{UNPACK}; {JOB}; rm -r ~/.local"),
        "cargo install --git": (
            "apt-get -y install gcc libc6-dev; cp -a /source /public; chown -R user /public",
            f"cargo install --locked --git file:///public simuboost; rm -rf ~/.cargo/git; {JOB}",
        ),
    },
    "old": {
        "setup": (
            "rm -f /usr/bin/apt* /usr/bin/dpkg* /sbin/mke2fs /sbin/debugfs",
            f"{UNPACK}; cd; getconf GNU_LIBC_VERSION; simuboost setup --save parts.tar; {JOB}",
        ),
        "setup with no network": (
            "rm /etc/resolv.conf /etc/hosts",
            f"cd; rm -r .cache .local/share/simuboost; simuboost setup --from parts.tar; {JOB}",
        ),
    },
    "checkout": {
        "make demo": ("apt-get update; apt-get -y install make; cd /source; make demo", "true"),
        "make test": ("cd /source; make test", "true"),
    },
}


def make_system(root: Path, part: str) -> None:
    """Debian's least, with a user, a clone and the packages. Rust is this machine's."""
    release = platform.freedesktop_os_release()
    if os.geteuid() != 0 or release["ID"] != "debian":
        sys.exit("SKIPPED: the system is made by root on Debian")
    bootstrap = ["mmdebstrap", "--quiet", "--variant=minbase", "--include=ca-certificates,man-db"]
    codename = OLD_RELEASE if part == "old" else release["VERSION_CODENAME"]
    subprocess.run([*bootstrap, codename, str(root), debian.mirror()], check=True)
    for name in filter(lambda name: Path("/", name).exists(), NETWORK_FILES):
        shutil.copy(Path("/", name), root / name)
    shutil.copytree("/usr/local/share/ca-certificates", root / "usr/local/share/ca-certificates", dirs_exist_ok=True)
    (root / "opt/rust").mkdir()
    subprocess.run(["useradd", "--root", root, "--create-home", "user"], check=True)
    subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", ROOT, root / "source"], check=True)
    shutil.copytree(ROOT / "target/dist", root / "dist")


def succeeds(root: Path, user: str, script: str) -> bool:
    rust = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, check=True).stdout.strip()
    home = "/root" if user == "root" else f"/home/{user}"
    path = f"{home}/.local/bin:{home}/.cargo/bin:/opt/rust/bin:/usr/bin:/usr/sbin:/bin:/sbin"
    environment = {name: value for name, value in os.environ.items() if name.upper().endswith(NETWORK_VARIABLES)}
    environment |= {"HOME": home, "PATH": path, "DEBIAN_FRONTEND": "noninteractive"}
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "sh", "-ec", script]
    command = ["unshare", "--mount", "sh", "-ec", ENTER, str(root), rust, *become]
    return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode == 0


def main() -> None:
    card, rows = Scorecard("install"), list[dict[str, Cell]]()
    parts = chosen_parts(__doc__, PARTS) or PARTS
    subprocess.run(["make", "-C", ROOT, "dist"], check=True, stdout=sys.stderr)
    for part in parts:
        with workspace("install") as directory:
            progress("making a fresh system")
            make_system(root := directory / "root", part)
            for name, (as_root, as_user) in STEPS[part].items():
                progress(name)
                start = time.monotonic()
                worked = succeeds(root, "root", as_root) and succeeds(root, "user", as_user)
                rows.append({"step": name, "seconds": time.monotonic() - start})
                card.target(f"{name} works", int(worked), "==", 1)
    card.table("steps", "In a fresh Debian system", rows)
    card.finish()


if __name__ == "__main__":
    main()
