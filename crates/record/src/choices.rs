//! The accelerator, the CPU's features and the tracker, where the user leaves them open.

use super::Mode;
use simuboost_memory::{Abilities, TrackerKind};
use simuboost_qemu::{Accelerator, Arch, KvmAbilities, Machine, Program};
use simuboost_run::{Context, Error, RecordError, Result};

pub(super) fn choose_accelerator(mode: Mode, arch: Arch, context: &Context) -> Result<Accelerator> {
    let Mode::Fast(wanted) = mode else { return Ok(Accelerator::Logging) };
    let kvm = KvmAbilities::probe(arch);
    match (wanted, kvm.runs, kvm.boots_linux) {
        (Some(Accelerator::Kvm), Err(reason), _) => Err(RecordError::NoKvm { reason }.into()),
        (Some(Accelerator::Kvm), _, Err(reason)) => {
            context.note(format!("using KVM, although {reason}"));
            Ok(Accelerator::Kvm)
        }
        (Some(Accelerator::Kvm) | None, _, Ok(())) => Ok(Accelerator::Kvm),
        (None, _, Err(reason)) => {
            context.note(format!("using multi-threaded TCG instead of KVM: {reason}"));
            Ok(Accelerator::Threads)
        }
        (Some(_), ..) => Ok(Accelerator::Threads),
    }
}

/// Under KVM, leaves out the features that would keep a checkpoint from going on under TCG, and returns them.
pub(super) fn choose_cpu_model(machine: &mut Machine, program: &Program) -> Result<Vec<String>> {
    let missing = machine.narrow_cpu_model(program).map_err(|error| match error {
        simuboost_qemu::Error::Refused(reason) => Error::Usage(reason),
        error => error.into(),
    })?;
    Ok(missing.into_iter().collect())
}

pub(super) fn choose_tracker(wanted: Option<TrackerKind>, machine: &Machine, context: &Context) -> Result<TrackerKind> {
    let abilities = Abilities::probe();
    let under_kvm = machine.accelerator == Accelerator::Kvm;
    if wanted == Some(TrackerKind::Kvm) && !under_kvm {
        return Err(Error::Usage(format!(
            "--tracker kvm needs --mode fast under KVM, and this guest runs under {}",
            machine.accelerator
        )));
    }
    // `log` comes first also where the processor logs writes: the `kvm` tracker must protect each written page for its
    // copy, so the guest faults on it all the same. But it leaves most faults to the kernel, and `cow` does not.
    let tracker = match abilities.tracker(wanted)? {
        TrackerKind::Cow if wanted.is_none() && under_kvm => TrackerKind::Kvm,
        tracker => tracker,
    };
    match (wanted, abilities.log) {
        (None, Err(reason)) => {
            context.note(format!("using the slower {tracker} tracker, because log is not available: {reason}"));
        }
        _ => context.note(format!("using the {tracker} tracker")),
    }
    Ok(tracker)
}
