//! What a recorder does with the requests of [`control`](super::control).

use super::control::{Caller, Checkpointing, Desk, RecorderStatus, Request};
use simuboost_qemu::Qemu;
use simuboost_run::{Context, check_name};
use simuboost_store::CheckpointId;
use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::time::Instant;

pub(super) struct Requests {
    desk: Option<Desk>,
    pub checkpointing: Checkpointing,
    /// Those who wait for a checkpoint of their own, with its name.
    queue: VecDeque<(Option<String>, Caller)>,
    /// Whether the checkpoint being written is for the first of them.
    serving: bool,
    /// Those who wait for the last checkpoint.
    enders: Vec<Caller>,
    names: HashSet<String>,
    newest: Option<CheckpointId>,
    /// When the workload started, which is just after the first cut.
    pub began: Option<Instant>,
}

impl Requests {
    pub(super) fn open(dir: &Path, checkpointing: Checkpointing, context: &Context) -> Self {
        let desk = Desk::open(dir)
            .inspect_err(|error| context.note(format!("`simuboost control` cannot reach this recording: {error}")));
        Self {
            desk: desk.ok(),
            checkpointing,
            queue: VecDeque::new(),
            serving: false,
            enders: Vec::new(),
            names: HashSet::new(),
            newest: None,
            began: None,
        }
    }

    fn status(&self) -> RecorderStatus {
        RecorderStatus {
            checkpointing: self.checkpointing,
            checkpoint: self.newest,
            seconds: self.began.map_or(0.0, |began| began.elapsed().as_secs_f64()),
            pid: std::process::id(),
            screen: Vec::new(),
        }
    }

    /// Takes a request, if there is one. A group has no one `qemu`.
    pub(super) fn serve(&mut self, qemu: Option<&mut Qemu>) {
        use Checkpointing::{Started, Stopped, Waiting};
        let Some((request, caller)) = self.desk.as_ref().and_then(Desk::next) else { return };
        let (name, afterwards) = match (request, self.checkpointing) {
            (Request::End, _) => return self.enders.push(caller),
            (Request::Screenshot, _) => {
                let screen = qemu
                    .ok_or_else(|| "a group has no screen".into())
                    .and_then(|qemu| qemu.screenshot().map_err(|error| format!("a screenshot needs --vga: {error}")));
                return caller.answer(&screen.map(|screen| RecorderStatus { screen, ..self.status() }));
            }
            (Request::Start, Waiting | Stopped) => (None, Started),
            (Request::Stop, Started) => (None, Stopped),
            (Request::Checkpoint(name), Waiting) => (name, Stopped),
            (Request::Checkpoint(name), now) => (name, now),
            _ => return caller.answer(&Ok(self.status())),
        };
        if let Some(Err(refusal)) = name.as_deref().map(|name| self.reserve(name)) {
            return caller.answer(&Err(refusal));
        }
        self.checkpointing = afterwards;
        self.queue.push_back((name, caller));
    }

    fn reserve(&mut self, name: &str) -> Result<(), String> {
        check_name(name)?;
        if self.names.insert(name.into()) {
            Ok(())
        } else {
            Err(format!("the run already has a checkpoint named {name:?}"))
        }
    }

    pub(super) fn wants_checkpoint(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn wants_end(&self) -> bool {
        !self.enders.is_empty()
    }

    /// Gives the cut that is being made to whoever has waited longest, and returns its name.
    pub(super) fn claim(&mut self) -> Option<String> {
        self.serving = self.wants_checkpoint();
        self.queue.front()?.0.clone()
    }

    /// That cut is now durable.
    pub(super) fn stored(&mut self, id: CheckpointId) {
        self.newest = Some(id);
        if std::mem::take(&mut self.serving)
            && let Some((_, caller)) = self.queue.pop_front()
        {
            caller.answer(&Ok(self.status()));
        }
    }

    /// The last checkpoint is durable.
    pub(super) fn close(&mut self) {
        (self.desk, self.checkpointing) = (None, Checkpointing::Ended);
        self.queue.clear();
        for caller in std::mem::take(&mut self.enders) {
            caller.answer(&Ok(self.status()));
        }
    }
}
