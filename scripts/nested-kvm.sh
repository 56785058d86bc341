#!/usr/bin/env bash
# usage: nested-kvm.sh DIRECTORY COMMAND [ARGUMENT...]
#
# Runs COMMAND as root on an emulated AMD machine with SVM, where Linux's stock kvm_amd can boot a Linux guest. This
# tests the KVM paths on a host that lacks the hardware. It shows what is correct, and says nothing about speed.
#
# The command sees this machine's files, but what it writes is lost, except in DIRECTORY, where it starts. Record into
# $TMPDIR, which is in RAM, and `cp -a` the run to DIRECTORY. There is no network, so simuboost must have its guests'
# kernel in its cache already. The command's output and exit status become this script's, but status 77 means
# that this host cannot run the machine.
#
# Time passes ten times slower in the machine than outside; slow-clock.c says why.
set -euo pipefail

if (($# < 2)) || [[ ! -d $1 ]]; then
    echo "usage: $0 DIRECTORY COMMAND [ARGUMENT...]" >&2
    exit 2
fi
shared=$(realpath "$1")
shift
scripts=$(dirname "$(realpath "$0")")
kernel=$("$scripts/nested-kernel.sh")
# The last is the newest. The SVM of QEMU 7.2 is untested.
qemus=$("$scripts/qemus.sh")
qemu=${qemus##*:}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
initrd=$scratch/initrd
mkdir -p "$initrd"/{bin,dev,host,changes,root}
cp "$(command -v busybox)" "$initrd/bin/"
cp -r "$kernel/amd" "$initrd/modules"
printf %s "$shared" >"$initrd/shared"
{
    for name in HOME PATH XDG_CACHE_HOME "${!SIMUBOOST@}"; do
        [[ ! -v $name ]] || printf 'export %s=%q\n' "$name" "${!name}"
    done
    printf 'export TMPDIR=/dev/shm\ncd %q && exec' "$shared"
    printf ' %q' "$@"
} >"$initrd/command"
cat >"$initrd/init" <<'INIT'
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose host-files /host
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /root
mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t devtmpfs devtmpfs /root/dev
mkdir /dev/shm
mount -t tmpfs shm /root/dev/shm
ln -s /proc/self/fd /dev/fd
shared=/root$(cat /shared)
mkdir -p "$shared"
mount -t 9p -o trans=virtio,msize=512000 shared-files "$shared"
stty -opost
set +e -o pipefail
chroot /root /bin/bash -c "$(cat /command)" </dev/null 2>&1 | cat
echo $? >/dev/ttyS1
# Changing a setting waits until all output is sent.
stty opost
echo 0 >/root/proc/sys/kernel/printk
reboot -f
INIT
chmod +x "$initrd/init"
(cd "$initrd" && find . | busybox cpio -o -H newc 2>/dev/null) >"$scratch/initrd.cpio"
cc -O2 -shared -fPIC -o "$scratch/slow-clock.so" "$scripts/slow-clock.c"

# Without the fast string features, Linux copies by words instead of by bytes, each of which is an instruction to QEMU.
# There is one processor, on host time: if QEMU leaves a processor just after its VMRUN has injected an interrupt, as
# it does to count instructions or to run another processor, it delivers that interrupt a second time.
LD_PRELOAD=$scratch/slow-clock.so "$qemu" -nodefaults -no-user-config -display none -no-reboot -machine pc,hpet=off -m 6G \
    -accel tcg -cpu max,+svm,+npt,-la57,-erms,-fsrm \
    -serial stdio -serial "file:$scratch/status" \
    -kernel "$kernel/vmlinux" -initrd "$scratch/initrd.cpio" \
    -append "$(<"$kernel/arguments") reboot=t" \
    -virtfs local,path=/,mount_tag=host-files,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=${shared//,/,,},mount_tag=shared-files,security_model=none,multidevs=remap" </dev/null

status=$(tr -dc 0-9 <"$scratch/status")
if [[ -z $status ]]; then
    echo "$0: the emulated machine stopped before the command had ended" >&2
    exit 1
fi
exit "$status"
