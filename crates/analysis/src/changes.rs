//! What the recording changed in RAM between two checkpoints, for a window that saw only a part of that.

use std::path::Path;

use crate::Error;
use crate::event::{PAGE_SHIFT, PAGE_SIZE};
use crate::words::{WordReader, WordWriter};

const FILE: &str = "changes";
/// So that a page's changes fit in a word.
const GRAIN: usize = PAGE_SIZE / u64::BITS as usize;
/// Marks the addresses of what a device wrote. No processor has such a physical address.
const FROM_DEVICE: u64 = 1 << 55;

/// Writes them beside a window's files, for its merge.
pub struct Changes(WordWriter);

impl Changes {
    /// `dir` is the window's.
    pub fn create(dir: &Path) -> Result<Changes, Error> {
        WordWriter::create(dir.join(FILE)).map(Changes)
    }

    /// The page at this physical address, before and after. `from_device` says that the processor did not write it.
    pub fn page(&mut self, address: u64, [old, new]: [&[u8; PAGE_SIZE]; 2], from_device: bool) -> Result<(), Error> {
        let grains = old.chunks(GRAIN).zip(new.chunks(GRAIN)).zip(0..);
        let mask = grains.fold(0, |mask, ((old, new), bit)| mask | u64::from(from_device || old != new) << bit);
        if mask != 0 {
            self.0.put(mask);
            self.0.put((address | if from_device { FROM_DEVICE } else { 0 }) >> PAGE_SHIFT);
        }
        self.0.spill()
    }

    /// Ends the file.
    pub fn finish(mut self) -> Result<(), Error> {
        self.0.put(0);
        self.0.flush()
    }

    /// Gives `visit` the first and last address of each changed stretch, if `dir` has any. What a device wrote gets
    /// addresses that nothing else has: it will take room when it is read, but it may not have been read yet.
    pub(crate) fn read(dir: &Path, mut visit: impl FnMut(u64, u64)) -> Result<(), Error> {
        if !dir.join(FILE).exists() {
            return Ok(());
        }
        let mut words = WordReader::open(dir.join(FILE))?;
        while let mask @ 1.. = words.take()? {
            let page = words.take()? << PAGE_SHIFT;
            for start in
                (0..u64::BITS).filter(|bit| mask >> bit & 1 == 1).map(|bit| page + u64::from(bit) * GRAIN as u64)
            {
                visit(start, start + (GRAIN as u64 - 1));
            }
        }
        Ok(())
    }
}
