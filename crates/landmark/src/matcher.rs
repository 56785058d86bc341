//! Follows one thread, and keeps the moment at which it was nearest to one landmark.
//!
//! The landmark itself may never recur. Timestamps, process numbers and random bytes come out differently in each
//! simulation, and QEMU 7.2 shows a plugin old values for some registers in the middle of a block. So moments are
//! ranked by how much differs, and the nearest is accepted if little enough does.

use crate::budget::Budget;
use crate::landmark::Landmark;
use crate::witnesses::ProgramMemory;
use simuboost_linux::PhysicalMemory;

/// A register that differs counts like this many words of memory.
const WEIGHT_OF_REGISTER: u64 = 4;
/// So many words may differ in any program, whatever the number of its witnesses.
const NOISY_WORDS: u64 = 32;
/// A quick look at memory gives up when this many words differ.
const QUICK_LOOK_WORDS: u64 = 64;
/// When even that costs too much, it gives up here, which still allows for a timestamp or two.
const BRIEFEST_LOOK_WORDS: u64 = 12;
/// Reading a thread's state costs about as much as comparing this many words.
const COST_OF_STATE: u64 = 64;
/// A reader may be this far ahead in its input, because a pipe gave it larger pieces than in the recording.
const READ_AHEAD_BYTES: u64 = 256 << 10;

/// How far a simulation has got, in instructions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    /// Those of the thread's program.
    pub user: u64,
    /// Those, and the ones that the kernel ran in the thread.
    pub own: u64,
    /// Those that the kernel ran in threads of its own.
    pub background: u64,
    /// All, on all vCPUs.
    pub total: u64,
}

/// What has to be read from the guest to rank a moment.
pub(crate) struct ThreadState<'a, R> {
    pub memory: ProgramMemory<'a, R>,
    pub pid: u64,
    pub transferred: u64,
}

/// A moment at the landmark's instruction, and how it differs from the landmark.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub moment: Moment,
    /// Whether the thread was yet to run its first instruction, rather than about to run the landmark's.
    pub is_start: bool,
    pub distance: u64,
    registers: u32,
    words: u64,
    bytes: u64,
    /// The thread's instructions from here to the last moment that was just as near.
    ties: u64,
}

#[derive(Default)]
pub(crate) struct Matcher {
    pub nearest: Option<Candidate>,
    /// For comparisons that go on until a moment is known to be worse than the nearest.
    thorough: Budget,
    /// For those that only look for a moment that is very near. They take over when the others cannot be afforded.
    quick: Budget,
}

impl Matcher {
    /// Whether a moment with so many differing registers is worth a look at memory.
    #[inline]
    pub fn is_promising(&self, registers: u32, user_instructions: u64) -> bool {
        let can_win = self.nearest.is_none_or(|nearest| u64::from(registers) * WEIGHT_OF_REGISTER <= nearest.distance);
        let can_afford = |budget: &Budget| budget.allows(registers, user_instructions);
        registers == 0 || can_win && (can_afford(&self.quick) || can_afford(&self.thorough))
    }

    /// Ranks a moment, and says whether it is the nearest so far.
    pub fn consider<R: PhysicalMemory>(
        &mut self,
        landmark: &mut Landmark,
        registers: u32,
        state: &ThreadState<R>,
        moment: Moment,
    ) -> bool {
        let bytes = state.transferred.abs_diff(landmark.transferred[1]);
        let without_memory = u64::from(registers) * WEIGHT_OF_REGISTER
            + weight_of_bytes(bytes, landmark.bytes_transferred())
            + u64::from(state.pid != landmark.pid);
        let Some(mut most_words) = self.nearest.map_or(u64::MAX, |it| it.distance).checked_sub(without_memory) else {
            return false;
        };
        let budget = if self.thorough.allows(registers, moment.user) {
            &mut self.thorough
        } else {
            // A moment with the landmark's registers always gets a look, so the landmark itself is never passed over.
            most_words = most_words.min(if self.quick.allows(registers, moment.user) {
                QUICK_LOOK_WORDS
            } else {
                BRIEFEST_LOOK_WORDS
            });
            &mut self.quick
        };
        let mut cost = COST_OF_STATE;
        let words = landmark.witnesses.differing(&state.memory, most_words, &mut cost);
        budget.spend(registers, cost);
        let Some(words) = words else { return false };
        let distance = without_memory + words;
        match &mut self.nearest {
            Some(nearest) if nearest.distance == distance => {
                nearest.ties = moment.user - nearest.moment.user;
                false
            }
            nearest => {
                *nearest = Some(Candidate { moment, is_start: false, distance, registers, words, bytes, ties: 0 });
                true
            }
        }
    }

    /// Whether a thread that has now transferred so many bytes is certainly past its landmark.
    pub fn has_passed(&self, landmark: &Landmark, transferred: u64) -> bool {
        let beyond = transferred.saturating_sub(landmark.transferred[1]);
        let was_there = self.nearest.is_some_and(|it| it.bytes == 0 && it.registers == 0 && it.is_near(landmark));
        beyond > if was_there { 0 } else { READ_AHEAD_BYTES + landmark.bytes_transferred() / 4 }
    }
}

/// Any difference in the bytes read and written counts like two registers, and a large one like sixteen.
fn weight_of_bytes(difference: u64, in_interval: u64) -> u64 {
    if difference == 0 { 0 } else { 8 + (difference.saturating_mul(56) / in_interval.max(1)).min(56) }
}

impl Candidate {
    /// Whether nothing differs, so that no later moment can be nearer.
    pub fn is_exact(&self) -> bool {
        self.distance == 0
    }

    fn is_near(&self, landmark: &Landmark) -> bool {
        let witnesses = landmark.witnesses.count();
        let by_state = match self.registers {
            0 => self.words <= NOISY_WORDS + witnesses / 4,
            1..=2 => self.words <= NOISY_WORDS + witnesses / 20,
            3..=6 => self.words < witnesses / 20,
            _ => false,
        };
        // A system call may have filled a large buffer, so there the registers and the bytes have to do.
        let most_registers = if landmark.bytes_transferred() > 0 { 4 } else { 0 };
        let is_same_call = landmark.in_call && self.registers <= most_registers && self.bytes == 0;
        by_state || is_same_call
    }

    /// Whether it can be taken for the landmark: it is near, and no distant moment was just as near.
    pub fn meets(&self, landmark: &Landmark) -> bool {
        self.is_exact() || self.is_near(landmark) && self.ties <= self.moment.total / 200
    }

    /// Whether more than the registers speaks for it: most of the memory that changed, or the call that it makes.
    pub fn is_borne_out(&self, landmark: &Landmark) -> bool {
        landmark.in_call || 2 * self.words <= landmark.witnesses.count()
    }

    /// Whether it meets the landmark at the same place in the thread's input too, so that the bytes can tell no more.
    pub fn settles(&self, landmark: &Landmark) -> bool {
        self.meets(landmark) && (self.bytes == 0 || self.is_start)
    }

    /// Whether it says more about where the landmark was than the recorded time does.
    pub fn is_evidence(&self, landmark: &Landmark) -> bool {
        self.meets(landmark) || self.words < landmark.witnesses.count() / 2 && self.ties <= self.moment.user / 4
    }
}
