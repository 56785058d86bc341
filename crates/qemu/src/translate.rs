//! Makes device state that one accelerator saved fit another.

use crate::sections::{Field, Section, Sections};
use crate::{Accelerator, Arch, Error};

const fn field(at: usize, bytes: usize) -> Field {
    Field { at, bytes }
}

// Section `timer`, version 2. Both are absolute while the machine is stopped.
const TICKS: Field = field(0, 8);
const CLOCK: Field = field(16, 8);
const ICOUNT_SUBSECTION: &[u8] = b"\x05\x0ctimer/icount\0\0\0\x01";
/// No warp has started, and its timer is not set. A new QEMU has one from time zero, which would double the clock.
const NO_WARP: [&[u8]; 2] = [b"\x05\x17timer/icount/warp_timer\0\0\0\x01", &[0xff; 16]];
const ICOUNT_BIAS: Field = field(24 + ICOUNT_SUBSECTION.len(), 8);
// Section `cpu_common`, version 1.
const HALTED: Field = field(0, 4);
const INTERRUPT_REQUEST: Field = field(4, 4);
const POLL_APIC: u64 = 0x10;
// Section `cpu` of x86-64, version 12.
const TASK_REGISTER_FLAGS: Field = field(392, 4);
const TASK_IS_BUSY: u64 = 1 << 9;
const HIDDEN_FLAGS_2: Field = field(876, 4);
const GLOBAL_INTERRUPT_FLAG: u64 = 1;
const TSC_OFFSET: Field = field(896, 8);
const INTERRUPT_INJECTED: Field = field(1149, 4);
const MP_STATE: Field = field(1153, 4);
const AWAITING_START: [u64; 2] = [1, 2];
const TSC: Field = field(1157, 8);
// Section `apic`, version 3: where its in-service and request registers start.
const IN_SERVICE_AT: usize = 13;
const REQUESTED_AT: usize = 77;

/// From KVM to TCG, both on host time. KVM runs only x86-64 guests here.
fn leave_kvm(sections: &mut Sections) -> Result<(), Error> {
    sections.remove("kvmclock");
    let tsc = sections.get("cpu", 0, 12)?.read(TSC)?;
    sections.get("timer", 0, 2)?.change(TICKS, |_| tsc)?;
    for index in 0..sections.all("cpu").count() {
        let cpu = sections.get("cpu", index, 12)?;
        // TCG keeps the current task as not busy, and would otherwise refuse its I/O bitmap.
        cpu.change(TASK_REGISTER_FLAGS, |flags| flags & !TASK_IS_BUSY)?;
        cpu.change(HIDDEN_FLAGS_2, |flags| flags | GLOBAL_INTERRUPT_FLAG)?;
        let (injected, awaiting_start) = (cpu.read(INTERRUPT_INJECTED)?, AWAITING_START.contains(&cpu.read(MP_STATE)?));
        if let Ok(vector) = u8::try_from(injected) {
            take_back(sections.get("apic", index, 3)?, vector)?;
        }
        let common = sections.get("cpu_common", index, 1)?;
        common.change(HALTED, |halted| halted | u64::from(awaiting_start))?;
        // The kernel's APIC held the pending interrupts, and QEMU's has not told the CPU of them.
        common.change(INTERRUPT_REQUEST, |request| request | POLL_APIC)?;
    }
    Ok(())
}

/// TCG cannot finish delivering an interrupt that KVM has begun, so the APIC requests it again.
fn take_back(apic: &mut Section, vector: u8) -> Result<(), Error> {
    let (word, bit) = (4 * usize::from(vector / 32), 1 << (vector % 32));
    apic.change(field(IN_SERVICE_AT + word, 4), |bits| bits & !bit)?;
    apic.change(field(REQUESTED_AT + word, 4), |bits| bits | bit)
}

/// From host time to a clock that counts instructions, starting where the old clocks stood.
fn count_instructions(sections: &mut Sections, arch: Arch) -> Result<(), Error> {
    let timer = sections.get("timer", 0, 2)?;
    let (ticks, clock) = (timer.read(TICKS)?, timer.read(CLOCK)?);
    timer.data.extend([ICOUNT_SUBSECTION, &clock.to_be_bytes(), &[0; 8], NO_WARP[0], NO_WARP[1]].concat());
    if arch == Arch::X86_64 {
        // The time-stamp counter is now that clock in nanoseconds, and must not jump.
        for index in 0..sections.all("cpu").count() {
            sections
                .get("cpu", index, 12)?
                .change(TSC_OFFSET, |offset| offset.wrapping_add(ticks).wrapping_sub(clock))?;
        }
    }
    Ok(())
}

/// State that `from` saved, for `to` to load. TCG can follow KVM, and [`Accelerator::Counting`] can follow any.
pub fn translate(state: Vec<u8>, arch: Arch, from: Accelerator, to: Accelerator) -> Result<Vec<u8>, Error> {
    use Accelerator::{Counting, Kvm, Logging, Threads};
    if from == to {
        return Ok(state);
    }
    let mut sections = Sections::parse(&state)?;
    match (from, to) {
        (Kvm, Threads) => leave_kvm(&mut sections)?,
        (Kvm, Counting) => leave_kvm(&mut sections).and_then(|()| count_instructions(&mut sections, arch))?,
        (Threads, Counting) => count_instructions(&mut sections, arch)?,
        (Logging, Counting) => sections.remove("replay"),
        _ => return Err(Error::Refused(format!("a checkpoint made under {from} cannot go on under {to}"))),
    }
    Ok(sections.stream())
}

/// In the state of a machine that counts instructions: grows by the nanoseconds that the guest spends idle.
pub fn idle_nanoseconds(state: &[u8]) -> Result<u64, Error> {
    Sections::parse(state)?.get("timer", 0, 2)?.read(ICOUNT_BIAS)
}
