//! The copy-on-write layer: written blocks live in numbered slots of a scratch file.
//!
//! A slot is referred to by the disk's map, by the set of blocks written since the last freeze, and by any [`Frozen`]
//! that took such a set. It is overwritten only while no `Frozen` refers to it, and reused once nothing does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use simuboost_store::{BaseImage, PAGE_SIZE, Page, PageIndex};

use crate::scratch::Scratch;

pub const SECTOR_BYTES: u32 = 512;
const BLOCK_BYTES: u64 = PAGE_SIZE as u64;
const ZEROS: Page = [0; PAGE_SIZE];
/// How many blocks a long operation handles before it lets others have the lock.
const BATCH_BLOCKS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot(u32);

impl Slot {
    fn offset(self) -> u64 {
        u64::from(self.0) * BLOCK_BYTES
    }
}

/// Blocks and their slots. A block without a slot is all zeros.
type Blocks = BTreeMap<PageIndex, Option<Slot>>;

#[derive(Default)]
struct Slots {
    references: Vec<u32>,
    free: BTreeSet<Slot>,
}

impl Slots {
    /// The lowest free slot, so that blocks written together tend to lie together.
    fn allocate(&mut self) -> io::Result<Slot> {
        if let Some(slot) = self.free.pop_first() {
            return Ok(slot);
        }
        let slot = Slot(u32::try_from(self.references.len()).map_err(|_| io::ErrorKind::FileTooLarge)?);
        self.references.push(0);
        Ok(slot)
    }

    fn release(&mut self, slot: Slot) {
        self.references[slot.0 as usize] -= 1;
        if self.references[slot.0 as usize] == 0 {
            self.free.insert(slot);
        }
    }

    fn assign(&mut self, blocks: &mut Blocks, block: PageIndex, slot: Option<Slot>) {
        if let Some(slot) = slot {
            self.references[slot.0 as usize] += 1;
        }
        if let Some(Some(previous)) = blocks.insert(block, slot) {
            self.release(previous);
        }
    }
}

#[derive(Default)]
struct State {
    slots: Slots,
    current: Blocks,
    /// A subset of `current`.
    written: Blocks,
    base_read: BTreeSet<PageIndex>,
}

impl State {
    fn set(&mut self, block: PageIndex, slot: Option<Slot>) {
        self.slots.assign(&mut self.current, block, slot);
        self.slots.assign(&mut self.written, block, slot);
    }

    fn writable_slot(&mut self, block: PageIndex) -> io::Result<Slot> {
        const CURRENT_AND_WRITTEN: u32 = 2;
        if let Some(&Some(slot)) = self.written.get(&block)
            && self.slots.references[slot.0 as usize] == CURRENT_AND_WRITTEN
        {
            return Ok(slot);
        }
        let slot = self.slots.allocate()?;
        self.set(block, Some(slot));
        Ok(slot)
    }

