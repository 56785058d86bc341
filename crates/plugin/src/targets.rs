//! Remembers where the pages of user code lead, since asking QEMU for each access takes an eighth of a replay.
//!
//! A page is mapped anew only by a privileged access, or with the page-table register. Either makes it forget all.

use simuboost_analysis::event::PAGE_SHIFT;

const SLOTS: usize = 128;
/// A key holds a page's number below this, and the age above.
const ONE_AGE: u64 = 1 << (u64::BITS - PAGE_SHIFT);

pub struct Targets {
    /// Never 0, which is that of an empty slot.
    age: u64,
    is_empty: bool,
    /// A key, and what to add to a virtual address.
    slots: [(u64, u64); SLOTS],
}

#[inline(always)]
fn slot(vaddr: u64) -> usize {
    usize::from((vaddr >> PAGE_SHIFT).to_le_bytes()[0]) % SLOTS
}

impl Targets {
    pub fn new() -> Self {
        Self { age: ONE_AGE, is_empty: true, slots: [(0, 0); SLOTS] }
    }

    #[inline(always)]
    pub fn physical(&self, vaddr: u64) -> Option<u64> {
        let (key, distance) = self.slots[slot(vaddr)];
        (key == self.age | vaddr >> PAGE_SHIFT).then_some(vaddr.wrapping_add(distance))
    }

    pub fn remember(&mut self, vaddr: u64, paddr: u64) {
        (self.slots[slot(vaddr)], self.is_empty) = ((self.age | vaddr >> PAGE_SHIFT, paddr.wrapping_sub(vaddr)), false);
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        if !self.is_empty {
            self.grow_older();
        }
    }

    #[cold]
    fn grow_older(&mut self) {
        match self.age.checked_add(ONE_AGE) {
            Some(age) => (self.age, self.is_empty) = (age, true),
            None => *self = Self::new(),
        }
    }
}

#[test]
fn nothing_comes_back_when_the_ages_start_over() {
    let mut targets = Targets::new();
    targets.remember(0x5008, 0x9008);
    assert_eq!([0x5ff0, 0x6000, 0x8_5000].map(|vaddr| targets.physical(vaddr)), [Some(0x9ff0), None, None]);
    for _ in 0..10_000 {
        targets.forget();
        assert_eq!([0, 0x5008, 0x7000].map(|vaddr| targets.physical(vaddr)), [None; 3]);
        targets.remember(0x7000, 0x1000);
    }
}
