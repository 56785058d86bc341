//! The simple predictor: two-bit counters chosen by the address and the latest directions, and for indirect branches the
//! last target.
//!
//! It can start without knowing its state. A counter is then a range of values, which narrows to one as it saturates.

use super::outcome::{BranchKind, Outcome};

const HISTORY_BITS: u32 = 14;
pub const COUNTERS: usize = 1 << HISTORY_BITS;
pub const TARGETS: usize = 1 << 12;
/// A counter from this value up predicts that its branch is taken.
const WEAKLY_TAKEN: u8 = 2;
pub const STRONGLY_TAKEN: u8 = 3;

pub struct Gshare {
    /// Each counter's lowest and highest possible value.
    pub counters: Box<[[u8; 2]; COUNTERS]>,
    pub targets: Box<[Option<u64>; TARGETS]>,
    /// The latest directions, the newest lowest.
    pub history: u64,
    /// How many more it takes until all of those are known.
    unknown_directions: u32,
}

#[inline]
fn slot(number: u64, slots: usize) -> usize {
    usize::try_from(number % slots as u64).unwrap_or_default()
}

impl Gshare {
    /// As at the start of a run.
    pub fn cold() -> Self {
        let counters = Box::new([[WEAKLY_TAKEN - 1; 2]; COUNTERS]);
        Self { counters, targets: Box::new([Some(0); TARGETS]), history: 0, unknown_directions: 0 }
    }

    /// As at the start of an interval that continues another.
    pub fn unknown() -> Self {
        let counters = Box::new([[0, STRONGLY_TAKEN]; COUNTERS]);
        Self { counters, targets: Box::new([None; TARGETS]), history: 0, unknown_directions: HISTORY_BITS }
    }

    pub fn known_history(&self) -> Option<u64> {
        (self.unknown_directions == 0).then_some(self.history)
    }

    /// Learns from a branch, and says whether it had predicted it, if the state that this rests on is known.
    #[inline]
    pub fn predicts(&mut self, Outcome { kind, pc, value }: Outcome) -> Option<bool> {
        if kind == BranchKind::Indirect {
            return self.targets[slot(pc ^ pc >> 12, TARGETS)].replace(value).map(|last| last == value);
        }
        let counter = &mut self.counters[slot(pc ^ self.history, COUNTERS)];
        self.history = (self.history << 1 | value) % COUNTERS as u64;
        if self.unknown_directions > 0 {
            self.unknown_directions -= 1;
            return None;
        }
        let [lowest, highest] = *counter;
        *counter = counter.map(|own| if value == 1 { STRONGLY_TAKEN.min(own + 1) } else { own.saturating_sub(1) });
        (lowest == highest).then_some(u64::from(lowest >= WEAKLY_TAKEN) == value)
    }
}
