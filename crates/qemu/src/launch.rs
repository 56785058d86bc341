//! QEMU's command line. Files are passed as descriptors, so no path of the user's is ever parsed as options.

use crate::child::{Inherited, Process};
use crate::protocol::{CONTROL_FD, FIRMWARE_FD, GROW_TLB_VARIABLE, KVM_LOG_VARIABLE, LOG_PATH};
use crate::{Accelerator, Error, Machine, Plugin, Program, arch, card, devices, failed};
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

const LOG_FD: i32 = 102;
const DEVICE_STATE_FD: i32 = 103;
const INCOMING_FD: i32 = 104;
/// Where `-incoming` reads.
pub(crate) const INCOMING_URI: &str = "fd:104";
/// Where `xen-save-devices-state` writes.
pub(crate) const DEVICE_STATE_PATH: &str = "/proc/self/fd/103";

/// A serial port's two ends.
pub struct SerialPort {
    /// What the guest receives.
    pub input: std::io::PipeReader,
    /// What it sends. A regular file, because a write that would block makes QEMU retry at an unlogged moment.
    pub output: File,
}

/// What this QEMU is for.
pub enum Role<'a> {
    /// Run under the machine's accelerator, and in exact mode write the replay log.
    Record {
        /// The console, and the other one.
        ports: &'a [SerialPort; 2],
        /// Whether to wait for device state instead of booting.
        restored: bool,
        /// Our plugin, to count the instructions of multi-threaded TCG.
        counter: Option<&'a File>,
        /// Whether the preloaded library is to take KVM's dirty log.
        kvm_log: bool,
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
    /// The same, under a debugger.
    Debug {
        /// QEMU's end of the connection to its gdb stub.
        stub: UnixStream,
    },
    /// Wait for device state, and run on without a log under [`Accelerator::Counting`].
    Estimate {
        /// The first and the second.
        ports: &'a [SerialPort; 2],
        /// As for a replay.
        analyses: (&'a File, &'a Path),
        /// As for a replay.
        plugins: &'a [Plugin],
        /// As for a replay.
        plugin_log: Option<&'a File>,
    },
}

impl Role<'_> {
    /// Whether QEMU writes a replay log in this role.
    pub fn writes_log(&self, machine: &Machine) -> bool {
        match self {
            Self::Record { .. } => machine.is_exact(),
            Self::Estimate { .. } => machine.logs_estimates,
            Self::Replay { .. } | Self::Debug { .. } => false,
        }
    }
}

/// All that it takes to start QEMU.
pub struct Launch<'a> {
    /// Which QEMU.
    pub program: &'a Program,
    /// Which machine.
    pub machine: &'a Machine,
    /// The kernel, unless the firmware boots from the disk, or an x86-64 guest only goes on from checkpoints.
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
    pub incoming: BorrowedFd<'a>,
    pub counters: BorrowedFd<'a>,
    pub cards: &'a [card::Sockets],
    /// A directory for names that QEMU needs while it starts.
    pub scratch: &'a Path,
}

