//! Counts how often each block runs in each context, and keeps the code that ran for the merge.

use rustc_hash::FxHashMap;

use super::OwnerLog;
use crate::event::{Block, BlockId, Instruction, Step};
use crate::packed::{FrameWriter, Stream};
use crate::{Arch, Error, Place};

const EXTENSION: &str = "code";

/// An instruction of one interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Spot {
    pub block: BlockId,
    pub position: u32,
}

impl Spot {
    /// A block has at most 512 instructions.
    const POSITION_BITS: u32 = 10;

    /// The last instruction of a step.
    pub fn last_of(step: Step) -> Self {
        Self { block: step.block, position: step.executed - 1 }
    }

    pub fn to_word(self) -> u64 {
        u64::from(self.block.0) << Self::POSITION_BITS | u64::from(self.position)
    }

    #[expect(clippy::cast_possible_truncation, reason = "the casts select bit fields")]
    pub fn of_word(word: u64) -> Self {
        Self {
            block: BlockId((word >> Self::POSITION_BITS) as u32),
            position: word as u32 % (1 << Self::POSITION_BITS),
        }
    }
}

/// A block's latest runs, which have been alike.
#[derive(Clone, Copy, Default)]
struct Recent {
    context: u32,
    executed: u32,
    runs: u64,
}

/// The counts of one interval. What a context is, is up to the analysis.
#[derive(Default)]
pub(crate) struct Runs {
    /// By block.
    recent: Vec<Recent>,
    /// By block, the most instructions of it that ran.
    longest: Vec<u32>,
    /// The earlier runs, by their context and their last instruction.
    counts: FxHashMap<(u32, Spot), u64>,
}

impl Runs {
    /// Makes room for the next block.
    pub fn announce(&mut self) {
        self.recent.push(Recent::default());
        self.longest.push(0);
    }

    #[inline]
    pub fn add(&mut self, context: u32, step: Step) {
        let recent = &self.recent[step.block.index()];
        if (recent.context, recent.executed) != (context, step.executed) {
            self.settle(step.block, Recent { context, executed: step.executed, runs: 0 });
        }
        self.recent[step.block.index()].runs += 1;
    }

    fn settle(&mut self, block: BlockId, next: Recent) {
        let Recent { context, executed, runs } = std::mem::replace(&mut self.recent[block.index()], next);
        if runs > 0 {
            *self.counts.entry((context, Spot::last_of(Step { block, executed }))).or_default() += runs;
            self.longest[block.index()] = executed.max(self.longest[block.index()]);
        }
    }

    /// How many counts it holds.
    pub fn len(&self) -> usize {
        self.counts.len()
    }

    /// Moves the counts so far into a stream, from which [`take_runs`] reads them.
    pub fn drain_into(&mut self, stream: &mut Stream) {
        (0..).take(self.recent.len()).for_each(|block| self.settle(BlockId(block), Recent::default()));
        stream.put(self.counts.len() as u64);
        for ((context, last), runs) in self.counts.drain() {
            [context.into(), last.to_word(), runs].into_iter().for_each(|word| stream.put(word));
        }
    }

    /// Writes a frame with the code of all drained counts, and one with the owners.
    pub fn write_code(&self, place: &Place, arch: Arch, blocks: &[Block], owners: &OwnerLog) -> Result<(), Error> {
        let path = place.file(EXTENSION);
        let mut file = FrameWriter::create(path.clone(), 1)?;
        let mut stream = Stream::default();
        stream.put(arch.elf_machine().into());
        let mut previous = [0; 2];
        for (block, &longest) in blocks.iter().zip(&self.longest) {
            let Instruction { pc, paddr, .. } = block.instructions[0];
            stream.put_difference(pc.wrapping_sub(previous[0]));
            stream.put_difference(paddr.wrapping_sub(previous[1]));
            previous = [pc, paddr];
            stream.put(longest.into());
            for instruction in &block.instructions[..longest as usize] {
                stream.put_byte(instruction.len);
                stream.bytes.extend_from_slice(instruction.bytes());
            }
        }
        file.write(&mut stream)?;
        serde_json::to_writer(&mut stream.bytes, owners).map_err(|error| Error::io(&path)(error.into()))?;
        file.write(&mut stream)?;
        file.finish()
    }
}

#[cfg(feature = "merge")]
pub(crate) use reader::{Code, take_runs};

#[cfg(feature = "merge")]
mod reader {
    use std::ops::Range;

    use super::*;
    use crate::packed::{FrameReader, Malformed};

    /// The instructions that ran in an interval.
    #[derive(Default)]
    pub struct Code {
        pub arch: Arch,
        pub instructions: Vec<Instruction>,
        /// Each block, as a range of `instructions`.
        blocks: Vec<Range<usize>>,
    }

    impl Code {
        pub fn read(place: &Place) -> Result<(Self, OwnerLog), Error> {
            let mut file = FrameReader::open(place.file(EXTENSION))?;
            let code = file.parse(Self::parse)?;
            let owners = file.parse(|stream| serde_json::from_slice(&stream.bytes).map_err(|_| Malformed))?;
            Ok((code, owners))
        }

        fn parse(stream: &mut Stream) -> Result<Self, Malformed> {
            let arch = u16::try_from(stream.take()?).ok().and_then(Arch::of_elf_machine).ok_or(Malformed)?;
            let mut code = Self { arch, ..Self::default() };
            let mut start = [0_u64; 2];
            while !stream.is_spent() {
                for address in &mut start {
                    *address = address.wrapping_add(stream.take_difference()?);
                }
                let [mut pc, mut paddr] = start;
                let first = code.instructions.len();
                for _ in 0..stream.take_index(1 << Spot::POSITION_BITS)? {
                    let len = stream.take_byte()?;
                    let mut encoding = [0; 15];
                    encoding.get_mut(..len.into()).ok_or(Malformed)?.copy_from_slice(stream.take_bytes(len.into())?);
                    code.instructions.push(Instruction { pc, paddr, len, encoding });
                    pc = pc.wrapping_add(len.into());
                    paddr = paddr.wrapping_add(len.into());
                }
                code.blocks.push(first..code.instructions.len());
            }
            Ok(code)
        }

        /// The positions in `instructions` from the start of a block to a spot in it. The last is the spot's.
        pub fn up_to(&self, spot: Spot) -> Result<Range<usize>, Malformed> {
            let block = self.blocks.get(spot.block.index()).ok_or(Malformed)?;
            let end = block.start + spot.position as usize + 1;
            if end <= block.end { Ok(block.start..end) } else { Err(Malformed) }
        }

        /// The position of a spot in `instructions`.
        pub fn position(&self, spot: Spot) -> Result<usize, Malformed> {
            self.up_to(spot).map(|range| range.end - 1)
        }
    }

    /// Gives `visit` each count of [`Runs::drain_into`]: the context, which is below `contexts`, the instructions, and
    /// how often they ran.
    pub fn take_runs(
        stream: &mut Stream,
        code: &Code,
        contexts: usize,
        mut visit: impl FnMut(usize, Range<usize>, u64),
    ) -> Result<(), Malformed> {
        for _ in 0..stream.take()? {
            let context = stream.take_index(contexts)?;
            let instructions = code.up_to(Spot::of_word(stream.take()?))?;
            visit(context, instructions, stream.take_index(1 << 50)? as u64);
        }
        Ok(())
    }
}
