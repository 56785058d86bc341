//! A group's machines are simulated side by side, each from its own log, and share the workers.

use super::MachineResults;
use super::{IntervalReport, SimulateOptions, Simulation};
use simuboost_run::{Error, Result, Run};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Instant;

/// Lets so many replays run at a time.
pub(crate) struct Gate {
    free: Mutex<u32>,
    freed: Condvar,
}

pub(super) struct Pass<'a>(&'a Gate);

impl Gate {
    pub(super) fn enter(&self) -> Pass<'_> {
        let free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        *self.freed.wait_while(free, |free| *free == 0).unwrap_or_else(PoisonError::into_inner) -= 1;
        Pass(self)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.0.freed.notify_one();
    }
}

impl SimulateOptions {
    /// The options for each of so many machines.
    ///
    /// A worker keeps its machine's RAM, so each machine gets only twice its share of them. That lets a busy machine
    /// use what an idle one leaves.
    pub fn shared_by(&self, machines: usize) -> Self {
        let machines = u32::try_from(machines).unwrap_or(u32::MAX);
        if self.site.is_some() {
            return Self { jobs: self.jobs.div_ceil(machines), ..self.clone() };
        }
        let gate = Some(Arc::new(Gate { free: Mutex::new(self.jobs), freed: Condvar::new() }));
        Self { jobs: (2 * self.jobs).div_ceil(machines).min(self.jobs), gate, ..self.clone() }
    }
}

/// Joins the simulations of a run's machines. That of a lone machine stays as it is.
pub fn join(run: &Run, jobs: u32, began: Instant, mut parts: Vec<Result<Simulation>>) -> Result<Simulation> {
    if !run.is_group() {
        return parts.remove(0);
    }
    let names = run.contents.machines.iter().map(|description| description.name());
    let name_in = |name: &str, error| match error {
        Error::Usage(_) | Error::Interrupted => error,
        other => Error::Run(format!("machine {name}: {other}")),
    };
    let parts = names.zip(parts).map(|(name, part)| Ok((name, part.map_err(|error| name_in(name, error))?)));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let all = || parts.iter().map(|(_, part)| part);
    let complete = all().all(|part| part.complete);
    let intervals = parts.iter().flat_map(|(name, part)| {
        part.intervals.iter().map(|report| IntervalReport { machine: Some((*name).into()), ..report.clone() })
    });
    let own = |(name, part): &(&str, Simulation)| MachineResults {
        name: (*name).into(),
        output_dir: part.output_dir.clone(),
        results: part.results.clone(),
        estimate: part.estimate.clone(),
        cluster: part.cluster.clone(),
    };
    let results: Vec<_> = all().map(|part| &part.results).filter(|_| complete).collect();
    Ok(Simulation {
        exact: all().all(|part| part.exact),
        complete,
        interrupted: all().any(|part| part.interrupted),
        command_status: run.cut(run.last()?)?.command_status,
        wall_seconds: began.elapsed().as_secs_f64(),
        jobs,
        serial: parts[0].1.serial,
        restore: parts[0].1.restore,
        analyses: parts[0].1.analyses.clone(),
        merge_seconds: all().map(|part| part.merge_seconds).sum(),
        merge_sequential_seconds: all().map(|part| part.merge_sequential_seconds).fold(0.0, f64::max),
        cluster: None,
        output_dir: run.dir.join(simuboost_run::MACHINES).display().to_string(),
        intervals: intervals.collect(),
        results: simuboost_analysis::total(&results),
        estimate: None,
        machines: parts.iter().map(own).collect(),
    })
}
