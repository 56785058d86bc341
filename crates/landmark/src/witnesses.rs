//! Words of memory that a program changed during an interval.
//!
//! A program's registers recur, often thousands of times in one interval. The words that it changed tell those moments
//! apart: the more of them hold their final values, the nearer the program is to its landmark.

use serde::{Deserialize, Serialize};

use simuboost_linux::{AddressSpace, PAGE_BYTES, PhysicalMemory, WORD_BYTES};

/// Of the changed pages, this many are looked at.
const MOST_PAGES: usize = 1024;
/// Of the changed words in such a page, this many are kept. A page that a register points into keeps them all.
const WORDS_PER_PAGE: usize = 8;
/// Finding a page costs about as much as comparing this many words.
const COST_OF_PAGE: u64 = 16;

/// A program's memory at one moment. Without an address space, addresses are physical.
pub(crate) struct ProgramMemory<'a, R> {
    pub ram: &'a R,
    pub space: Option<AddressSpace>,
}

impl<R: PhysicalMemory> ProgramMemory<'_, R> {
    fn locate(&self, page: u64) -> Option<u64> {
        self.space.map_or(Some(page), |space| space.translate(self.ram, page))
    }

    /// A page that is not mapped reads as zeros, as it would once it is touched.
    fn word(&self, located: Option<u64>, offset: u64) -> u64 {
        located.and_then(|page| self.ram.word(page + offset)).unwrap_or(0)
    }
}

/// A sample of the changed words, with their final values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Witnesses(Vec<Page>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Page {
    address: u64,
    /// Each word's offset and value.
    words: Vec<(u64, u64)>,
}

/// At most `most` of the items, evenly spread.
fn thin_out<T>(items: Vec<T>, most: usize) -> impl Iterator<Item = T> {
    let step = items.len().div_ceil(most).max(1);
    items.into_iter().step_by(step)
}

impl Witnesses {
    /// Compares `pages` before and after, and also the pages that `pointers` lead into. A new program has no `before`.
    pub fn collect<R: PhysicalMemory>(
        before: Option<&ProgramMemory<R>>,
        after: &ProgramMemory<R>,
        mut pages: Vec<u64>,
        pointers: impl Iterator<Item = u64>,
    ) -> Self {
        let mut near: Vec<u64> = pointers.map(|pointer| pointer / PAGE_BYTES * PAGE_BYTES).collect();
        near.sort_unstable();
        near.dedup();
        pages.sort_unstable();
        near.retain(|page| pages.binary_search(page).is_ok());
        pages.retain(|page| near.binary_search(page).is_err());

        let changed_words = |address: u64, most: usize| {
            let old_page = before.and_then(|before| before.locate(address));
            let new_page = after.locate(address);
            let offsets = (0..PAGE_BYTES / WORD_BYTES).map(|number| number * WORD_BYTES);
            let words = offsets.map(|offset| (offset, after.word(new_page, offset)));
            let is_changed = |&(offset, value): &_| before.map_or(0, |before| before.word(old_page, offset)) != value;
            Page { address, words: thin_out(words.filter(is_changed).collect(), most).collect() }
        };
        let whole = near.into_iter().map(|address| changed_words(address, usize::MAX));
        let sampled = thin_out(pages, MOST_PAGES).map(|address| changed_words(address, WORDS_PER_PAGE));
        Self(whole.chain(sampled).filter(|page| !page.words.is_empty()).collect())
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|page| page.words.len() as u64).sum()
    }

    /// How many words do not hold their final values, unless that is more than `most`. Adds its work to `cost`.
    ///
    /// The page at which it gives up is compared first the next time. Most moments are thus dismissed after one page.
    pub fn differing<R: PhysicalMemory>(
        &mut self,
        memory: &ProgramMemory<R>,
        most: u64,
        cost: &mut u64,
    ) -> Option<u64> {
        let mut differing = 0;
        for number in 0..self.0.len() {
            let page = &self.0[number];
            let located = memory.locate(page.address);
            let mut compared = 0;
            let gave_up = page.words.iter().position(|&(offset, value)| {
                compared += 1;
                differing += u64::from(memory.word(located, offset) != value);
                differing > most
            });
            *cost += COST_OF_PAGE + compared;
            if let Some(word) = gave_up {
                self.0[number].words.rotate_left(word);
                self.0.rotate_left(number);
                return None;
            }
        }
        Some(differing)
    }
}
