//! What an interval leaves for the merge: how often each instruction ran in each address space. Its writer and its
//! reader.
//!
//! A process is known by the root of its page table. Kernels reuse a root's page at once for the next process, so a
//! root starts a new address space whenever the end of its page, where the kernel's own entries are, has been
//! written while no vCPU was using it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::{Batch, Block, BlockId, Instruction, PAGE_SHIFT, PAGE_SIZE};
use crate::packed::{FrameWriter, Stream};
use crate::{Arch, Error, Observer, Place, Setting};

const EXTENSION: &str = "counts";

/// The first so many instructions of a block.
type Stretch = (BlockId, u32);

/// An address space within one interval.
#[derive(Default)]
struct Space {
    /// The page number of its root, if the simulator tells.
    root: Option<u64>,
    /// Whether the root was rewritten in this interval before the space began.
    renewed: bool,
    counts: FxHashMap<Stretch, u64>,
}

/// The observer that writes the log.
pub(super) struct Counter {
    place: Place,
    by_process: bool,
    arch: Arch,
    /// By vCPU, the root that it last ran with.
    loaded: Vec<Option<u64>>,
    /// In order of first use.
    spaces: Vec<Space>,
    latest: FxHashMap<Option<u64>, usize>,
    current: Option<usize>,
    /// Pages whose last byte the kernel has written since they were last used as a root.
    rewritten: FxHashSet<u64>,
    /// By block: its length, and its complete runs since the last switch of address space.
    recent: Vec<(usize, u64)>,
    touched: Vec<Stretch>,
}

impl Counter {
    pub fn new(place: Place, by_process: bool, setting: Setting) -> Self {
        Self {
            place,
            by_process,
            arch: setting.arch,
            loaded: vec![None; setting.cpus as usize],
            spaces: Vec::new(),
            latest: FxHashMap::default(),
            current: None,
            rewritten: FxHashSet::default(),
            recent: Vec::new(),
            touched: Vec::new(),
        }
    }

    fn settle(&mut self) {
        let Some(current) = self.current else { return };
        for stretch in self.touched.drain(..) {
            *self.spaces[current].counts.entry(stretch).or_default() +=
                std::mem::take(&mut self.recent[stretch.0.index()].1);
        }
    }

    fn enter(&mut self, root: Option<u64>) -> usize {
        if let Some(current) = self.current.filter(|&current| self.spaces[current].root == root) {
            return current;
        }
        self.settle();
        let renewed = root.is_some_and(|root| self.rewritten.remove(&root));
        if renewed || !self.latest.contains_key(&root) {
            self.latest.insert(root, self.spaces.len());
            self.spaces.push(Space { root, renewed, ..Space::default() });
        }
        *self.current.insert(self.latest[&root])
    }
}

impl Observer for Counter {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        self.recent.push((block.instructions.len(), 0));
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        if batch.steps.is_empty() {
            return Ok(());
        }
        let root = batch.address_space.filter(|_| self.by_process).map(|root| root >> PAGE_SHIFT);
        self.loaded[batch.cpu as usize] = root;
        let space = self.enter(root);
        for step in batch.steps {
            let (length, runs) = &mut self.recent[step.block.index()];
            if *length == step.executed as usize {
                if *runs == 0 {
                    self.touched.push((step.block, step.executed));
                }
                *runs += 1;
            } else {
                *self.spaces[space].counts.entry((step.block, step.executed)).or_default() += 1;
            }
        }
        if root.is_some() {
            for access in batch.accesses {
                let ends_page = access.paddr.wrapping_add(access.size.into()) % PAGE_SIZE as u64 == 0;
                if ends_page
                    && access.store
                    && access.kernel
                    && !self.loaded.contains(&Some(access.paddr >> PAGE_SHIFT))
                {
                    self.rewritten.insert(access.paddr >> PAGE_SHIFT);
                }
            }
        }
        Ok(())
    }

    /// Writes a frame of stretches, a frame of the architecture and the rewritten pages, and a frame for each address space.
    fn finish(mut self: Box<Self>, blocks: &[Block]) -> Result<(), Error> {
        self.settle();
        let mut stretches: Vec<Stretch> = self.spaces.iter().flat_map(|space| space.counts.keys().copied()).collect();
        stretches.sort_unstable();
        stretches.dedup();

        let mut file = FrameWriter::create(self.place.file(EXTENSION), 1)?;
        let mut stream = Stream::default();
        let mut previous = (0, 0);
        for &(block, executed) in &stretches {
            let instructions = &blocks[block.index()].instructions[..executed as usize];
            let Instruction { pc, paddr, .. } = instructions[0];
            stream.put_difference(pc.wrapping_sub(previous.0));
            stream.put_difference(paddr.wrapping_sub(previous.1));
            previous = (pc, paddr);
            stream.put(executed.into());
            for instruction in instructions {
                stream.put_byte(instruction.len);
                stream.bytes.extend_from_slice(instruction.bytes());
            }
        }
        file.write(&mut stream)?;

        stream.put(self.arch.elf_machine().into());
        stream.put(self.spaces.len() as u64);
        self.rewritten.iter().for_each(|&page| stream.put(page));
        file.write(&mut stream)?;

        for Space { root, renewed, counts } in &self.spaces {
            stream.put(root.map_or(0, |root| root + 1));
            stream.put_byte((*renewed).into());
            let mut counts: Vec<_> = counts.iter().collect();
            counts.sort_unstable();
            let mut previous = 0;
            for (stretch, &runs) in counts {
                let number = stretches.partition_point(|other| other < stretch) as u64;
                stream.put(number - std::mem::replace(&mut previous, number));
                stream.put(runs);
            }
            file.write(&mut stream)?;
        }
        file.finish()
    }
}

