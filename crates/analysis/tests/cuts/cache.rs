use std::collections::HashMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use simuboost_analysis::event::Instruction;

use simuboost_analysis::{Phases, Window};

use crate::program::{Event, analyse, analyse_twice, analyse_twice_with, config, programs};

const LEVELS: [&str; 6] = ["l1i", "l1d", "l2", "llc", "itlb", "dtlb"];

/// A cache that keeps a time for each line: of its last use under LRU, of its arrival under FIFO.
#[derive(Clone, Debug)]
struct Naive {
    sets: u64,
    ways: u64,
    policy: &'static str,
    times: HashMap<(u64, u64), u64>,
    clock: u64,
    accesses: u64,
    misses: u64,
    /// Misses in a set with a way that was never used.
    unknown: u64,
    /// The sets of the lines that other vCPUs took, and that nothing has replaced yet.
    vacated: Vec<u64>,
}

impl Naive {
    fn misses(&mut self, key: (u64, u64)) -> bool {
        self.clock += 1;
        let missed = !self.times.contains_key(&key);
        let set: Vec<_> = self.times.iter().filter(|(held, _)| held.0 % self.sets == key.0 % self.sets).collect();
        if missed && set.len() as u64 == self.ways {
            let oldest = *set.iter().min_by_key(|(_, time)| **time).unwrap().0;
            self.times.remove(&oldest);
        } else if missed {
            match self.vacated.iter().position(|&set| set == key.0 % self.sets) {
                Some(at) => drop(self.vacated.remove(at)),
                None => self.unknown += 1,
            }
        }
        if missed || self.policy == "lru" {
            self.times.insert(key, self.clock);
        }
        self.misses += u64::from(missed);
        missed
    }
}

#[derive(Clone, Debug)]
struct Machine {
    line: u64,
    straddle: bool,
    levels: [Naive; 6],
}

impl Machine {
    fn spec(&self) -> String {
        let option = |(name, level): (&&str, &Naive)| {
            let size = level.sets * level.ways * if name.ends_with("tlb") { 1 } else { self.line };
            format!(",{name}={size},{name}.ways={},{name}.policy={}", level.ways, level.policy)
        };
        let levels: String = LEVELS.iter().zip(&self.levels).map(option).collect();
        format!("cache:line={},straddle={}{levels}", self.line, self.straddle)
    }

    fn access(&mut self, first: usize, vaddr: u64, paddr: u64, size: u8) {
        self.levels[first].accesses += 1;
        self.levels[first + 4].accesses += 1;
        self.levels[first + 4].misses((vaddr >> 12 & 0xf_ffff_ffff, paddr >> 12));
        let size = if self.straddle { size } else { 1 };
        let bytes = (paddr..paddr + u64::from(size)).filter(|byte| byte >> 12 == paddr >> 12);
        let line_size = self.line;
        for line in bytes.map(|byte| (byte / line_size, 0)) {
            if self.levels[first].misses(line) {
                self.levels[2].accesses += 1;
                if self.levels[2].misses(line) {
                    self.levels[3].accesses += 1;
                    self.levels[3].misses(line);
                }
            }
        }
    }

    /// Runs further events, and returns the misses that kernel code has caused at one level.
    fn kernel_misses(&mut self, level: usize, events: &[Event]) -> u64 {
        let mut misses = 0;
        for event in events.chunks(1) {
            self.run(event);
            misses += self.levels[level].misses * u64::from(event[0].0.is_kernel());
        }
        misses
    }

    /// Runs further events, and returns their own figures.
    fn run(&mut self, events: &[Event]) -> Value {
        self.levels.iter_mut().for_each(|level| (level.accesses, level.misses, level.unknown) = (0, 0, 0));
        for (instruction, accesses) in events {
            self.access(0, instruction.pc, instruction.paddr, instruction.len);
            accesses.iter().filter(|it| !it.io).for_each(|it| self.access(1, it.vaddr, it.paddr, it.size));
        }
        let figures = self.levels.iter().map(|level| json!({"accesses": level.accesses, "misses": level.misses}));
        LEVELS.into_iter().zip(figures).collect()
    }
}

fn machines(first: &'static [&str], lower: &'static [&str]) -> impl Strategy<Value = Machine> {
    let level = |sets: u64, policies: &'static [&'static str]| {
        (1..=sets, 1..=5u64, select(policies)).prop_map(|(sets, ways, policy)| Naive {
            sets,
            ways,
            policy,
            times: HashMap::new(),
            clock: 0,
            accesses: 0,
            misses: 0,
            unknown: 0,
            vacated: Vec::new(),
        })
    };
    let levels = [(4, first), (4, first), (8, lower), (16, lower), (2, first), (3, first)];
    (select(&[16, 64, 128][..]), prop::bool::weighted(0.8), levels.map(|(sets, policies)| level(sets, policies)))
        .prop_map(|(line, straddle, levels)| Machine { line, straddle, levels })
}

fn counts(results: &Value) -> Value {
    let own = |level: &str| json!({"accesses": results[level]["accesses"], "misses": results[level]["misses"]});
    LEVELS.into_iter().map(|level| (level, own(level))).collect()
}

