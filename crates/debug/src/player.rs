//! One QEMU that replays one interval under its gdb stub. It can only go forwards.

use crate::recording::Recording;
use serde_json::json;
use simuboost_memory::MemoryFile;
use simuboost_qemu::{GdbLink, Packet, ReplayLog, Role};
use simuboost_run::{Error, Mismatch, Result, on};
use simuboost_store::{CheckpointId, InstructionCount};
use simuboost_vm::{HostFiles, RestorePoint, Setup, Start, Vm};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
/// A replay that runs no instruction for this long has hung.
const STALL_LIMIT: Duration = Duration::from_secs(30);

/// Breakpoints and watchpoints, each as `TYPE,ADDRESS,KIND` of gdb's protocol.
pub(super) type Breakpoints = BTreeSet<String>;

/// Says whether the user wants the guest to stop.
pub(super) type StopCheck<'a> = &'a mut dyn FnMut() -> bool;

/// Why the guest stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// After a step, or at a breakpoint.
    Trap,
    /// At a watchpoint, named as in a stop reply: `watch:ADDRESS`.
    Watch(String),
    /// At the limit, or at the end of the interval.
    Limit,
}

pub(super) struct Player {
    vm: Vm,
    stub: GdbLink<UnixStream>,
    pub checkpoint: CheckpointId,
    /// The interval, in instructions since checkpoint 0.
    pub span: Range<u64>,
    pub now: u64,
    /// QEMU's own count at the start of the interval.
    first: u64,
    /// The counts at which the log has no event.
    quiet: Vec<Range<u64>>,
    /// Whether the log may go on after the interval, as that of a search for landmarks does.
    may_overrun: bool,
    points: Breakpoints,
    /// What has been read of RAM since the guest last moved, by the physical address of each piece.
    pieces: HashMap<u64, Vec<u8>>,
    pc_number: u8,
}

fn gone(_: std::io::Error) -> Error {
    simuboost_qemu::Error::Gone.into()
}

impl Player {
    /// An empty `span` needs no following checkpoint.
    pub(super) fn open(recording: &Recording, checkpoint: CheckpointId, span: Range<u64>) -> Result<Self> {
        let start = RestorePoint::open(&recording.store, checkpoint, recording.restore)?;
        let (devices, piece) = recording.replay_from(&start.checkpoint, span.end - span.start)?;
        let scratch = std::env::temp_dir();
        let mut log =
            ReplayLog::new(tempfile::tempfile().map_err(on("create a file in", &scratch))?, &recording.config.program)?;
        log.push(&piece)?;
        let memory = Arc::new(MemoryFile::new(recording.config.machine.memory_bytes)?);
        let (ours, stub) = UnixStream::pair().map_err(on("create a socket for", "QEMU's gdb stub"))?;
        let setup = Setup {
            start: Start::Checkpoint(&start.checkpoint),
            host_files: HostFiles::Recorded(&start.next),
            scratch_dir: &scratch,
            ram: &memory,
            log: &log.finish()?,
            role: Role::Debug { stub },
        };
        let vm = Vm::spawn(&recording.config, setup)?;
        let mut player = Self {
            vm,
            stub: GdbLink::new(ours),
            checkpoint,
            now: span.start,
            first: devices.log_position().instructions,
            quiet: piece.quiet_counts(span.start),
            may_overrun: !recording.run.is_exact(),
            span,
            points: Breakpoints::new(),
            pieces: HashMap::new(),
            pc_number: recording.config.machine.arch.code().pc_number,
        };
        player.explained(|player| {
            player.vm.load(memory, &start, devices.bytes(), |_| Ok(None))?;
            player.vm.qemu.activate_disk()?;
            // QEMU 7.2 serves single registers only to a gdb that has read their description.
            player.ask(b"qXfer:features:read:target.xml:0,1")
        })?;
        Ok(player)
    }

