//! `reuse`: the misses of a fully associative LRU cache of every size, from one pass over the loads and stores.
//!
//! Such a cache hits if fewer other lines than it holds were used since the line's last use. An interval knows that for
//! all but its first use of each line. The merge replays those first uses on the true order, which tells their distances,
//! and then puts the lines in the order that the interval has left.

mod stack;

use std::sync::Arc;

use serde_json::{Value, json};

use self::stack::{BANDS, LruStack, capacity};
use crate::event::{Access, Batch, Block, PAGE_SIZE};
use crate::note::{Note, with_next_pages};
use crate::registry::Kind;
use crate::results::{ReusePoint, ReuseResult};
use crate::words::{WordReader, WordWriter};
use crate::{Analysis, Error, GuestImage, Merge, Needs, Observer, Options, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "reuse",
    help: "The miss ratio of a data cache of every size, from one pass\n  \
           line=64                        bytes in a line",
    repeatable: true,
    parse,
};

/// The file holds whether the interval stands alone, its first uses and its count for each band. Unless it stands alone,
/// the lines follow by first use, and again by last use.
const EXTENSION: &str = "distances";

struct Request {
    line_shift: u32,
}

fn parse(options: &mut Options) -> Result<Arc<dyn Analysis>, Error> {
    Ok(Arc::new(Request { line_shift: crate::cache::line_shift(options)? }))
}

impl Analysis for Request {
    fn needs(&self) -> Needs {
        Needs { accesses: true, physical: true, ..Needs::default() }
    }

    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error> {
        let distances = Distances::new(self.line_shift);
        Ok(Box::new(Watcher { distances, place, stands_alone: setting.stands_alone }))
    }

    fn merge(&self, _: Place) -> Result<Box<dyn Merge>, Error> {
        Ok(Box::new(Sum { distances: Distances::new(self.line_shift), is_exact: true }))
    }
}

struct Distances {
    line_shift: u32,
    stack: LruStack,
    first_uses: u64,
    /// The other accesses, by the band in which they found their line.
    reuses: [u64; BANDS],
}

impl Distances {
    fn new(line_shift: u32) -> Self {
        Self { line_shift, stack: LruStack::new(), first_uses: 0, reuses: [0; BANDS] }
    }

    #[inline]
    fn use_line(&mut self, line: u64) {
        let count = self.stack.access(line).map_or(&mut self.first_uses, |band| &mut self.reuses[band]);
        *count = count.saturating_add(1);
    }

    fn access(&mut self, accesses: &[Access]) {
        for access in accesses.iter().filter(|access| !access.io) {
            let last = access.paddr.saturating_add(u64::from(access.size).saturating_sub(1));
            let last = last.min(access.paddr | (PAGE_SIZE as u64 - 1)) >> self.line_shift;
            (access.paddr >> self.line_shift..last + 1).for_each(|line| self.use_line(line));
        }
    }

    /// The accesses that a cache of the bands before this one misses.
    fn misses(&self, band: usize) -> u64 {
        self.reuses[band..].iter().fold(self.first_uses, |sum, &count| sum.saturating_add(count))
    }
}

struct Watcher {
    distances: Distances,
    place: Place,
    stands_alone: bool,
}

impl Observer for Watcher {
    fn warm(&mut self, batch: &Batch) {
        self.distances.access(batch.accesses);
        self.distances.first_uses = 0;
        self.distances.reuses = [0; BANDS];
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.batch_with_notes(batch, &[])
    }

    fn batch_with_notes(&mut self, batch: &Batch, notes: &[Note]) -> Result<(), Error> {
        self.distances.access(&with_next_pages(batch.accesses, notes));
        Ok(())
    }

    fn finish(self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        let Distances { stack, first_uses, reuses, .. } = &self.distances;
        let mut file = WordWriter::create(self.place.file(EXTENSION))?;
        let lines = stack.by_first_use().chain(stack.by_last_use()).take_while(|_| !self.stands_alone);
        for word in [self.stands_alone.into(), *first_uses].into_iter().chain(*reuses).chain(lines) {
            file.put(word);
            file.spill()?;
        }
        file.flush()
    }
}

struct Sum {
    distances: Distances,
    is_exact: bool,
}

impl Merge for Sum {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let all = &mut self.distances;
        let [accesses_before, cold_before] = [all.misses(0), all.first_uses];
        let mut file = WordReader::open(interval.file(EXTENSION))?;
        let stands_alone = file.take()? != 0;
        let first_uses = file.take()?;
        for count in &mut all.reuses {
            *count = count.saturating_add(file.take()?);
        }
        if stands_alone {
            self.is_exact = false;
            all.first_uses = all.first_uses.saturating_add(first_uses);
        } else {
            (0..first_uses).try_for_each(|_| file.take().map(|line| all.use_line(line)))?;
            (0..first_uses).try_for_each(|_| file.take().map(|line| _ = all.stack.access(line)))?;
        }
        let accesses = all.misses(0) - accesses_before;
        Ok(json!(ReuseResult { accesses, cold_misses: all.first_uses - cold_before, ..ReuseResult::default() }))
    }

    fn finish(self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        let all = &self.distances;
        let accesses = all.misses(0);
        let point = |band: usize| {
            let misses = all.misses(band + 1);
            ReusePoint {
                size: capacity(band) << all.line_shift,
                misses,
                miss_ratio: misses as f64 / accesses.max(1) as f64,
            }
        };
        // The last point is at a power of two.
        let last = all.reuses.iter().rposition(|&count| count > 0).unwrap_or(0).next_multiple_of(2);
        Ok(json!(ReuseResult {
            accesses,
            cold_misses: all.first_uses,
            line: Some(1 << all.line_shift),
            exact: Some(self.is_exact),
            curve: (0..=last).map(point).collect(),
        }))
    }
}
