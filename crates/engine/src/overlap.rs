//! `run`: simulating each interval as soon as the checkpoint that ends it is stored.

use crate::{Context, Error, RecordOptions, Result, Run, Sampling, SimulateOptions, Simulation};
use simuboost_record::{Follower, Recorder};
use simuboost_simulate::{LiveSimulation, Tools};
use std::time::Instant;

/// Records and simulates at once. `simulate` must ask for all intervals, each on its own.
///
/// If only the recording fails, the intervals before the failure are still simulated and kept.
pub fn record_and_simulate(
    record: RecordOptions,
    simulate: &SimulateOptions,
    context: &Context,
) -> Result<(Run, Simulation)> {
    let began = Instant::now();
    let context = &context.without_repeats();
    if matches!(simulate.sampling, Some(Sampling::SimPoints { .. })) {
        return Err(Error::Usage(
            "--simpoints is for `simulate`, since the points are those of an existing run".into(),
        ));
    }
    let tools = record.architectures().into_iter().map(|arch| Tools::new(simulate, arch, context));
    let tools = tools.collect::<Result<Vec<_>>>()?;
    crate::self_test::try_untested_qemus(&record, context)?;
    let recorder = Recorder::start(record, context)?;
    let run = recorder.run.clone();
    let mut live = LiveSimulation::new(&run, simulate, context, began);
    let (pruning, simulation) = live.follow(tools, |advisor, stored| recorder.record(&Follower { advisor, stored }))?;
    // The last prune comes while the simulation still holds the intervals that it has not finished.
    drop(pruning);
    Ok((run, simulation))
}
