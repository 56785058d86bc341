//! What a recorder does with the requests of [`control`](crate::control).

use crate::control::{Checkpointing, Client, ControlSocket, RecorderStatus, Request};
use simuboost_run::{Context, Result, check_name};
use simuboost_store::CheckpointId;
use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::time::Instant;

/// The requests that wait for a checkpoint, and what `control` has made of the recording.
pub(crate) struct Requests {
    socket: Option<ControlSocket>,
    pub checkpointing: Checkpointing,
    /// The clients that wait for a checkpoint of their own, each with the name for it.
    queue: VecDeque<(Option<String>, Client)>,
    /// Whether the checkpoint being written is for the first of them.
    serving: bool,
    /// The clients that wait for the last checkpoint.
    awaiting_end: Vec<Client>,
    names: HashSet<String>,
    newest: Option<CheckpointId>,
    /// When the workload started, which is just after the first cut.
    pub began: Option<Instant>,
}

impl Requests {
    pub(crate) fn open(dir: &Path, checkpointing: Checkpointing, context: &Context) -> Self {
        let socket = ControlSocket::open(dir)
            .inspect_err(|error| context.note(format!("`simuboost control` cannot reach this recording: {error}")));
        Self {
            socket: socket.ok(),
            checkpointing,
            queue: VecDeque::new(),
            serving: false,
            awaiting_end: Vec::new(),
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

    /// Takes a request, if there is one. `screenshot` gives the screen, or the reason why there is none.
    pub(crate) fn serve(&mut self, screenshot: impl FnOnce() -> Result<Result<Vec<u8>, String>>) -> Result<()> {
        match self.socket.as_ref().and_then(ControlSocket::next) {
            Some((Request::Screenshot, client)) => {
                client.answer(&screenshot()?.map(|screen| RecorderStatus { screen, ..self.status() }));
            }
            Some((request, client)) => self.take(request, client),
            None => {}
        }
        Ok(())
    }

    fn take(&mut self, request: Request, client: Client) {
        use Checkpointing::{Started, Stopped, Waiting};
        let (name, afterwards) = match (request, self.checkpointing) {
            (Request::End, _) => return self.awaiting_end.push(client),
            (Request::Start, Waiting | Stopped) => (None, Started),
            (Request::Stop, Started) => (None, Stopped),
            (Request::Checkpoint(name), Waiting) => (name, Stopped),
            (Request::Checkpoint(name), now) => (name, now),
            _ => return client.answer(&Ok(self.status())),
        };
        if let Some(Err(refusal)) = name.as_deref().map(|name| self.reserve(name)) {
            return client.answer(&Err(refusal));
        }
        self.checkpointing = afterwards;
        self.queue.push_back((name, client));
    }

    fn reserve(&mut self, name: &str) -> Result<(), String> {
        check_name(name)?;
        if self.names.insert(name.into()) {
            Ok(())
        } else {
            Err(format!("the run already has a checkpoint named {name:?}"))
        }
    }

    pub(crate) fn wants_checkpoint(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(crate) fn wants_end(&self) -> bool {
        !self.awaiting_end.is_empty()
    }

    /// Gives the cut that is being made to whoever has waited longest, and returns its name.
    pub(crate) fn claim(&mut self) -> Option<String> {
        self.serving = self.wants_checkpoint();
        self.queue.front()?.0.clone()
    }

    /// Answers the client whose checkpoint is now durable, if it was one's.
    pub(crate) fn stored(&mut self, id: CheckpointId) {
        self.newest = Some(id);
        if std::mem::take(&mut self.serving)
            && let Some((_, client)) = self.queue.pop_front()
        {
            client.answer(&Ok(self.status()));
        }
    }

    /// Answers those that waited for the last checkpoint, and takes no more requests.
    pub(crate) fn close(&mut self) {
        self.socket = None;
        self.checkpointing = Checkpointing::Ended;
        self.queue.clear();
        for client in std::mem::take(&mut self.awaiting_end) {
            client.answer(&Ok(self.status()));
        }
    }
}
