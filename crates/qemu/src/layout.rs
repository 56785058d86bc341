//! Where QEMU keeps the fields that are read or changed in saved device state.
//!
//! Each module describes one section, in the one version that QEMU 7.2 to 10.0 write. The offsets follow from the
//! section's `VMStateDescription` in QEMU's source, and [`Sections::get`] refuses any other version.

use crate::Error;
use crate::sections::{Field, Section, Sections};

const fn field(at: usize, bytes: usize) -> Field {
    Field { at, bytes }
}

/// The machine's clocks (`system/cpu-timers.c`).
pub(crate) mod timer {
    use super::*;

    /// The time-stamp counter of a machine on host time.
    pub const TICKS: Field = field(0, 8);
    /// The nanoseconds that such a machine has run.
    pub const CLOCK: Field = field(16, 8);
    /// Follows in a machine that counts instructions. Its clock is the bias plus the count, shifted.
    pub const ICOUNT_SUBSECTION: &[u8] = b"\x05\x0ctimer/icount\0\0\0\x01";
    pub const ICOUNT_BIAS: Field = field(24 + ICOUNT_SUBSECTION.len(), 8);
    pub const ICOUNT: Field = field(32 + ICOUNT_SUBSECTION.len(), 8);
    /// Follows those, with the start of an idle guest's skip of time and the timer that ends it.
    pub const WARP_SUBSECTION: &[u8] = b"\x05\x17timer/icount/warp_timer\0\0\0\x01";

    pub fn section(sections: &mut Sections) -> Result<&mut Section, Error> {
        sections.get("timer", 0, 2)
    }
}

/// What every architecture's vCPU has (`hw/core/cpu-system.c`).
pub(crate) mod cpu_common {
    use super::*;

    pub const HALTED: Field = field(0, 4);
    pub const INTERRUPT_REQUEST: Field = field(4, 4);

    pub fn section(sections: &mut Sections, vcpu: usize) -> Result<&mut Section, Error> {
        sections.get("cpu_common", vcpu, 1)
    }
}

/// An x86-64 vCPU (`target/i386/machine.c`).
pub(crate) mod cpu {
    use super::*;

    pub const RFLAGS: Field = field(136, 8);
    pub const HIDDEN_FLAGS: Field = field(144, 4);
    pub const TASK_REGISTER_FLAGS: Field = field(392, 4);
    pub const CR4: Field = field(480, 8);
    pub const EFER: Field = field(816, 8);
    pub const HIDDEN_FLAGS_2: Field = field(876, 4);
    /// What TCG adds to the machine's time-stamp counter for this vCPU.
    pub const TSC_OFFSET: Field = field(896, 8);
    /// The vector of an interrupt that KVM has begun to deliver, or all ones.
    pub const INTERRUPT_INJECTED: Field = field(1149, 4);
    pub const MP_STATE: Field = field(1153, 4);
    /// The time-stamp counter under KVM.
    pub const TSC: Field = field(1157, 8);
    pub const NMI_INJECTED: Field = field(1170, 1);
    pub const NMI_PENDING: Field = field(1171, 1);
    /// The address of the vCPU's kvmclock record. Its lowest bit says that there is one.
    pub const SYSTEM_TIME_MSR: Field = field(1529, 8);
    pub const XCR0: Field = field(1545, 8);
    pub const XSTATE_IN_USE: Field = field(1553, 8);

    pub fn count(sections: &mut Sections) -> usize {
        sections.all("cpu").count()
    }

    pub fn section(sections: &mut Sections, vcpu: usize) -> Result<&mut Section, Error> {
        sections.get("cpu", vcpu, 12)
    }
}

/// A vCPU's local APIC (`hw/intc/apic_common.c`).
pub(crate) mod apic {
    use super::*;

    /// Follows in the APIC of a vCPU that waits for a start-up interrupt: no vector yet, and "waiting" set.
    pub const AWAITS_START_SUBSECTION: &[u8] = b"\x05\x09apic_sipi\0\0\0\x01\0\0\0\0\0\0\0\x01";

    /// The word of the in-service register that holds a vector's bit.
    pub fn in_service(vector: u8) -> Field {
        field(13 + 4 * usize::from(vector / 32), 4)
    }

    /// The word of the request register that holds a vector's bit.
    pub fn requested(vector: u8) -> Field {
        field(77 + 4 * usize::from(vector / 32), 4)
    }

    pub fn section(sections: &mut Sections, vcpu: usize) -> Result<&mut Section, Error> {
        sections.get("apic", vcpu, 3)
    }
}

/// One of the two legacy interrupt controllers (`hw/intc/i8259_common.c`).
pub(crate) mod pic {
    use super::*;

    pub const PRIMARY: usize = 0;
    pub const SECONDARY: usize = 1;
    pub const REQUESTED: Field = field(1, 1);
    pub const IN_SERVICE: Field = field(3, 1);
    /// The vector of its first line.
    pub const VECTOR_BASE: Field = field(5, 1);

    pub fn section(sections: &mut Sections, controller: usize) -> Result<&mut Section, Error> {
        sections.get("i8259", controller, 1)
    }
}
