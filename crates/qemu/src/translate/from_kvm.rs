//! Turns the state of an x86-64 machine under KVM into that of the same machine under TCG.
//!
//! Both accelerators save the same sections. But TCG relies on flags that it derives from the registers as the guest
//! writes them, and KVM keeps undelivered interrupts in fields that TCG never reads.

use crate::Error;
use crate::layout::{apic, cpu, cpu_common, pic, timer};
use crate::sections::{Section, Sections};

// Bits of the architecture's registers.
const RFLAGS_INTERRUPTS: u64 = 1 << 9;
const CR4_UMIP: u64 = 1 << 11;
const CR4_OSXSAVE: u64 = 1 << 18;
const CR4_SMAP: u64 = 1 << 21;
const EFER_SVM: u64 = 1 << 12;
const XSTATE_SSE_AND_AVX: u64 = 0b110;
const XSTATE_BOUND_REGISTERS: u64 = 1 << 3;
const TASK_IS_BUSY: u64 = 1 << 9;

// Bits of QEMU's two words of hidden flags (`target/i386/cpu.h`).
const HF_INHIBIT_IRQ: u64 = 1 << 3;
/// The trap flag, the I/O privilege level and virtual-8086 mode.
const HF_COPIES_OF_RFLAGS: u64 = 1 << 8 | 3 << 12 | 1 << 17;
const HF_SVME: u64 = 1 << 20;
const HF_SMAP: u64 = 1 << 23;
const HF_MPX_IN_USE: u64 = 1 << 26;
const HF_UMIP: u64 = 1 << 27;
const HF_AVX_ENABLED: u64 = 1 << 28;
const HF2_GLOBAL_INTERRUPTS: u64 = 1;
const HF2_IN_NMI: u64 = 1 << 2;

// What a vCPU under TCG can be asked to do.
const REQUEST_INTERRUPT: u64 = 0x2;
const REQUEST_POLL_APIC: u64 = 0x10;
const REQUEST_NMI: u64 = 0x200;

// KVM's states of a vCPU.
const MP_RUNNABLE: u64 = 0;
const MP_AWAITS_INIT: u64 = 1;
const MP_AWAITS_START: u64 = 2;

/// The line of the primary interrupt controller to which the secondary one is connected.
const CASCADE_LINE: u8 = 2;

/// Both accelerators are on host time.
pub(super) fn to_tcg(sections: &mut Sections) -> Result<(), Error> {
    sections.remove("kvmclock");
    let tsc = cpu::section(sections, 0)?.read(cpu::TSC)?;
    timer::section(sections)?.change(timer::TICKS, |_| tsc)?;
    for vcpu in 0..cpu::count(sections) {
        derive_flags(cpu::section(sections, vcpu)?)?;
        request_interrupts(sections, vcpu)?;
        halt_unless_started(sections, vcpu)?;
    }
    Ok(())
}

/// Sets the hidden flags that QEMU's `x86_update_hflags` leaves out when it reads the registers from KVM.
fn derive_flags(cpu: &mut Section) -> Result<(), Error> {
    let cr4 = cpu.read(cpu::CR4)?;
    let saves_avx_state = cpu.read(cpu::XCR0)? & XSTATE_SSE_AND_AVX == XSTATE_SSE_AND_AVX;
    let is_running = cpu.read(cpu::MP_STATE)? == MP_RUNNABLE;
    let derived = [
        (HF_AVX_ENABLED, cr4 & CR4_OSXSAVE != 0 && saves_avx_state),
        (HF_SMAP, cr4 & CR4_SMAP != 0),
        (HF_UMIP, cr4 & CR4_UMIP != 0),
        (HF_SVME, cpu.read(cpu::EFER)? & EFER_SVM != 0),
        (HF_MPX_IN_USE, cpu.read(cpu::XSTATE_IN_USE)? & XSTATE_BOUND_REGISTERS != 0),
        // TCG takes these from RFLAGS, and never clears a copy that it finds here.
        (HF_COPIES_OF_RFLAGS, false),
        // QEMU does not save that the vCPU stood between `sti` and `hlt`, where an interrupt would leave it asleep
        // with work to do. It is always correct to take an interrupt one instruction later.
        (HF_INHIBIT_IRQ, is_running && cpu.read(cpu::RFLAGS)? & RFLAGS_INTERRUPTS != 0),
    ];
    for (flag, holds) in derived {
        cpu.change(cpu::HIDDEN_FLAGS, |flags| if holds { flags | flag } else { flags & !flag })?;
    }
    // KVM reports the global interrupt flag only to guests that use SVM themselves.
    cpu.change(cpu::HIDDEN_FLAGS_2, |flags| flags | HF2_GLOBAL_INTERRUPTS)?;
    // TCG keeps the current task as not busy, and would otherwise refuse its I/O bitmap.
    cpu.change(cpu::TASK_REGISTER_FLAGS, |flags| flags & !TASK_IS_BUSY)
}

