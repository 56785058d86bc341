//! Makes device state that one accelerator saved fit another, so that a checkpoint can go on under TCG.

mod from_kvm;
#[cfg(test)]
mod tests;

use crate::layout::{cpu, timer};
use crate::sections::Sections;
use crate::{Accelerator, Arch, Error};

/// State that `from` saved, for `to` to load.
///
/// TCG can follow KVM, and a clock that counts instructions can follow any. State for [`Accelerator::Logging`] suits a
/// QEMU that starts a new log. It has no position in a log, so a replay needs the state that this QEMU saves.
pub fn translate(state: Vec<u8>, arch: Arch, from: Accelerator, to: Accelerator) -> Result<Vec<u8>, Error> {
    use Accelerator::{Counting, Kvm, Logging, Threads};
    if from == to {
        return Ok(state);
    }
    let mut sections = Sections::parse(&state)?;
    match (from, to) {
        (Kvm, Threads) => from_kvm::to_tcg(&mut sections)?,
        (Kvm, Counting | Logging) => {
            from_kvm::to_tcg(&mut sections)?;
            count_instructions(&mut sections, arch)?;
        }
        (Threads, Counting | Logging) => count_instructions(&mut sections, arch)?,
        (Logging, Counting) => sections.remove("replay"),
        _ => return Err(Error::Refused(format!("a checkpoint made under {from} cannot go on under {to}"))),
    }
    Ok(sections.stream())
}

/// Changes from host time to a clock that counts instructions, which starts where the old clocks stood.
fn count_instructions(sections: &mut Sections, arch: Arch) -> Result<(), Error> {
    let timer = timer::section(sections)?;
    let ticks = timer.read(timer::TICKS)?;
    let clock = timer.read(timer::CLOCK)?;
    let instructions = 0_u64;
    timer.data.extend(timer::ICOUNT_SUBSECTION);
    timer.data.extend(clock.to_be_bytes());
    timer.data.extend(instructions.to_be_bytes());
    // A new QEMU has begun to skip idle time at time zero, which would double the clock. Two times of -1 say that no
    // skip has begun and that its timer is not set.
    timer.data.extend(timer::WARP_SUBSECTION);
    timer.data.extend([0xff; 16]);

    if arch == Arch::X86_64 {
        // The time-stamp counter is now that clock in nanoseconds, and must not jump.
        let jump = clock.wrapping_sub(ticks);
        for vcpu in 0..cpu::count(sections) {
            cpu::section(sections, vcpu)?.change(cpu::TSC_OFFSET, |offset| offset.wrapping_sub(jump))?;
        }
    }
    Ok(())
}

/// A figure in the state of a machine that counts instructions, which grows by the nanoseconds that the guest idles.
pub fn idle_nanoseconds(state: &[u8]) -> Result<u64, Error> {
    timer::section(&mut Sections::parse(state)?)?.read(timer::ICOUNT_BIAS)
}
