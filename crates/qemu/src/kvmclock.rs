//! Keeps a guest's paravirtual clock right when its checkpoint goes on under TCG.
//!
//! With kvmclock, each vCPU has a record in guest RAM that turns the time-stamp counter into nanoseconds, so the guest
//! reads the time without an exit. The counter runs at another rate under TCG: at that of the simulating host's, or at
//! 1 GHz where the clock counts instructions. KVM would rewrite the records after such a move, and TCG does not know
//! of them, so they are rewritten here. Time goes on from where it stood, at the pace of the machine's timers.

use crate::layout::{cpu, timer};
use crate::sections::Sections;
use crate::{Accelerator, Error, Library, Machine, cpu_model};
use simuboost_arch::RamLayout;

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;
const RECORD_BYTES: u64 = 32;
/// The bit of the record's address that says that the guest has set it up.
const ENABLED: u64 = 1;
/// With this shift, the factor fits its 32 bits for every counter above 62.5 MHz. KVM chooses it for no real counter.
const SHIFT: i8 = 4;

/// Nanoseconds for each tick, as a fraction of 2^32 that applies after a shift of the ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Scale {
    factor: u32,
    shift: i8,
}

impl Scale {
    fn of_counter(hertz: u64) -> Self {
        let factor = (NANOSECONDS_PER_SECOND << (32 - SHIFT)) / hertz.max(1);
        Self { factor: factor.try_into().unwrap_or(u32::MAX), shift: SHIFT }
    }

    /// The guest can write any scale, so nothing here may overflow.
    fn nanoseconds(self, ticks: u64) -> u64 {
        let places = u32::from(self.shift.unsigned_abs());
        let shifted = if self.shift < 0 { ticks.unbounded_shr(places) } else { ticks.unbounded_shl(places) };
        u64::try_from((u128::from(shifted) * u128::from(self.factor)) >> 32).expect("the product has at most 96 bits")
    }
}

/// KVM's `pvclock_vcpu_time_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Record {
    /// Changes with each update, so that a guest that was reading the record starts again. Even when complete.
    version: u32,
    /// The counter's value at the time `nanoseconds`.
    ticks: u64,
    nanoseconds: u64,
    scale: Scale,
    flags: u8,
}

impl Record {
    fn from_words(words: [u64; 4]) -> Self {
        let [v0, v1, v2, v3, ..] = words[0].to_le_bytes();
        let [f0, f1, f2, f3, shift, flags, ..] = words[3].to_le_bytes();
        let scale = Scale { factor: u32::from_le_bytes([f0, f1, f2, f3]), shift: shift.cast_signed() };
        Self { version: u32::from_le_bytes([v0, v1, v2, v3]), ticks: words[1], nanoseconds: words[2], scale, flags }
    }

    fn words(self) -> [u64; 4] {
        let [f0, f1, f2, f3] = self.scale.factor.to_le_bytes();
        let last = u64::from_le_bytes([f0, f1, f2, f3, self.scale.shift.cast_unsigned(), self.flags, 0, 0]);
        [self.version.into(), self.ticks, self.nanoseconds, last]
    }

    fn time_at(self, ticks: u64) -> u64 {
        self.nanoseconds.wrapping_add(self.scale.nanoseconds(ticks.saturating_sub(self.ticks)))
    }
}

/// One vCPU's clock in a machine that has just been loaded.
struct VcpuClock {
    /// Where the record is in guest RAM.
    offset: u64,
    record: Record,
    /// The vCPU's time-stamp counter.
    ticks: u64,
}

/// The kvmclock of a machine that runs under TCG.
pub(crate) struct Kvmclock {
    ram: RamLayout,
    /// If the machine's clock counts instructions: each takes 2^shift nanoseconds.
    instruction_shift: Option<u8>,
}

impl Kvmclock {
    /// `None` if the machine has no such clock, or KVM runs it and keeps the clock itself.
    pub(crate) fn under_tcg(machine: &Machine, accelerator: Accelerator) -> Option<Self> {
        let instruction_shift = match accelerator {
            Accelerator::Kvm => return None,
            Accelerator::Threads => None,
            Accelerator::Logging | Accelerator::Counting => Some(machine.shift),
        };
        let ram = machine.arch.ram(machine.memory_bytes);
        cpu_model::has_kvmclock(&machine.cpu).then_some(Self { ram, instruction_shift })
    }

