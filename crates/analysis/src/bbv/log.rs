//! What an interval leaves for the merge: the blocks that ran, in order. Its writer and its reader.
//!
//! An interval cannot know where the windows fall, as it does not know how many instructions came before it. It
//! therefore logs slices, each as a vector and as a sequence. The merge adds up the vectors, and unpacks a sequence
//! only where a window ends inside its slice.

use rustc_hash::FxHashMap;

use super::vector::Vector;
use crate::event::{Batch, Block, BlockId, Instruction, PAGE_SIZE};
use crate::packed::{FrameReader, FrameWriter, Malformed, Stream};
use crate::{Arch, Error, Observer, Place, Setting};

const SLICES: &str = "slices";
const LEADERS: &str = "leaders";
/// Instructions after which a slice ends, with the block that is running.
const LONGEST_SLICE: usize = 4_000_000;
/// No instruction is at this address, since it is not canonical.
pub(super) const NOWHERE: u64 = 1 << 63;

/// What makes two basic blocks the same: where their first instruction is in physical memory, and what it is.
/// Processes that share code at different virtual addresses thus share its blocks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Leader {
    pub paddr: u64,
    pub encoding: [u8; 15],
}

/// The address at which the basic block goes on after `instruction`, if it does.
fn continuation(arch: Arch, instruction: &Instruction) -> u64 {
    // A conditional branch ends its block even when it is not taken. Other branches show by where they lead.
    if (arch.code().is_conditional_branch)(instruction.bytes()) {
        NOWHERE
    } else {
        instruction.pc.wrapping_add(instruction.len.into())
    }
}

/// The table that goes with an interval's slices.
#[derive(Default)]
pub(super) struct Leaders {
    /// Each basic block with its first virtual address, in order of first execution. Entry 0 serves only for the
    /// interval's first instructions, which may turn out to continue the last block of the interval before.
    pub blocks: Vec<(Leader, u64)>,
    pub slices: u64,
    /// The block that was running at the end, and the address at which it would go on.
    pub open: u32,
    pub continuation: u64,
}

impl Leaders {
    fn write(&self, place: &Place) -> Result<(), Error> {
        let mut stream = Stream::default();
        for number in [self.slices, self.open.into(), self.continuation] {
            stream.put(number);
        }
        for (leader, pc) in &self.blocks {
            stream.put(leader.paddr);
            stream.put_difference(*pc);
            stream.bytes.extend(leader.encoding);
        }
        let mut file = FrameWriter::create(place.file(LEADERS), 1)?;
        file.write(&mut stream)?;
        file.finish()
    }

    pub fn read(place: &Place) -> Result<Self, Error> {
        FrameReader::open(place.file(LEADERS))?.parse(|stream| {
            let (slices, open, continuation) = (stream.take()?, stream.take()?, stream.take()?);
            let mut blocks = Vec::new();
            while !stream.is_spent() {
                let (paddr, pc) = (stream.take()?, stream.take_difference()?);
                blocks
                    .push((Leader { paddr, encoding: stream.take_bytes(15)?.try_into().map_err(|_| Malformed)? }, pc));
            }
            let open = u32::try_from(open).ok().filter(|&open| open == 0 || (open as usize) < blocks.len());
            Ok(Self { blocks, slices, open: open.ok_or(Malformed)?, continuation })
        })
    }
}

/// Reads an interval's slices.
pub(super) struct SliceReader(FrameReader);

impl SliceReader {
    pub fn open(place: &Place) -> Result<Self, Error> {
        FrameReader::open(place.file(SLICES)).map(Self)
    }

    /// The next slice as (block, instructions): summed by block if it has at most `room` instructions, else in order.
    pub fn read(&mut self, blocks: usize, room: u64) -> Result<Vec<(usize, u64)>, Error> {
        let pairs = |stream: &mut Stream| {
            let mut pairs = Vec::new();
            while !stream.is_spent() {
                pairs.push((stream.take_index(blocks)?, stream.take_index(2 * LONGEST_SLICE)? as u64));
            }
            let total: u64 = pairs.iter().map(|&(_, count)| count).sum();
            if total < 2 * LONGEST_SLICE as u64 { Ok((pairs, total)) } else { Err(Malformed) }
        };
        let (vector, total) = self.0.parse(pairs)?;
        if total <= room { self.0.skip().map(|()| vector) } else { self.0.parse(pairs).map(|(sequence, _)| sequence) }
    }
}

