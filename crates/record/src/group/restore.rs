//! A group's checkpoint as live machines that are not recorded.

use super::coordinator::Coordinator;
use super::letter::Order;
use super::setup::task_from;
use crate::console::TICK;
use crate::{RestoreOptions, Restored, RestoredMachine};
use simuboost_memory::Abilities;
use simuboost_run::{Context, Ending, Event, Result};
use std::time::Instant;

pub(crate) fn restore(options: &RestoreOptions, context: &Context) -> Result<Restored> {
    let (began, guest, context) = (Instant::now(), &options.guest, &context.without_repeats());
    let task = |own: crate::CheckpointGuest| task_from(&own, own.description(context)?, options.qemu.as_deref());
    let tasks = guest.machines().map(task).collect::<Result<_>>()?;
    let mut group = Coordinator::start(&guest.run, tasks, &options.network, None, context)?;
    group.boot()?;
    group.order(Order::Begin)?;
    context.report(Event::Running);
    let (load, running) = (began.elapsed(), Instant::now());
    let (ending, command_status) = loop {
        group.listen(TICK)?;
        let over = options.duration.is_some_and(|duration| running.elapsed() >= duration).then_some(Ending::Duration);
        let imposed = context.interrupted().then_some(Ending::Interrupted).or(over);
        if let Some(end) = group.end().or(imposed.map(|ending| (ending, None))) {
            break end;
        }
    };
    group.order(Order::Leave)?;
    let ends = group.machines.iter().zip(&group.ends).zip(group.hosts());
    let machines = ends.map(|((description, end), host)| {
        let (ending, command_status) = end.unwrap_or((ending.for_the_others(), None));
        let failed = ending.is_failure(command_status, description.runs_command);
        (RestoredMachine { name: description.name().into(), host, ending, command_status }, failed)
    });
    let (machines, failed): (_, Vec<_>) = machines.unzip();
    Ok(Restored {
        load_seconds: load.as_secs_f64(),
        restore: guest.restore.map_or_else(|| Abilities::probe().restore(None), Ok)?,
        accelerator: group.machines[0].machine.accelerator,
        ending,
        command_status,
        guest_failed: failed.contains(&true),
        machines,
    })
}
