//! Gives a run's log of events to those who read it, and makes the log first if the run has none.

use crate::{Analyses, Context, DebugOptions, Error, Focus, Result, Run, SimulateOptions, Simulation, simulate};
use simuboost_analysis::events::{self, Event};
use simuboost_debug::Followed;
use simuboost_model::results::{EventsResult, get};
use std::path::{Path, PathBuf};

const KEY: &str = "events";

/// The events of a run.
pub struct EventLog(PathBuf);

impl EventLog {
    /// The log in a directory of merged results, if that has one.
    pub fn in_results(dir: &Path) -> Option<Self> {
        dir.join(events::FILE).is_file().then(|| Self(dir.into()))
    }

    /// That of the newest simulation of the whole run that has one. If there is none, the run is simulated now.
    pub fn of(run: &Run, qemu: Option<&Path>, context: &Context) -> Result<Self> {
        run.require_one_machine()?;
        run.check_results()?;
        for (dir, simulation) in run.simulations() {
            if simulation.results.contains_key(KEY) && run.is_whole(&simulation)? {
                return Self::of_simulation(dir, &simulation);
            }
        }
        context.note("the run is simulated once with --analysis events first");
        let mut options = SimulateOptions::new(Analyses::parse(&[KEY.into()])?);
        options.jobs = SimulateOptions::default_jobs(run.description.machine.memory_bytes);
        options.qemu = qemu.map(Into::into);
        let simulation = simulate(run, &options, context)?;
        match simulation.intervals.iter().find_map(|interval| interval.error.as_ref()) {
            _ if simulation.complete => Self::of_simulation(simulation.output_dir.clone().into(), &simulation),
            Some(error) if !simulation.interrupted => Err(Error::NoEvents(format!("its simulation failed: {error}"))),
            _ => Err(Error::Interrupted),
        }
    }

    fn of_simulation(dir: PathBuf, simulation: &Simulation) -> Result<Self> {
        let unavailable = get::<EventsResult>(&simulation.results, KEY).and_then(|result| result.unavailable);
        unavailable.map_or(Ok(Self(dir)), |reason| Err(Error::NoEvents(reason)))
    }

    /// The events, in the order of their instructions.
    pub fn read(&self) -> Result<impl Iterator<Item = Result<Event>> + use<>> {
        Ok(events::read(&self.0)?.map(|event| Ok(event?)))
    }
}

/// The process that gdb is to follow. A user who has named none gets the whole machine rather than an error.
pub(crate) fn process_to_follow(run: &Run, options: &DebugOptions, context: &Context) -> Result<Option<Followed>> {
    let events = || EventLog::of(run, options.qemu.as_deref(), context)?.read();
    match &options.focus {
        Focus::Process(_) if !run.is_exact() => Err(Error::Usage("--process needs a recording in exact mode".into())),
        Focus::Process(choice) => {
            let missing =
                || Error::Usage(format!("no process {choice:?} ran; `simuboost events --kind process` lists them"));
            Followed::chosen(events()?, choice)?.ok_or_else(missing).map(Some)
        }
        Focus::Command if run.is_exact() && run.description.runs_command => {
            let reason = match events().and_then(|events| Followed::of_command(events, &run.description.workload)) {
                Ok(Some(followed)) if !followed.is_shell() => return Ok(Some(followed)),
                Ok(Some(_)) => "the command is a shell, so choose one of its programs with --process".into(),
                Ok(None) => "the command started before the run's first checkpoint".into(),
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(error) => error.to_string(),
            };
            context.note(format!("gdb gets the whole machine: {reason}"));
            Ok(None)
        }
        _ => Ok(None),
    }
}
