//! The machine that is recorded, in typed fields.

use crate::{Arch, Error, extra_args};
use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;
const MEMORY_MIB: std::ops::RangeInclusive<u64> = 16..=1 << 20;
const MAX_SHIFT: u8 = 10;

/// A machine with one vCPU, one virtio disk and two serial ports.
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
    /// The kernel's command line, if QEMU loads the kernel.
    pub append: Option<String>,
    /// Whether the console is the second serial port, which leaves the first to the firmware and the kernel.
    #[serde(default)]
    pub console_on_second_port: bool,
    /// Further arguments, which can name files of the host.
    pub qemu_args: Vec<String>,
}

impl Machine {
    /// Refuses, by name, what exact mode cannot honour.
    pub fn check(&self) -> Result<(), Error> {
        let refuse = |why| Err(Error::Refused(why));
        if !self.memory_bytes.is_multiple_of(MIB) || !MEMORY_MIB.contains(&(self.memory_bytes / MIB)) {
            return refuse(format!("--memory is {} bytes; it must be whole MiB from 16M to 1T", self.memory_bytes));
        }
        if self.shift > MAX_SHIFT {
            return refuse(format!("--shift is {}; it must be from 0 to {MAX_SHIFT}", self.shift));
        }
        if self.cpu.split(',').next() == Some("host") {
            return refuse(
                "--cpu host needs KVM, which cannot record exactly; --cpu max has all that TCG can do".into(),
            );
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
