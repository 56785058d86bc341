//! Turns what the intervals have seen into the log.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use simuboost_linux::{Call, Execution, Happening, KernelEvent, Process, Thread, signatures};

use super::files::FileEvents;
use super::lives::Summary;
use super::log::{FILE, LogWriter, Slot, read_lines};
use super::{EXTENSION, Event, EventKind, NO_KERNEL_FILE};
use crate::results::EventsResult;
use crate::{Error, GuestImage, Merge, Place};

/// A call that has not returned yet.
struct OpenCall {
    slot: Slot,
    event: Event,
    call: Call,
}

pub(super) struct Joiner {
    log: LogWriter,
    /// The living threads, by their ids.
    threads: FxHashMap<u64, Thread>,
    /// By the ids of their threads.
    open_calls: FxHashMap<u64, OpenCall>,
    files: FileEvents,
    summary: Summary,
    /// Why the latest interval had no kernel, if none so far has had one.
    unavailable: Option<String>,
    /// The instruction of the latest event.
    latest: u64,
    /// What is added to the instructions of the current interval.
    offset: u64,
}

impl Joiner {
    pub fn new(place: &Place) -> Result<Self, Error> {
        Ok(Self {
            log: LogWriter::create(&place.dir)?,
            threads: FxHashMap::default(),
            open_calls: FxHashMap::default(),
            files: FileEvents::default(),
            summary: Summary::default(),
            unavailable: None,
            latest: 0,
            offset: 0,
        })
    }

    fn take(&mut self, seen: KernelEvent) -> Result<(), Error> {
        let KernelEvent { instruction, tid, is_hidden, what, .. } = seen;
        // Each interval of a fast recording counts from zero.
        if instruction.saturating_add(self.offset) < self.latest {
            self.offset = self.latest - instruction;
        }
        self.latest = instruction.saturating_add(self.offset);
        let now = self.latest;
        let new = |thread: &Thread, name| Event::new(now, thread, EventKind::Process, name);
        let running = |threads: &FxHashMap<u64, Thread>| threads.get(&tid).cloned().unwrap_or_else(Thread::idle);
        let event = match what {
            Happening::Running(thread) => return Ok(_ = self.threads.insert(thread.tid, thread)),
            Happening::Continuing(thread) => return Ok(_ = self.threads.entry(thread.tid).or_insert(thread)),
            Happening::Executed(execution) => {
                let Execution { thread, parent, arguments, auxiliary_vector } = *execution;
                let event = Event {
                    arguments: arguments.into_iter().map(Into::into).collect(),
                    path: Some(thread.process.program.clone()),
                    parent: Some(parent),
                    auxiliary_vector,
                    ..new(&thread, "exec")
                };
                self.threads.insert(thread.tid, thread);
                event
            }
            _ if is_hidden => return Ok(()),
            Happening::Created(thread) if thread.process.program == Process::KERNEL => return Ok(()),
            Happening::Created(thread) if thread.tid != thread.process.key.pid => new(&thread, "thread"),
            Happening::Created(thread) => {
                Event { parent: Some(running(&self.threads).process.key.pid), ..new(&thread, "start") }
            }
            Happening::Called(call) => {
                self.close_call(tid, None, None)?;
                let event = Event::new(now, &running(&self.threads), EventKind::Syscall, &call.name);
                self.open_calls.insert(tid, OpenCall { slot: self.log.reserve(), event, call });
                return Ok(());
            }
            Happening::Returned { result, call } => return self.close_call(tid, result, call),
            Happening::Crashed { signal, pc, address } => {
                Event { signal: Some(signal), pc: Some(pc), address, ..new(&running(&self.threads), "signal") }
            }
            Happening::Exited { status } => {
                self.close_call(tid, None, None)?;
                let Some(status) = status else { return Ok(()) };
                let signal = Some(status & 0x7f).filter(|&signal| signal != 0);
                let result = signal.is_none().then_some((status >> 8 & 0xff).cast_signed());
                let event = Event { signal, result, ..new(&running(&self.threads), "exit") };
                self.files.forget(event.pid);
                event
            }
        };
        let slot = self.log.reserve();
        self.put(slot, if is_hidden { Vec::new() } else { vec![event] })
    }

    /// Ends the call that a thread is in, if it is in one.
    fn close_call(&mut self, tid: u64, result: Option<i64>, returned: Option<Call>) -> Result<(), Error> {
        let Some(OpenCall { slot, mut event, mut call }) = self.open_calls.remove(&tid) else { return Ok(()) };
        returned.into_iter().for_each(|returned| call.complete(returned));
        event.result = result;
        event.error = result
            .filter(|&result| result < 0)
            .and_then(|it| signatures::error_name(it.checked_neg()?))
            .map(Into::into);
        event.arguments = std::mem::take(&mut call.arguments);
        event.path = call.paths.first().cloned();
        event.new_path = call.paths.get(1).cloned();
        let of_file = self.files.of(&event, &call);
        self.put(slot, [event].into_iter().chain(of_file).collect())
    }

    fn put(&mut self, slot: Slot, events: Vec<Event>) -> Result<(), Error> {
        events.iter().for_each(|event| self.summary.add(event));
        self.log.fill(slot, events)
    }

    fn counts(&self) -> [u64; 3] {
        let EventsResult { process_events, syscall_events, file_events, .. } = self.summary.result;
        [process_events, syscall_events, file_events]
    }
}

impl Merge for Joiner {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let before = self.counts();
        read_lines(interval.file(EXTENSION))?.try_for_each(|seen| self.take(seen?))?;
        let reason = std::fs::read_to_string(interval.dir.join(NO_KERNEL_FILE)).ok();
        self.unavailable = reason.filter(|_| self.threads.is_empty());
        let [process_events, syscall_events, file_events] = [0, 1, 2].map(|kind| self.counts()[kind] - before[kind]);
        Ok(json!(EventsResult { process_events, syscall_events, file_events, ..EventsResult::default() }))
    }

    fn finish(mut self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        let mut unfinished: Vec<_> = self.open_calls.keys().copied().collect();
        unfinished.sort_unstable();
        unfinished.into_iter().try_for_each(|tid| self.close_call(tid, None, None))?;
        self.log.finish()?;
        Ok(json!(EventsResult { file: Some(FILE.into()), unavailable: self.unavailable, ..self.summary.result }))
    }
}
