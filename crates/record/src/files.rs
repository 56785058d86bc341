//! The files of a guest at a checkpoint, with those that were only in its page cache then.

use crate::coordinator::{Coordinator, Plan};
use crate::message::{Answer, Order};
use crate::task::Source;
use crate::{CheckpointGuest, NetworkOptions};
use simuboost_disk::Disk;
use simuboost_run::{Context, Ending, GuestFiles, Result, Run};
use simuboost_store::CheckpointId;
use std::path::Path;
use std::sync::Arc;

/// Unless the checkpoint's disk has all files, this restores its guest, which stops its command and writes them out.
/// Where that cannot be done, a note says so, and the files are those on the disk. The run is not changed.
pub fn files_at(run: &Run, id: CheckpointId, qemu: Option<&Path>, context: &Context) -> Result<GuestFiles> {
    run.require(id)?;
    if run.is_flushed(id)? {
        return run.stored_files(id);
    }
    let is_down = matches!(run.cut(id)?.ending, Some(Ending::PowerOff | Ending::Reboot | Ending::Panic));
    let can_flush = run.description.command.as_ref().is_some_and(|command| command.flushes_on_request);
    let flushed = match (is_down, can_flush) {
        (true, _) => Err("it had shut down".into()),
        (_, false) => Err("it cannot be asked to".into()),
        _ => flush(CheckpointGuest::new(run.clone(), id), qemu, context)?,
    };
    match flushed {
        Ok(disk) => run.files_on(Arc::new(disk)),
        Err(reason) => {
            context.note(format!("the latest writes may be missing, as the guest has not flushed its files: {reason}"));
            run.stored_files(id)
        }
    }
}

/// The guest's disk afterwards, or why it has not been flushed.
fn flush(guest: CheckpointGuest, qemu: Option<&Path>, context: &Context) -> Result<Result<Disk, String>> {
    let task = guest.task(context)?;
    let disk = Arc::clone(&task.local.disk);
    let plan = Plan {
        source: &Source::Run(guest.run.clone().into()),
        contents: &guest.run.contents,
        tasks: vec![task],
        qemu,
        network: &NetworkOptions::default(),
        recording: None,
    };
    let mut coordinator = Coordinator::start(plan, context)?;
    let answer = coordinator.order(Order::Flush)?;
    coordinator.close()?;
    Ok(match answer {
        Answer::NotFlushed(reason) => Err(reason),
        _ => Ok(disk.get().expect("the machine has started").clone()),
    })
}