/// An interval's figures without those that the naive model lacks. Other tests cover them.
fn modelled(figures: &Value) -> Value {
    let mut figures = figures.clone();
    figures.as_object_mut().unwrap().retain(|name, _| !["prefetches", "flushes"].contains(&name.as_str()));
    for level in LEVELS {
        let level = figures[level].as_object_mut().unwrap();
        level.retain(|name, _| !["user", "kernel", "writebacks"].contains(&name.as_str()));
    }
    figures
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn every_interval_equals_the_naive_model(
        mut machines in [machines(&["lru"], &["lru"]), machines(&["lru"], &["lru", "fifo"])],
        events in programs(8, 512, 1..150),
        cuts in vec(any::<usize>(), 0..12),
    ) {
        let outcome = analyse(&[&machines[0].spec(), &machines[1].spec()], &events, &cuts);
        for (key, machine) in ["cache", "cache-2"].into_iter().zip(&mut machines) {
            prop_assert_eq!(&outcome.results[key]["exact"], true);
            prop_assert_eq!(counts(&outcome.results[key]), machine.clone().run(&events));
            prop_assert_eq!(&outcome.results[key]["l2"]["kernel"]["misses"], machine.clone().kernel_misses(2, &events));
            for (range, figures) in &outcome.intervals {
                prop_assert_eq!(&counts(&figures[key]), &machine.run(&events[range.clone()]));
            }
        }
    }
}

proptest! {
    #![proptest_config(config(30))]

    #[test]
    fn any_policy_below_the_first_level_is_exact(
        policies in [select(&["plru", "random"][..]), select(&["lru", "plru", "random"][..])],
        events in programs(8, 512, 100..200),
        cuts in vec(any::<usize>(), 1..8),
    ) {
        let [l2, llc] = policies;
        let spec = format!("cache:l1i=512,l1d=512,l2=1K,llc=2K,l2.policy={l2},llc.policy={llc}");
        let serial = analyse(&[&spec], &events, &[]).results;
        prop_assert!(serial["cache"]["llc"]["misses"].as_u64() > Some(32), "nothing was replaced");
        prop_assert_eq!(&serial["cache"]["exact"], true);
        prop_assert_eq!(analyse(&[&spec], &events, &cuts).results, serial);
    }

    #[test]
    fn a_first_level_without_lru_is_right_uncut_and_labelled_approximate(
        mut machine in machines(&["fifo"], &["lru", "fifo"]),
        events in programs(8, 512, 1..150),
    ) {
        let results = analyse(&[&machine.spec()], &events, &[]).results;
        prop_assert_eq!(&results["cache"]["exact"], false);
        prop_assert_eq!(counts(&results["cache"]), machine.run(&events));
    }
}

/// Adds what a machine's last run did to the figures of an interval that stands alone.
fn add_run(total: &mut Value, machine: &Machine) {
    for (name, level) in LEVELS.into_iter().zip(&machine.levels) {
        for (figure, more) in [("accesses", level.accesses), ("misses", level.misses), ("unknown", level.unknown)] {
            total[name][figure] = json!(total[name][figure].as_u64().unwrap_or(0) + more);
        }
    }
}

/// Takes the lines that `events` store to from a vCPU's caches, and returns how many it held.
fn invalidate(machine: &mut Machine, events: &[Event]) -> u64 {
    let stores = events.iter().flat_map(|event| &event.1).filter(|access| access.store && !access.io);
    let mut lost = 0;
    for store in stores {
        let bytes = store.paddr..store.paddr + if machine.straddle { store.size.into() } else { 1 };
        for line in bytes.filter(|byte| byte >> 12 == store.paddr >> 12).map(|byte| byte / machine.line) {
            let holders = machine.levels[..3].iter_mut().filter(|level| level.times.contains_key(&(line, 0)));
            let vacate = |level: &mut Naive| {
                level.times.remove(&(line, 0));
                level.vacated.push(line % level.sets);
            };
            lost += u64::from(holders.map(vacate).count() > 0);
        }
    }
    lost
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn vcpus_have_private_levels_and_share_the_last(
        machine in machines(&["lru"], &["lru"]),
        events in programs(4, 256, 60..120),
        order in vec(0..3u32, 40),
    ) {
        let turns: Vec<_> = order.iter().copied().cycle().zip(events.chunks(9)).collect();
        let (mut cpus, mut llc) = (vec![machine.clone(); 3], machine.levels[3].clone());
        let (mut expected, mut invalidations) = (json!({}), 0);
        for &(cpu, events) in &turns {
            for (number, machine) in (0..).zip(&mut cpus) {
                if number == cpu {
                    machine.levels[3] = llc;
                    machine.run(events);
                    add_run(&mut expected, machine);
                    llc = machine.levels[3].clone();
                } else {
                    invalidations += invalidate(machine, events);
                }
            }
        }
        prop_assume!(invalidations > 0);
        expected["invalidations"] = invalidations.into();
        let outcome = analyse_twice(&[&(machine.spec() + ",carry=off")], 3, &turns, None);
        prop_assert_eq!(&outcome.results["cache"]["exact"], false);
        for (_, figures) in &outcome.intervals {
            prop_assert_eq!(&modelled(&figures["cache"]), &expected);
        }
    }

    #[test]
    fn a_window_counts_only_what_follows_its_warm_up(
        mut machine in machines(&["lru", "fifo"], &["lru", "fifo"]),
        events in programs(8, 512, 100..150),
        (warm, measure, batch) in (0..120u64, 1..400u64, 1..90usize),
    ) {
        let turns: Vec<_> = events.chunks(batch).map(|events| (0, events)).collect();
        let window = Window { skip: 0, warm, measure };
        let outcome = analyse_twice(&[&(machine.spec() + ",carry=off"), "count", "trace", "bbv", "profile"], 1, &turns, Some(window));
        let Phases { warmed, measured, complete, .. } = Phases::read(&outcome.file("0")).unwrap();
        prop_assert!((warm..warm + 16).contains(&warmed));
        prop_assert_eq!((measured, complete), (measure.min(events.len() as u64 - warmed), measured == measure));

        let (before, rest) = events.split_at(warmed.try_into().unwrap());
        let inside = &rest[..measured.try_into().unwrap()];
        let mut expected = json!({});
        machine.run(before);
        machine.run(inside);
        add_run(&mut expected, &machine);
        for (_, figures) in &outcome.intervals {
            prop_assert_eq!(&modelled(&figures["cache"]), &expected);
            let stores = inside.iter().flat_map(|event| &event.1).filter(|access| access.store).count();
            prop_assert_eq!(&figures["count"]["stores"], stores);
            for analysis in ["count", "trace", "bbv", "profile"] {
                prop_assert_eq!(&figures[analysis]["instructions"], measured);
            }
        }
    }
}

