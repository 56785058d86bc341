//! The checkpoints at both ends of a span.

use crate::launcher::Launcher;
use simuboost_model::{Cut, Ending, GuestEnding, Span};
use simuboost_run::Result;
use simuboost_store::Checkpoint;
use std::time::Duration;

pub(crate) struct Interval {
    pub span: Span,
    pub start: Checkpoint,
    pub end: Checkpoint,
    pub start_cut: Cut,
    pub end_cut: Cut,
}

impl Interval {
    pub(crate) fn open(launcher: &Launcher, span: Span) -> Result<Self> {
        Ok(Self {
            span,
            start: launcher.store.checkpoint(span.start)?,
            end: launcher.store.checkpoint(span.end)?,
            start_cut: launcher.run.cut(span.start)?,
            end_cut: launcher.run.cut(span.end)?,
        })
    }

    /// How long the recording took for it.
    pub(crate) fn duration(&self) -> Duration {
        Duration::try_from_secs_f64(self.end_cut.seconds - self.start_cut.seconds).unwrap_or_default()
    }
}

/// How the guest had ended by itself at a cut, if it had.
pub(crate) fn guest_ending(cut: &Cut) -> Option<GuestEnding> {
    let by_itself =
        |ending: &Ending| matches!(ending, Ending::Exited | Ending::PowerOff | Ending::Reboot | Ending::Panic);
    cut.ending.filter(by_itself).map(|ending| GuestEnding { ending, command_status: cut.command_status })
}
