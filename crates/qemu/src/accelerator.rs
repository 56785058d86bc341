//! The ways in which QEMU runs a guest, and what this host's KVM is good for.

use crate::{Arch, cpu_model};
use serde::{Deserialize, Serialize};
use std::fs;

/// What runs the guest's instructions, and what its clock follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accelerator {
    /// TCG with a replay log and a clock that counts instructions: exact mode.
    #[default]
    #[serde(rename = "replay")]
    Logging,
    /// The host's processor, on host time.
    #[serde(rename = "kvm")]
    Kvm,
    /// TCG with a thread for each vCPU, on host time.
    #[serde(rename = "tcg")]
    Threads,
    /// TCG on one thread, with a clock that counts instructions and no log. Estimates are simulated so, because a
    /// slow analysis must not make the guest's timers fire more often.
    #[serde(skip)]
    Counting,
}

impl Accelerator {
    /// The value of `-accel`.
    pub(crate) fn option(self) -> &'static str {
        match self {
            Self::Logging | Self::Counting => "tcg",
            // Only the local APICs are in the kernel. Its PIT and PICs do not keep all that QEMU's need.
            Self::Kvm => "kvm,kernel-irqchip=split",
            Self::Threads => "tcg,thread=multi",
        }
    }

    /// What `-cpu` ends with for a machine that this accelerator records, also when TCG goes on with it.
    pub(crate) fn cpu_options(self, arch: Arch, model: &str) -> String {
        match self {
            Self::Kvm => cpu_model::kvm_options(model),
            Self::Threads => arch.board().fast_cpu_options.into(),
            Self::Logging | Self::Counting => String::new(),
        }
    }
}

impl std::fmt::Display for Accelerator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Logging => "QEMU's record/replay",
            Self::Kvm => "KVM",
            Self::Threads => "multi-threaded TCG",
            Self::Counting => "TCG with counted instructions",
        })
    }
}

/// What this host's KVM can do.
#[derive(Clone, Debug)]
pub struct KvmAbilities {
    /// Whether it runs any guest.
    pub runs: Result<(), String>,
    /// Whether it runs an unmodified Linux.
    pub boots_linux: Result<(), String>,
    /// Whether the processor logs writes, so that the dirty log costs no faults.
    pub hardware_log: Result<(), String>,
}

impl KvmAbilities {
    /// For guests of `arch`.
    pub fn probe(arch: Arch) -> Self {
        let runs = open_kvm(arch);
        let boots_linux = runs.clone().and_then(|()| hardware_assistance());
        let hardware_log = runs.clone().and_then(|()| page_modification_logging());
        Self { runs, boots_linux, hardware_log }
    }
}

fn open_kvm(arch: Arch) -> Result<(), String> {
    if arch != Arch::X86_64 || !cfg!(target_arch = "x86_64") {
        return Err("only for x86-64 guests on x86-64 hosts is there a CPU model that both KVM and TCG run".into());
    }
    let device = fs::File::options().read(true).write(true).open("/dev/kvm");
    device.map(drop).map_err(|error| {
        format!("cannot open /dev/kvm ({error}); it needs virtualisation in the firmware, and the group kvm")
    })
}

fn hardware_assistance() -> Result<(), String> {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    if processor.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm")) {
        Ok(())
    } else {
        Err("this KVM has neither VT-x nor SVM beneath it, so it runs only small bare-metal guests".into())
    }
}

fn page_modification_logging() -> Result<(), String> {
    let is_on_in = |module| {
        fs::read_to_string(format!("/sys/module/{module}/parameters/pml")).is_ok_and(|setting| setting.trim() == "Y")
    };
    if is_on_in("kvm_intel") || is_on_in("kvm_amd") {
        Ok(())
    } else {
        Err("the processor has no Page Modification Logging, so KVM logs by faults".into())
    }
}
