//! The byte streams of a chunk. Like goes with like, which is what lets zstd find the repetitions.

use crate::packed::Stream;

/// The streams for one kind of predicted number.
#[derive(Default)]
pub(super) struct NumberStreams {
    /// For each number, the rule that predicts it.
    pub rules: Stream,
    /// What no rule predicts.
    pub residuals: Stream,
}

/// How many streams a chunk has.
pub(super) const STREAMS: usize = 9;

/// All streams of a chunk.
#[derive(Default)]
pub(super) struct Streams {
    /// Lengths of the stretches in which steps with one known successor went on to it.
    pub runs: Stream,
    /// Which successor followed a step that has several.
    pub choices: Stream,
    /// Each successor, the first time that it follows a step.
    pub steps: Stream,
    /// Numbers of instructions that a filter left out. Zero announces a change of vCPU, and its number follows.
    pub gaps: Stream,
    /// Changes to the map from virtual to physical addresses.
    pub pages: Stream,
    pub addresses: NumberStreams,
    pub values: NumberStreams,
}

impl Streams {
    /// The streams in the order of the file.
    pub fn all(&mut self) -> [&mut Stream; STREAMS] {
        [
            &mut self.runs,
            &mut self.choices,
            &mut self.steps,
            &mut self.gaps,
            &mut self.pages,
            &mut self.addresses.rules,
            &mut self.addresses.residuals,
            &mut self.values.rules,
            &mut self.values.residuals,
        ]
    }
}
