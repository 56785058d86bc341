//! The modern predictor, after Seznec and Michaud's TAGE and ITTAGE.
//!
//! Several tables are indexed by ever longer histories, and the longest whose tag matches gives the prediction. One such
//! set of tables predicts directions, and another predicts targets.

use super::outcome::{BranchKind, Outcome};

const HISTORY_LENGTHS: [usize; 7] = [4, 9, 19, 40, 84, 176, 370];
const TABLES: usize = HISTORY_LENGTHS.len();
const INDEX_BITS: usize = 11;
const TAG_BITS: usize = 12;
const BASE_ENTRIES: u64 = 1 << 14;
/// More than the longest history.
const HISTORY_SLOTS: usize = 512;
const MOST_CONFIDENCE: u8 = 3;
const MOST_USEFULNESS: u8 = 3;

/// The latest so many bits of history, folded into a few.
#[derive(Clone, Copy, Default)]
struct Folded<const BITS: usize>(usize);

impl<const BITS: usize> Folded<BITS> {
    #[inline]
    fn shift(&mut self, newest: usize, oldest: usize, length: usize) {
        let value = (self.0 << 1 | newest) ^ oldest << (length % BITS);
        self.0 = (value ^ value >> BITS) % (1 << BITS);
    }
}

struct History {
    bits: [bool; HISTORY_SLOTS],
    newest: usize,
    /// For each table: what goes into its index, and the two parts of its tag.
    folded: [(Folded<INDEX_BITS>, Folded<TAG_BITS>, Folded<{ TAG_BITS - 2 }>); TABLES],
}

impl History {
    fn push(&mut self, bit: bool) {
        self.newest = (self.newest + 1) % HISTORY_SLOTS;
        self.bits[self.newest] = bit;
        for ((index, tag, short_tag), length) in self.folded.iter_mut().zip(HISTORY_LENGTHS) {
            let oldest = self.bits[(self.newest + HISTORY_SLOTS - length) % HISTORY_SLOTS].into();
            index.shift(bit.into(), oldest, length);
            tag.shift(bit.into(), oldest, length);
            short_tag.shift(bit.into(), oldest, length);
        }
    }

    /// A branch's slot and tag in each table. No tag is zero, which is that of an empty entry.
    fn keys(&self, address: usize) -> [(usize, u16); TABLES] {
        std::array::from_fn(|table| {
            let (index, tag, short_tag) = self.folded[table];
            let slot = (address ^ address >> (table + 4) ^ index.0) % (1 << INDEX_BITS);
            let tag = (address ^ tag.0 ^ short_tag.0 << 1) % (1 << TAG_BITS) + 1;
            (table << INDEX_BITS | slot, u16::try_from(tag).unwrap_or_default())
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Entry {
    value: u64,
    tag: u16,
    confidence: u8,
    usefulness: u8,
}

impl Entry {
    fn learn(&mut self, value: u64, most_confidence: u8) {
        match self.confidence {
            _ if self.value == value => self.confidence = most_confidence.min(self.confidence + 1),
            0 => self.value = value,
            _ => self.confidence -= 1,
        }
    }
}

struct Tables {
    /// By address alone.
    base: Vec<Entry>,
    tagged: Vec<Entry>,
    /// Above zero, an entry that has not proven itself has been worse than the next shorter one.
    distrust: i8,
}

impl Tables {
    fn new() -> Self {
        Self {
            base: vec![Entry::default(); 1 << BASE_ENTRIES.ilog2()],
            tagged: vec![Entry::default(); TABLES << INDEX_BITS],
            distrust: 0,
        }
    }

    fn predicts(&mut self, base_slot: usize, keys: &[(usize, u16); TABLES], value: u64) -> bool {
        let mut matches = (0..TABLES).rev().filter(|&table| self.tagged[keys[table].0].tag == keys[table].1);
        let longest = matches.next();
        let alternative = matches.next().map_or(self.base[base_slot], |table| self.tagged[keys[table].0]).value;
        let mut prediction = alternative;
        let mut needs_entry = alternative != value;
        if let Some(entry) = longest.map(|table| &mut self.tagged[keys[table].0]) {
            let is_new = entry.confidence == 0 && entry.usefulness == 0;
            if !is_new || self.distrust <= 0 {
                prediction = entry.value;
            }
            needs_entry = entry.value != value && prediction != value;
            if entry.value != alternative {
                let is_right = entry.value == value;
                self.distrust = (self.distrust + i8::from(is_new) * if is_right { -1 } else { 1 }).clamp(-8, 7);
                entry.usefulness = if is_right {
                    MOST_USEFULNESS.min(entry.usefulness + 1)
                } else {
                    entry.usefulness.saturating_sub(1)
                };
            }
            entry.learn(value, MOST_CONFIDENCE);
        } else {
            self.base[base_slot].learn(value, 1);
        }
        if needs_entry {
            self.allocate(&keys[longest.map_or(0, |table| table + 1)..], value);
        }
        prediction == value
    }

    /// Takes an entry with a longer history that is of no use to another branch, or else makes those less useful.
    fn allocate(&mut self, longer: &[(usize, u16)], value: u64) {
        match longer.iter().find(|&&(slot, _)| self.tagged[slot].usefulness == 0) {
            Some(&(slot, tag)) => self.tagged[slot] = Entry { value, tag, ..Entry::default() },
            None => longer.iter().for_each(|&(slot, _)| self.tagged[slot].usefulness -= 1),
        }
    }
}

pub struct Tage {
    history: History,
    /// By kind of branch.
    tables: [Tables; 2],
}

impl Tage {
    pub fn cold() -> Self {
        let history = History { bits: [false; HISTORY_SLOTS], newest: 0, folded: Default::default() };
        Self { history, tables: [Tables::new(), Tables::new()] }
    }

    /// Learns from a branch, and says whether it had predicted it.
    pub fn predicts(&mut self, Outcome { kind, pc, value }: Outcome) -> bool {
        let address = pc ^ pc >> 2;
        let keys = self.history.keys(usize::try_from(address & u64::from(u32::MAX)).unwrap_or_default());
        let base_slot = usize::try_from(address % BASE_ENTRIES).unwrap_or_default();
        let is_right = self.tables[kind as usize].predicts(base_slot, &keys, value);
        match kind {
            BranchKind::Conditional => self.history.push(value == 1),
            BranchKind::Indirect => {
                let mixed = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
                (61..64).for_each(|bit| self.history.push(mixed >> bit & 1 == 1));
            }
        }
        is_right
    }
}

#[test]
fn long_patterns_are_learnt_where_the_simple_predictor_fails() {
    // A loop of 100 rounds, and after it a jump that takes turns among five targets.
    let round = |number: u64| {
        let conditional = |step| Outcome { kind: BranchKind::Conditional, pc: 0x1234, value: u64::from(step < 99) };
        (0..100).map(conditional).chain([Outcome {
            kind: BranchKind::Indirect,
            pc: 0x1240,
            value: 0x2000 + number % 5 * 48,
        }])
    };
    let mut tage = Tage::cold();
    let mut gshare = super::gshare::Gshare::cold();
    for outcome in (0..500).flat_map(round) {
        tage.predicts(outcome);
        gshare.predicts(outcome);
    }
    assert_eq!((500..600).flat_map(round).filter(|&outcome| gshare.predicts(outcome) == Some(false)).count(), 200);
    assert_eq!((500..600).flat_map(round).filter(|&outcome| !tage.predicts(outcome)).count(), 0);
}
