//! QEMU's command line. Files are passed as descriptors, so no path of the user's is ever parsed as options.

use crate::protocol::{CONTROL_FD, FIRMWARE_FD, LOG_PATH, RAM_BYTES_VARIABLE};
use crate::{Error, Machine, Plugin, Program, arch, failed};
use command_fds::{CommandFdExt, FdMapping};
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

const LOG_FD: i32 = 102;
const DEVICE_STATE_FD: i32 = 103;
/// Where `-incoming` reads, or `xen-save-devices-state` writes.
pub(crate) const DEVICE_STATE_URI: &str = "fd:103";
pub(crate) const DEVICE_STATE_PATH: &str = "/proc/self/fd/103";
/// The QOM path of the disk's virtio device.
pub(crate) const DISK_DEVICE: &str = "/machine/peripheral/disk/virtio-backend";

/// A serial port's two ends.
pub struct SerialPort {
    /// What the guest receives.
    pub input: std::io::PipeReader,
    /// What it sends. A regular file, because a write that would block makes QEMU retry at an unlogged moment.
    pub output: File,
}

/// What this QEMU is for.
pub enum Role<'a> {
    /// Boot, and write the replay log.
    Record {
        /// The console, and the other one.
        ports: &'a [SerialPort; 2],
    },
    /// Wait for device state, and follow the replay log.
    Replay {
        /// The plugin with the built-in analyses, and its output directory.
        analyses: Option<(&'a File, &'a Path)>,
        /// Other plugins.
        plugins: &'a [Plugin],
        /// Receives what they print through QEMU.
        plugin_log: Option<&'a File>,
    },
}

/// All that it takes to start QEMU.
pub struct Launch<'a> {
    /// Which QEMU.
    pub program: &'a Program,
    /// Which machine.
    pub machine: &'a Machine,
    /// The kernel, unless the firmware boots from the disk.
    pub kernel: Option<&'a Path>,
    /// Its initial RAM disk.
    pub initrd: Option<&'a Path>,
    /// The library to preload.
    pub preload: &'a File,
    /// Guest RAM.
    pub ram: &'a File,
    /// The replay log, to write or to read.
    pub log: &'a File,
    /// The client's end of the NBD connection.
    pub disk: UnixStream,
    /// Record or replay.
    pub role: Role<'a>,
}

/// QEMU's ends of its channels to the supervisor.
pub(crate) struct Channels<'a> {
    pub monitor: BorrowedFd<'a>,
    pub control: BorrowedFd<'a>,
    pub firmware: BorrowedFd<'a>,
    pub device_state: BorrowedFd<'a>,
    pub output: &'a File,
    /// A directory for names that QEMU needs while it starts.
    pub scratch: &'a Path,
}

/// The descriptors that QEMU inherits.
struct Inherited(Vec<FdMapping>);

impl Inherited {
    fn at(&mut self, child_fd: i32, file: impl AsFd) -> Result<i32, Error> {
        let parent_fd = file.as_fd().try_clone_to_owned().map_err(failed("pass a file to QEMU"))?;
        self.0.push(FdMapping { parent_fd, child_fd });
        Ok(child_fd)
    }

    fn number(&mut self, file: impl AsFd) -> Result<i32, Error> {
        self.at(self.0.iter().map(|mapping| mapping.child_fd).max().unwrap_or(CONTROL_FD) + 1, file)
    }

    fn path(&mut self, file: impl AsFd) -> Result<String, Error> {
        Ok(format!("/proc/self/fd/{}", self.number(file)?))
    }
}

