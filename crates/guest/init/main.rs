//! The first process of a command guest: mounts the disk, runs the command when the host says so, and hands files back.
//!
//! It is a static program that uses the standard library alone. While the command runs it only waits, so that it adds
//! next to nothing to an analysis.

mod archive;
mod input;
#[path = "../src/protocol.rs"]
mod protocol;
mod system;

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{chroot, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use protocol::{JOB_PATH, Job, MODULES_PATH, Signal};

const DISK: &str = "/dev/vda";

fn main() {
    assert_eq!(std::process::id(), 1, "this program only runs as a guest's first process");
    announce(&run().map_or_else(Signal::Failed, |()| Signal::Finished));
    loop {
        thread::park();
    }
}

fn run() -> Result<(), String> {
    system::mount("devtmpfs", "/dev", "devtmpfs", 0).doing("mount /dev")?;
    let job = fs::read(JOB_PATH).and_then(|bytes| Job::read(&mut &bytes[..])).doing("read the job")?;
    system::credit_entropy().doing("initialise the random pool")?;
    load_modules()?;
    enter_disk(&job.directory)?;
    system::start_loopback();
    if !job.network_script.is_empty() {
        run_script(&job.network_script).doing("set up the network (the kernel needs virtio_net)")?;
    }
    let output = system::open_raw_serial("/dev/ttyS0").doing("open the first serial port")?;
    let control = system::open_raw_serial("/dev/ttyS1").doing("open the second serial port")?;
    let duplicate = || output.try_clone().doing("share the first serial port");
    let mut command = Command::new(&job.program);
    command.arg0(&job.argv[0]).args(&job.argv[1..]).env_clear().envs(job.env);
    command.stdin(input::open(job.stdin_continues.then_some(duplicate()?)).doing("open the standard input")?);
    command.stdout(duplicate()?).stderr(duplicate()?);

    ask(&Signal::Ready, &control)?;
    let child = command.spawn().doing(format_args!("start {}", job.program.display()))?.id();
    drop(command);
    let status = system::reap_until(child).doing("wait for the command")?;
    system::kill_all_others();
    system::drain(&output).doing("send the command's output")?;
    ask(&Signal::Exited(status), &control)?;
    archive::write(&job.copy_out, DISK, job.archive_offset).doing("copy files out")
}

/// Goes through the kernel log, which prints a line at once and in one piece, whatever else the kernel has to say.
fn announce(signal: &Signal) {
    let line = signal.to_line();
    if fs::write("/dev/kmsg", format!("<2>{line}")).is_err() {
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

fn ask(signal: &Signal, mut control: &File) -> Result<(), String> {
    announce(signal);
    let mut byte = [0];
    while byte != protocol::PROCEED {
        control.read_exact(&mut byte).doing("hear from the host")?;
    }
    Ok(())
}

fn run_script(script: &OsStr) -> io::Result<()> {
    let output = Command::new("/usr/bin/busybox").args(["sh", "-ec"]).arg(script).output()?;
    if output.status.success() { Ok(()) } else { Err(io::Error::other(String::from_utf8_lossy(&output.stderr))) }
}

fn load_modules() -> Result<(), String> {
    let entries = fs::read_dir(MODULES_PATH).doing("list the kernel modules")?;
    let mut modules: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    modules.sort();
    for module in modules {
        let loaded = File::open(&module).and_then(|file| system::load_module(&file));
        loaded.and_then(|()| fs::remove_file(&module)).doing(format_args!("load {}", module.display()))?;
    }
    Ok(())
}

fn enter_disk(directory: &Path) -> Result<(), String> {
    // A built-in driver may still be probing.
    for _ in 0..200 {
        if Path::new(DISK).exists() {
            break;
        }
        thread::sleep(Duration::from_millis(5));
    }
    // ext4 would read its block bitmaps at a random time in the first five seconds, and so in the middle of the
    // command. Linux has the option since 5.13.
    system::mount_with(DISK, "/disk", "ext4", system::NO_ACCESS_TIMES, "no_prefetch_block_bitmaps")
        .or_else(|_| system::mount(DISK, "/disk", "ext4", system::NO_ACCESS_TIMES))
        .doing("mount the disk (the kernel needs virtio_pci, virtio_blk and ext4, built in or as modules)")?;
    env::set_current_dir("/disk")
        .and_then(|()| system::mount(".", "/", "", system::MOVE))
        .and_then(|()| chroot("."))
        .doing("make the disk the root")?;
    fs::create_dir_all(directory).doing("create the working directory")?;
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

trait Doing<T> {
    fn doing(self, what: impl Display) -> Result<T, String>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, what: impl Display) -> Result<T, String> {
        self.map_err(|error| format!("cannot {what}: {error}"))
    }
}