#[cfg(feature = "merge")]
pub(super) mod reader {
    use std::ops::Range;

    use super::{EXTENSION, Instruction};
    use crate::packed::{FrameReader, Malformed, Stream};
    use crate::{Arch, Error, Place};

    /// An interval's log.
    #[derive(Default)]
    pub struct Log {
        pub arch: Arch,
        pub instructions: Vec<Instruction>,
        /// Each stretch, as a range of `instructions`.
        pub stretches: Vec<Range<usize>>,
        /// Pages that the kernel rewrote after their last use as a root.
        pub rewritten: Vec<u64>,
        pub spaces: Vec<Space>,
    }

    pub struct Space {
        pub root: Option<u64>,
        pub renewed: bool,
        /// How often each stretch ran.
        pub counts: Vec<(usize, u64)>,
    }

    impl Log {
        pub fn read(place: &Place) -> Result<Self, Error> {
            let mut file = FrameReader::open(place.file(EXTENSION))?;
            let mut log = Self::default();
            file.parse(|stream| log.parse_stretches(stream))?;
            let spaces = file.parse(|stream| {
                log.arch = u16::try_from(stream.take()?).ok().and_then(Arch::of_elf_machine).ok_or(Malformed)?;
                let spaces = stream.take()?;
                while !stream.is_spent() {
                    log.rewritten.push(stream.take()?);
                }
                Ok(spaces)
            })?;
            for _ in 0..spaces {
                log.spaces.push(file.parse(|stream| Space::parse(stream, log.stretches.len()))?);
            }
            Ok(log)
        }

        fn parse_stretches(&mut self, stream: &mut Stream) -> Result<(), Malformed> {
            let mut start = (0u64, 0u64);
            while !stream.is_spent() {
                start =
                    (start.0.wrapping_add(stream.take_difference()?), start.1.wrapping_add(stream.take_difference()?));
                let ((mut pc, mut paddr), first) = (start, self.instructions.len());
                for _ in 0..stream.take_index(1 << 12)? {
                    let (len, mut encoding) = (stream.take_byte()?, [0; 15]);
                    encoding.get_mut(..len.into()).ok_or(Malformed)?.copy_from_slice(stream.take_bytes(len.into())?);
                    self.instructions.push(Instruction { pc, paddr, len, encoding });
                    (pc, paddr) = (pc.wrapping_add(len.into()), paddr.wrapping_add(len.into()));
                }
                self.stretches.push(first..self.instructions.len());
            }
            Ok(())
        }
    }

    impl Space {
        fn parse(stream: &mut Stream, stretches: usize) -> Result<Self, Malformed> {
            let (root, renewed) = (stream.take()?.checked_sub(1), stream.take_byte()? != 0);
            let (mut counts, mut number) = (Vec::new(), 0);
            while !stream.is_spent() {
                number += stream.take_index(stretches - number)?;
                counts.push((number, stream.take_index(1 << 50)? as u64));
            }
            Ok(Self { root, renewed, counts })
        }
    }
}