impl Launch<'_> {
    pub(crate) fn command(&self, channels: &Channels<'_>) -> Result<Command, Error> {
        let mut files = Inherited(Vec::new());
        files.at(CONTROL_FD, channels.control)?;
        files.at(FIRMWARE_FD, channels.firmware)?;
        files.at(LOG_FD, self.log)?;
        files.at(DEVICE_STATE_FD, channels.device_state)?;

        let mut command = Command::new(&self.program.path);
        command.args(["-nodefaults", "-no-user-config", "-display", "none", "-S"]);
        command.args(["-chardev", &format!("socket,id=qmp,fd={}", files.number(channels.monitor)?)]);
        command.args(["-mon", "qmp,mode=control"]);
        self.add_machine(&mut command, &mut files)?;
        self.add_role(&mut command, &mut files, channels.scratch)?;
        command.args(&self.machine.qemu_args);

        let mut preload = OsString::from(files.path(self.preload)?);
        if let Some(others) = std::env::var_os("LD_PRELOAD") {
            preload.extend([":".into(), others]);
        }
        let output = || channels.output.try_clone().map_err(failed("pass a file to QEMU"));
        command
            .env("LD_PRELOAD", preload)
            .env(RAM_BYTES_VARIABLE, self.machine.memory_bytes.to_string())
            .envs(arch::environment(self.machine.arch))
            .stdin(Stdio::null())
            .stdout(output()?)
            .stderr(output()?)
            // Ctrl-C is for the supervisor, which still needs QEMU for the last checkpoint.
            .process_group(0)
            .fd_mappings(files.0)
            .map_err(|collision| failed("pass files to QEMU")(std::io::Error::other(collision)))?;
        Ok(command)
    }

    fn add_machine(&self, command: &mut Command, files: &mut Inherited) -> Result<(), Error> {
        let Machine { arch, memory_bytes, cpu, append, .. } = self.machine;
        // Without graphics, the BIOS uses ttyS0.
        let graphics = if self.kernel.is_some() { "on" } else { "off" };
        let board = format!("{},memory-backend=ram,suppress-vmdesc=on,graphics={graphics}", arch::board(*arch));
        let ram = format!("memory-backend-file,id=ram,size={memory_bytes},mem-path={},share=on", files.path(self.ram)?);
        command.args([
            "-machine",
            &board,
            "-object",
            &ram,
            "-m",
            &format!("{memory_bytes}B"),
            "-cpu",
            &arch::cpu(*arch, cpu),
        ]);
        command.args(["-accel", "tcg", "-rtc", "clock=vm", "-action", "shutdown=pause,reboot=shutdown"]);
        command.args(arch.board().arguments);

        let base = format!("driver=nbd,server.type=fd,server.str={},if=none,id=base", files.number(&self.disk)?);
        command.args(["-drive", &base, "-drive", "driver=blkreplay,if=none,image=base,id=logged,werror=report"]);
        // The notification state of event_idx is in no saved state, so a replay would raise other interrupts.
        command.args(["-device", "virtio-blk-pci,drive=logged,id=disk,event_idx=off,num-queues=1"]);

        // By descriptor too: a multiboot guest sees these names, and they must not change when the run moves.
        for (option, path) in [("-kernel", self.kernel), ("-initrd", self.initrd)] {
            if let Some(path) = path {
                command.args([option, &files.path(File::open(path).map_err(failed("open the kernel or initrd"))?)?]);
            }
        }
        if let Some(append) = append {
            command.args(["-append", append]);
        }
        Ok(())
    }

    fn add_role(&self, command: &mut Command, files: &mut Inherited, scratch: &Path) -> Result<(), Error> {
        let mode = match self.role {
            Role::Record { ports } => {
                let directory = files.path(File::open(scratch).map_err(failed("open a temporary directory"))?)?;
                for (index, port) in ports.iter().enumerate() {
                    for (suffix, target) in [("in", files.path(&port.input)?), ("out", files.path(&port.output)?)] {
                        std::os::unix::fs::symlink(target, scratch.join(format!("{index}.{suffix}")))
                            .map_err(failed("name a serial port"))?;
                    }
                }
                command.args(arch::serial_ports(
                    self.machine,
                    [&format!("pipe:{directory}/0"), &format!("pipe:{directory}/1")],
                ));
                "record"
            }
            Role::Replay { analyses, plugins, plugin_log } => {
                command.args(arch::serial_ports(self.machine, ["null"; 2]));
                command.args(self.machine.arch.board().replay_arguments);
                command.args(["-incoming", "defer", "-global", "migration.send-configuration=off"]);
                // Announcing the move to the network would keep a timer, and so the main loop, busy.
                command.args(["-global", "migration.announce-rounds=0"]);
                if let Some((library, dir)) = analyses {
                    command.arg("-plugin").arg(Plugin::writing_to(files.path(library)?.into(), dir).option());
                }
                for plugin in plugins {
                    command.arg("-plugin").arg(plugin.option());
                }
                if let Some(log) = plugin_log {
                    command.args(["-d", "plugin", "-D", &files.path(log)?]);
                }
                "replay"
            }
        };
        // With sleep=off, disk completions are never delivered.
        command.args(["-icount", &format!("shift={},sleep=on,rr={mode},rrfile={LOG_PATH}", self.machine.shift)]);
        Ok(())
    }
}
