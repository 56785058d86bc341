//! `run`: simulating each interval as soon as the checkpoint that ends it is stored.

use crate::{Context, Error, RecordOptions, Result, Run, Sampling, SimulateOptions, Simulation};
use simuboost_record::{Follower, Recorder};
use simuboost_run::Pace;
use simuboost_simulate::{Simulator, Tools, hire, join};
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
    let (began, context) = (Instant::now(), &context.without_repeats());
    if matches!(simulate.sampling, Some(Sampling::SimPoints { .. })) {
        return Err(Error::Usage(
            "--simpoints is for `simulate`, since the points are those of an existing run".into(),
        ));
    }
    let tools = record.architectures().into_iter().map(|arch| Tools::new(simulate, arch, context));
    let tools = tools.collect::<Result<Vec<_>>>()?;
    crate::self_test::try_untested_qemus(&record, context)?;
    let (options, recorder) = (&simulate.shared_by(tools.len().max(1)), Recorder::start(record, context)?);
    let run = recorder.run.clone();
    let machines: Vec<_> = run.machines().into_iter().map(|machine| (machine, AtomicU32::new(0))).collect();
    // Before the guest boots, so that a cluster's queue is waited for meanwhile.
    let crews = machines.iter().map(|(machine, _)| hire(machine, options, u32::MAX, context));
    let crews = crews.collect::<Result<Vec<_>>>()?;
    let (pace, needs) = (&Pace::new(options.jobs), &AtomicU32::new(0));
    std::thread::scope(|scope| {
        let (mut queues, mut threads) = (Vec::new(), Vec::new());
        for (((machine, own_needs), tools), crew) in machines.iter().zip(tools).zip(crews) {
            let (queue, spans) = channel();
            queues.push(queue);
            threads.push(scope.spawn(move || {
                let all = std::iter::once(spans.recv().map_err(|_| Error::Interrupted)?).chain(spans);
                let simulator = Simulator::new(machine, options, tools, context, began)?;
                simulator.with_crew(crew).announcing(own_needs).work(all, Some(pace))
            }));
        }
        let machines = &machines;
        let stored = move |id: CheckpointId| {
            let oldest = machines.iter().map(|(_, own_needs)| own_needs.load(Relaxed));
            needs.store(oldest.fold(context.needs.load(Relaxed), u32::min), Relaxed);
            for (queue, previous) in queues.iter().filter_map(|queue| Some(queue).zip(id.0.checked_sub(1))) {
                let _the_simulation_reports_why_it_left = queue.send(previous..id.0);
            }
        };
        let recorded = recorder.record(&Follower { pace, stored: &stored, needs });
        drop(stored);
        let joined =
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        let parts = joined.collect();
        recorded?;
        Ok((run.clone(), join(&run, simulate.jobs, began, parts)?))
    })
}