impl Launch<'_> {
    pub(crate) fn accelerator(&self) -> Accelerator {
        match self.role {
            Role::Estimate { .. } if !self.machine.logs_estimates => Accelerator::Counting,
            Role::Replay { .. } | Role::Debug { .. } | Role::Estimate { .. } => Accelerator::Logging,
            Role::Record { .. } => self.machine.accelerator,
        }
    }

    pub(crate) fn spawn(&self, channels: &Channels<'_>) -> Result<Process, Error> {
        let mut files = Inherited::default();
        files.at(CONTROL_FD, channels.control)?;
        files.at(FIRMWARE_FD, channels.firmware)?;
        files.at(LOG_FD, self.log)?;
        files.at(DEVICE_STATE_FD, channels.device_state)?;
        files.at(INCOMING_FD, channels.incoming)?;

        let mut command = Command::new(&self.program.path);
        command.args(["-nodefaults", "-no-user-config", "-display", "none", "-S"]);
        command.args(["-chardev", &format!("socket,id=qmp,fd={}", files.number(channels.monitor)?)]);
        command.args(["-mon", "qmp,mode=control"]);
        self.add_machine(&mut command, &mut files)?;
        self.add_role(&mut command, &mut files, channels)?;
        self.add_cards(&mut command, &mut files, channels.cards)?;
        command.args(&self.machine.qemu_args);
        command.envs(arch::environment(self.machine.arch));
        // A debugger runs too few instructions at a time to gain from it.
        if self.accelerator() != Accelerator::Kvm && !matches!(self.role, Role::Debug { .. }) {
            command.env(GROW_TLB_VARIABLE, "1");
        }
        Process::spawn(command, files, self.preload, self.machine.memory_bytes)
    }

    fn add_cards(&self, command: &mut Command, files: &mut Inherited, cards: &[card::Sockets]) -> Result<(), Error> {
        let logged = self.accelerator() == Accelerator::Logging;
        for (number, (&mac, sockets)) in self.machine.cards.iter().zip(cards).enumerate() {
            command.args(card::arguments(number, mac, files.number(&sockets.frames.1)?, logged));
            if let Role::Record { .. } = self.role {
                command.args(["-chardev", &format!("socket,id=ring{number},fd={}", files.number(&sockets.monitor.1)?)]);
                command.args(["-mon", &format!("ring{number},mode=control")]);
            }
        }
        Ok(())
    }

    fn add_machine(&self, command: &mut Command, files: &mut Inherited) -> Result<(), Error> {
        let Machine { arch, memory_bytes, cpu, append, .. } = self.machine;
        // Without graphics, the BIOS uses ttyS0.
        let graphics = if self.kernel.is_some() || self.machine.vga { "on" } else { "off" };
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
            &(arch::cpu(*arch, cpu) + self.machine.accelerator.cpu_options(*arch, cpu).as_str()),
        ]);
        command.args(["-accel", self.accelerator().option(), "-smp", &self.machine.cpus.to_string()]);
        let reboot = if self.machine.reboots { "reset" } else { "shutdown" };
        command.args(["-rtc", "clock=vm", "-action", &format!("shutdown=pause,reboot={reboot}")]);
        command.args(arch.board().arguments);
        if self.machine.reboots {
            // A reset writes QEMU's device tree to RAM again, so that has to be the same as in a replay.
            command.args(arch.board().replay_arguments);
        }

        let base = format!("driver=nbd,server.type=fd,server.str={},if=none,id=base", files.number(&self.disk)?);
        let logged = self.accelerator() == Accelerator::Logging;
        if logged {
            command.args(["-drive", &base, "-drive", "driver=blkreplay,if=none,image=base,id=logged,werror=report"]);
        } else {
            command.args(["-drive", &(base + ",werror=report")]);
        }
        command.args(devices::arguments(self.machine, if logged { "logged" } else { "base" })?);

        // By descriptor too: a multiboot guest sees these names, and they must not change when the run moves.
        for (option, path) in [("-kernel", self.kernel), ("-initrd", self.initrd)] {
            if let Some(path) = path {
                command.args([option, &files.path(File::open(path).map_err(failed("open the kernel or initrd"))?)?]);
            }
        }
        match (append, self.kernel) {
            (Some(append), Some(_)) => command.args(["-append", append]),
            // The kernel is only in the checkpoints' RAM. Their firmware has the option ROM that started it.
            (Some(_), None) => command.args(["-option-rom", "pvh.bin"]),
            (None, _) => command,
        };
        Ok(())
    }

    fn add_role(&self, command: &mut Command, files: &mut Inherited, channels: &Channels<'_>) -> Result<(), Error> {
        let log = if self.role.writes_log(self.machine) { "record" } else { "replay" };
        match &self.role {
            &Role::Record { ports, restored, counter, kvm_log } => {
                self.add_ports(command, files, ports, channels.scratch)?;
                if restored {
                    add_incoming(command);
                }
                if let Some(library) = counter {
                    command.args([
                        "-plugin",
                        &format!("file={},count={}", files.path(library)?, files.path(channels.counters)?),
                    ]);
                }
                command.envs(kvm_log.then_some((KVM_LOG_VARIABLE, "1")));
            }
            &Role::Replay { analyses, plugins, plugin_log } => {
                self.add_replay(command);
                add_plugins(command, files, analyses, plugins, plugin_log)?;
            }
            Role::Debug { stub } => {
                self.add_replay(command);
                command.args([
                    "-chardev",
                    &format!("socket,id=stub,fd={}", files.number(stub)?),
                    "-gdb",
                    "chardev:stub",
                ]);
            }
            &Role::Estimate { ports, analyses, plugins, plugin_log } => {
                self.add_ports(command, files, ports, channels.scratch)?;
                add_incoming(command);
                add_plugins(command, files, Some(analyses), plugins, plugin_log)?;
            }
        }
        // With sleep=off, disk completions are never delivered.
        let clock = format!("shift={},sleep=on", self.machine.shift);
        match self.accelerator() {
            Accelerator::Logging => command.args(["-icount", &format!("{clock},rr={log},rrfile={LOG_PATH}")]),
            Accelerator::Counting => command.args(["-icount", &clock]),
            Accelerator::Kvm | Accelerator::Threads => command,
        };
        Ok(())
    }

    fn add_ports(
        &self,
        command: &mut Command,
        files: &mut Inherited,
        ports: &[SerialPort; 2],
        scratch: &Path,
    ) -> Result<(), Error> {
        let directory = files.path(File::open(scratch).map_err(failed("open a temporary directory"))?)?;
        for (index, port) in ports.iter().enumerate() {
            for (suffix, target) in [("in", files.path(&port.input)?), ("out", files.path(&port.output)?)] {
                std::os::unix::fs::symlink(target, scratch.join(format!("{index}.{suffix}")))
                    .map_err(failed("name a serial port"))?;
            }
        }
        command
            .args(arch::serial_ports(self.machine, [&format!("pipe:{directory}/0"), &format!("pipe:{directory}/1")]));
        Ok(())
    }

    fn add_replay(&self, command: &mut Command) {
        command.args(arch::serial_ports(self.machine, ["null"; 2])).args(self.machine.arch.board().replay_arguments);
        add_incoming(command);
    }
}

fn add_incoming(command: &mut Command) {
    command.args(["-incoming", "defer", "-global", "migration.send-configuration=off"]);
    // Announcing the move to the network would keep a timer, and so the main loop, busy.
    command.args(["-global", "migration.announce-rounds=0"]);
}

fn add_plugins(
    command: &mut Command,
    files: &mut Inherited,
    analyses: Option<(&File, &Path)>,
    plugins: &[Plugin],
    log: Option<&File>,
) -> Result<(), Error> {
    if let Some((library, dir)) = analyses {
        command.arg("-plugin").arg(Plugin::writing_to(files.path(library)?.into(), dir).option());
    }
    for plugin in plugins {
        command.arg("-plugin").arg(plugin.option());
    }
    if let Some(log) = log {
        command.args(["-d", "plugin", "-D", &files.path(log)?]);
    }
    Ok(())
}