    /// Rewrites the records of a stopped machine that has loaded `state`. Where the clock counts instructions, the
    /// result depends only on the checkpoint, and records that were rewritten before are left alone.
    pub(crate) fn adjust(&self, state: &[u8], library: &Library) -> Result<(), Error> {
        let clocks = self.read_clocks(&mut Sections::parse(state)?, library)?;
        // KVM updates a record only when its vCPU runs, so that of an idle vCPU does not know of the latest pauses.
        let Some(freshest) = clocks.iter().max_by_key(|clock| clock.record.ticks) else { return Ok(()) };
        let nanoseconds = freshest.record.time_at(freshest.ticks);
        let hertz = match self.instruction_shift {
            Some(_) => NANOSECONDS_PER_SECOND,
            None => library.host_counter_hertz()?,
        };
        let scale = Scale::of_counter(hertz);
        for clock in clocks.iter().filter(|clock| clock.record.scale != scale) {
            let version = (clock.record.version | 1).wrapping_add(1);
            let record = Record { version, ticks: clock.ticks, nanoseconds, scale, flags: clock.record.flags };
            for (offset, word) in (clock.offset..).step_by(8).zip(record.words()) {
                library.write_ram(offset, word)?;
            }
        }
        Ok(())
    }

    fn read_clocks(&self, sections: &mut Sections, library: &Library) -> Result<Vec<VcpuClock>, Error> {
        let machine_ticks = self.machine_ticks(sections)?;
        let mut clocks = Vec::new();
        for vcpu in 0..cpu::count(sections) {
            let cpu = cpu::section(sections, vcpu)?;
            let Some(offset) = self.record_offset(cpu.read(cpu::SYSTEM_TIME_MSR)?) else { continue };
            let mut words = [0; 4];
            for (offset, word) in (offset..).step_by(8).zip(&mut words) {
                *word = library.read_ram(offset)?;
            }
            let ticks = machine_ticks.wrapping_add(cpu.read(cpu::TSC_OFFSET)?);
            clocks.push(VcpuClock { offset, record: Record::from_words(words), ticks });
        }
        Ok(clocks)
    }

    /// The time-stamp counter before each vCPU's own offset.
    fn machine_ticks(&self, sections: &mut Sections) -> Result<u64, Error> {
        let timer = timer::section(sections)?;
        let Some(shift) = self.instruction_shift else { return timer.read(timer::TICKS) };
        let counted = timer.read(timer::ICOUNT)?.unbounded_shl(shift.into());
        Ok(timer.read(timer::ICOUNT_BIAS)?.wrapping_add(counted))
    }

    /// `None` if the guest has not set up a record, or has put it outside RAM.
    fn record_offset(&self, register: u64) -> Option<u64> {
        let address = (register & ENABLED != 0).then_some(register & !ENABLED)?;
        let first = self.ram.offset(address)?;
        let last = self.ram.offset(address + RECORD_BYTES - 1)?;
        (last == first + RECORD_BYTES - 1).then_some(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Arch;

    #[test]
    fn a_second_of_ticks_is_a_second_at_any_rate() {
        assert_eq!(Scale::of_counter(1_000_000_000).nanoseconds(123_456_789_012), 123_456_789_012);
        for hertz in [100_000_000, 2_793_437_000, 5_700_000_000] {
            let second = Scale::of_counter(hertz).nanoseconds(hertz);
            assert!(second.abs_diff(NANOSECONDS_PER_SECOND) < 30, "{second} ns at {hertz} Hz");
        }
    }

    #[test]
    fn a_record_of_kvm_is_read_as_the_guest_reads_it() {
        // A 2.5 GHz counter: half the ticks, times 0.8.
        let words = [6, 5_000, 70, 0x01ff_cccc_cccd];
        let record = Record::from_words(words);
        assert_eq!(record.time_at(2_500_005_000), 1_000_000_070);
        assert_eq!(record.words(), words);
    }

    #[test]
    fn a_hostile_record_or_address_does_no_harm() {
        for shift in [0x7f, 0x80] {
            assert_eq!(Record::from_words([0, 0, 9, shift << 32 | 0xffff_ffff]).time_at(u64::MAX), 9);
        }
        let clock = Kvmclock { ram: Arch::X86_64.ram(16 << 20), instruction_shift: None };
        assert_eq!(clock.record_offset(0x1001), Some(0x1000));
        for register in [0x1000, (16 << 20) - 15, u64::MAX] {
            assert_eq!(clock.record_offset(register), None, "{register:#x}");
        }
    }
}
