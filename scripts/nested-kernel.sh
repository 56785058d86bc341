#!/usr/bin/env bash
# Prints the directory with the kernel of the emulated machines in nested-kvm.sh and nested-pml.sh. On first use it
# fetches Debian's kernel through apt into .cache/, without changing the machine. The directory holds:
#
#   vmlinux       The kernel, uncompressed, because an emulated processor would take long to decompress it.
#   amd/, intel/  The modules that each machine needs, named in loading order.
#   arguments     The kernel arguments that both machines use.
#
# Exit status 77 means that this machine cannot get it.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

readonly CACHE=$PWD/.cache/nested-kernel-1
# The log tracker needs Linux 6.7. Debian 12 has that only under the first name, and later releases under the second.
readonly METAPACKAGES=(linux-image-6.12-amd64 linux-image-amd64)
readonly AMD_MODULES=(virtio_pci 9pnet_virtio 9p overlay kvm_amd)
readonly INTEL_MODULES=(ata_piix sd_mod crc32c_generic ext4 kvm_intel)
# Slow steps of the boot that serve tracing, BPF, signatures and absent devices.
readonly SKIPPED_INITCALLS=(
    ftrace_check_for_weak_functions trace_eval_init tracer_init_tracefs init_blk_tracer init_kprobe_trace
    btf_module_init cubictcp_register bpf_rstat_kfunc_init bpf_tcp_ca_kfunc_init bpf_prog_test_run_init kfunc_init
    bpf_key_sig_kfuncs_init bpf_kfunc_init bpf_fs_kfuncs_init init_subsystem xdp_metadata_init crypto_kfunc_init
    bpf_sockmap_iter_init slab_sysfs_init blake2s_mod_init crypto_kdf108_init i8042_init init_ima init_evm
    load_system_certificate_list jent_mod_init inet6_init
)

unable() {
    echo "$*" >&2
    exit 77
}

download() {
    local metapackage package
    for metapackage in "${METAPACKAGES[@]}"; do
        package=$(apt-cache depends "$metapackage" 2>/dev/null | awk '$1 == "Depends:" { print $2; exit }') || continue
        [[ -n $package ]] || continue
        apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$package"
        dpkg -x ./*.deb root
        return
    done
    unable "apt knows none of ${METAPACKAGES[*]}; this needs Debian on x86-64, after apt-get update"
}

# header_field IMAGE OFFSET BYTES: prints a field of a bzImage's setup header.
header_field() { od -An -j "$2" -N "$3" -t "u$3" "$1"; }

# Prints the ELF file inside a bzImage. The last four bytes of the payload are its size, and no part of the stream.
decompress() {
    local setup_sectors offset length
    setup_sectors=$(header_field "$1" 0x1f1 1)
    offset=$(header_field "$1" 0x248 4)
    length=$(header_field "$1" 0x24c 4)
    dd if="$1" bs=1M iflag=skip_bytes,count_bytes status=none \
        skip=$(((setup_sectors + 1) * 512 + offset)) count=$((length - 4)) | zstd -dc
}

# gather DIRECTORY MODULE...: copies the modules and all that they depend on. They lose their signatures and their type
# information, whose checks would take longer than the rest of the boot.
gather() {
    local directory=$1 order=100 file module
    shift
    mkdir "$directory"
    modprobe --config /dev/null --dirname root --set-version "$release" --show-depends --all "$@" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r file; do
            module=$directory/$((order++))-$(basename "${file%%.ko*}").ko
            zstd -dcf "$file" >"$module"
            objcopy --remove-section .BTF "$module"
        done
}

build() {
    local program release skipped
    for program in apt-get depmod objcopy zstd; do
        command -v "$program" >/dev/null || unable "$program is not installed; scripts/install.sh has the packages"
    done
    download
    [[ -d root/lib ]] || ln -s usr/lib root/lib
    release=$(basename root/lib/modules/*)
    depmod --basedir root "$release"
    mkdir kernel
    decompress "root/boot/vmlinuz-$release" >kernel/vmlinux
    gather kernel/amd "${AMD_MODULES[@]}"
    gather kernel/intel "${INTEL_MODULES[@]}"
    skipped=$(IFS=, && echo "${SKIPPED_INITCALLS[*]}")
    echo "console=ttyS0,115200 loglevel=3 panic=-1 nokaslr mitigations=off nowatchdog cryptomgr.notests audit=0" \
        "lsm=capability rodata=off init_on_alloc=0 no_timer_check tsc=reliable 8250.nr_uarts=2 noreplace-smp" \
        "initcall_blacklist=$skipped" >kernel/arguments
}

mkdir -p .cache
exec 9>"$CACHE.lock"
flock 9
if [[ ! -d $CACHE ]]; then
    echo "Fetching a kernel for the emulated machines" >&2
    scratch=$(mktemp -d "$CACHE.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    build >&2
    mv kernel "$CACHE"
fi
echo "$CACHE"