/// Makes TCG deliver what KVM had yet to deliver. An exception needs nothing, since its instruction runs again.
fn request_interrupts(sections: &mut Sections, vcpu: usize) -> Result<(), Error> {
    // The kernel's APIC held the pending interrupts, and QEMU's has not told the vCPU of them.
    let mut requests = REQUEST_POLL_APIC;
    let cpu = cpu::section(sections, vcpu)?;
    if cpu.read(cpu::NMI_PENDING)? != 0 {
        requests |= REQUEST_NMI;
    }
    if cpu.read(cpu::NMI_INJECTED)? != 0 {
        requests |= REQUEST_NMI;
        cpu.change(cpu::HIDDEN_FLAGS_2, |flags| flags & !HF2_IN_NMI)?;
    }
    // TCG cannot finish a delivery that KVM has begun, so the controller that gave the vector requests it again.
    if let Ok(vector) = u8::try_from(cpu.read(cpu::INTERRUPT_INJECTED)?) {
        let apic = apic::section(sections, vcpu)?;
        let bit = 1 << (vector % 32);
        if apic.read(apic::in_service(vector))? & bit != 0 {
            apic.change(apic::in_service(vector), |bits| bits & !bit)?;
            apic.change(apic::requested(vector), |bits| bits | bit)?;
        } else {
            return_to_pics(sections, vector)?;
            requests |= REQUEST_INTERRUPT;
        }
    }
    cpu_common::section(sections, vcpu)?.change(cpu_common::INTERRUPT_REQUEST, |pending| pending | requests)
}

fn return_to_pics(sections: &mut Sections, vector: u8) -> Result<(), Error> {
    let line = vector % 8;
    let secondary = pic::section(sections, pic::SECONDARY)?;
    if secondary.read(pic::VECTOR_BASE)? == u64::from(vector - line) {
        request_again(secondary, line)?;
        request_again(pic::section(sections, pic::PRIMARY)?, CASCADE_LINE)
    } else {
        request_again(pic::section(sections, pic::PRIMARY)?, line)
    }
}

fn request_again(pic: &mut Section, line: u8) -> Result<(), Error> {
    pic.change(pic::IN_SERVICE, |lines| lines & !(1 << line))?;
    pic.change(pic::REQUESTED, |lines| lines | 1 << line)
}

/// Under TCG, a vCPU that the guest has yet to start is halted, and its APIC knows what it waits for.
fn halt_unless_started(sections: &mut Sections, vcpu: usize) -> Result<(), Error> {
    let state = cpu::section(sections, vcpu)?.read(cpu::MP_STATE)?;
    if state == MP_AWAITS_START {
        apic::section(sections, vcpu)?.data.extend(apic::AWAITS_START_SUBSECTION);
    }
    if matches!(state, MP_AWAITS_INIT | MP_AWAITS_START) {
        cpu_common::section(sections, vcpu)?.change(cpu_common::HALTED, |_| 1)?;
    }
    Ok(())
}