    fn locate(&self, offset: u64) -> Place {
        match self.current.get(&PageIndex(offset / BLOCK_BYTES)) {
            None => Place::Base(offset),
            Some(None) => Place::Zeros,
            Some(Some(slot)) => Place::Scratch(slot.offset() + offset % BLOCK_BYTES),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Base(u64),
    Scratch(u64),
    Zeros,
}

impl Place {
    fn after(self, bytes: usize) -> Self {
        match self {
            Self::Base(offset) => Self::Base(offset + bytes as u64),
            Self::Scratch(offset) => Self::Scratch(offset + bytes as u64),
            Self::Zeros => Self::Zeros,
        }
    }
}

fn offset_in_block(offset: u64) -> usize {
    usize::try_from(offset % BLOCK_BYTES).expect("blocks are small")
}

pub struct Overlay {
    base: Arc<dyn BaseImage>,
    scratch: Scratch,
    state: Mutex<State>,
}

impl Overlay {
    pub fn new(base: Arc<dyn BaseImage>, scratch_dir: &Path) -> io::Result<Self> {
        Ok(Self { base, scratch: Scratch::new(scratch_dir)?, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn size(&self) -> u64 {
        self.base.size().next_multiple_of(SECTOR_BYTES.into())
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_locked(&self.state(), offset, buffer)
    }

    pub fn read_for_guest(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let state = &mut *self.state();
        let blocks = (offset / BLOCK_BYTES..(offset + buffer.len() as u64).div_ceil(BLOCK_BYTES)).map(PageIndex);
        state.base_read.extend(blocks.filter(|block| !state.current.contains_key(block)));
        self.read_locked(state, offset, buffer)
    }

    fn read_locked(&self, state: &State, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let place = state.locate(offset);
            let mut length = PAGE_SIZE - offset_in_block(offset);
            while length < buffer.len() && state.locate(offset + length as u64) == place.after(length) {
                length += PAGE_SIZE;
            }
            let run;
            (run, buffer) = buffer.split_at_mut(length.min(buffer.len()));
            self.read_place(place, run)?;
            offset += run.len() as u64;
        }
        Ok(())
    }

    fn read_place(&self, place: Place, buffer: &mut [u8]) -> io::Result<()> {
        match place {
            Place::Base(offset) => self.base.read_at(offset, buffer)?,
            Place::Zeros => buffer.fill(0),
            Place::Scratch(offset) => self.scratch.read(offset, buffer)?,
        }
        Ok(())
    }

    pub fn write(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        let state = &mut *self.state();
        while !bytes.is_empty() {
            let block = offset / BLOCK_BYTES;
            let start = offset_in_block(offset);
            let length = if start == 0 && bytes.len() >= PAGE_SIZE {
                let whole = bytes.len() - bytes.len() % PAGE_SIZE;
                self.write_blocks(state, block, &bytes[..whole])?;
                whole
            } else {
                let mut page = ZEROS;
                let part = bytes.len().min(PAGE_SIZE - start);
                self.read_locked(state, block * BLOCK_BYTES, &mut page)?;
                page[start..start + part].copy_from_slice(&bytes[..part]);
                self.write_blocks(state, block, &page)?;
                part
            };
            offset += length as u64;
            bytes = &bytes[length..];
        }
        Ok(())
    }

    fn write_blocks(&self, state: &mut State, first: u64, mut bytes: &[u8]) -> io::Result<()> {
        let blocks = (first..).take(bytes.len() / PAGE_SIZE).map(PageIndex);
        let slots = blocks.map(|block| state.writable_slot(block)).collect::<io::Result<Vec<_>>>()?;
        for adjacent in slots.chunk_by(|a, b| a.0 + 1 == b.0) {
            let run;
            (run, bytes) = bytes.split_at(adjacent.len() * PAGE_SIZE);
            self.scratch.write(adjacent[0].offset(), run)?;
        }
        Ok(())
    }

    /// Blocks that are zero already stay unlisted, so that trimming a large empty disk costs no memory.
    pub fn write_zeros(&self, offset: u64, length: u64) -> io::Result<()> {
        let end = offset + length;
        let whole_start = offset.next_multiple_of(BLOCK_BYTES).min(end);
        let whole_end = (end - end % BLOCK_BYTES).max(whole_start);
        self.write(offset, &ZEROS[..offset_in_block(whole_start - offset)])?;
        self.write(whole_end, &ZEROS[..offset_in_block(end - whole_end)])?;
        let mut present = vec![ZEROS; BATCH_BLOCKS];
        let blocks = whole_start / BLOCK_BYTES..whole_end / BLOCK_BYTES;
        for first in blocks.clone().step_by(BATCH_BLOCKS) {
            let present = &mut present[..(first..blocks.end).take(BATCH_BLOCKS).count()];
            let state = &mut *self.state();
            self.read_locked(state, first * BLOCK_BYTES, present.as_flattened_mut())?;
            for (block, _) in (first..).zip(present).filter(|(_, page)| **page != ZEROS) {
                state.set(PageIndex(block), None);
            }
        }
        Ok(())
    }

    pub fn freeze(self: &Arc<Self>) -> Frozen {
        let mut state = self.state();
        Frozen {
            overlay: self.clone(),
            blocks: mem::take(&mut state.written),
            base_read: mem::take(&mut state.base_read),
        }
    }
}

/// The blocks written between two freezes, as they were at the second. Dropping it lets their space be reused.
pub struct Frozen {
    overlay: Arc<Overlay>,
    blocks: Blocks,
    base_read: BTreeSet<PageIndex>,
}

impl Frozen {
    /// The written blocks, ascending.
    pub fn blocks(&self) -> Vec<PageIndex> {
        self.blocks.keys().copied().collect()
    }

    /// Reads one of [`Self::blocks`].
    pub fn read(&self, block: PageIndex, page: &mut Page) -> io::Result<()> {
        let absent = || io::Error::new(io::ErrorKind::InvalidInput, format!("disk block {block} is not frozen"));
        let slot = self.blocks.get(&block).ok_or_else(absent)?;
        self.overlay.read_place(slot.map_or(Place::Zeros, |slot| Place::Scratch(slot.offset())), page)
    }

    /// The blocks that the guest read from the base image, ascending.
    pub fn base_blocks_read(&self) -> Vec<PageIndex> {
        self.base_read.iter().copied().collect()
    }

    /// Makes these blocks and reads part of the next freeze, for when they could not be stored.
    pub fn thaw(mut self) {
        let state = &mut *self.overlay.state();
        state.base_read.append(&mut self.base_read);
        for &block in self.blocks.keys() {
            state.slots.assign(&mut state.written, block, state.current[&block]);
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let slots: Vec<_> = self.blocks.values().flatten().copied().collect();
        for batch in slots.chunks(BATCH_BLOCKS) {
            let mut state = self.overlay.state();
            batch.iter().for_each(|&slot| state.slots.release(slot));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Memory(Vec<u8>);

    impl BaseImage for Memory {
        fn size(&self) -> u64 {
            self.0.len() as u64
        }

        fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
            buffer.copy_from_slice(&self.0[usize::try_from(offset).unwrap()..][..buffer.len()]);
            Ok(())
        }
    }

    const BLOCKS: usize = 24;

    /// Applies each stored freeze to a copy of the disk, which must then equal the disk as it was at that freeze.
    #[test]
    fn freezes_rebuild_the_disk_whatever_is_written_meanwhile() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut model: Vec<u8> = (0..BLOCKS * PAGE_SIZE).map(|_| random.u8(..)).collect();
            let mut rebuilt = model.clone();
            let overlay = Arc::new(Overlay::new(Arc::new(Memory(model.clone())), &std::env::temp_dir()).unwrap());
            let mut pending: Option<(Frozen, Vec<u8>)> = None;
            let mut stored = 0;
            for _ in 0..400 {
                let start = random.usize(..BLOCKS * 8) * 512;
                let range = start..(start + random.usize(1..40) * 512).min(model.len());
                match (random.u8(..10), pending.take()) {
                    (0, None) => pending = Some((overlay.freeze(), model.clone())),
                    (0, Some((frozen, _))) => frozen.thaw(),
                    (1 | 2, Some((frozen, expected))) => {
                        for block in frozen.blocks() {
                            let page = &mut rebuilt.as_chunks_mut().0[usize::try_from(block.0).unwrap()];
                            frozen.read(block, page).unwrap();
                        }
                        assert!(rebuilt == expected, "seed {seed}");
                        stored += 1;
                    }
                    (3, kept) => {
                        overlay.write_zeros(start as u64, range.len() as u64).unwrap();
                        model[range].fill(0);
                        pending = kept;
                    }
                    (_, kept) => {
                        random.fill(&mut model[range.clone()]);
                        overlay.write(start as u64, &model[range]).unwrap();
                        pending = kept;
                    }
                }
                let from = random.usize(..model.len());
                let mut seen = vec![1; model.len() - from];
                overlay.read(from as u64, &mut seen).unwrap();
                assert!(seen == model[from..], "seed {seed}");
            }
            assert!(stored > 5);
            assert!(overlay.scratch.file.metadata().unwrap().len() <= 2 * model.len() as u64, "slots are reused");
        }
    }

    #[test]
    fn a_thawed_block_is_not_overwritten_under_a_later_freeze() {
        let overlay = Arc::new(Overlay::new(Arc::new(Memory(vec![9; PAGE_SIZE])), &std::env::temp_dir()).unwrap());
        overlay.read_for_guest(0, &mut [0; 512]).unwrap();
        overlay.write(0, &[1; PAGE_SIZE]).unwrap();
        let first = overlay.freeze();
        overlay.write(0, &[2; PAGE_SIZE]).unwrap();
        let second = overlay.freeze();
        first.thaw();
        overlay.write(0, &[3; PAGE_SIZE]).unwrap();
        let mut page = ZEROS;
        second.read(PageIndex(0), &mut page).unwrap();
        assert_eq!(page, [2; PAGE_SIZE]);
        assert_eq!(overlay.freeze().base_blocks_read(), [PageIndex(0)]);
    }
}
