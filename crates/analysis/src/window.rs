//! Sampling: a replay that skips, warms up, measures and then ends.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::event::{Access, Batch, Step};
use crate::note::Note;
use crate::{Error, figures};

const FILE: &str = "window.json";

/// The part of a replay that is analysed, in instructions summed over all vCPUs.
///
/// When the last instruction is measured, the plugin writes its files and ends QEMU with status 0. Other plugins' exit
/// callbacks run. [`Phases::read`] then tells what each phase really had.
///
/// A window stands alone: a [`Merger`](crate::Merger) carries no state into it or out of it, and
/// [`absorb`](crate::Merger::absorb) returns the figures of its measured instructions only. For `cache`, each level then
/// also has `unknown`: those of its `misses` that found a set not yet full, so that a longer warm-up might have made
/// them hits. The merged results are plain sums over the windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// First these run unobserved, at nearly QEMU's own speed.
    pub skip: u64,
    /// Then these fill the caches and TLBs, and are counted nowhere.
    pub warm: u64,
    /// Then these are analysed. With `u64::MAX`, the window lasts until QEMU is told to quit.
    pub measure: u64,
}

impl Window {
    /// If a window's directory has a file of this name, the plugin renames it to [`Window::PAUSED`] after the skip.
    pub const PAUSE: &str = "pause";
    /// The guest stands still until this file is removed.
    pub const PAUSED: &str = "paused";
}

/// What a [`Window`] turned out to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phases {
    /// Skipping counts whole blocks, so it ends up to a few blocks late, and a block that a fault cut short counts in
    /// full.
    pub skipped: u64,
    /// The warm-up ends with a block.
    pub warmed: u64,
    /// Exactly [`Window::measure`] if the window is complete.
    pub measured: u64,
    /// False if QEMU quit first, for example because the guest had ended.
    pub complete: bool,
}

impl Phases {
    /// Reads them from the output directory of a replay that had a window.
    pub fn read(dir: &Path) -> Result<Phases, Error> {
        figures::read(&dir.join(FILE))
    }

    pub(crate) fn write(&self, dir: &Path) -> Result<(), Error> {
        figures::write(&dir.join(FILE), self)
    }
}

/// Some consecutive instructions of a batch, numbered anew.
pub struct Part<'a> {
    whole: Batch<'a>,
    /// The instructions of the batch that come before it.
    before: u32,
    steps: Vec<Step>,
    accesses: Vec<Access>,
}

impl<'a> Part<'a> {
    /// At most `most` instructions, from the start of step `from` on.
    pub fn of(batch: &Batch<'a>, from: usize, most: u64) -> Self {
        let before: u32 = batch.steps[..from].iter().map(|step| step.executed).sum();
        let instructions = u32::try_from(most).unwrap_or(u32::MAX).min(batch.instructions - before);
        let mut left = instructions;
        let shorten = |step: &Step| {
            let executed = step.executed.min(left);
            left -= executed;
            (executed > 0).then_some(Step { executed, ..*step })
        };
        let [start, end] =
            [before, before + instructions].map(|at| batch.accesses.partition_point(|access| access.instruction < at));
        let renumber = |access: &Access| Access { instruction: access.instruction - before, ..*access };
        Part {
            whole: Batch { instructions, values: batch.values.get(start..end).unwrap_or_default(), ..*batch },
            before,
            steps: batch.steps[from..].iter().map_while(shorten).collect(),
            accesses: batch.accesses[start..end].iter().map(renumber).collect(),
        }
    }

    /// Those of the batch's notes that belong to it.
    pub fn notes(&self, all: &[Note]) -> Vec<Note> {
        let renumber = |note: &Note| Some(Note { instruction: note.instruction.checked_sub(self.before)?, ..*note });
        all.iter().filter_map(renumber).filter(|note| note.instruction < self.whole.instructions).collect()
    }

    /// Those instructions as a batch of their own.
    pub fn batch(&self) -> Batch<'_> {
        Batch { steps: &self.steps, accesses: &self.accesses, ..self.whole }
    }
}
