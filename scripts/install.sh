#!/usr/bin/env bash
# Installs what the named groups (build, demo, dist, test, cluster, bench) need and this Debian or Ubuntu machine lacks.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.cache/rust/bin:$PWD/.cache/nextest/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

readonly RUST_TOOLCHAIN=1.95.0
readonly NEXTEST=0.9.132
readonly PYTHON_TOOLS=(ruff==0.14.0 mypy==1.18.2)
# Zig links against an old glibc on any machine.
readonly DIST_TOOLS=(ziglang==0.15.2 cargo-zigbuild==0.20.1)
missing=()

have() { command -v "$1" >/dev/null; }

# need PROGRAM PACKAGE
need() { have "$1" || missing+=("$2"); }

install_missing() {
    ((${#missing[@]})) || return 0
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    if ! have apt-get || ! have "${as_root[0]:-apt-get}"; then
        echo "Install these packages, or their equivalents, and try again: ${missing[*]}" >&2
        exit 1
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get -qq update >&2 || echo "Some package sources failed; trying the others." >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends install "${missing[@]}" >&2
    missing=()
}

# Whether Rust is new enough and has the given cargo subcommands.
rust_suffices() {
    local oldest installed subcommand
    oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    installed=$(rustc --version 2>/dev/null | cut -d' ' -f2) || return 1
    printf '%s\n' "$oldest" "$installed" | sort --check=quiet --version-sort || return 1
    for subcommand; do
        cargo "$subcommand" --help &>/dev/null || return 1
    done
}

# Links a toolchain at .cache/rust, and leaves the user's default toolchain and shell profile alone.
install_rust() {
    rust_suffices "$@" && return
    if ! have rustup; then
        need curl curl
        need update-ca-certificates ca-certificates
        install_missing
        curl --proto '=https' -sSf https://sh.rustup.rs |
            RUSTUP_INIT_SKIP_PATH_CHECK=yes sh -s -- -y --no-modify-path --default-toolchain none >&2
    fi
    rustup toolchain install "$RUST_TOOLCHAIN" --profile minimal --component clippy,rustfmt --no-self-update >&2
    mkdir -p .cache
    ln -sfn "$(rustup run "$RUST_TOOLCHAIN" rustc --print sysroot)" .cache/rust
    hash -r
}

# conda-forge has it ready-made. Building it from source takes several minutes.
install_nextest() {
    local prefix=$PWD/.cache/nextest
    cargo nextest show-config version &>/dev/null && return
    echo "Installing cargo-nextest" >&2
    rm -rf "$prefix"
    if have micromamba && micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        "cargo-nextest>=$NEXTEST" >&2; then
        return
    fi
    cargo install --quiet --locked --debug --root "$prefix" "cargo-nextest@$NEXTEST" >&2
}

# install_from_pypi DIRECTORY PACKAGE...
install_from_pypi() {
    local venv=$1
    [[ $(cat "$venv/tools" 2>/dev/null) == "$PWD ${*:2}" ]] && return
    rm -rf "$venv"
    hash -r
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "${@:2}" >&2
    echo "$PWD ${*:2}" >"$venv/tools"
}

# What scripts/cluster.sh needs, which only root can run. Any further package comes as PROGRAM PACKAGE.
install_cluster() {
    ((EUID == 0)) || return 0
    need ip iproute2
    need nft nftables
    need openssl openssl
    need munged munge
    need sbatch slurm-client
    need slurmctld slurmctld
    need slurmd slurmd
    (($# == 0)) || need "$@"
    if ((${#missing[@]})) && have apt-get; then
        install_without_daemons
    fi
    if ! have minio && [[ ! -x .cache/minio/bin/minio ]] && have micromamba; then
        echo "Installing MinIO" >&2
        micromamba create --quiet --yes --prefix "$PWD/.cache/minio" --override-channels --channel conda-forge \
            minio-server >&2 || echo "MinIO could not be installed, so nothing is tested with S3." >&2
    fi
}

# Debian starts a package's daemon unless policy-rc.d forbids it, and enables it for the next boot.
install_without_daemons() (
    local policy=/usr/sbin/policy-rc.d packages=("${missing[@]}") package
    if [[ ! -e $policy ]] && ((EUID == 0)); then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >"$policy"
        chmod +x "$policy"
    fi
    install_missing
    for package in "${packages[@]}"; do
        case $package in
        munge | redis-server | slurmctld | slurmd) systemctl disable "$package" &>/dev/null || true ;;
        glusterfs-server) systemctl disable glusterd glustereventsd &>/dev/null || true ;;
        esac
    done
)

for group; do
    case $group in
    build)
        need make make
        need gcc gcc
        [[ $(gcc -print-file-name=libc.a 2>/dev/null) == /* ]] || missing+=(libc6-dev)
        ;;
    demo)
        need qemu-system-x86_64 qemu-system-x86
        need busybox busybox-static
        need mke2fs e2fsprogs
        need sqlite3 sqlite3
        ;;
    test)
        need qemu-io qemu-utils
        need qemu-system-aarch64 qemu-system-arm
        need qemu-system-riscv64 qemu-system-misc
        [[ -e /usr/aarch64-linux-gnu/lib/libc.so.6 ]] || missing+=(libc6-arm64-cross)
        need gdb gdb
        need git git
        need gpgv gpgv
        need ip iproute2
        need mpicc.mpich mpich
        [[ -e /usr/lib/$(uname -m)-linux-gnu/libmpich.so ]] || missing+=(libmpich-dev)
        need strace strace
        need tcpdump tcpdump
        need valgrind valgrind
        [[ -e /usr/share/ovmf/OVMF.fd ]] || missing+=(ovmf)
        if [[ $(uname -m) == x86_64 && ! -d /usr/lib/memtest86+ ]]; then missing+=(memtest86+); fi
        need depmod kmod
        if [[ $(uname -m) == x86_64 ]] && ! have bochs; then missing+=(bochs bochs-term bochsbios vgabios); fi
        need shellcheck shellcheck
        need lz4 lz4
        need xz xz-utils
        need zstd zstd
        python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
        # Ubuntu's package only installs a snap, which containers cannot run.
        if grep -qx ID=debian /etc/os-release; then need chromium chromium; fi
        ;;
    dist) python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv) ;;
    cluster) ;; # It is installed below, since its daemons must not start.
    bench)
        need depmod kmod
        need python3 python3
        need qemu-img qemu-utils
        need restic restic
        if [[ ${B:-} == commands ]]; then
            need java default-jre-headless
            need javac default-jdk-headless
            need node nodejs
            python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
        fi
        if [[ ${B:-} == releases ]]; then
            need ninja ninja-build
            need pkg-config pkgconf
            need flex flex
            need bison bison
            [[ -e /usr/include/glib-2.0 ]] || missing+=(libglib2.0-dev)
            [[ -e /usr/include/pixman-1 ]] || missing+=(libpixman-1-dev)
            [[ -e /usr/include/libfdt.h ]] || missing+=(libfdt-dev)
            python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
        fi
        [[ ${B:-} != peers ]] || need valgrind valgrind
        need xz xz-utils
        need zstd zstd
        ;;
    *)
        echo "usage: $0 [build] [demo] [dist] [test] [cluster] [bench]" >&2
        exit 2
        ;;
    esac
done
install_missing

if [[ " $* " == *" test "* ]] && ! have redis-server; then
    (missing=(redis-server) && install_without_daemons)
fi

if [[ " $* " == *" bench "* && ${B:-} == cluster ]]; then
    install_cluster glusterd glusterfs-server
elif [[ " $* " == *" bench "* && ${B:-} =~ ^(kernel-build|install)$ ]]; then
    install_cluster mmdebstrap mmdebstrap
elif [[ " $* " == *" cluster "* ]]; then
    install_cluster
fi

if [[ " $* " == *" dist "* ]]; then
    install_from_pypi .cache/zig "${DIST_TOOLS[@]}"
fi

if [[ " $* " == *" test "* ]]; then
    install_rust build clippy fmt
    install_nextest
    install_from_pypi .cache/venv "${PYTHON_TOOLS[@]}"
elif [[ " $* " == *" build "* ]]; then
    install_rust build
fi
