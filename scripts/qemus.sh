#!/usr/bin/env bash
# usage: qemus.sh [x86_64|aarch64|riscv64]
#
# Prints the QEMU programs to test with, separated by colons: the installed one and, on Debian 12, the one from
# bookworm-backports, which it unpacks under .cache/ without changing the machine. SIMUBOOST_TEST_QEMUS overrides both,
# with _AARCH64 or _RISCV64 at its end for those architectures.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/debian-suite.sh

readonly ARCH=${1:-x86_64}
case $ARCH in
x86_64) suffix='' packages=(qemu-system-{x86,common,data}) ;;
aarch64) suffix=-$ARCH packages=(qemu-system-arm) ;;
riscv64) suffix=-$ARCH packages=(qemu-system-riscv opensbi) ;;
*)
    echo "usage: $0 [x86_64|aarch64|riscv64]" >&2
    exit 2
    ;;
esac
readonly PROGRAM=qemu-system-$ARCH
readonly BACKPORT=$PWD/.cache/qemu-backport$suffix
OVERRIDE=SIMUBOOST_TEST_QEMUS$(tr -- '-[:lower:]' '_[:upper:]' <<<"$suffix")
readonly OVERRIDE

unpack_backport() {
    local state=$BACKPORT/apt package
    rm -rf "$BACKPORT"
    open_suite deb bookworm-backports "$state"
    (cd "$state" && apt-get "${SUITE_OPTIONS[@]}" download "${packages[@]/%//bookworm-backports}")
    for package in "$state"/*.deb; do
        dpkg -x "$package" "$BACKPORT"
    done
    rm -rf "$state"
    cat >"$BACKPORT/wrapper" <<WRAPPER
#!/bin/sh
exec "\${0%/*}/usr/bin/$PROGRAM" -L "\${0%/*}/usr/share/qemu" "\$@"
WRAPPER
    chmod +x "$BACKPORT/wrapper"
    "$BACKPORT/wrapper" --version | sed -n 1p
    mv "$BACKPORT/wrapper" "$BACKPORT/$PROGRAM"
}

if [[ -n ${!OVERRIDE:-} ]]; then
    echo "${!OVERRIDE}"
elif grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
    if [[ ! -x $BACKPORT/$PROGRAM ]]; then
        echo "Unpacking QEMU from bookworm-backports (to do without it, set $OVERRIDE=$PROGRAM)" >&2
        unpack_backport >&2
    fi
    echo "$(command -v "$PROGRAM"):$BACKPORT/$PROGRAM"
else
    command -v "$PROGRAM"
fi
