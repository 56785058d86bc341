//! Mounts the command's root: the disk, or an overlay of the disk over the host's files.

use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chroot, symlink};
use std::path::Path;
use std::time::Duration;
use std::{env, io, thread};

use crate::protocol::{CANNOT_VIEW, JOB_PATH, Job, UPPER_DIRECTORY, VIEW_PARTITION, WRITABLE_PARTITION};
use crate::{Doing, system};

pub const DISK: &str = "/dev/vda";

/// The directories that a guest has whether or not it sees the host's, with their modes.
const STANDARD_DIRECTORIES: [(&str, u32); 7] = [
    ("dev", 0o755),
    ("proc", 0o555),
    ("run", 0o755),
    ("sys", 0o555),
    ("tmp", 0o1777),
    ("var", 0o755),
    ("var/tmp", 0o1777),
];

/// For a guest without a host view.
pub fn enter_disk() -> Result<Job, String> {
    let job = read_job("")?;
    await_disk();
    mount_ext4(DISK)?;
    enter("/disk", &job.directory)?;
    Ok(job)
}

/// Does all that is the same for every command, so that it is part of the cached boot.
pub fn prepare_for_view() -> Result<(), String> {
    let known = list_filesystems().doing("list the kernel's filesystems")?;
    if !["erofs", "overlay"].iter().all(|needed| known.split_whitespace().any(|name| name == *needed)) {
        return Err(CANNOT_VIEW.into());
    }
    await_disk();
    let disk = File::open(DISK).doing("open the disk (the kernel needs virtio_pci and virtio_blk)")?;
    system::add_partition(&disk, 1, WRITABLE_PARTITION).doing("divide the disk")?;
    system::add_partition(&disk, 2, VIEW_PARTITION).doing("divide the disk")?;
    mount_ext4("/dev/vda1")?;
    create_layers().doing("create the guest's directories")?;
    system::sync();
    Ok(())
}

/// For a guest that has just been restored from the cached boot.
pub fn enter_view() -> Result<Job, String> {
    system::mount("/dev/vda2", "/host", "erofs", system::READ_ONLY).doing("mount the host's files")?;
    let job = read_job("/host")?;
    system::set_time(Duration::from_nanos(job.time)).doing("set the clock")?;
    system::reseed(job.seed.as_bytes()).doing("seed the random numbers")?;

    // `redirect_dir` lets a command rename the host's directories, and `xino` gives all files one device number.
    let options = format!("lowerdir=/host,upperdir=/disk{UPPER_DIRECTORY},workdir=/disk/work,redirect_dir=on,xino=on");
    system::mount_with("overlay", "/merged", "overlay", system::NO_ACCESS_TIMES, &options)
        .doing("mount the writable layer")?;
    if let Some(top) = job.directory.iter().nth(1) {
        // With this link, an exported disk has the command's files at their paths too. The name may be taken.
        let _ = symlink(Path::new(&UPPER_DIRECTORY[1..]).join(top), Path::new("/disk").join(top));
    }
    enter("/merged", &job.directory)?;
    Ok(job)
}

fn read_job(root: &str) -> Result<Job, String> {
    fs::read(format!("{root}{JOB_PATH}")).and_then(|bytes| Job::read(&mut &bytes[..])).doing("read the job")
}

fn list_filesystems() -> io::Result<String> {
    fs::create_dir("/proc")?;
    system::mount("proc", "/proc", "proc", 0)?;
    fs::read_to_string("/proc/filesystems")
}

/// A built-in driver may still be probing.
fn await_disk() {
    for _ in 0..200 {
        if Path::new(DISK).exists() {
            break;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn mount_ext4(device: &str) -> Result<(), String> {
    // ext4 would read its block bitmaps at a random time in the first five seconds, and so in the middle of the
    // command. Linux has the option since 5.13.
    system::mount_with(device, "/disk", "ext4", system::NO_ACCESS_TIMES, "no_prefetch_block_bitmaps")
        .or_else(|_| system::mount(device, "/disk", "ext4", system::NO_ACCESS_TIMES))
        .doing("mount the disk (the kernel needs virtio_pci, virtio_blk and ext4, built in or as modules)")
}

fn create_layers() -> io::Result<()> {
    let upper = format!("/disk{UPPER_DIRECTORY}");
    ["/host", "/merged", "/disk/work", &upper].into_iter().try_for_each(fs::create_dir)?;
    for (name, mode) in STANDARD_DIRECTORIES {
        let path = Path::new(&upper).join(name);
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Makes the filesystem at `mount_point` the root, and enters `directory` in it.
fn enter(mount_point: &str, directory: &Path) -> Result<(), String> {
    env::set_current_dir(mount_point)
        .and_then(|()| system::mount(".", "/", "", system::MOVE))
        .and_then(|()| chroot("."))
        .doing("make the disk the root")?;
    if !directory.is_dir() {
        fs::create_dir_all(directory).doing("create the working directory")?;
    }
    mount_kernel_filesystems().doing("mount the kernel's filesystems")?;
    env::set_current_dir(directory).doing("enter the working directory")
}

fn mount_kernel_filesystems() -> io::Result<()> {
    // Files from the host's /dev/shm are on the disk, and must stay visible once /dev is covered.
    let shared_on_disk = File::open("/dev/shm").ok();
    system::mount("proc", "/proc", "proc", 0)?;
    system::mount("sysfs", "/sys", "sysfs", 0)?;
    system::mount("devtmpfs", "/dev", "devtmpfs", 0)?;
    fs::create_dir("/dev/shm")?;
    match &shared_on_disk {
        Some(directory) => system::bind(directory, "/dev/shm")?,
        None => system::mount("tmpfs", "/dev/shm", "tmpfs", 0)?,
    }
    fs::create_dir("/dev/pts")?;
    // A kernel without pseudo-terminals still runs most commands.
    let _ = system::mount("devpts", "/dev/pts", "devpts", 0);
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    Ok(())
}
