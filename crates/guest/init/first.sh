#!/busybox sh
# shellcheck shell=dash
# The first process of a guest that has no compiled init: reaches the disk, and goes on there with /second.
export PATH=/bin
/busybox mkdir /bin
/busybox --install -s /bin

fail() {
    echo "<2>simuboost-init: failed cannot $1" >/dev/kmsg
    exec sleep inf
}

mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do
    [ ! -e "$module" ] || insmod "$module" || fail "load $module"
done
# A built-in driver may still be probing.
for _ in $(seq 200); do
    [ -e /dev/vda ] && break
    usleep 5000
done
# ext4 would read its block bitmaps at a random time, in the middle of the command. Linux has the option since 5.13.
mount -t ext4 -o noatime,no_prefetch_block_bitmaps /dev/vda /disk || mount -t ext4 -o noatime /dev/vda /disk ||
    fail "mount the disk (the kernel needs virtio_pci, virtio_blk and ext4, built in or as modules)"

mount_kernel_filesystems() {
    mkdir /dev/shm /dev/pts
    mount -t proc proc /disk/proc && mount -t sysfs sysfs /disk/sys || return
    # Files from the host's /dev/shm are on the disk, and must stay visible once /dev is covered.
    if [ -d /disk/dev/shm ]; then mount -o bind /disk/dev/shm /dev/shm; else mount -t tmpfs tmpfs /dev/shm; fi
    mount -t devpts devpts /dev/pts
    ln -s /proc/self/fd /dev/fd
    ln -s /proc/self/fd/0 /dev/stdin
    ln -s /proc/self/fd/1 /dev/stdout
    ln -s /proc/self/fd/2 /dev/stderr
    mount -o move /dev /disk/dev
}
mount_kernel_filesystems || fail "mount the kernel's filesystems"
ip link set lo up
exec switch_root /disk /usr/bin/busybox sh /proc/self/fd/9 9</second
