//! Dirty lines, prefetches, flushes and reuse distances against naive serial models.

use std::collections::HashSet;

use proptest::collection::vec;
use proptest::prelude::*;
use simuboost_analysis::note::Deed;

use crate::program::{Event, analyse, config, hint, programs, with_hints};

const LINE: u64 = 64;
const CACHES: &str = "cache:l1i=256,l1d=256,l2=512,llc=1K,l1i.ways=2,l1d.ways=2,l2.ways=2,llc.ways=4";

/// The sets of a cache, each with its most recent line last.
struct Lru {
    sets: Vec<Vec<u64>>,
    ways: usize,
}

impl Lru {
    fn set(&mut self, line: u64) -> &mut Vec<u64> {
        let count = self.sets.len();
        &mut self.sets[usize::try_from(line).unwrap() % count]
    }

    /// Says whether it held the line.
    fn remove(&mut self, line: u64) -> bool {
        let set = self.set(line);
        set.iter().position(|&held| held == line).map(|position| set.remove(position)).is_some()
    }

    /// For a miss, gives the line that has made room, if one had to.
    fn access(&mut self, line: u64) -> Result<(), Option<u64>> {
        let (ways, is_hit) = (self.ways, self.remove(line));
        let set = self.set(line);
        set.push(line);
        if is_hit { Ok(()) } else { Err((set.len() > ways).then(|| set.remove(0))) }
    }
}

/// The caches of [`CACHES`].
struct Naive {
    levels: [Lru; 4],
    misses: [u64; 4],
    dirty: HashSet<u64>,
    traffic: Vec<String>,
}

fn lines(paddr: u64, size: u8) -> impl Iterator<Item = u64> {
    paddr / LINE..=(paddr + u64::from(size) - 1).min(paddr | 4095) / LINE
}

impl Naive {
    fn of(events: &[Event]) -> Self {
        let levels = [(2, 2), (2, 2), (4, 2), (4, 4)].map(|(sets, ways)| Lru { sets: vec![Vec::new(); sets], ways });
        let mut naive = Self { levels, misses: [0; 4], dirty: HashSet::new(), traffic: Vec::new() };
        for (instruction, accesses) in events {
            lines(instruction.paddr, instruction.len).for_each(|line| naive.access(0, line, true));
            let data = || accesses.iter().filter(|access| !access.io);
            data().flat_map(|it| lines(it.paddr, it.size)).for_each(|line| naive.access(1, line, true));
            naive.dirty.extend(data().filter(|it| it.store).flat_map(|it| lines(it.paddr, it.size)));
            match hint(instruction) {
                Some(Deed::Prefetch(address)) => naive.access(1, address / LINE, false),
                Some(Deed::Flush(address)) => naive.flush(address / LINE),
                _ => {}
            }
        }
        naive
    }

    fn access(&mut self, first: usize, line: u64, is_counted: bool) {
        let mut victim = None;
        for level in [first, 2, 3] {
            let Err(evicted) = self.levels[level].access(line) else { return };
            self.misses[level] += u64::from(is_counted);
            victim = evicted;
        }
        self.traffic.push(format!("LD {:#x}", line * LINE));
        victim.into_iter().for_each(|line| self.write_back(line));
    }

    fn flush(&mut self, line: u64) {
        for level in &mut self.levels[1..] {
            level.remove(line);
        }
        self.write_back(line);
    }

    fn write_back(&mut self, line: u64) {
        if self.dirty.remove(&line) {
            self.traffic.push(format!("ST {:#x}", line * LINE));
        }
    }
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn write_backs_and_hints_equal_the_naive_model(
        events in programs(8, 512, 30..150),
        hints in vec(any::<(usize, usize, bool)>(), 0..40),
        cuts in vec(any::<usize>(), 0..8),
    ) {
        let events = with_hints(events, &hints);
        let naive = Naive::of(&events);
        let writebacks = naive.traffic.iter().filter(|line| line.starts_with("ST")).count();
        prop_assume!(writebacks > 0);
        let outcome = analyse(&[CACHES, &format!("{CACHES},traffic=ramulator")], &events, &cuts);
        for results in [&outcome.results["cache"], &outcome.results["cache-2"]] {
            prop_assert_eq!(["l1i", "l1d", "l2", "llc"].map(|level| results[level]["misses"].clone()), naive.misses);
            prop_assert_eq!(&results["llc"]["writebacks"], writebacks);
        }
        let traffic = std::fs::read_to_string(outcome.file("cache-2.ramulator.trace")).unwrap();
        prop_assert_eq!(traffic.lines().collect::<Vec<_>>(), naive.traffic);
    }
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn reuse_gives_the_misses_of_each_fully_associative_cache(
        events in programs(8, 4096, 100..300),
        cuts in vec(any::<usize>(), 0..8),
    ) {
        let results = analyse(&["reuse"], &events, &cuts).results;
        let curve = results["reuse"]["curve"].as_array().unwrap();
        prop_assert!(curve.len() > 4);
        for point in curve {
            let ways = usize::try_from(point["size"].as_u64().unwrap() / LINE).unwrap();
            let mut cache = Lru { sets: vec![Vec::new()], ways };
            let accesses = events.iter().flat_map(|event| &event.1).filter(|access| !access.io);
            let misses = accesses.flat_map(|it| lines(it.paddr, it.size)).filter(|&line| cache.access(line).is_err());
            prop_assert_eq!(&point["misses"], misses.count());
        }
    }
}
