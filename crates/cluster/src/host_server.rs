//! The coordinator's end of the connections to the hosts of a group.
//!
//! A host reads the run as a simulating node does. Three more connections carry the group's messages: one to the
//! host, and one from it for each [`Lane`].

use crate::file_server::FileServer;
use crate::net::Channel;
use crate::protocol::{Hello, Lane, Placement, Request, heartbeat, json_reply, send_reply};
use crate::threads::lock;
use simuboost_engine::{Message, MessageSink, StandaloneWorker, Task};
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

/// Beyond this, frames for a host whose link does not keep up are dropped, as a switch would drop them.
const MAX_QUEUED_BYTES: usize = 64 << 20;

/// One Slurm job, and the machines that it runs.
pub(crate) struct HostJob {
    pub job: String,
    tasks: Vec<Task>,
    /// The first start of the job that has called. A second one would run the machines twice.
    host: OnceLock<Hello>,
    /// The messages for the host. `None` ends the connection.
    sender: Sender<Option<Vec<u8>>>,
    receiver: Mutex<Receiver<Option<Vec<u8>>>>,
    queued_bytes: AtomicUsize,
}

impl HostJob {
    pub fn new(job: String, tasks: Vec<Task>) -> Self {
        let (sender, receiver) = channel();
        Self { job, tasks, host: OnceLock::new(), sender, receiver: Mutex::new(receiver), queued_bytes: 0.into() }
    }

    pub fn host_name(&self) -> Option<&str> {
        self.host.get().map(|hello| hello.name.as_str())
    }

    pub fn machine_names(&self) -> String {
        self.tasks.iter().map(Task::name).collect::<Vec<_>>().join(", ")
    }

    fn runs(&self, machine: usize) -> bool {
        self.tasks.iter().any(|task| task.machine() == machine)
    }

    fn enqueue(&self, message: Option<Vec<u8>>) {
        self.queued_bytes.fetch_add(message.as_ref().map_or(0, Vec::len), Relaxed);
        self.sender.send(message).expect("the job owns the receiver too");
    }
}

pub(crate) struct HostServer {
    pub jobs: Vec<HostJob>,
    pub file_server: FileServer,
    /// Hands a message to the coordinator.
    pub deliver: MessageSink,
    pub timeout: Duration,
    pub cache_bytes: u64,
    /// The first reason why the group cannot go on.
    pub failure: OnceLock<String>,
}

impl HostServer {
    pub fn job_of(&self, machine: usize) -> Option<&HostJob> {
        self.jobs.iter().find(|job| job.runs(machine))
    }

    pub fn send(&self, message: &Message) {
        let Some(job) = self.job_of(message.machine()) else { return };
        if !message.is_traffic() || job.queued_bytes.load(Relaxed) < MAX_QUEUED_BYTES {
            job.enqueue(Some(message.encode()));
        }
    }

    /// Tells the hosts that the group has ended.
    pub fn close(&self) {
        self.jobs.iter().for_each(|job| job.enqueue(None));
    }

    /// Serves one connection to its end. If it carried only requests, the host repeats them on another.
    pub fn serve(&self, mut channel: Channel) -> io::Result<()> {
        let hello: Hello = channel.receive_json()?;
        let job = self.jobs.iter().find(|job| job.job == hello.job);
        let Some(job) = job.filter(|job| job.host.get_or_init(|| hello.clone()).id == hello.id) else {
            return send_reply(&mut channel, Err(io::Error::other("these machines have run elsewhere")));
        };
        let fail = |what: String| {
            self.failure.get_or_init(|| format!("host {}, with {}, {what}", hello.name, job.machine_names()));
        };
        let lost = |error: &io::Error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => fail(format!("has been silent for {:?}", self.timeout)),
            _ => fail("is gone".into()),
        };
        loop {
            let reply = match channel.receive_json()? {
                Request::MessagesToHost => return self.send_messages(job, &mut channel).inspect_err(lost),
                Request::MessagesFromHost(lane) => {
                    return self.receive_messages(job, &mut channel, lane).inspect_err(lost);
                }
                Request::Placement => json_reply(Placement {
                    build: StandaloneWorker::build(),
                    tasks: job.tasks.clone(),
                    cache_bytes: self.cache_bytes,
                }),
                Request::Refuse(reason) => {
                    fail(format!("is refused: {reason}"));
                    json_reply(())
                }
                other => self.file_server.answer(other),
            };
            send_reply(&mut channel, reply)?;
        }
    }

    fn send_messages(&self, job: &HostJob, channel: &mut Channel) -> io::Result<()> {
        channel.set_timeout(Some(self.timeout))?;
        let receiver = lock(&job.receiver);
        loop {
            let bytes = match receiver.recv_timeout(heartbeat(self.timeout)) {
                Ok(Some(bytes)) => bytes,
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Ok(None) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            job.queued_bytes.fetch_sub(bytes.len(), Relaxed);
            channel.send(&bytes)?;
        }
    }

    fn receive_messages(&self, job: &HostJob, channel: &mut Channel, lane: Lane) -> io::Result<()> {
        // Only the urgent lane carries heartbeats.
        channel.set_timeout((lane == Lane::Urgent).then_some(self.timeout))?;
        loop {
            let bytes = channel.receive()?;
            if bytes.is_empty() {
                continue;
            }
            let message = lane.decode(&bytes)?;
            if job.runs(message.machine()) {
                (self.deliver)(message);
            }
        }
    }
}
