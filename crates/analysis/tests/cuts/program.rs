//! Random executions, and a stand-in for the plugin that feeds them to the analyses in pieces.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use simuboost_analysis::event::{Access, Batch, Block, BlockId, Instruction, Step};
use simuboost_analysis::note::{Deed, Note};
use simuboost_analysis::{Analyses, Arch, Job, Merger, NoGuest, Observer, Window};

/// An executed instruction with its accesses.
pub type Event = (Instruction, Vec<Access>);

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() }
}

/// Runs of straight code over `pages` pages, which code and data share. Kernel code sees them at other addresses, and
/// each page is used in its last `span` bytes.
pub fn programs(pages: u64, span: u64, runs: Range<usize>) -> impl Strategy<Value = Vec<Event>> {
    let address = (0..pages, 0..pages, 4096 - span..4096)
        .prop_map(|(a, b, offset)| a.min(b).pow(2).div_ceil(a.max(b).max(1)) * 4096 + offset);
    let access = (address.clone(), 0..5u8, any::<bool>(), prop::bool::weighted(0.02));
    let run = (address, any::<bool>(), vec((1..=15u8, vec(access, 0..3)), 1..8));
    vec(run, runs).prop_map(|runs| {
        let mut events = Vec::new();
        for (start, kernel, instructions) in runs {
            let virtual_address = |paddr: u64| paddr + if kernel { 0xffff_8000_0000_1000 } else { 0x40_0000 };
            let mut paddr = start;
            for (len, accesses) in instructions {
                let access = |&(paddr, shift, store, io): &(u64, u8, bool, bool)| Access {
                    vaddr: virtual_address(paddr),
                    paddr,
                    instruction: 0,
                    size: 1 << shift,
                    store,
                    io,
                    kernel,
                };
                let instruction = Instruction { pc: virtual_address(paddr), paddr, len, encoding: [0x90; 15] };
                events.push((instruction, accesses.iter().map(access).collect()));
                paddr += u64::from(len);
            }
        }
        events
    })
}

/// Makes some instructions prefetch or flush the line of another's code or data. Each choice is those two instructions,
/// and whether it is a flush. The kind and the address are kept in the last bytes of the encoding.
pub fn with_hints(mut events: Vec<Event>, choices: &[(usize, usize, bool)]) -> Vec<Event> {
    let count = events.len();
    for &(own, other, is_flush) in choices {
        let (instruction, accesses) = &events[other % count];
        let address = accesses.first().map_or(instruction.paddr, |access| access.paddr);
        let (Instruction { encoding, .. }, own_accesses) = &mut events[own % count];
        own_accesses.clear();
        encoding[6] = is_flush.into();
        encoding[7..].copy_from_slice(&address.to_le_bytes());
    }
    events
}

/// What [`with_hints`] has made an instruction do.
pub fn hint(instruction: &Instruction) -> Option<Deed> {
    let address = u64::from_le_bytes(instruction.encoding[7..].try_into().unwrap());
    [Deed::Prefetch(address), Deed::Flush(address)].get(usize::from(instruction.encoding[6])).copied()
}

/// Simulates one interval. Blocks and batches end at places that depend on where it starts, as they do in QEMU.
pub fn simulate(analyses: &Analyses, events: &[Event], dir: &Path) {
    std::fs::create_dir(dir).unwrap();
    analyses.prepare(dir, 0).unwrap();
    feed(dir, 1, events.chunks(50).map(|events| (0, events)));
}

