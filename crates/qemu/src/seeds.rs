//! Random numbers for a QEMU that builds a device tree. It looks for them in the replay log, though the guest never
//! sees that tree: its own is in the RAM that is loaded. They cover the start of the log until the machine is built.

use crate::{Error, Library, failed};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const HEADER_BYTES: u64 = 12;
const RANDOM: u8 = 27;
const SEED_BYTES: u8 = 32;
/// An event for no instructions, beyond which a starting QEMU does not read.
const STOP: [u8; 5] = [0; 5];

/// What the seeds cover.
pub(crate) struct Seeds {
    log: File,
    covered: Vec<u8>,
}

impl Seeds {
    pub(crate) fn lay(log: &File, count: usize) -> Result<Self, Error> {
        let event = [&[RANDOM, 0, 0, 0, 0, 0, 0, 0, SEED_BYTES][..], &[0; SEED_BYTES as usize]].concat();
        let events = [&event.repeat(count)[..], &STOP].concat();
        let cover = || -> io::Result<Self> {
            // What follows the end of a log is never read.
            log.set_len(log.metadata()?.len().max(HEADER_BYTES + events.len() as u64))?;
            let mut covered = vec![0; events.len()];
            log.read_exact_at(&mut covered, HEADER_BYTES)?;
            log.write_all_at(&events, HEADER_BYTES)?;
            Ok(Self { log: log.try_clone()?, covered })
        };
        cover().map_err(failed("write a replay log in TMPDIR"))
    }

    /// Puts the log back, and makes QEMU forget what it has read ahead.
    pub(crate) fn remove(self, library: &Library) -> Result<(), Error> {
        self.log.write_all_at(&self.covered, HEADER_BYTES).map_err(failed("write a replay log in TMPDIR"))?;
        library.flush_log()
    }
}
