//! Executions with loops, data values and address spaces, and a driver that feeds them to the analyses in pieces.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use simuboost_analysis::event::{Access, Batch, Block, BlockId, Instruction, Step};
use simuboost_analysis::{Analyses, Arch, Error, GuestImage, Job, Merger, Observer};

/// The page tables that the walks switch between.
pub const ROOTS: [u64; 3] = [0x70_0000, 0x70_2000, 0x70_4000];
pub const JNE: u8 = 0x75;
const CODE_LENGTH: usize = 24;

#[derive(Clone, Debug)]
pub struct Event {
    pub instruction: Instruction,
    pub accesses: Vec<(Access, u128)>,
    pub root: u64,
    pub cpu: u32,
}

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn cuts() -> impl Strategy<Value = Vec<usize>> {
    vec(any::<usize>(), 0..9)
}

/// The instruction at a position of the one piece of code, which user and kernel both have a copy of.
fn instruction(position: usize, kernel: bool) -> Instruction {
    let mut encoding = [0; 15];
    encoding[..2].copy_from_slice(&[if position % 5 == 4 { JNE } else { 0x8b }, position.try_into().unwrap()]);
    let (pc, paddr) = if kernel { (0xffff_ffff_8100_0000, 0x100_0000) } else { (0x40_0000, 0x5000) };
    Instruction { pc: pc + 2 * position as u64, paddr: paddr + 2 * position as u64, len: 2, encoding }
}

/// Loops over parts of the code. Each loop has its own manner of addresses and values, from regular to random.
pub fn walks() -> impl Strategy<Value = Vec<Event>> {
    let turn = (0..CODE_LENGTH, 1..12usize, 1..60u64, any::<bool>(), 0..ROOTS.len(), 0..7u8, any::<u64>());
    vec(turn, 30..90).prop_map(|loops| {
        let mut events = Vec::new();
        for (start, length, rounds, kernel, root, manner, seed) in loops {
            let mut random = seed;
            for round in 0..rounds {
                for position in start..(start + length).min(CODE_LENGTH) {
                    random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1).rotate_left(7);
                    let size = 1 << (position % 5);
                    let (vaddr, value) = match manner {
                        0 => (0x9000, 7),
                        1 => (0x9000 + round * 24, round.into()),
                        2 => (0x9000 + (random % 4) * 4096, u128::from(random % 3)),
                        3 => (random, u128::from(random) << 64 | u128::from(!random)),
                        4 => (u64::MAX - round % 5, u128::MAX - u128::from(round)),
                        5 => (seed % 65536 + 8 * position as u64, u128::from(seed % 65536)),
                        _ => (ROOTS[seed.to_le_bytes()[0] as usize % 3] + 4096 - u64::from(size), 0),
                    };
                    let paddr = if manner == 2 {
                        vaddr ^ (seed % 4) << 20
                    } else if manner == 3 {
                        !random
                    } else {
                        vaddr
                    };
                    let (store, io) = (position % 2 == 0, manner == 4);
                    let access = Access { vaddr, paddr, instruction: 0, size, store, io, kernel };
                    let accesses = vec![(access, value & u128::MAX >> (128 - 8 * u32::from(size))); position % 3];
                    events.push(Event {
                        instruction: instruction(position, kernel),
                        accesses,
                        root: ROOTS[root],
                        cpu: 0,
                    });
                }
            }
        }
        events
    })
}

/// Walks of three vCPUs, which take turns of any length.
pub fn shared_walks() -> impl Strategy<Value = Vec<Event>> {
    ([walks(), walks(), walks()], vec((0..3u32, 1..70usize), 200)).prop_map(|(walks, turns)| {
        let mut walks = walks.map(Vec::into_iter);
        let mut events = Vec::new();
        for (cpu, length) in turns {
            events.extend(walks[cpu as usize].by_ref().take(length).map(|event| Event { cpu, ..event }));
        }
        events
    })
}

