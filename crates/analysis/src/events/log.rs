//! The merged log: a line of JSON for each event, in the order of their instructions. Its writer and its reader.
//!
//! A call's line has its result, which may come much later. The events after it wait for that in a queue. If too many
//! wait, the call gets a placeholder in a draft of the log, which is replaced in the end.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Event;
use crate::Error;

/// The log's name in a directory of merged results.
pub const FILE: &str = "events.jsonl";
const MOST_WAITING: usize = 10_000;
/// Far more than the bounds on what is read from the guest allow.
const MOST_LINE_BYTES: u64 = 1 << 20;

pub(super) fn write_line(file: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *file, value)?;
    file.write_all(b"\n")
}

/// The values of a file with a line of JSON for each.
pub(super) fn read_lines<T: DeserializeOwned>(path: PathBuf) -> Result<impl Iterator<Item = Result<T, Error>>, Error> {
    let mut file = BufReader::new(File::open(&path).map_err(Error::io(&path))?);
    let mut line = Vec::new();
    Ok(std::iter::from_fn(move || {
        line.clear();
        match (&mut file).take(MOST_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(_) => Some(serde_json::from_slice(&line).map_err(|error| Error::damaged(&path, error))),
            Err(error) => Some(Err(Error::io(&path)(error))),
        }
    }))
}

/// The events in a directory of merged results.
pub fn read(results_dir: &Path) -> Result<impl Iterator<Item = Result<Event, Error>> + use<>, Error> {
    read_lines(results_dir.join(FILE))
}

/// A place in the log, which holds the events of one instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Slot(u64);

pub(super) struct LogWriter {
    path: PathBuf,
    draft_path: PathBuf,
    draft: BufWriter<File>,
    /// The slots from number `written` on.
    waiting: VecDeque<Option<Vec<Event>>>,
    written: u64,
    /// The events of the slots that have a placeholder.
    late: FxHashMap<Slot, Vec<Event>>,
}

impl LogWriter {
    pub fn create(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE);
        let draft_path = path.with_extension("draft");
        let draft = BufWriter::new(File::create(&draft_path).map_err(Error::io(&draft_path))?);
        Ok(Self { path, draft_path, draft, waiting: VecDeque::new(), written: 0, late: FxHashMap::default() })
    }

    /// The next slot. It has to be filled before the log is finished.
    pub fn reserve(&mut self) -> Slot {
        self.waiting.push_back(None);
        Slot(self.written + self.waiting.len() as u64 - 1)
    }

    pub fn fill(&mut self, slot: Slot, events: Vec<Event>) -> Result<(), Error> {
        match slot.0.checked_sub(self.written).and_then(|position| usize::try_from(position).ok()) {
            Some(position) => self.waiting[position] = Some(events),
            None => _ = self.late.insert(slot, events),
        }
        while self.waiting.front().is_some_and(Option::is_some) || self.waiting.len() > MOST_WAITING {
            let written = match self.waiting.pop_front().flatten() {
                Some(events) => events.iter().try_for_each(|event| write_line(&mut self.draft, event)),
                None => writeln!(self.draft, "{}", self.written),
            };
            written.map_err(Error::io(&self.draft_path))?;
            self.written += 1;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.draft.flush().and_then(|()| self.replace_placeholders()).map_err(Error::io(&self.path))
    }

    fn replace_placeholders(&self) -> io::Result<()> {
        let mut log = BufWriter::new(File::create(&self.path)?);
        for line in BufReader::new(File::open(&self.draft_path)?).lines() {
            let line = line?;
            match line.parse().ok().and_then(|number| self.late.get(&Slot(number))) {
                Some(events) => events.iter().try_for_each(|event| write_line(&mut log, event))?,
                None => writeln!(log, "{line}")?,
            }
        }
        log.flush()?;
        fs::remove_file(&self.draft_path)
    }
}

#[test]
fn a_call_that_returns_much_later_keeps_its_place() {
    let dir = tempfile::tempdir().unwrap();
    let event = |instruction| {
        vec![Event::new(instruction, &simuboost_linux::Thread::idle(), super::EventKind::Syscall, "read")]
    };
    let mut log = LogWriter::create(dir.path()).unwrap();
    let blocked = log.reserve();
    for instruction in 1..=MOST_WAITING as u64 + 5 {
        let slot = log.reserve();
        log.fill(slot, event(instruction)).unwrap();
    }
    assert!(log.waiting.is_empty());
    log.fill(blocked, event(0)).unwrap();
    log.finish().unwrap();
    assert!(read(dir.path()).unwrap().map(|event| event.unwrap().instruction).eq(0..=MOST_WAITING as u64 + 5));
}
