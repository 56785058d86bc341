//! The first process of a command guest: mounts its root, runs the command when the host says so, and hands files back.
//!
//! It is a static program that uses the standard library alone. While the command runs it only waits, so that it adds
//! next to nothing to an analysis.

mod archive;
mod control;
mod input;
mod kernel_log;
mod output;
#[path = "../src/protocol.rs"]
mod protocol;
mod root;
mod system;

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread;

use control::{Control, announce};
use output::Output;
use protocol::{BUSYBOX_IN_VIEW, BUSYBOX_ON_DISK, JOB_PATH, Job, MODULES_PATH, Signal};

fn main() {
    assert_eq!(std::process::id(), 1, "this program only runs as a guest's first process");
    announce(&run().map_or_else(Signal::Failed, |()| Signal::Finished));
    loop {
        thread::park();
    }
}

fn run() -> Result<(), String> {
    system::mount("devtmpfs", "/dev", "devtmpfs", 0).doing("mount /dev")?;
    system::credit_entropy().doing("initialise the random pool")?;
    load_modules()?;
    system::start_loopback();
    let control = Control::listen().doing("open the second serial port")?;
    let port = system::open_raw_serial("/dev/ttyS0").doing("open the first serial port")?;

    let has_view = !Path::new(JOB_PATH).exists();
    let job = if has_view {
        root::prepare_for_view()?;
        // The cached boot is taken here.
        control.ask(&Signal::Ready)?;
        root::enter_view()?
    } else {
        root::enter_disk()?
    };
    if !job.network_script.is_empty() {
        let busybox = if has_view { BUSYBOX_IN_VIEW } else { BUSYBOX_ON_DISK };
        run_script(busybox, &job.network_script).doing("set up the network (the kernel needs virtio_net)")?;
    }
    kernel_log::describe_crashes();

    let status = run_command(&job, &port, &control)?;
    control.ask(&Signal::Exited(status))?;
    if status != 0 {
        kernel_log::repeat_causes_of_death();
    }
    system::sync();
    archive::write(&job.copy_out, root::DISK, job.archive_offset).doing("copy files out")
}

/// Returns its status, once all of its output has been sent.
fn run_command(job: &Job, port: &File, control: &Control) -> Result<i32, String> {
    let mut command = Command::new(&job.program);
    command.arg0(&job.argv[0]).args(&job.argv[1..]).env_clear().envs(job.env.iter().cloned());
    let continued_on = job.stdin_continues.then(|| port.try_clone()).transpose();
    command.stdin(continued_on.and_then(input::open).doing("open the standard input")?);
    let output = Output::connect(&mut command, port, job.output_is_pipe).doing("open the standard output")?;

    control.ask(&Signal::Ready)?;
    let child = command.spawn().doing(format_args!("start {}", job.program.display()))?.id();
    drop(command);
    let status = system::reap_until(child).doing("wait for the command")?;
    system::kill_all_others();
    output.drain(port).doing("send the command's output")?;
    Ok(status)
}

fn run_script(busybox: &str, script: &OsStr) -> io::Result<()> {
    let output = Command::new(busybox).args(["sh", "-ec"]).arg(script).output()?;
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

trait Doing<T> {
    fn doing(self, what: impl Display) -> Result<T, String>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, what: impl Display) -> Result<T, String> {
        self.map_err(|error| format!("cannot {what}: {error}"))
    }
}