/// Simulates one interval. As in QEMU, a block ends at a branch, but also at places that depend on the cuts, and it
/// may be left midway.
fn simulate(analyses: &Analyses, cpus: u32, events: &[Event], dir: &Path) {
    fs::create_dir(dir).unwrap();
    analyses.prepare(dir, 0).unwrap();
    let mut job = Box::new(Job::open(dir, Arch::X86_64, cpus).unwrap());
    let (mut blocks, mut ids, mut first) = (Vec::new(), HashMap::new(), 0);
    let follows = |a: &Event, b: &Event| a.instruction.pc + 2 == b.instruction.pc && a.instruction.encoding[0] != JNE;
    for events in events.chunks(37).flat_map(|events| events.chunk_by(|a, b| (a.root, a.cpu) == (b.root, b.cpu))) {
        let mut steps = Vec::new();
        for run in events.chunk_by(follows) {
            let start = run[0].instruction;
            let block = *ids.entry(start).or_insert_with(|| {
                let position = usize::from(start.encoding[1]);
                let instructions = (position..=position / 5 * 5 + 4).map(|at| instruction(at, start.is_kernel()));
                let id = BlockId(blocks.len().try_into().unwrap());
                blocks.push(Block { instructions: instructions.collect() });
                job.block(id, &blocks[id.index()], None);
                id
            });
            steps.push(Step { block, executed: run.len().try_into().unwrap() });
        }
        let numbered = (0..).zip(events).flat_map(|(instruction, event)| {
            event.accesses.iter().map(move |&(access, value)| (Access { instruction, ..access }, value))
        });
        let (accesses, values): (Vec<_>, Vec<_>) = numbered.unzip();
        let (instructions, address_space) = (events.len().try_into().unwrap(), Some(events[0].root));
        let (blocks, steps, accesses, values) = (&blocks, &steps, &accesses, &values);
        job.batch(&Batch { blocks, cpu: events[0].cpu, first, instructions, steps, accesses, values, address_space })
            .unwrap();
        first += u64::from(instructions);
    }
    job.finish(&blocks).unwrap();
}

/// The intervals of one analysis, in the directories `0`, `1` and so on.
pub struct Simulated {
    analyses: Analyses,
    intervals: usize,
    pub dir: tempfile::TempDir,
}

impl Simulated {
    /// Cuts `events` at each of `cuts` modulo their number.
    pub fn new(spec: &str, events: &[Event], cuts: &[usize]) -> Self {
        let (analyses, dir) = (Analyses::parse(&[spec.to_owned()]).unwrap(), tempfile::tempdir().unwrap());
        let mut bounds: Vec<_> = cuts.iter().map(|cut| cut % (events.len() + 1)).chain([0, events.len()]).collect();
        bounds.sort_unstable();
        let cpus = events.iter().map(|event| event.cpu + 1).max().unwrap();
        for (index, pair) in bounds.windows(2).enumerate() {
            simulate(&analyses, cpus, &events[pair[0]..pair[1]], &dir.path().join(index.to_string()));
        }
        Self { analyses, intervals: bounds.len() - 1, dir }
    }

    /// The analysis's results.
    pub fn merge(&self) -> Result<Value, Error> {
        let mut merger = Merger::new(&self.analyses, self.dir.path())?;
        for index in 0..self.intervals {
            merger.absorb(&self.dir.path().join(index.to_string()))?;
        }
        Ok(merger.finish(Arc::new(BlankGuest))?.results.into_values().next().unwrap())
    }

    pub fn file(&self, name: &str) -> Vec<u8> {
        fs::read(self.dir.path().join(name)).unwrap()
    }
}

struct BlankGuest;

impl GuestImage for BlankGuest {
    fn ram_size(&self) -> u64 {
        1 << 16
    }

    fn read_ram(&self, _: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.fill(0);
        Ok(())
    }

    fn disk_size(&self) -> u64 {
        0
    }

    fn read_disk(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
