//! The options that describe one guest and its machine.

use super::{units, usage};
use simuboost_engine::{Arch, CommandGuest, DiskBus, DiskGuest, Error, Firmware, GuestSource, Machine, OutputKind};
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bus {
    Virtio,
    Ahci,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Boot {
    Bios,
    Uefi,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Guest")]
pub struct GuestArgs {
    /// Guest RAM [default: 512M]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub memory: Option<u64>,
    /// vCPUs; exact mode has one
    #[arg(long, value_name = "N")]
    pub cpus: Option<u32>,
    /// QEMU's CPU model [default: x86-64-v3 for a command that sees the host, else x86-64-v2, cortex-a72 or rv64]
    #[arg(long, value_name = "MODEL")]
    pub cpu: Option<String>,
    /// The guest's architecture: x86_64, aarch64 or riscv64 [default: this host's]
    #[arg(long)]
    pub arch: Option<String>,
    /// The guest's clock advances 2^N ns for each instruction [default: 3; in simulations of a KVM recording, 0]
    #[arg(long, value_name = "N")]
    pub shift: Option<u8>,
    /// A kernel other than the distribution's, or than the one on the disk
    #[arg(long, value_name = "FILE")]
    pub kernel: Option<PathBuf>,
    /// The kernel's command line; for a command, an addition to it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub append: Option<String>,
    /// Give the command only copies of its program and of each --copy, and busybox, instead of a view of the host's
    /// software and the current directory; the default with a network, and for another architecture
    #[arg(long)]
    pub isolate: bool,
    /// Give the command that view although it has an uplink
    #[arg(long, conflicts_with = "isolate")]
    pub host_view: bool,
    /// A further file or tree that the command needs
    #[arg(long, value_name = "PATH")]
    pub copy: Vec<PathBuf>,
    /// A file or tree to bring back when the command has ended
    #[arg(long, value_name = "PATH")]
    pub copy_out: Vec<PathBuf>,
    /// A variable for the command; NAME alone passes the host's
    #[arg(long, value_name = "NAME=VALUE")]
    pub env: Vec<OsString>,
    /// Do not make the command's kernel zero pages as it frees them; checkpoints grow
    #[arg(long)]
    pub keep_free_pages: bool,
    /// Boot this raw or qcow2 image, which is never written to; Ctrl-] ends its console
    #[arg(long, value_name = "IMAGE")]
    pub disk: Option<PathBuf>,
    /// How that disk is attached [default: virtio]
    #[arg(long, value_enum, value_name = "BUS")]
    pub disk_bus: Option<Bus>,
    /// What boots it [default: bios]
    #[arg(long, value_enum)]
    pub firmware: Option<Boot>,
    /// Give the machine a display; `control RUN screenshot` shows it
    #[arg(long)]
    pub vga: bool,
    /// Go on when the guest of --disk reboots, instead of ending there
    #[arg(long)]
    pub reboots: bool,
    /// The initial RAM disk for --disk and --kernel
    #[arg(long, value_name = "FILE")]
    pub initrd: Option<PathBuf>,
    /// End the recording after this much host time
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    pub duration: Option<Duration>,
    /// One more argument for QEMU
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub qemu_arg: Vec<String>,
    /// Read guest options, or a group of machines and their networks, from a TOML file; the command line wins
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A program on this host, to run in a small Linux guest
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

impl GuestArgs {
    pub(super) fn into_guest(mut self) -> Result<(GuestSource, Machine), Error> {
        let arch = self.arch.as_deref().map_or_else(|| Ok(Arch::host()), str::parse);
        let arch = arch.map_err(|unknown| usage(format!("--arch {unknown}")))?;
        let mut machine = Machine::new(arch);
        machine.memory_bytes = self.memory.unwrap_or(machine.memory_bytes);
        machine.cpus = self.cpus.unwrap_or(machine.cpus);
        machine.adapts_cpu = self.cpu.is_none();
        machine.cpu = self.cpu.take().unwrap_or(machine.cpu);
        machine.adapts_shift = self.shift.is_none();
        machine.shift = self.shift.unwrap_or(machine.shift);
        machine.disk_bus = if self.disk_bus == Some(Bus::Ahci) { DiskBus::Ahci } else { DiskBus::Virtio };
        machine.firmware = if self.firmware == Some(Boot::Uefi) { Firmware::Uefi } else { Firmware::Bios };
        machine.vga = self.vga;
        machine.reboots = self.reboots;
        machine.append = self.append.take();
        machine.qemu_args = std::mem::take(&mut self.qemu_arg);
        Ok((self.source()?, machine))
    }

    fn source(self) -> Result<GuestSource, Error> {
        let Some(image) = self.disk else {
            if self.command.is_empty() {
                return Err(usage("name a guest: -- COMMAND, --disk IMAGE, or --config FILE with a command or a disk"));
            }
            if self.initrd.is_some() {
                return Err(usage("--initrd is for --disk; a command gets an initrd built for it"));
            }
            if self.reboots {
                return Err(usage("--reboots is for --disk; a command does not outlive its guest's kernel"));
            }
            let mut guest = CommandGuest::default();
            guest.env = self.env.iter().map(|text| variable(text)).collect::<Result<_, _>>()?;
            guest.argv = self.command;
            guest.copy = self.copy;
            guest.copy_out = self.copy_out;
            guest.kernel = self.kernel;
            guest.keep_free_pages = self.keep_free_pages;
            guest.isolate = (self.isolate || self.host_view).then_some(self.isolate);
            guest.output = if std::io::stdout().is_terminal() { OutputKind::Terminal } else { OutputKind::Pipe };
            return Ok(GuestSource::Command(guest));
        };
        let unused = [
            ("a command", self.command.is_empty()),
            ("--copy", self.copy.is_empty()),
            ("--copy-out", self.copy_out.is_empty()),
            ("--env", self.env.is_empty()),
            ("--host-view", !self.host_view),
        ];
        if let Some((name, _)) = unused.iter().find(|(_, unused)| !unused) {
            return Err(usage(format!("--disk boots the image as it is, so it cannot be combined with {name}")));
        }
        let mut guest = DiskGuest::default();
        guest.image = image;
        guest.kernel = self.kernel;
        guest.initrd = self.initrd;
        Ok(GuestSource::Disk(guest))
    }
}

fn variable(text: &OsStr) -> Result<(OsString, OsString), Error> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
    let name = parts.next().filter(|name| !name.is_empty());
    let value = parts.next().or_else(|| std::env::var_os(name.as_ref()?));
    name.zip(value).ok_or_else(|| usage(format!("--env {text:?} is not NAME=VALUE, nor a variable that is set here")))
}
