//! `run`: simulating each interval as soon as the checkpoint that ends it is stored.

use crate::pace::Pace;
use crate::record::{Follower, Recorder};
use crate::simulate::{Simulator, Tools, hire};
use crate::{Context, Error, RecordOptions, Result, Run, Sampling, SimulateOptions, Simulation};
use simuboost_store::CheckpointId;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::channel;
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
    if matches!(simulate.sampling, Some(Sampling::SimPoints { .. })) {
        return Err(Error::Usage(
            "--simpoints is for `simulate`, since the points are those of an existing run".into(),
        ));
    }
    let tools = Tools::new(simulate, record.machine.arch, context)?;
    let recorder = Recorder::start(record, context)?;
    let run = recorder.run()?;
    // Before the guest boots, so that a cluster's queue is waited for meanwhile.
    let crew = hire(&run, simulate, u32::MAX, context)?;
    let pace = Pace::new(simulate.jobs);
    let (needs, simulation_needs) = (&AtomicU32::new(0), &AtomicU32::new(0));
    let (queue, spans) = channel();
    std::thread::scope(|scope| {
        let (run, pace) = (&run, &pace);
        let simulation = scope.spawn(move || {
            let first = spans.recv().ok()?;
            let simulator = Simulator::new(run, simulate, tools, context, began);
            let all = std::iter::once(first).chain(spans);
            Some(
                simulator
                    .and_then(|simulator| simulator.with_crew(crew).announcing(simulation_needs).work(all, Some(pace))),
            )
        });
        let stored = move |id: CheckpointId| {
            needs.store(simulation_needs.load(Relaxed).min(context.needs.load(Relaxed)), Relaxed);
            if let Some(previous) = id.0.checked_sub(1) {
                let _the_simulation_reports_why_it_left = queue.send(previous..id.0);
            }
        };
        let recorded = recorder.record(&Follower { pace, stored: &stored, needs });
        drop(stored);
        let simulation = simulation.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        recorded?;
        Ok((run.clone(), simulation.expect("a finished recording has an interval")?))
    })
}
