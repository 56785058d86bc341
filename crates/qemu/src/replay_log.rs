//! QEMU's replay log: cutting it into pieces that stand alone, and joining pieces into a log to replay.

use crate::protocol::LOG_END_EVENTS;
use crate::{Error, Program, failed};
use std::fs::File;
use std::io::{BufWriter, Write};

const INSTRUCTION: u8 = 0;
const INPUT_SYNC: u8 = 6;
const SHUTDOWNS: std::ops::RangeInclusive<u8> = 10..=21;
const GUEST_SHUTDOWN: u8 = 16;
const WARP_ACCOUNT: u8 = 31;
const TIMERS: u8 = 34;
const END: u8 = 39;

/// The length of the event at the start of `bytes`.
fn event_length(bytes: &[u8]) -> Option<usize> {
    let array_at =
        |at: usize| Some(at + 4 + usize::try_from(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?)).ok()?);
    let length = match *bytes.first()? {
        // Interrupt, exception, shutdown causes, checkpoints.
        1 | 2 | INPUT_SYNC | 10..=21 | 30..=38 => 1,
        // Instructions; error of a blocking character read.
        INSTRUCTION | 24 => 5,
        // Bottom halves, disk completion, character write, clocks.
        3 | 4 | 8 | 22 | 28 | 29 => 9,
        // Character input: device, data.
        7 => array_at(2)?,
        // Network frame: card, flags, data.
        9 => array_at(6)?,
        // Blocking character read: data.
        23 => array_at(1)?,
        // Random numbers: status, data.
        27 => array_at(5)?,
        _ => return None,
    };
    (length <= bytes.len()).then_some(length)
}

/// Calls `visit` with each event, and with its count if it is an instruction event.
fn for_each_event(mut bytes: &[u8], mut visit: impl FnMut(&[u8], Option<u32>)) -> Result<(), Error> {
    let size = bytes.len();
    while let Some(kind) = bytes.first() {
        let length = event_length(bytes).ok_or_else(|| {
            malformed(format!("event {kind} at byte {} of {size} is unknown or cut short", size - bytes.len()))
        })?;
        let (event, rest) = bytes.split_at(length);
        visit(event, event[1..].first_chunk().filter(|_| *kind == INSTRUCTION).map(|count| u32::from_be_bytes(*count)));
        bytes = rest;
    }
    Ok(())
}

fn malformed(problem: String) -> Error {
    Error::Malformed { what: "replay log", problem }
}

/// The events of one interval, accounting for exactly its instructions. Pieces can be joined end to end.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct LogPiece(Vec<u8>);

impl LogPiece {
    /// Makes a piece from the bytes that QEMU wrote between two cuts.
    ///
    /// QEMU logs instructions only ahead of another event, so the first count includes `unlogged_before` from the
    /// previous interval, and the last are missing. Shutdown requests are left out: QEMU logs them ahead of the
    /// instruction that makes them, and that instruction makes them again.
    pub fn cut(written: &[u8], unlogged_before: u64, instructions: u64) -> Result<Self, Error> {
        let mut piece = Self(Vec::with_capacity(written.len() + 5));
        let mut surplus = unlogged_before;
        let mut logged = 0;
        for_each_event(written, |event, count| match count.map(u64::from) {
            Some(count) => {
                let ours = count.saturating_sub(surplus);
                surplus = surplus.saturating_sub(count);
                logged += ours;
                piece.push_instructions(ours);
            }
            None if SHUTDOWNS.contains(&event[0]) => {}
            None => piece.0.extend_from_slice(event),
        })?;
        let missing = instructions.checked_sub(logged);
        piece.push_instructions(missing.ok_or_else(|| miscounted(logged, instructions))?);
        Ok(piece)
    }

    /// Checks a stored piece.
    pub fn parse(bytes: Vec<u8>, instructions: u64) -> Result<Self, Error> {
        let mut logged = 0;
        for_each_event(&bytes, |_, count| logged += u64::from(count.unwrap_or(0)))?;
        if logged == instructions { Ok(Self(bytes)) } else { Err(miscounted(logged, instructions)) }
    }

    /// The events.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The instruction counts at which it has no event, if it starts at `first`.
    pub fn quiet_counts(&self, first: u64) -> Vec<std::ops::Range<u64>> {
        let mut quiet = Vec::new();
        let mut now = first;
        // This cannot fail, because the piece was checked when it was made.
        let _ = for_each_event(&self.0, |_, count| {
            let end = now + u64::from(count.unwrap_or(0));
            quiet.extend(Some(now + 1..end).filter(|counts| !counts.is_empty()));
            now = end;
        });
        quiet
    }

