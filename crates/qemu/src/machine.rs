//! The machine that is recorded, in typed fields.

use crate::{Accelerator, Arch, Error, extra_args};
use serde::{Deserialize, Serialize};
use simuboost_network::Mac;

const MIB: u64 = 1 << 20;
const MEMORY_MIB: std::ops::RangeInclusive<u64> = 16..=1 << 20;
/// What a PC can address without x2APIC, which TCG lacks before QEMU 9.
const CPUS: std::ops::RangeInclusive<u32> = 1..=255;
const MAX_CARDS: usize = 8;
const MAX_SHIFT: u8 = 10;

/// How the disk is attached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DiskBus {
    /// `/dev/vda`.
    #[default]
    Virtio,
    /// SATA: `/dev/sda`.
    Ahci,
}

/// What a PC starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Firmware {
    /// QEMU's own.
    #[default]
    Bios,
    /// OVMF. It is loaded as a ROM, so it keeps its variables in RAM, where checkpoints have them.
    Uefi,
}

/// A machine with one disk and two serial ports.
#[non_exhaustive]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    /// What it runs.
    pub arch: Arch,
    /// Guest RAM.
    pub memory_bytes: u64,
    /// QEMU's CPU model and flags.
    pub cpu: String,
    /// The guest's clock advances 2^shift ns for each instruction.
    pub shift: u8,
    /// Whether a recording under KVM changes `shift` to 0, which comes nearest to the speed of hardware.
    #[serde(skip)]
    pub adapts_shift: bool,
    /// Whether a command that sees the host's software gets [a CPU that runs it](Machine::widen_cpu_model).
    #[serde(skip)]
    pub adapts_cpu: bool,
    /// Whether QEMU writes a log in the role of an estimate, so that a replay can repeat it. That takes one vCPU.
    #[serde(skip)]
    pub logs_estimates: bool,
    /// The kernel's command line, if QEMU loads the kernel.
    pub append: Option<String>,
    /// Whether the console is the second serial port, which leaves the first to the firmware and the kernel.
    #[serde(default)]
    pub console_on_second_port: bool,
    /// Further arguments, which can name files of the host.
    pub qemu_args: Vec<String>,
    /// What runs it while it is recorded.
    #[serde(default)]
    pub accelerator: Accelerator,
    /// vCPUs.
    #[serde(default = "one")]
    pub cpus: u32,
    /// How the disk is attached.
    #[serde(default)]
    pub disk_bus: DiskBus,
    /// What it starts with.
    #[serde(default)]
    pub firmware: Firmware,
    /// Whether it has a display.
    #[serde(default)]
    pub vga: bool,
    /// Whether it reboots when the guest asks for that. Otherwise the recording ends there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reboots: bool,
    /// Its network cards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<Mac>,
}

fn one() -> u32 {
    1
}

impl Machine {
    /// The plainest: 512 MiB, one vCPU, a virtio disk, and 8 ns for each instruction.
    pub fn new(arch: Arch) -> Self {
        Self {
            arch,
            memory_bytes: 512 * MIB,
            cpu: arch.board().default_cpu.into(),
            shift: 3,
            adapts_shift: false,
            adapts_cpu: false,
            logs_estimates: false,
            append: None,
            console_on_second_port: false,
            qemu_args: Vec::new(),
            accelerator: Accelerator::default(),
            cpus: one(),
            disk_bus: DiskBus::default(),
            firmware: Firmware::default(),
            vga: false,
            reboots: false,
            cards: Vec::new(),
        }
    }

    /// Whether it is recorded with a replay log.
    pub fn is_exact(&self) -> bool {
        self.accelerator == Accelerator::Logging
    }

    /// Refuses, by name, what its accelerator cannot honour.
    pub fn check(&self) -> Result<(), Error> {
        let refuse = |why| Err(Error::Refused(why));
        if !self.memory_bytes.is_multiple_of(MIB) || !MEMORY_MIB.contains(&(self.memory_bytes / MIB)) {
            return refuse(format!("--memory is {} bytes; it must be whole MiB from 16M to 1T", self.memory_bytes));
        }
        if self.shift > MAX_SHIFT {
            return refuse(format!("--shift is {}; it must be from 0 to {MAX_SHIFT}", self.shift));
        }
        if !CPUS.contains(&self.cpus) {
            return refuse(format!("--cpus is {}; it must be from 1 to {}", self.cpus, CPUS.end()));
        }
        if self.cards.len() > MAX_CARDS {
            return refuse(format!("a machine can be in {MAX_CARDS} networks at most"));
        }
        if self.is_exact() && self.cpus > 1 {
            return refuse(format!(
                "exact mode cannot honour --cpus {}: QEMU records one vCPU; use --mode fast",
                self.cpus
            ));
        }
        match (self.cpu.split(',').next(), self.accelerator) {
            (Some("host"), _) => {
                return refuse(
                    "--cpu host needs KVM, and checkpoints must run under TCG; --cpu max has all that TCG can do"
                        .into(),
                );
            }
            (Some("max"), Accelerator::Kvm) => {
                return refuse(
                    "--cpu max has more under KVM than TCG can go on with; name a model, such as Haswell-noTSX".into(),
                );
            }
            _ => {}
        }
        if !self.arch.board().has_bios
            && (self.vga || self.firmware != Firmware::Bios || self.disk_bus != DiskBus::Virtio)
        {
            return refuse(format!("--vga, --firmware and --disk-bus are for PCs, and the guest is {}", self.arch));
        }
        if self.reboots && self.is_exact() && self.arch == Arch::Riscv64 {
            return refuse("QEMU does not replay the reboot of a RISC-V guest; use --mode fast with --reboots".into());
        }
        let plain = self.cpu.chars().all(|c| c.is_ascii_alphanumeric() || "_.,+=-".contains(c));
        if !plain || matches!(self.cpu.as_str(), "" | "help") {
            return refuse(format!(
                "--cpu {:?} is not a CPU model; `{} -cpu help` lists them",
                self.cpu,
                self.arch.program()
            ));
        }
        if self.arch.board().bios_is_flash && self.qemu_args.iter().any(|arg| arg == "-bios" || arg == "--bios") {
            return refuse(format!("-bios goes into flash on {}, which is in no checkpoint; use --kernel", self.arch));
        }
        extra_args::check(&self.qemu_args)
    }
}
