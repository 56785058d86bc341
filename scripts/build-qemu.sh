#!/usr/bin/env bash
# usage: build-qemu.sh SUITE [ARCH]...
#
# Builds the QEMU whose source a suite of Debian has, such as trixie, under .cache/. It has QEMU's own defaults, so no
# modules, and none of Debian's patches. Prints the program for each guest architecture; the default is x86_64.
# Debian's source has no firmware, so the programs use that of the installed QEMU.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/debian-suite.sh

readonly SUITE=${1:?usage: $0 SUITE [ARCH]...}
arches=("${@:2}")
((${#arches[@]})) || arches=(x86_64)
readonly BUILT=$PWD/.cache/qemu-built/$SUITE
readonly PYTHON_PACKAGES=(meson==1.11.1 pycotap qemu.qmp setuptools wheel distlib)

download() {
    local state=$BUILT/apt
    rm -rf "$BUILT"
    mkdir -p "$BUILT/unpacked"
    open_suite deb-src "$SUITE" "$state"
    (cd "$state" && apt-get "${SUITE_OPTIONS[@]}" source --download-only qemu)
    tar -C "$BUILT/unpacked" --strip-components=1 -xf "$state"/qemu_*.orig.tar.xz
    rm -rf "$state"
    printf '%s = []\n' roms keymap_targets >"$BUILT/unpacked/pc-bios/meson.build"
    python3 -m venv "$BUILT/venv"
    "$BUILT/venv/bin/pip" install --quiet --disable-pip-version-check "${PYTHON_PACKAGES[@]}"
    mv "$BUILT/unpacked" "$BUILT/source"
}

build() {
    local targets arch
    targets=$(IFS=, && echo "${arches[*]/%/-softmmu}")
    mkdir -p "$BUILT/build"
    cd "$BUILT/build"
    # Leaving these parts out saves time, and changes nothing in the emulator.
    PATH=$BUILT/venv/bin:$PATH ../source/configure --target-list="$targets" \
        --disable-install-blobs --disable-docs --disable-tools --disable-debug-info --disable-werror >configure.log
    PATH=$BUILT/venv/bin:$PATH ninja "${arches[@]/#/qemu-system-}" >ninja.log
    for arch in "${arches[@]}"; do
        cat >"$BUILT/qemu-system-$arch" <<WRAPPER
#!/bin/sh
exec "\${0%/*}/build/qemu-system-$arch" -L /usr/share/qemu -L /usr/share/seabios -L /usr/lib/ipxe/qemu "\$@"
WRAPPER
        chmod +x "$BUILT/qemu-system-$arch"
    done
}

programs=("${arches[@]/#/$BUILT/qemu-system-}")
if ! ls "${programs[@]}" &>/dev/null; then
    echo "Building the QEMU of $SUITE in $BUILT" >&2
    [[ -d $BUILT/source ]] || download >&2
    build >&2
fi
printf '%s\n' "${programs[@]}"
