//! What changed in RAM before and after a window, which saw only a part of its interval. The merge puts those lines
//! into the LLC that it carries from window to window.

use std::path::Path;

use crate::Error;
use crate::event::{PAGE_SHIFT, PAGE_SIZE};
use crate::words::{WordReader, WordWriter};

pub(crate) const BEFORE_WINDOW: &str = "earlier-changes";
pub(crate) const AFTER_WINDOW: &str = "changes";
/// So that a page's changes fit in a word.
const GRAIN: usize = PAGE_SIZE / u64::BITS as usize;
/// Marks the addresses of what a device wrote. No processor has such a physical address.
const FROM_DEVICE: u64 = 1 << 55;

/// Writes them beside a window's files, for its merge.
pub struct Changes(WordWriter);

impl Changes {
    /// For the changes that follow the window whose directory is `dir`.
    pub fn create(dir: &Path) -> Result<Changes, Error> {
        WordWriter::create(dir.join(AFTER_WINDOW)).map(Changes)
    }

    /// For the changes that come before it.
    pub fn create_earlier(dir: &Path) -> Result<Changes, Error> {
        WordWriter::create(dir.join(BEFORE_WINDOW)).map(Changes)
    }

    /// The page at this physical address, before and after. `from_device` says that the processor did not write it.
    pub fn page(&mut self, address: u64, [old, new]: [&[u8; PAGE_SIZE]; 2], from_device: bool) -> Result<(), Error> {
        let grains = old.chunks(GRAIN).zip(new.chunks(GRAIN)).zip(0..);
        let mask = grains.fold(0, |mask, ((old, new), bit)| mask | u64::from(from_device || old != new) << bit);
        if mask != 0 {
            // A kernel clears a page before its first use, which writes even the lines that stay zero.
            let was_unused = old.iter().all(|&byte| byte == 0);
            self.0.put(if was_unused { u64::MAX } else { mask });
            self.0.put((address | if from_device { FROM_DEVICE } else { 0 }) >> PAGE_SHIFT);
        }
        self.0.spill()
    }

    /// Ends the file.
    pub fn finish(mut self) -> Result<(), Error> {
        self.0.put(0);
        self.0.flush()
    }

    /// Gives `visit` the first and last address of each changed stretch, if the file exists. What a device wrote gets
    /// addresses that nothing else has: it will take room when it is read, but it may not have been read yet.
    pub(crate) fn read(path: &Path, mut visit: impl FnMut(u64, u64)) -> Result<(), Error> {
        if !path.exists() {
            return Ok(());
        }
        let mut words = WordReader::open(path.to_owned())?;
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
