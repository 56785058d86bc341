//! The states of a vCPU that are too brief for a recording to catch on purpose. The tests of the command line cover
//! the usual ones, and with them the layout, on real checkpoints.

use super::translate;
use crate::layout::{apic, cpu, cpu_common, pic};
use crate::sections::{Field, Sections};
use crate::{Accelerator, Arch};

const NO_INTERRUPT: u64 = 0xffff_ffff;

/// A machine with one vCPU, whose fields are all zero but for those of `registers`.
fn under_kvm(registers: &[(Field, u64)]) -> Sections {
    let shapes = [
        ("timer", 2, 24),
        ("cpu_common", 1, 8),
        ("cpu", 12, 1817),
        ("apic", 3, 181),
        ("i8259", 1, 16),
        ("i8259", 1, 16),
    ];
    let mut stream = b"QEVM\0\0\0\x03".to_vec();
    for (id, (name, version, bytes)) in (0..).zip(shapes) {
        stream.extend([4, 0, 0, 0, id, u8::try_from(name.len()).unwrap()]);
        stream.extend(name.as_bytes());
        stream.extend([0, 0, 0, 0, 0, 0, 0, version]);
        stream.extend(vec![0; bytes]);
        stream.extend([0x7e, 0, 0, 0, id]);
    }
    stream.push(0);
    let mut sections = Sections::parse(&stream).unwrap();
    let cpu = cpu::section(&mut sections, 0).unwrap();
    cpu.change(cpu::INTERRUPT_INJECTED, |_| NO_INTERRUPT).unwrap();
    for &(field, value) in registers {
        cpu.change(field, |_| value).unwrap();
    }
    sections
}

fn under_tcg(sections: &Sections) -> Sections {
    Sections::parse(&translate(sections.stream(), Arch::X86_64, Accelerator::Kvm, Accelerator::Threads).unwrap())
        .unwrap()
}

fn requests(sections: &mut Sections) -> u64 {
    cpu_common::section(sections, 0).unwrap().read(cpu_common::INTERRUPT_REQUEST).unwrap()
}

#[test]
fn hidden_flags_follow_from_the_registers() {
    let cases: [(&[(Field, u64)], u64); 8] = [
        (&[(cpu::CR4, 1 << 18), (cpu::XCR0, 7)], 1 << 28),
        (&[(cpu::CR4, 1 << 18), (cpu::XCR0, 3), (cpu::HIDDEN_FLAGS, 1 << 28)], 0),
        (&[(cpu::XCR0, 7)], 0),
        (&[(cpu::CR4, 1 << 21 | 1 << 11)], 1 << 23 | 1 << 27),
        (&[(cpu::EFER, 1 << 12)], 1 << 20),
        (&[(cpu::HIDDEN_FLAGS, 0x3103)], 3),
        (&[(cpu::RFLAGS, 0x202)], 1 << 3),
        // A halted vCPU must wake at its first interrupt.
        (&[(cpu::RFLAGS, 0x202), (cpu::MP_STATE, 3)], 0),
    ];
    for (number, (registers, expected)) in cases.into_iter().enumerate() {
        let mut sections = under_tcg(&under_kvm(registers));
        assert_eq!(cpu::section(&mut sections, 0).unwrap().read(cpu::HIDDEN_FLAGS).unwrap(), expected, "case {number}");
    }
}

#[test]
fn an_interrupt_in_delivery_goes_back_to_the_apic() {
    let mut sections = under_kvm(&[(cpu::INTERRUPT_INJECTED, 0xec)]);
    apic::section(&mut sections, 0).unwrap().change(apic::in_service(0xec), |_| 1 << 12).unwrap();
    let mut sections = under_tcg(&sections);
    let apic = apic::section(&mut sections, 0).unwrap();
    assert_eq!(apic.read(apic::in_service(0xec)).unwrap(), 0);
    assert_eq!(apic.read(apic::requested(0xec)).unwrap(), 1 << 12);
}

#[test]
fn an_interrupt_of_the_secondary_pic_goes_back_to_both_pics() {
    let lines = [(pic::PRIMARY, 0x08, 1 << 2), (pic::SECONDARY, 0x70, 1 << 6)];
    let mut sections = under_kvm(&[(cpu::INTERRUPT_INJECTED, 0x76)]);
    for (controller, base, line) in lines {
        let pic = pic::section(&mut sections, controller).unwrap();
        pic.change(pic::VECTOR_BASE, |_| base).unwrap();
        pic.change(pic::IN_SERVICE, |_| line).unwrap();
    }
    let mut sections = under_tcg(&sections);
    for (controller, _, line) in lines {
        let pic = pic::section(&mut sections, controller).unwrap();
        assert_eq!(pic.read(pic::IN_SERVICE).unwrap(), 0);
        assert_eq!(pic.read(pic::REQUESTED).unwrap(), line);
    }
    assert_eq!(apic::section(&mut sections, 0).unwrap().read(apic::requested(0x76)).unwrap(), 0);
    assert_eq!(requests(&mut sections), 0x12);
}

#[test]
fn a_non_maskable_interrupt_is_not_lost() {
    for field in [cpu::NMI_PENDING, cpu::NMI_INJECTED] {
        assert_eq!(requests(&mut under_tcg(&under_kvm(&[(field, 1)]))), 0x210);
    }
}

#[test]
fn a_vcpu_between_init_and_start_up_still_waits() {
    let mut sections = under_tcg(&under_kvm(&[(cpu::MP_STATE, 2)]));
    assert_eq!(cpu_common::section(&mut sections, 0).unwrap().read(cpu_common::HALTED).unwrap(), 1);
    assert!(apic::section(&mut sections, 0).unwrap().data.ends_with(apic::AWAITS_START_SUBSECTION));
}
