#!/usr/bin/env bash
# usage: dist.sh BINARY DIRECTORY [GLIBC]
#
# Packs the binary with its man pages, completions and manual as a tarball and a .deb. Use it through `make dist`.
# It fails if the binary needs a newer glibc than the given one.
set -euo pipefail
binary=$(realpath "$1")
out=$(realpath -m "$2")
cd "$(dirname "$0")/.."
umask 022

# This searches all of the file, since the libraries that are embedded in it count too.
glibc=$(grep -aoP 'GLIBC_\K2(\.[0-9]+)+' "$binary" | sort --version-sort | tail -n 1)
if ! printf '%s\n' "$glibc" "${3:-$glibc}" | sort --check=quiet --version-sort; then
    echo "$binary needs glibc $glibc, which is newer than $3" >&2
    exit 1
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
version=$("$binary" --version | cut -d' ' -f2)
name=simuboost-$version-$(uname -m)-linux
prefix=$stage/$name
mkdir -p "$out" "$prefix"/{bin,share/doc/simuboost}

install --strip "$binary" "$prefix/bin/simuboost"
"$binary" manual "$prefix/share" >/dev/null
gzip -9n "$prefix"/share/man/man1/*
tar --exclude=__pycache__ -c README.md docs examples | tar --no-same-owner --no-same-permissions -xC "$prefix/share/doc/simuboost"
install -Dm644 examples/plugin/simuboost-plugin.h "$prefix/include/simuboost-plugin.h"
tar --owner=0 --group=0 --sort=name -C "$stage" -czf "$out/$name.tar.gz" "$name"
echo "$out/$name.tar.gz"

if ! command -v dpkg-deb >/dev/null; then
    echo "SKIPPED: the .deb, because this machine has no dpkg-deb" >&2
    exit
fi
arch=$(dpkg --print-architecture)
case $arch in
arm64) qemu='qemu-system-arm' ;;
riscv64) qemu='qemu-system-misc' ;;
*) qemu='qemu-system-x86' ;;
esac
mkdir -p "$stage/deb/DEBIAN"
mv "$prefix" "$stage/deb/usr"
mv "$stage"/deb/usr/share/zsh/{site-functions,vendor-completions}
cat >"$stage/deb/DEBIAN/control" <<CONTROL
Package: simuboost
Version: $version
Architecture: $arch
Maintainer: The simuboost project
Section: devel
Priority: optional
Installed-Size: $(du -sk "$stage/deb/usr" | cut -f1)
Depends: libc6 (>= $glibc), libgcc-s1, e2fsprogs, gpgv
Recommends: $qemu (>= 1:7.2), busybox-static
Suggests: gdb, ovmf, slurm-client
Description: exact parallel full-system simulation on stock QEMU
 Runs a workload once in QEMU and takes small checkpoints as it goes. It then
 simulates all intervals at once, on local cores or a Slurm cluster, and proves
 that each one repeated the recording.
CONTROL
dpkg-deb --root-owner-group -Zgzip --build "$stage/deb" "$out/simuboost_${version}_$arch.deb" >/dev/null
echo "$out/simuboost_${version}_$arch.deb"
