//! Slurm places the hosts of a group. A job that ends is not replaced, since its machines have ended with it.

use super::desk::Desk;
use super::{Slurm, commands, watch};
use crate::fatal;
use crate::hosts::{Hub, Share};
use crate::net::{Door, Key};
use crate::producer::Stock;
use crate::ticket::Ticket;
use simuboost_engine::{Context, Error, Hosts, Letter, Link, Post, Run, Task};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How often Slurm is asked about jobs that have not called yet, at first and at last.
const ASKING: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(60)];

impl Hosts for Slurm {
    fn engage(&self, run: &Run, tasks: Vec<Task>, post: Post, context: &Context) -> Result<Box<dyn Link>, Error> {
        let machines = u32::try_from(tasks.len()).unwrap_or(u32::MAX);
        let hosts = self.slurm.nodes.unwrap_or(self.partition.nodes.min(machines));
        if hosts > machines {
            return Err(Error::Usage(format!("--nodes {hosts} is more than the group's {machines} machines")));
        }
        Ok(Box::new(self.submit_hosts(run, &tasks, hosts as usize, post, context).map_err(fatal)?))
    }
}

impl Slurm {
    fn submit_hosts(
        &self,
        run: &Run,
        tasks: &[Task],
        hosts: usize,
        post: Post,
        context: &Context,
    ) -> io::Result<Engaged> {
        let (options, key) = (&self.cluster, Key::random());
        let stock = Stock::new(run, options.source.as_ref().map(|at| at.access()).transpose()?.as_ref(), false, &[])?;
        tasks[0].checkpoint().map_or(Ok(()), |id| stock.cover(id.0, None))?;
        let desk = Arc::new(Desk::create(self.slurm.shared_dir.as_deref())?);
        let door = Door::open(options.address, options.port, key.clone())?;
        let (addresses, timeout) = (door.addresses()?, options.node_timeout);
        Ticket { key, addresses, timeout, runs_machines: true }.write(&desk.ticket())?;
        let submit = |host| {
            let tasks: Vec<_> = tasks.iter().skip(host).step_by(hosts).cloned().collect();
            let shape = self.partition.host_shape(tasks.iter().map(Task::demand), options.cache_bytes);
            Ok(Share::new(commands::submit(&self.slurm, shape, &desk.name, &desk.ticket(), desk.path())?, tasks))
        };
        let shares = (0..hosts).map(submit).collect::<io::Result<Vec<_>>>()?;
        let jobs: Vec<_> = shares.iter().map(|share| share.job.as_str()).collect();
        context.note(format!("submitted {hosts} hosts to Slurm as {}: job {}", desk.name, jobs.join(", ")));
        let (cache_bytes, failure) = (options.cache_bytes, OnceLock::new());
        let (hub, ending) = (Arc::new(Hub { shares, stock, post, timeout, cache_bytes, failure }), Arc::default());
        let porter = Porter {
            hub: Arc::clone(&hub),
            desk: Arc::clone(&desk),
            ending: Arc::clone(&ending),
            context: context.clone(),
        };
        let thread = Some(std::thread::Builder::new().name("door".into()).spawn(move || porter.admit(door))?);
        Ok(Engaged { hub, desk, ending, thread })
    }
}

struct Porter {
    hub: Arc<Hub>,
    desk: Arc<Desk>,
    ending: Arc<AtomicBool>,
    context: Context,
}

impl Porter {
    fn admit(&self, door: Door) {
        let (began, mut asked) = (Instant::now(), Instant::now());
        std::thread::scope(|scope| {
            // It closes the connections, and so ends their threads, before the scope waits for those.
            let mut door = door;
            while !self.ending.load(Relaxed) {
                for channel in door.admit() {
                    let thread = std::thread::Builder::new().name("host".into());
                    let _the_host_calls_again = thread.spawn_scoped(scope, move || self.hub.converse(channel));
                }
                if asked.elapsed() > (began.elapsed() / 4).clamp(ASKING[0], ASKING[1]) {
                    self.look_for_absentees();
                    asked = Instant::now();
                }
            }
        });
    }

    fn look_for_absentees(&self) {
        let absent: Vec<_> = self.hub.shares.iter().filter(|share| share.host().is_none()).collect();
        let Some(Ok(states)) = (!absent.is_empty()).then(|| commands::states(&self.desk.name)) else { return };
        for share @ Share { job, .. } in absent {
            match states.get(job).map(|(state, reason)| (state.as_str(), reason)) {
                Some(("PENDING", reason)) => {
                    self.context.note(format!("waiting for Slurm, where job {job} is pending ({reason})"))
                }
                Some((state, _)) if !watch::ENDED.contains(&state) => {}
                ended => {
                    let (state, machines) = (ended.map_or("forgotten", |(state, _)| state), share.machines());
                    let detail = watch::last_words(&self.desk, job, state);
                    self.hub.failure.get_or_init(|| format!("job {job}, for {machines}, has ended ({state}){detail}"));
                }
            }
        }
    }
}

/// Dropping the desk cancels the jobs.
struct Engaged {
    hub: Arc<Hub>,
    desk: Arc<Desk>,
    ending: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Link for Engaged {
    fn send(&self, letter: Letter) {
        self.hub.send(&letter);
    }

    fn check(&self) -> Result<(), Error> {
        self.hub.failure.get().map_or(Ok(()), |failure| Err(fatal(failure)))
    }

    fn host_of(&self, machine: usize) -> Option<String> {
        self.hub.share_of(machine)?.host().map(Into::into)
    }
}

impl Drop for Engaged {
    fn drop(&mut self) {
        self.hub.close();
        self.ending.store(true, Relaxed);
        let _a_panic_has_been_printed = self.thread.take().map(JoinHandle::join);
        watch::await_exits(&self.desk.name);
    }
}
