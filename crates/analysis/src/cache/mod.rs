//! `cache`: three levels of cache and two TLBs, with merged counts equal to those of a serial run.
//!
//! An interval does not know what the caches held when it began. But under LRU, the lines that it has touched in a set
//! are that set's most recent ones, whatever lies below them. An access to one of them is a certain hit, and once they
//! fill the set any other access is a certain miss. The rest is *undecided* and goes into the interval's journal. An
//! undecided access may or may not reach the levels below, so there the interval writes down what it knew of the set,
//! and starts to learn it anew. The merge holds the true caches: it settles the undecided accesses on them and copies
//! in what the interval knew. A journal's size thus depends on the caches' size and not on the interval's length.
//!
//! Other policies never forget their initial state. Below the first level, every access to such a cache is left to the
//! merge, which is exact but slower. At the first level that would be all the work, so the cache starts cold in each
//! interval and the result is labelled approximate.
//!
//! A flush changes sets that the interval may know only in part, so it hands them over, and is left to the merge too.
//! [`dirty`] explains the write-backs.
//!
//! An interval that [stands alone](Setting::stands_alone) starts cold, and a miss in a set that is not full yet
//! counts as a miss, and as unknown. No affordable warm-up fills the LLC, so there the merge looks such an access up in
//! what the earlier intervals left, with the [changes](crate::Changes) that they did not see.

mod cores;
mod dirty;
mod first_levels;
mod geometry;
mod journal;
mod lower_levels;
#[cfg(feature = "merge")]
mod merge;
mod observer;
mod sets;
mod sieve;
mod traffic;

use std::sync::Arc;

use self::geometry::Hierarchy;
pub(crate) use self::geometry::line_shift;
use crate::registry::Kind;
use crate::{Analysis, Error, Extras, Merge, Needs, Observer, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "cache",
    help: "Cache and TLB misses, equal to a serial run; repeat it for several geometries\n  \
           by=function|line|process       where the misses are; also writes callgrind.out\n  \
           process=NAME|PID, top=100      only that process in those lists; their length\n  \
           vmlinux=FILE                   the kernel's debug information, for by=line\n  \
           traffic=ramulator|dramsim3     write a trace of what passes the LLC\n  \
           l1i=32K l1d=32K l2=1M llc=8M   sizes\n  \
           itlb=128 dtlb=64               entries\n  \
           LEVEL.ways=N                   8, 8, 16, 16, 8 and 4 in that order\n  \
           line=64                        bytes in a line\n  \
           straddle=on                    off: an access uses only the line of its first byte\n  \
           hints=on                       off: prefetches and flushes do nothing\n  \
           carry=on                       off: in an estimate, the LLC too starts each window empty\n  \
           policy=lru, LEVEL.policy=lru   or fifo, plru, random (approximate in L1 and TLBs)",
    repeatable: true,
    parse: |options| Ok(Arc::new(Hierarchy::parse(options)?)),
};

impl Analysis for Hierarchy {
    fn needs(&self) -> Needs {
        Needs { accesses: true, physical: true, ..Needs::default() }
    }

    fn extras(&self) -> Extras {
        Extras { hints: self.hints, ..self.attribution.as_ref().map(|request| request.extras()).unwrap_or_default() }
    }

    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error> {
        Ok(Box::new(observer::Simulator::new(self, &place, setting)?))
    }

    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        crate::merger::in_supervisor!(place, merge::Settler::new(self, &place)?)
    }
}