/// Runs a prepared job on batches, each with its vCPU.
fn feed<'a>(dir: &Path, cpus: u32, batches: impl Iterator<Item = (u32, &'a [Event])>) {
    let mut job = Box::new(Job::open(dir, Arch::X86_64, cpus).unwrap());
    let (mut blocks, mut first) = (Vec::new(), 0);
    let follows = |(a, _): &Event, (b, _): &Event| a.pc + u64::from(a.len) == b.pc && a.pc >> 12 == b.pc >> 12;
    for (cpu, events) in batches {
        let mut steps = Vec::new();
        for run in events.chunk_by(follows) {
            // The block goes on beyond what runs, as one does that a fault leaves midway.
            let last = run[run.len() - 1].0;
            let unreached = Instruction { pc: last.pc + 64, paddr: last.paddr + 64, ..last };
            let block = Block { instructions: run.iter().map(|event| event.0).chain([unreached]).collect() };
            let id = BlockId(blocks.len().try_into().unwrap());
            job.block(id, &block, None);
            blocks.push(block);
            steps.push(Step { block: id, executed: run.len().try_into().unwrap() });
        }
        let accesses: Vec<_> = (0..)
            .zip(events)
            .flat_map(|(instruction, event)| event.1.iter().map(move |&access| Access { instruction, ..access }))
            .collect();
        let (blocks, steps, accesses, instructions) = (&blocks, &steps, &accesses, events.len().try_into().unwrap());
        let note = |(instruction, event): (u32, &Event)| Some(Note { instruction, deed: hint(&event.0)? });
        let notes: Vec<_> = (0..).zip(events).filter_map(note).collect();
        let batch = Batch { blocks, cpu, first, instructions, steps, accesses, values: &[], address_space: None };
        job.batch_with_notes(&batch, &notes).unwrap();
        first += u64::from(instructions);
    }
    job.finish(&blocks).unwrap();
}

/// What a merge returned.
pub struct Outcome {
    pub results: Value,
    /// Each interval's events and figures.
    pub intervals: Vec<(Range<usize>, Value)>,
    dir: tempfile::TempDir,
}

impl Outcome {
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

pub fn parse(specs: &[&str]) -> Result<Analyses, simuboost_analysis::Error> {
    Analyses::parse(&specs.iter().map(|&spec| spec.to_owned()).collect::<Vec<_>>())
}

/// Simulates and merges `events`, cut at each of `cuts` modulo their number.
pub fn analyse(specs: &[&str], events: &[Event], cuts: &[usize]) -> Outcome {
    let (analyses, dir) = (parse(specs).unwrap(), tempfile::tempdir().unwrap());
    let mut bounds: Vec<_> = cuts.iter().map(|cut| cut % (events.len() + 1)).chain([0, events.len()]).collect();
    bounds.sort_unstable();
    let mut merger = Merger::new(&analyses, dir.path()).unwrap();
    let mut intervals = Vec::new();
    for (index, pair) in bounds.windows(2).enumerate() {
        let interval = dir.path().join(index.to_string());
        simulate(&analyses, &events[pair[0]..pair[1]], &interval);
        intervals.push((pair[0]..pair[1], merger.absorb(&interval).unwrap().into()));
    }
    Outcome { results: merger.finish(Arc::new(NoGuest)).unwrap().results.into(), intervals, dir }
}

/// Simulates and merges the same turns of `cpus` vCPUs twice over, as two intervals.
pub fn analyse_twice(specs: &[&str], cpus: u32, turns: &[(u32, &[Event])], window: Option<Window>) -> Outcome {
    analyse_twice_with(specs, cpus, turns, window, |_| {})
}

/// `more` can add to each interval's directory before the merge.
pub fn analyse_twice_with(
    specs: &[&str],
    cpus: u32,
    turns: &[(u32, &[Event])],
    window: Option<Window>,
    more: impl Fn(&Path),
) -> Outcome {
    let (analyses, dir) = (parse(specs).unwrap(), tempfile::tempdir().unwrap());
    let mut merger = Merger::new(&analyses, dir.path()).unwrap();
    let mut intervals = Vec::new();
    for interval in ["0", "1"].map(|name| dir.path().join(name)) {
        std::fs::create_dir(&interval).unwrap();
        window.map_or_else(|| analyses.prepare(&interval, 0), |it| analyses.prepare_window(&interval, 0, it)).unwrap();
        feed(&interval, cpus, turns.iter().copied());
        more(&interval);
        intervals.push((0..0, merger.absorb(&interval).unwrap().into()));
    }
    Outcome { results: merger.finish(Arc::new(NoGuest)).unwrap().results.into(), intervals, dir }
}
