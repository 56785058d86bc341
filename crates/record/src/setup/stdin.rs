//! Reads a command's standard input ahead, as far as it is there at the start. That part goes into the guest's disk,
//! which is much faster than its serial port.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use simuboost_run::{Context, Error, Result, on};
use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::path::Path;
use tempfile::NamedTempFile;

/// A pipe that is silent for this long may be waiting for the command's output.
const SILENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// A pipe may never end.
const MAX_PIPED_BYTES: u64 = 1 << 30;

/// Returns a file in `run_dir` with what was read, if anything was. `input` becomes `None` if it has ended.
pub(super) fn read_ahead(input: &mut Option<File>, run_dir: &Path, context: &Context) -> Result<Option<NamedTempFile>> {
    let Some(source) = input.as_mut().filter(|source| !source.is_terminal()) else { return Ok(None) };
    let is_regular = source.metadata().is_ok_and(|metadata| metadata.is_file());
    let mut copy = NamedTempFile::new_in(run_dir).map_err(on("write in", run_dir))?;
    let mut buffer = vec![0; 1 << 16];
    let mut total = 0;
    while (is_regular || total < MAX_PIPED_BYTES)
        && poll(&mut [PollFd::new(source, PollFlags::IN)], Some(&SILENCE)) == Ok(1)
    {
        if context.interrupted() {
            return Err(Error::Interrupted);
        }
        let length = source.read(&mut buffer).map_err(on("read", "standard input"))?;
        if length == 0 {
            *input = None;
            break;
        }
        copy.write_all(&buffer[..length]).map_err(on("write in", run_dir))?;
        total += length as u64;
    }
    Ok((total > 0).then_some(copy))
}
