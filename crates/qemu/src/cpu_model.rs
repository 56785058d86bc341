//! The CPU model of a guest under KVM.
//!
//! Its checkpoints go on under TCG, so the guest must see the same processor under both. Left alone, each accelerator
//! gives a model those of its features that it has: Linux would use PCID or XSAVEC under KVM and crash under TCG, and
//! a program that starts under TCG would choose other routines than it did in the recording. So a recording asks QEMU
//! what each accelerator lacks, and stores the model without any of that.

use crate::child::log_command;
use crate::{Accelerator, Error, Machine, Program, Qmp, failed};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

/// In a stored model: the guest has KVM's paravirtual clock. TCG accepts the flag and ignores it.
const KVMCLOCK: &str = "+kvmclock";

/// What QEMU turns on or off by itself under only one of the accelerators.
const ACCELERATOR_DEFAULTS: [&str; 6] = ["acpi", "monitor", "svm", "tsc-deadline", "vme", "x2apic"];
/// XSAVE puts the protection keys at another offset on AMD's processors than TCG does, and Linux asks only once.
const PROTECTION_KEYS: &str = "pku";
/// KVM's paravirtual features, but for its clock.
const PARAVIRTUAL_FEATURES: [&str; 12] = [
    "kvm-asyncpf",
    "kvm-asyncpf-int",
    "kvm-hint-dedicated",
    "kvm-msi-ext-dest-id",
    "kvm-nopiodelay",
    "kvm-poll-control",
    "kvm-pv-eoi",
    "kvm-pv-ipi",
    "kvm-pv-sched-yield",
    "kvm-pv-tlb-flush",
    "kvm-pv-unhalt",
    "kvm-steal-time",
];
/// The beginnings of options that show the guest something of the host or of Hyper-V, and that QEMU does not list as
/// missing under TCG.
const HOST_OPTIONS: [&str; 6] = ["hv-", "hv_", "host-", "lmce", "pmu", "xen-"];

/// What programs that were built for a current processor may use, and some version of TCG has. `check=off` keeps an
/// older version from warning of those that it lacks. Without XSAVEOPT, TCG 7.2 refuses to turn XSAVE on.
const CURRENT_INSTRUCTIONS: &str = ",+3dnowprefetch,+abm,+adx,+aes,+avx,+avx2,+bmi1,+bmi2,+clflushopt,+clwb,+f16c,+fma,\
    +fsgsbase,+movbe,+pclmulqdq,+rdpid,+rdrand,+rdseed,+rdtscp,+sha-ni,+sse4a,+vaes,+xsave,+xsaveopt,check=off";

/// The first vCPU of a PC, in QEMU's tree of objects.
const FIRST_VCPU: &str = "/machine/unattached/device[0]";

/// What one accelerator makes of a model.
struct Realized {
    vendor: String,
    missing_features: Vec<String>,
}

impl Machine {
    /// Lets an x86-64 guest run programs that were built for the host's processor, unless the user has named a model.
    pub fn widen_cpu_model(&mut self) {
        if std::mem::take(&mut self.adapts_cpu) {
            self.cpu += CURRENT_INSTRUCTIONS;
        }
    }

    /// Before a guest boots under KVM: narrows its CPU model to the features that both KVM and TCG have in `program`.
    /// Returns the features that the model lost because one of them lacks it.
    pub fn narrow_cpu_model(&mut self, program: &Program) -> Result<BTreeSet<String>, Error> {
        if self.accelerator != Accelerator::Kvm {
            return Ok(BTreeSet::new());
        }
        refuse_host_options(&self.cpu)?;
        let (under_tcg, under_kvm) = std::thread::scope(|scope| {
            let under_kvm = scope.spawn(|| realize(program, &self.cpu, Accelerator::Kvm));
            let under_tcg = realize(program, &self.cpu, Accelerator::Counting);
            (under_tcg, under_kvm.join().expect("asking QEMU does not panic"))
        });
        let under_tcg = under_tcg?;
        let mut missing = BTreeSet::from_iter(under_tcg.missing_features);
        missing.extend(under_kvm?.missing_features);

        // KVM would show the host's vendor. QEMU applies a `-feature` last, so it overrides the user's `+feature`.
        let has_vendor = options(&self.cpu).any(|option| option.starts_with("vendor="));
        if !has_vendor {
            self.cpu += &format!(",vendor={}", under_tcg.vendor);
        }
        let always = ACCELERATOR_DEFAULTS.into_iter().chain([PROTECTION_KEYS]);
        let removed: BTreeSet<&str> = missing.iter().map(String::as_str).chain(always).collect();
        self.cpu += &without(removed);
        Ok(missing)
    }

