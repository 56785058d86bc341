#!/usr/bin/env bash
# Prints the path of the newest x86-64 kernel that Debian 13's backports have. It is unpacked under .cache/, with its
# modules. The exit status is 77 if this machine cannot get it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/debian-suite.sh

readonly KERNEL=$PWD/.cache/kernel-newest

unpack() {
    local state=$KERNEL.partial release package
    rm -rf "$state"
    open_suite deb trixie-backports "$state"
    release=$(apt-cache "${SUITE_OPTIONS[@]}" show linux-image-cloud-amd64/trixie-backports |
        grep -oP '^Depends:.*linux-image-\K[0-9][^ ,]*' | sed -n 1p)
    (cd "$state" && apt-get "${SUITE_OPTIONS[@]}" download linux-{binary,modules}-"$release")
    for package in "$state"/*.deb; do
        dpkg -x "$package" "$state/root"
    done
    # Newer packages keep the kernel beside its modules, until they are installed.
    mkdir -p "$state/root/boot"
    cp "$(find "$state/root" -type f -name 'vmlinuz*' -print -quit)" "$state/root/boot/kernel"
    mv "$state/root" "$KERNEL"
    rm -rf "$state"
}

if ! grep -qx ID=debian /etc/os-release || [[ $(uname -m) != x86_64 ]]; then
    echo "the newest kernel is fetched on Debian for x86-64" >&2
    exit 77
fi
[[ -d $KERNEL ]] || unpack >&2
echo "$KERNEL/boot/kernel"
