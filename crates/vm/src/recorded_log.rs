//! The replay log of a recording QEMU. It is taken piece by piece, so that it never holds more than one interval.

use rustix::fs::{FallocateFlags, fallocate};
use simuboost_qemu::{LogPiece, LogPosition};
use simuboost_run::{Result, on};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The file in memory to which a recording QEMU writes its log.
pub(crate) struct RecordedLog {
    file: File,
    /// Where the log stood, and QEMU's instruction count, which can be ahead of it.
    previous_cut: Option<(LogPosition, u64)>,
}

impl RecordedLog {
    pub(crate) fn new(file: &File) -> Result<Self> {
        Ok(Self { file: file.try_clone().map_err(on("open", "the replay log"))?, previous_cut: None })
    }

    /// Returns the log since the previous cut, and frees its memory.
    pub(crate) fn take_piece(&mut self, position: LogPosition, count: u64) -> Result<LogPiece> {
        let piece = match self.previous_cut.replace((position, count)) {
            Some((start, start_count)) => {
                let written =
                    read_range(&self.file, start.offset..position.offset).map_err(on("read", "the replay log"))?;
                LogPiece::cut(&written, start_count - start.instructions, count - start_count)?
            }
            None => LogPiece::default(),
        };
        self.free_up_to(position.offset)?;
        Ok(piece)
    }

    /// Frees what has been written, unless there has been a cut.
    pub(crate) fn discard_if_uncut(&self) -> Result<()> {
        if self.previous_cut.is_some() {
            return Ok(());
        }
        self.free_up_to(self.file.metadata().map_err(on("measure", "the replay log"))?.len())
    }

    fn free_up_to(&self, end: u64) -> Result<()> {
        fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, end.max(1))
            .map_err(on("trim", "the replay log"))
    }
}

pub(crate) fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(range.end - range.start).map_err(io::Error::other)?];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}