fn fetches(lines: impl IntoIterator<Item = u64>) -> Vec<Event> {
    let fetch = |line| (Instruction { pc: line * 64, paddr: line * 64, len: 1, encoding: [0x90; 15] }, Vec::new());
    lines.into_iter().map(fetch).collect()
}

#[test]
fn a_window_finds_what_the_last_one_left_in_the_llc() {
    let events = fetches(0..300);
    let turns: Vec<_> = events.chunks(1).map(|events| (0, events)).collect();
    let outcome = analyse_twice(&["cache"], 1, &turns, Some(Window { skip: 0, warm: 100, measure: 200 }));
    let llc: Vec<_> = outcome.intervals.iter().map(|(_, figures)| modelled(&figures["cache"])["llc"].clone()).collect();
    let figures =
        |misses, carried| json!({"accesses": 200, "misses": misses, "unknown": misses, "carried_hits": carried});
    assert_eq!(llc, [figures(200, 0), figures(0, 200)]);
}

#[test]
fn what_changed_between_two_windows_takes_room_in_the_llc() {
    let events = fetches(0..256);
    let turns: Vec<_> = events.chunks(1).map(|events| (0, events)).collect();
    let carried = |first_page: u64, new: u8, from_device| {
        let change = |dir: &std::path::Path| {
            let mut changes = simuboost_analysis::Changes::create(dir).unwrap();
            for page in first_page..first_page + 4 {
                changes.page(page << 12, [&[0; 4096], &[new; 4096]], from_device).unwrap();
            }
            changes.finish().unwrap();
        };
        let window = Some(Window { skip: 0, warm: 0, measure: 256 });
        let outcome = analyse_twice_with(&["cache:l1i=1K,l2=4K,llc=16K"], 1, &turns, window, change);
        outcome.intervals[1].1["cache"]["llc"]["carried_hits"].clone()
    };
    assert_eq!([carried(4, 0, false), carried(0, 1, false)], [256, 256], "nothing new, or the same lines");
    assert_eq!([carried(4, 1, false), carried(0, 0, true)], [0, 0], "other lines, or a device's");
}

#[test]
fn policies_choose_their_own_victims() {
    // After 0 1 2 3 0, line 4 replaces line 1 under LRU, line 0 under FIFO, and line 2 under pseudo-LRU.
    for (policy, victim) in [("lru", 1), ("fifo", 0), ("plru", 2)] {
        for probe in 0..4 {
            let spec = format!("cache:l1i=256,l1i.ways=4,policy={policy}");
            let results = analyse(&[&spec], &fetches([0, 1, 2, 3, 0, 4, probe]), &[]).results;
            assert_eq!(results["cache"]["l1i"]["misses"], 5 + u64::from(probe == victim), "{policy} {probe}");
        }
    }
}

#[test]
fn a_journal_does_not_grow_with_its_interval() {
    let journal = |rounds: u64| {
        let outcome = analyse(&["cache:l1i=1K,l2=4K,llc=16K"], &fetches((0..rounds * 1000).map(|at| at % 1000)), &[]);
        assert_eq!(outcome.results["cache"]["llc"]["misses"], rounds * 1000);
        outcome.file("0/cache.journal").metadata().unwrap().len()
    };
    assert!(journal(30) < journal(2) + 16);
}