    /// Adds the following interval.
    pub fn append(&mut self, next: Self) {
        if self.0.is_empty() { *self = next } else { self.0.extend(next.0) }
    }

    fn push_instructions(&mut self, mut count: u64) {
        while count > 0 {
            let part = i32::try_from(count).unwrap_or(i32::MAX).unsigned_abs();
            self.0.push(INSTRUCTION);
            self.0.extend(part.to_be_bytes());
            count -= u64::from(part);
        }
    }
}

fn miscounted(logged: u64, instructions: u64) -> Error {
    malformed(format!("it holds {logged} instructions for an interval of {instructions}"))
}

/// A log for a replaying QEMU to read.
pub struct ReplayLog {
    file: BufWriter<File>,
    /// Until the first piece, if the reader runs the timers that were due at the cut without looking in the log.
    omits_due_timers: bool,
}

impl ReplayLog {
    /// Where a replay starts. Before that stands an event that a starting QEMU cannot consume.
    pub const FIRST_EVENT: u64 = 17;

    /// Starts one in an empty file.
    pub fn new(file: File, reader: &Program) -> Result<Self, Error> {
        let mut log = Self { file: BufWriter::new(file), omits_due_timers: reader.version.fires_timers_on_load() };
        log.write(&reader.log_version)?;
        log.write(&[0; 13])?;
        log.hold_paused_reader()?;
        Ok(log)
    }

    /// Goes on in a file that [`ReplayLog::finish`] has returned, for a QEMU that has reached its end.
    pub fn extend(file: File) -> Result<Self, Error> {
        let mut log = Self { file: BufWriter::new(file), omits_due_timers: false };
        log.hold_paused_reader()?;
        Ok(log)
    }

    /// A paused QEMU reads on in the log, and drops a clock warp that falls due there. Only a running one takes this
    /// event, which does nothing.
    fn hold_paused_reader(&mut self) -> Result<(), Error> {
        self.write(&[INPUT_SYNC])
    }

    /// Adds the next interval.
    pub fn push(&mut self, piece: &LogPiece) -> Result<(), Error> {
        let is_leading = |event: &&u8| self.omits_due_timers && [WARP_ACCOUNT, TIMERS].contains(event);
        let (head, rest) = piece.0.split_at(piece.0.iter().take_while(is_leading).count());
        self.omits_due_timers = false;
        self.write(&Vec::from_iter(head.iter().copied().filter(|&event| event != TIMERS)))?;
        self.write(rest)
    }

    /// Ends it with a shutdown, which pauses the machine exactly there. `replay-break` would race with an
    /// interrupt at the same instruction.
    pub fn finish(mut self) -> Result<File, Error> {
        self.write(&[GUEST_SHUTDOWN])?;
        self.write(&[END; LOG_END_EVENTS])?;
        self.file.into_inner().map_err(|error| failed("write a replay log in TMPDIR")(error.into_error()))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.write_all(bytes).map_err(failed("write a replay log in TMPDIR"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(count: u32) -> Vec<u8> {
        [&[INSTRUCTION][..], &count.to_be_bytes()].concat()
    }

    #[test]
    fn a_piece_holds_exactly_its_own_instructions() {
        let input = vec![7, 0, 0, 0, 0, 1, GUEST_SHUTDOWN];
        let written = [run(100), vec![1], input.clone(), vec![GUEST_SHUTDOWN], run(50), vec![31]].concat();
        let piece = LogPiece::cut(&written, 30, 127).unwrap();
        assert_eq!(piece.bytes(), [run(70), vec![1], input, run(50), vec![31], run(7)].concat());
        assert_eq!(LogPiece::parse(piece.bytes().to_vec(), 127).unwrap(), piece);
    }

    #[test]
    fn no_empty_count_is_written() {
        assert_eq!(LogPiece::cut(&[run(30), vec![1]].concat(), 30, 0).unwrap().bytes(), [1]);
        assert_eq!(LogPiece::cut(&[], 30, 5).unwrap().bytes(), run(5));
    }

    #[test]
    fn damage_is_named() {
        let problem = |bytes: Vec<u8>| LogPiece::parse(bytes, 9).unwrap_err().to_string();
        assert!(problem(run(8)).contains("8 instructions for an interval of 9"));
        assert!(problem(vec![1, 200]).contains("event 200 at byte 1"));
        assert!(problem(vec![7, 0, 255, 255, 255, 255, 1]).contains("cut short"));
    }
}
