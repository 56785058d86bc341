//! How a machine goes on from a checkpoint, in a restore or in a new recording.

use crate::choices::{choose_accelerator, choose_tracker};
use crate::task::Task;
use crate::{CheckpointGuest, Mode, RecordOptions};
use simuboost_memory::{RestoreKind, TrackerKind};
use simuboost_qemu::Accelerator;
use simuboost_run::{Context, Error, RUN_FORMAT, Result};

impl CheckpointGuest {
    /// The task of one machine that is not recorded. Only a guest from KVM has a choice of accelerators.
    pub(crate) fn task(&self, context: &Context) -> Result<Task> {
        // Other hosts get the files unchecked, and take QEMU's arguments on trust.
        self.run.check_arguments(false)?;
        self.run.check_boot_files()?;
        let mut description = self.run.description.clone();
        let machine = &mut description.machine;
        match (machine.accelerator, self.accelerator) {
            (Accelerator::Kvm, wanted) => {
                machine.accelerator = choose_accelerator(Mode::Fast(wanted), machine.arch, context)?
            }
            (made, Some(Accelerator::Kvm)) => {
                return Err(Error::Usage(format!("a checkpoint made under {made} cannot go on under KVM")));
            }
            _ => {}
        }
        Ok(Task {
            checkpoint: Some(self.checkpoint),
            restore: self.restore,
            trusted: self.run.trusted,
            ..Task::booting(self.run.position.unwrap_or(0), description)
        })
    }

    /// The same for a new run: with a tracker, and a way to restore RAM that goes with that.
    pub(crate) fn task_to_record(&self, options: &RecordOptions, context: &Context) -> Result<Task> {
        let mut task = self.task(context)?;
        task.description.tracker = choose_tracker(options.tracker, &task.description.machine, context)?;
        task.description.format = RUN_FORMAT;
        task.description.workload += &format!(" (from {self:?})");
        let why = "lazy restore goes only with the log tracker";
        match (task.description.tracker, self.restore) {
            (TrackerKind::Log, _) | (_, Some(RestoreKind::Eager)) => {}
            (_, Some(RestoreKind::Lazy)) => return Err(Error::Usage(why.into())),
            (_, None) => {
                context.note(format!("loading all of RAM first, because {why}"));
                task.restore = Some(RestoreKind::Eager);
            }
        }
        Ok(task)
    }
}
