//! What the scheduler asks of a worker: one attempt at one span.

use serde::{Deserialize, Serialize};
use simuboost_model::{Distance, GuestEnding, InstructionCount, NotJoined, Sample, Span};
use simuboost_run::Result;
use std::path::{Path, PathBuf};

/// One way to simulate a span. Each worker has an executor of its own, which may keep state between attempts.
pub(crate) trait Executor: Send {
    /// Makes one attempt. Its analyses and plugins write in `dir`, which holds only what a wrapping executor put there.
    ///
    /// After an error the scheduler tries again, unless the error is an interruption or
    /// [affects every interval](simuboost_run::Error::affects_every_interval).
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome>;
}

/// An attempt that succeeded.
pub(crate) struct Outcome {
    pub verdict: Verdict,
    pub times: Replayed,
}

/// What an attempt's results are worth. From a remote worker it travels as a file in the attempt's directory.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    /// It repeated the recording.
    Verified,
    /// It did so in the QEMU that had just replayed the span before it.
    Continued,
    /// It ran from a fast recording's checkpoint to the landmarks of the next.
    Joined(Joined),
    /// It ran windows without a replay log.
    Estimated {
        /// How many instructions the windows stand for.
        instructions: InstructionCount,
        /// What it measured, each in its [`window_dir`]. The merger fills in their results.
        windows: Vec<Sample>,
        /// How the guest ended in one of them, if it did.
        ending: Option<GuestEnding>,
    },
}

/// What became of a joined interval. The fields are those of an [`IntervalReport`](simuboost_model::IntervalReport).
#[derive(Serialize, Deserialize)]
pub(crate) struct Joined {
    pub instructions: InstructionCount,
    pub hidden_instructions: InstructionCount,
    pub not_joined: Option<NotJoined>,
    pub ending: Option<GuestEnding>,
    pub distance: Option<Distance>,
    pub search_seconds: f64,
}

/// Where the analyses of a window write. The first window has the attempt's own directory.
pub(crate) fn window_dir(dir: &Path, number: usize) -> PathBuf {
    if number == 0 { dir.into() } else { dir.join(format!("window-{number}")) }
}

/// Where the time of a successful attempt went, and who made it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replayed {
    /// From the start of the attempt to the first guest instruction.
    pub load_seconds: f64,
    /// From there to the last, and the plugins' exit callbacks.
    pub simulate_seconds: f64,
    /// Comparing with the last checkpoint.
    pub verify_seconds: f64,
    /// The host and the worker's number, if it was not this machine.
    pub by: Option<(String, u32)>,
}

impl Replayed {
    /// Adds the times of another QEMU of the same attempt.
    pub(crate) fn add(&mut self, other: &Self) {
        self.load_seconds += other.load_seconds;
        self.simulate_seconds += other.simulate_seconds;
        self.verify_seconds += other.verify_seconds;
    }
}
