//! `RUN/results/joins`: what the first simulation of a fast recording has found out about each interval.
//!
//! Later simulations and the debugger use it, so they all see the same execution and need no search. A file is one zstd
//! frame with a checksum. It holds three parts, each after its length as eight little-endian bytes: a [`Join`] as JSON,
//! the device state from which its replay starts, and the replay log.

use crate::results::RESULTS;
use crate::{Result, Run, on};
use serde::{Deserialize, Serialize};
use simuboost_landmark::Shares;
use simuboost_model::{GuestEnding, InstructionCount, NotJoined, Span};
use simuboost_qemu::Accelerator;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

const JOINS: &str = "joins";
/// Far more than the log of a day's execution takes.
const MOST_BYTES: u64 = 4 << 30;

/// How one interval of a fast recording is simulated.
#[derive(Clone, Serialize, Deserialize)]
pub struct Join {
    /// The instructions that belong to it.
    pub shares: Shares,
    /// How many those are.
    pub instructions: InstructionCount,
    /// Whether a pass with analyses has counted them. A search alone may be off by a system call's worth.
    pub is_counted: bool,
    /// Why it does not end where the next one starts, if it does not.
    pub not_joined: Option<NotJoined>,
    /// How the guest ended in it, if it did.
    pub ending: Option<GuestEnding>,
    /// QEMU cannot log several vCPUs, so only a machine with one has this.
    pub replay: Option<JoinReplay>,
}

/// The first pass over an interval, as QEMU has logged it.
#[derive(Clone, Serialize, Deserialize)]
pub struct JoinReplay {
    /// The instructions in the log.
    pub instructions: InstructionCount,
    /// Those at its end that come after the interval, because the search ran on to make sure.
    pub overrun: InstructionCount,
    /// The state of the devices at its start.
    #[serde(skip)]
    pub devices: Vec<u8>,
    /// Its events.
    #[serde(skip)]
    pub log: Vec<u8>,
}

impl Run {
    /// Where the [`Join`] of a span is kept.
    pub fn join_path(&self, span: Span) -> PathBuf {
        self.home().join(RESULTS).join(JOINS).join(format!("{:06}-{:06}.join", span.start.0, span.end.0))
    }

    /// Whether the recorder counted its instructions. KVM does not, so there only joined intervals have counts.
    pub fn counts_instructions(&self) -> bool {
        self.description.machine.accelerator != Accelerator::Kvm
    }

    /// How many instructions `span` has, if the recorder has counted them or all its intervals have been simulated.
    pub fn known_instructions(&self, span: Span) -> Result<Option<InstructionCount>> {
        if self.counts_instructions() {
            return Ok(Some(InstructionCount(self.work(span)?)));
        }
        // A damaged join is reported when a simulation needs it.
        let count = |interval| Some(self.join(interval).ok()??.instructions.0);
        let mut intervals = span.interval_ends().filter_map(Span::ending_at);
        Ok(intervals.try_fold(0_u64, |sum, interval| sum.checked_add(count(interval)?)).map(InstructionCount))
    }

    /// Whether every interval has a join.
    pub fn is_joined(&self) -> Result<bool> {
        let whole = Span { start: self.first_replayable()?, end: self.last()? };
        Ok(whole.interval_ends().filter_map(Span::ending_at).all(|interval| self.join_path(interval).exists()))
    }

    /// The join of a span, unless no simulation has made one yet.
    pub fn join(&self, span: Span) -> Result<Option<Join>> {
        Join::read(&self.join_path(span))
    }
}

impl Join {
    /// Reads the file at `path`, if there is one.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Ok(metadata) if !metadata.is_file() => Err(on("read", path)(io::Error::other("it is not a regular file"))),
            _ => File::open(path).and_then(Self::decode).map(Some).map_err(on("read", path)),
        }
    }

    fn decode(file: File) -> io::Result<Self> {
        let mut content = zstd::Decoder::new(file)?.take(MOST_BYTES);
        let mut part = || -> io::Result<Vec<u8>> {
            let mut length = [0; 8];
            content.read_exact(&mut length)?;
            let mut bytes = Vec::new();
            let read = content.by_ref().take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
            if read as u64 == u64::from_le_bytes(length) { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
        };
        let mut join: Self = serde_json::from_slice(&part()?)?;
        let devices = part()?;
        let log = part()?;
        // The checksum is compared when the end of the frame is read.
        io::copy(&mut content, &mut io::sink())?;
        join.replay = join.replay.map(|replay| JoinReplay { devices, log, ..replay });
        Ok(join)
    }

    /// Writes it to a new file.
    pub fn write(&self, path: &Path) -> Result<()> {
        let encode = || -> io::Result<()> {
            let mut encoder = zstd::Encoder::new(File::create(path)?, 0)?;
            encoder.include_checksum(true)?;
            let (devices, log) = self.replay.as_ref().map_or((&[][..], &[][..]), |it| (&it.devices, &it.log));
            for part in [&serde_json::to_vec(self)?, devices, log] {
                encoder.write_all(&(part.len() as u64).to_le_bytes())?;
                encoder.write_all(part)?;
            }
            encoder.finish().map(drop)
        };
        encode().map_err(on("write", path))
    }
}