    fn explained<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).map_err(|error| self.vm.explain(error))
    }

    /// The stub's answer to a packet that does not run the guest.
    pub(super) fn ask(&mut self, packet: &[u8]) -> Result<Vec<u8>> {
        self.stub.send(packet).map_err(gone)?;
        let answer = self.stub.receive(STALL_LIMIT).map_err(gone)?;
        self.vm.check()?;
        match answer {
            Some(Packet::Data(answer)) => Ok(answer),
            _ => Err(simuboost_qemu::Error::Silent(STALL_LIMIT.as_secs()).into()),
        }
    }

    /// The address of the next instruction.
    pub(super) fn pc(&mut self) -> Result<u64> {
        let mut bytes = hex::decode(self.ask(format!("p{:x}", self.pc_number).as_bytes())?).unwrap_or_default();
        bytes.resize(size_of::<u64>(), 0);
        Ok(bytes.first_chunk().copied().map_or(0, u64::from_le_bytes))
    }

    /// The word at a physical address. It is read through QEMU, since RAM may be restored only as it is touched.
    pub(super) fn physical_word(&mut self, address: u64) -> Result<Option<u64>> {
        const PIECE_BYTES: u64 = 512;
        let start = address - address % PIECE_BYTES;
        if !self.pieces.contains_key(&start) {
            self.ask(b"Qqemu.PhyMemMode:1")?;
            let piece = self.ask(format!("m{start:x},{PIECE_BYTES:x}").as_bytes())?;
            self.ask(b"Qqemu.PhyMemMode:0")?;
            self.pieces.insert(start, hex::decode(piece).unwrap_or_default());
        }
        let rest = self.pieces[&start].get((address % PIECE_BYTES) as usize..);
        Ok(rest.and_then(|rest| rest.first_chunk().copied().map(u64::from_le_bytes)))
    }

    /// Says whether the stub took them all.
    pub(super) fn set_points(&mut self, points: &Breakpoints) -> Result<bool> {
        let before = std::mem::replace(&mut self.points, points.clone());
        let mut all = true;
        for (verb, changed) in [('z', before.difference(points)), ('Z', points.difference(&before))] {
            for point in changed {
                all &= self.ask(format!("{verb}{point}").as_bytes())? == b"OK";
            }
        }
        Ok(all)
    }

    /// At the end of the interval the machine has shut down, and must not be resumed.
    pub(super) fn ended(&self) -> bool {
        self.now >= self.span.end
    }

    /// The last count before `count` at which a run can safely be stopped. Where the log has an event, a stop races
    /// with an interrupt, or drops an idle guest's clock warp.
    pub(super) fn quiet_before(&self, count: u64) -> Option<u64> {
        let earlier = &self.quiet[..self.quiet.partition_point(|range| range.start < count)];
        earlier.last().map(|range| range.end.min(count) - 1)
    }

    /// The first such count from `count` on.
    pub(super) fn quiet_from(&self, count: u64) -> Option<u64> {
        self.quiet.get(self.quiet.partition_point(|range| range.end <= count)).map(|range| range.start.max(count))
    }

    /// Runs one instruction, or enters the handler of an interrupt or exception. Breakpoints do not stop it.
    pub(super) fn step(&mut self) -> Result<Stop> {
        self.explained(|player| player.resume(b"s", None, &mut || false))
    }

    /// Runs up to a breakpoint, a watchpoint or `limit`. After [`Error::Interrupted`], only `now` is of any use.
    pub(super) fn run(&mut self, limit: Option<u64>, should_stop: StopCheck<'_>) -> Result<Stop> {
        let end = self.may_overrun.then_some(self.span.end);
        let limit = limit.into_iter().chain(end).min();
        self.explained(|player| player.resume(b"c", limit, should_stop))
    }

    fn resume(&mut self, how: &[u8], limit: Option<u64>, should_stop: StopCheck<'_>) -> Result<Stop> {
        self.vm.qemu.qmp.call([match limit {
            Some(limit) => ("replay-break", json!({"icount": limit - self.span.start + self.first})),
            None => ("replay-delete-break", json!({})),
        }])?;
        self.pieces.clear();
        self.stub.send(how).map_err(gone)?;
        let mut moved = Instant::now();
        loop {
            let reply = self.stub.receive(POLL).map_err(gone)?;
            let before = self.now;
            let [position] = self.vm.qemu.qmp.call([("query-replay", json!({}))])?;
            self.now = position["icount"].as_u64().unwrap_or(0).saturating_sub(self.first) + self.span.start;
            while self.vm.qemu.qmp.poll(Duration::ZERO)?.is_some() {}
            self.vm.check()?;
            if self.now != before {
                moved = Instant::now();
            }
            match reply {
                Some(Packet::Data(reply)) => return self.stop(&String::from_utf8_lossy(&reply)),
                _ if should_stop() => return Err(Error::Interrupted),
                _ if moved.elapsed() > STALL_LIMIT => {
                    return Err(
                        Mismatch::HungUnderGdb { interval: self.checkpoint, at: InstructionCount(self.now) }.into()
                    );
                }
                _ => {}
            }
        }
    }

    fn stop(&self, reply: &str) -> Result<Stop> {
        let watch = reply.split(';').find(|part| part.contains("watch:"));
        match (reply.get(..3), watch) {
            (Some("T05"), Some(watch)) => Ok(Stop::Watch(watch.into())),
            (Some("T05"), None) => Ok(Stop::Trap),
            (Some("T02"), _) => Ok(Stop::Limit),
            _ if self.ended() => Ok(Stop::Limit),
            _ => Err(Mismatch::EndedUnderGdb { interval: self.checkpoint, at: InstructionCount(self.now) }.into()),
        }
    }
}
