#!/usr/bin/env bash
# usage: nested-pml.sh DIRECTORY COMMAND [ARGUMENT...]
#
# Runs COMMAND as root on an Intel machine that Bochs emulates, where Linux's stock kvm_intel has Page Modification
# Logging. It is slow: record only small bare-metal guests there.
#
# The machine has busybox, the qemu-system-x86_64 on PATH, and the binary that $SIMUBOOST names as `simuboost`. The
# command starts in a copy of DIRECTORY, and the files that it adds are copied back. $TMPDIR is in RAM. The command's
# output and exit status become this script's, but status 77 means that this host cannot run the machine.
#
# The machine's clock counts its instructions, so a busy host does not change what happens there.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

readonly RAM_MIB=768
readonly INSTRUCTIONS_PER_SECOND=200000000
readonly SECTOR_BYTES=512

if (($# < 2)) || [[ ! -d $1 || ! -x ${SIMUBOOST:-} ]]; then
    echo "usage: SIMUBOOST=BINARY $0 DIRECTORY COMMAND [ARGUMENT...]" >&2
    exit 2
fi
if ! command -v bochs >/dev/null; then
    echo "Bochs is not installed (packages bochs, bochs-term, bochsbios and vgabios)" >&2
    exit 77
fi
shared=$(realpath "$1")
shift
scripts=$(dirname "$(realpath "$0")")
kernel=$("$scripts/nested-kernel.sh")
SIMUBOOST=$(realpath "$SIMUBOOST")
qemu=$(command -v qemu-system-x86_64)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# The disk with the programs, their libraries, QEMU's firmware, and the shared directory.
make_root_disk() {
    local file
    mkdir -p root/{bin,dev,proc,sys,tmp,usr/bin}
    cp "$SIMUBOOST" root/bin/simuboost
    cp "$(command -v busybox)" root/bin/
    # QEMU looks for its modules from where it is.
    cp "$qemu" root/usr/bin/
    {
        ldd "$SIMUBOOST" "$qemu" | awk '/^\t/ { for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }'
        printf '%s\n' /usr/lib/*/qemu/accel-tcg-x86_64.so /usr/share/seabios/bios-256k.bin \
            /usr/share/qemu/{qboot.rom,kvmvapic.bin,multiboot*.bin}
    } | sort -u | while read -r file; do
        [[ ! -e $file ]] || cp --dereference --parents "$file" root/
    done
    cp -a "$shared" root/shared
    mke2fs -q -t ext4 -b 4096 -O ^has_journal,^metadata_csum -E lazy_itable_init=0 -d root root.img 504M >/dev/null
}

make_initrd() {
    mkdir -p initrd/{bin,dev,root}
    cp "$(command -v busybox)" initrd/bin/
    cp -r "$kernel/intel" initrd/modules
    local word
    for word; do printf "'%s' " "${word//\'/\'\\\'\'}"; done >initrd/command
    cat >initrd/init <<'INIT'
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs devtmpfs /dev
# The driver for CRC32 instructions is optional, and may find none.
for module in /modules/*; do insmod "$module" || true; done
until [ -e /dev/sdb ]; do usleep 10000; done
mount -t ext4 -o noatime /dev/sdb /root
mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t devtmpfs devtmpfs /root/dev
mount -t tmpfs tmpfs /root/tmp
chroot /root /bin/busybox --install -s /bin
set +e
HOME=/tmp TMPDIR=/tmp PATH=/bin:/usr/bin chroot /root sh -c "cd /shared && exec $(cat /command)" </dev/null >/root/output 2>&1
echo $? >/root/status
mount -o remount,ro /root
reboot -f
INIT
    chmod +x initrd/init
    (cd initrd && find . | busybox cpio -o -H newc 2>/dev/null) >initrd.cpio
}

sectors() { echo $((($(stat -c %s "$1") + SECTOR_BYTES - 1) / SECTOR_BYTES)); }

# pvh-loader.s describes this disk.
make_boot_disk() {
    local address entry part
    objcopy -O binary "$kernel/vmlinux" kernel
    address=$(readelf -lW "$kernel/vmlinux" | awk '$1 == "LOAD" && !found++ { print $4 }')
    # Xen's note of type 0x12 holds the entry point, lowest byte first.
    entry=$(readelf -nW "$kernel/vmlinux" | awk '/Xen.*0x00000012/ { sub(/.*data: /, ""); print "0x" $4 $3 $2 $1 }')
    as "$scripts/pvh-loader.s" -o loader.o --defsym RAM_BYTES=$((RAM_MIB << 20)) \
        --defsym KERNEL_ADDRESS="$address" --defsym KERNEL_ENTRY="$entry" --defsym KERNEL_SECTORS="$(sectors kernel)" \
        --defsym INITRD_BYTES="$(stat -c %s initrd.cpio)" --defsym INITRD_SECTORS="$(sectors initrd.cpio)"
    objcopy -O binary -j .text loader.o loader
    printf '%s acpi=off reboot=t tsc_early_khz=%s' "$(<"$kernel/arguments")" $((INSTRUCTIONS_PER_SECOND / 1000)) >line
    truncate -s $((4 * SECTOR_BYTES)) line
    for part in loader line kernel initrd.cpio; do
        truncate -s %$SECTOR_BYTES "$part"
        cat "$part"
    done >boot.img
    # Bochs wants whole cylinders, of 16 heads with 63 sectors each.
    truncate -s %$((16 * 63 * SECTOR_BYTES)) boot.img
}

make_root_disk
make_initrd "$@"
make_boot_disk
# Of Bochs's processors, Skylake is the first with Page Modification Logging. The reboot at the end is a triple fault,
# at which Bochs exits.
cat >bochsrc <<BOCHSRC
cpu: model=corei7_skylake_x, ips=$INSTRUCTIONS_PER_SECOND, reset_on_triple_fault=0
memory: guest=$RAM_MIB, host=$RAM_MIB
romimage: file=\$BXSHARE/BIOS-bochs-latest, options=fastboot
ata0-master: type=disk, path=boot.img
ata0-slave: type=disk, path=root.img
boot: disk
com1: enabled=1, mode=file, dev=console
display_library: term
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
log: bochs.log
BOCHSRC
# Debian's Bochs starts in its debugger.
printf 'continue\nquit\n' >debugger
TERM=vt100 bochs -f bochsrc -rc debugger </dev/null &>screen || true

status=$(debugfs -R 'cat /status' root.img 2>/dev/null)
if [[ -z $status ]]; then
    echo "$0: the emulated machine stopped before the command had ended" >&2
    tail -n 30 screen bochs.log console >&2
    exit 1
fi
debugfs -R 'cat /output' root.img 2>/dev/null
mkdir back
debugfs -R 'rdump /shared back' root.img 2>/dev/null
cp -r --update back/shared/. "$shared"
exit "$status"