/// What is worked out once for each of the simulator's blocks.
struct Translated {
    pc: u64,
    length: usize,
    continuation: u64,
    /// The basic block that starts here, once one has.
    leads: Option<u32>,
}

/// The observer that writes the log.
pub(super) struct Logger {
    place: Place,
    file: FrameWriter,
    setting: Setting,
    slice_instructions: u64,
    translated: Vec<Translated>,
    numbers: FxHashMap<Leader, u32>,
    leaders: Leaders,
    /// The running vCPU, whose open block is in `leaders`; and each other's with its continuation.
    cpu: u32,
    suspended: Vec<(u32, u64)>,
    vector: Vector,
    sequence: Stream,
}

impl Logger {
    pub fn create(place: Place, window: u64, setting: Setting) -> Result<Self, Error> {
        Ok(Self {
            file: FrameWriter::create(place.file(SLICES), 1)?,
            place,
            setting,
            slice_instructions: (window / 16).clamp(10_000, LONGEST_SLICE as u64),
            translated: Vec::new(),
            numbers: FxHashMap::default(),
            leaders: Leaders { continuation: NOWHERE, ..Leaders::default() },
            cpu: 0,
            suspended: vec![(0, NOWHERE); setting.cpus as usize],
            vector: Vector::default(),
            sequence: Stream::default(),
        })
    }

    #[cold]
    fn number(&mut self, block: BlockId, first: &Instruction) -> u32 {
        let leader = Leader { paddr: first.paddr, encoding: first.encoding };
        let next = u32::try_from(self.leaders.blocks.len()).expect("there are no more leaders than block ids");
        let number = if next == 0 { 0 } else { *self.numbers.entry(leader).or_insert(next) };
        if number == next {
            self.leaders.blocks.push((leader, first.pc));
        }
        self.translated[block.index()].leads = Some(number).filter(|&number| number != 0);
        number
    }

    fn end_slice(&mut self) -> Result<(), Error> {
        let mut summed = Stream::default();
        for (block, count) in self.vector.take() {
            summed.put(block.into());
            summed.put(count);
        }
        self.leaders.slices += 1;
        self.file.write(&mut summed)?;
        self.file.write(&mut self.sequence)
    }
}

impl Observer for Logger {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        let (pc, length) = (block.instructions[0].pc, block.instructions.len());
        let continuation = continuation(self.setting.arch, &block.instructions[length - 1]);
        self.translated.push(Translated { pc, length, continuation, leads: None });
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        if batch.cpu != self.cpu {
            let Leaders { open, continuation, .. } = &mut self.leaders;
            self.suspended[self.cpu as usize] = (*open, *continuation);
            (self.cpu, (*open, *continuation)) = (batch.cpu, self.suspended[batch.cpu as usize]);
        }
        for &step in batch.steps {
            let Translated { pc, length, continuation: after_all, leads } = self.translated[step.block.index()];
            if pc != self.leaders.continuation {
                self.leaders.open = leads.unwrap_or_else(|| self.number(step.block, &batch.executed(step)[0]));
            }
            let executed = step.executed as usize;
            self.leaders.continuation = if executed == length {
                after_all
            } else {
                continuation(self.setting.arch, &batch.executed(step)[executed - 1])
            };
            self.vector.add(self.leaders.open, step.executed.into());
            self.sequence.put(self.leaders.open.into());
            self.sequence.put(step.executed.into());
            if self.vector.total() >= self.slice_instructions {
                self.end_slice()?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        self.end_slice()?;
        self.file.finish()?;
        if self.setting.stands_alone {
            self.leaders.continuation = NOWHERE;
        }
        self.leaders.write(&self.place)
    }
}
