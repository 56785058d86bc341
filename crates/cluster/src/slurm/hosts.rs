//! The hosts of a group as Slurm jobs. A job that ends is not replaced, because its machines have ended with it.

use super::job_directory::JobDirectory;
use super::{Slurm, commands};
use crate::error::fatal;
use crate::file_server::{FileServer, Readers};
use crate::host_server::{HostJob, HostServer};
use crate::key_file::{KeyFile, Role};
use crate::net::{Key, Listener};
use simuboost_engine::{Context, Error, Hosts, Link, Message, MessageSink, Run, Task};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Slurm is asked about the jobs that have not called yet: often at first, and then ever more seldom.
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Hosts for Slurm {
    fn engage(
        &self,
        run: &Run,
        tasks: Vec<Task>,
        sink: MessageSink,
        context: &Context,
    ) -> Result<Box<dyn Link>, Error> {
        let machines = u32::try_from(tasks.len()).unwrap_or(u32::MAX);
        let hosts = self.slurm.nodes.unwrap_or(self.partition.nodes.min(machines));
        if hosts > machines {
            return Err(Error::Usage(format!("--nodes {hosts} is more than the group's {machines} machines")));
        }
        Ok(Box::new(self.submit_hosts(run, &tasks, hosts as usize, sink, context).map_err(fatal)?))
    }
}

impl Slurm {
    fn submit_hosts(
        &self,
        run: &Run,
        tasks: &[Task],
        hosts: usize,
        deliver: MessageSink,
        context: &Context,
    ) -> io::Result<SlurmHosts> {
        let options = &self.cluster;
        let store = options.source.as_ref().map(|location| location.access()).transpose()?;
        let file_server = FileServer::new(run, store.as_ref(), Readers::OfThisServer, &[])?;
        if let Some(checkpoint) = tasks[0].checkpoint() {
            file_server.extend_catalog(checkpoint, None)?;
        }
        let job_dir = JobDirectory::create(&self.slurm, context)?;
        let key = Key::random();
        let listener = Listener::bind(options.address, options.port, key.clone())?;
        let timeout = options.node_timeout;
        KeyFile { key, addresses: listener.addresses()?, timeout, role: Role::GroupHost }.write(&job_dir.key_file())?;
        let mut jobs = Vec::new();
        for host in 0..hosts {
            let tasks: Vec<_> = tasks.iter().skip(host).step_by(hosts).cloned().collect();
            let size = self.partition.host_size(tasks.iter().map(Task::demand), options.cache_bytes);
            jobs.push(HostJob::new(job_dir.submit(size)?, tasks));
        }
        let ids: Vec<_> = jobs.iter().map(|job| job.job.as_str()).collect();
        context.note(format!("submitted {hosts} hosts to Slurm as {}: job {}", job_dir.name, ids.join(", ")));
        let cache_bytes = options.cache_bytes;
        let server = HostServer { jobs, file_server, deliver, timeout, cache_bytes, failure: OnceLock::new() };
        let shared = Arc::new(Shared { server, job_dir, ending: AtomicBool::new(false), context: context.clone() });
        let for_thread = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("listener".into()).spawn(move || for_thread.serve(listener))?;
        Ok(SlurmHosts { shared, thread: Some(thread) })
    }
}

/// Dropping it drops the job directory, which cancels the jobs.
struct SlurmHosts {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// What [`SlurmHosts`] shares with its thread.
struct Shared {
    server: HostServer,
    job_dir: JobDirectory,
    ending: AtomicBool,
    context: Context,
}

impl Shared {
    fn serve(&self, listener: Listener) {
        let began = Instant::now();
        let mut asked = began;
        let go_on = |_: &Listener| {
            if asked.elapsed() > (began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) {
                self.check_missing_hosts();
                asked = Instant::now();
            }
            !self.ending.load(Relaxed)
        };
        // The server keeps each error that matters as the group's failure.
        listener.serve(|channel| _ = self.server.serve(channel), go_on);
    }

    /// Says why a job that has not called is waiting, and fails the group if it never will call.
    fn check_missing_hosts(&self) {
        let missing: Vec<_> = self.server.jobs.iter().filter(|job| job.host_name().is_none()).collect();
        let Some(Ok(states)) = (!missing.is_empty()).then(|| commands::states(&self.job_dir.name)) else { return };
        for job in missing {
            let id = &job.job;
            let state = states.of(id);
            if let Some(waiting) = state.describe_wait(id) {
                self.context.note(waiting);
            } else if state.has_ended() {
                let machines = job.machine_names();
                let detail = self.job_dir.explain_end(id, &state);
                self.server
                    .failure
                    .get_or_init(|| format!("job {id}, for {machines}, has ended ({}){detail}", state.name));
            }
        }
    }
}

impl Link for SlurmHosts {
    fn send(&self, message: Message) {
        self.shared.server.send(&message);
    }

    fn check(&self) -> Result<(), Error> {
        self.shared.server.failure.get().map_or(Ok(()), |failure| Err(fatal(io::Error::other(failure.clone()))))
    }

    fn host_of(&self, machine: usize) -> Option<String> {
        self.shared.server.job_of(machine)?.host_name().map(Into::into)
    }
}

impl Drop for SlurmHosts {
    fn drop(&mut self) {
        self.shared.server.close();
        self.shared.ending.store(true, Relaxed);
        // A thread that panicked has said so already.
        let _ = self.thread.take().map(JoinHandle::join);
        commands::wait_for_exits(&self.shared.job_dir.name);
    }
}