    /// Gives a guest under KVM a clock that it can read without leaving the guest, unless `--cpu` says otherwise.
    ///
    /// The guest must have booted before its first checkpoint, because only KVM can set that clock up.
    pub fn offer_kvmclock(&mut self) {
        let user_decided = options(&self.cpu).any(|option| option.contains("kvmclock") || option.starts_with("kvm="));
        if self.accelerator == Accelerator::Kvm && !user_decided {
            self.cpu += &format!(",{KVMCLOCK}");
        }
    }
}

pub(crate) fn has_kvmclock(model: &str) -> bool {
    options(model).any(|option| option == KVMCLOCK)
}

/// What `-cpu` ends with for a machine that KVM records or has recorded.
pub(crate) fn kvm_options(model: &str) -> String {
    let mut added = if has_kvmclock(model) { without(PARAVIRTUAL_FEATURES) } else { ",kvm=off".into() };
    // Runs of the first release store the model as the user named it, and were recorded with these.
    if !options(model).any(|option| option == "-x2apic") {
        added += ",-x2apic";
    }
    if !options(model).any(|option| option == "-tsc-deadline") {
        added += ",-tsc-deadline";
    }
    if model.starts_with("qemu64") && !model.contains("vendor=") {
        added += ",vendor=AuthenticAMD";
    }
    added
}

/// What follows the model's name.
fn options(model: &str) -> impl Iterator<Item = &str> {
    model.split(',').skip(1)
}

fn without<'a>(features: impl IntoIterator<Item = &'a str>) -> String {
    features.into_iter().flat_map(|feature| [",-", feature]).collect()
}

fn refuse_host_options(model: &str) -> Result<(), Error> {
    let is_turned_on = |option: &&str| !option.starts_with('-') && !option.ends_with("=off");
    let is_of_host = |option: &&str| HOST_OPTIONS.iter().any(|start| option.trim_start_matches('+').starts_with(start));
    match options(model).filter(is_turned_on).find(is_of_host) {
        Some(option) => Err(Error::Refused(format!(
            "the --cpu option {option} needs KVM, and checkpoints must run under TCG; leave it out"
        ))),
        None => Ok(()),
    }
}

/// Has QEMU build a machine with that model, and asks what became of it. The machine never runs.
fn realize(program: &Program, model: &str, accelerator: Accelerator) -> Result<Realized, Error> {
    let (monitor, their_monitor) = UnixStream::pair().map_err(failed("create a socket"))?;
    let mut command = Command::new(&program.path);
    command
        .args(["-nodefaults", "-no-user-config", "-display", "none", "-S", "-machine", "pc,acpi=off,smm=off"])
        .args(["-m", "16M", "-accel", accelerator.option(), "-cpu", model])
        .args(["-chardev", "socket,id=probe,fd=0", "-mon", "probe,mode=control"])
        .stdin(OwnedFd::from(their_monitor))
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    log_command(&command);
    let mut child = command.spawn().map_err(failed("start QEMU"))?;
    // The command holds QEMU's end of the socket, which must close if QEMU ends.
    drop(command);
    let property = |name| ("qom-get", json!({"path": FIRST_VCPU, "property": name}));
    let commands = [("qmp_capabilities", json!({})), property("vendor"), property("unavailable-features")];
    let replies = Qmp::new(monitor).call(commands);
    // It has nothing to save, and may have ended already.
    let _ = child.kill();
    let output = child.wait_with_output().map_err(failed("wait for QEMU"))?;
    let [_, vendor, missing] = replies.map_err(|error| Error::Failed {
        summary: format!("cannot use --cpu {model} under {accelerator}: {error}"),
        log: String::from_utf8_lossy(&output.stderr).trim_end().into(),
    })?;
    let names = missing.as_array().into_iter().flatten().filter_map(Value::as_str);
    Ok(Realized {
        vendor: vendor.as_str().unwrap_or_default().into(),
        missing_features: names.filter(|name| !name.is_empty()).map(String::from).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_of_the_first_release_gets_the_options_that_it_was_recorded_with() {
        assert_eq!(kvm_options("qemu64,+popcnt"), ",kvm=off,-x2apic,-tsc-deadline,vendor=AuthenticAMD");
        assert_eq!(kvm_options("Haswell-noTSX"), ",kvm=off,-x2apic,-tsc-deadline");
    }

    #[test]
    fn options_of_the_host_are_refused_unless_they_are_turned_off() {
        for model in ["qemu64,hv-time", "qemu64,+pmu", "EPYC,host-phys-bits=on"] {
            assert!(refuse_host_options(model).is_err(), "{model}");
        }
        assert!(refuse_host_options("qemu64,pmu=off,-lmce,+avx2").is_ok());
    }
}
