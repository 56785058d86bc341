//! The executor for sampled windows. It uses no replay log: the guest runs on from a checkpoint as it will, unobserved
//! up to the window, and then for the window's instructions.

use crate::executor::{Executor, Outcome, Replayed, Verdict, window_dir};
use crate::free_run::{AfterSkip, Finished, FreeRun, Keeps, Until};
use crate::interval::Interval;
use crate::joined::JoinedInterval;
use crate::kernel::KernelFiles;
use crate::ram_changes;
use crate::sampling::{Planned, Sampling};
use simuboost_analysis::{Phases, Window};
use simuboost_landmark::files;
use simuboost_memory::Watch;
use simuboost_model::{InstructionCount, Sample, Span};
use simuboost_run::{Event, Result, on};
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

/// In an attempt's directory, if the supervisor has numbered the span's instructions.
const NUMBERS_FILE: &str = "instructions.json";

pub(crate) struct SampledWindows {
    pub sampling: Sampling,
    /// It counts the instructions that KVM has not, and lends its RAM and tools to the windows.
    pub joiner: JoinedInterval,
}

impl Executor for SampledWindows {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let began = Instant::now();
        let interval = Interval::open(&self.joiner.launcher, span)?;
        let numbers = self.instruction_numbers(&interval, dir)?;
        let mut times = Replayed { load_seconds: began.elapsed().as_secs_f64(), ..Replayed::default() };
        let kernel = KernelFiles::read(dir);
        let mut windows = Vec::new();
        let mut ending = None;
        for (position, Planned { window, weight }) in self.sampling.plan(span.start.0, &numbers).into_iter().enumerate()
        {
            let dir = window_dir(dir, position);
            let (mut finished, reached) = self.run_window(&interval, numbers.start, window, &dir, &kernel)?;
            if let Some(earlier) = self.sampling.move_before_end(span.start.0, window, reached) {
                times.add(&finished.times);
                ending = ending.or(finished.ending);
                std::fs::remove_dir_all(&dir).map_err(on("remove", &dir))?;
                (finished, _) = self.run_window(&interval, numbers.start, earlier, &dir, &kernel)?;
            }
            times.add(&finished.times);
            ending = ending.or(finished.ending);
            let mut phases = Phases::read(&dir)?;
            if self.joiner.instruments.pipe.is_some() {
                phases.warmed = window.warm.min(phases.measured);
                phases.measured -= phases.warmed;
            }
            windows.push(Sample { weight, phases, results: serde_json::Map::new() });
        }
        self.joiner.control.context.report(Event::Simulated(self.joiner.launcher.run.work(span)?));
        let instructions = InstructionCount(numbers.end.saturating_sub(numbers.start));
        Ok(Outcome { verdict: Verdict::Estimated { instructions, windows, ending }, times })
    }
}

impl SampledWindows {
    /// The numbers of an interval's instructions. If only a search can tell how many there are, they start at zero.
    fn instruction_numbers(&mut self, interval: &Interval, dir: &Path) -> Result<Range<u64>> {
        let given = dir.join(NUMBERS_FILE);
        if given.exists() {
            files::read(&given).map_err(on("read", &given))
        } else if self.joiner.launcher.run.counts_instructions() {
            Ok(interval.start_cut.instructions.0..interval.end_cut.instructions.0)
        } else {
            Ok(0..self.joiner.join_only(interval, dir)?.instructions.0)
        }
    }

    /// `first` is the number of the interval's first instruction. If the window is not complete, this also returns
    /// how many instructions of the interval the guest ran.
    fn run_window(
        &mut self,
        whole: &Interval,
        first: u64,
        window: Window,
        dir: &Path,
        kernel: &KernelFiles,
    ) -> Result<(Finished, Option<u64>)> {
        let (rest, passed) = self.nearest_start(whole, window.skip)?;
        let window = Window { skip: window.skip - passed, ..window };
        let JoinedInterval { replica, launcher, instruments, control, .. } = &mut self.joiner;
        let machine = &launcher.run.description.machine;
        std::fs::create_dir_all(dir).map_err(on("create", dir))?;
        kernel.write(dir)?;
        // A pipe's own simulator has to be warmed up, so the warm-up is part of its trace.
        let traced = Window { warm: 0, measure: window.warm.saturating_add(window.measure), ..window };
        let prepared = if instruments.pipe.is_some() { traced } else { window };
        instruments.analyses.prepare_window(dir, first + passed, prepared).map_err(on("write in", dir))?;

        let notes_changes = matches!(self.sampling, Sampling::Windows { .. });
        let note_earlier: AfterSkip =
            &|ram: &Watch<'_>| ram_changes::before_window(machine, &whole.start, &rest, ram, dir);
        let run = FreeRun {
            launcher,
            control,
            interval: &rest,
            dir,
            library: &instruments.analysis_library,
            plugins: &instruments.plugins_for(dir, InstructionCount(window.skip + window.warm)),
            shift: machine.shift,
            until: Until::default(),
            keeps: Keeps::default(),
            after_skip: (notes_changes && window.skip > 0).then_some(note_earlier),
        };
        let finished = run.run(replica)?;
        if notes_changes {
            ram_changes::after_window(machine, &rest, dir)?;
        }
        let Phases { skipped, warmed, measured, complete } = Phases::read(dir)?;
        Ok((finished, (!complete).then_some(passed + skipped + warmed + measured)))
    }

    /// Of a span of several intervals: the part from the last checkpoint before instruction `skip`, and the
    /// instructions before that part.
    fn nearest_start(&self, whole: &Interval, skip: u64) -> Result<(Interval, u64)> {
        let launcher = &self.joiner.launcher;
        let mut start = whole.span.start;
        let mut passed = 0;
        if launcher.run.counts_instructions() {
            for checkpoint in whole.span.interval_ends().filter(|&checkpoint| checkpoint != whole.span.end) {
                let before = launcher.run.work(Span { start: whole.span.start, end: checkpoint })?;
                if before <= skip {
                    start = checkpoint;
                    passed = before;
                }
            }
        }
        Ok((Interval::open(launcher, Span { start, end: whole.span.end })?, passed))
    }
}

/// Tells each attempt the numbers of its instructions, where simulation points refer to those of joined intervals.
pub(crate) struct WithNumbers<'a> {
    /// The number of the first instruction after each checkpoint, from checkpoint 0 on.
    pub firsts: &'a [u64],
    pub inner: Box<dyn Executor + 'a>,
}

impl Executor for WithNumbers<'_> {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let numbers = self.firsts[span.start.0 as usize]..self.firsts[span.end.0 as usize];
        let path = dir.join(NUMBERS_FILE);
        files::write(&path, &numbers).map_err(on("write", &path))?;
        self.inner.execute(span, dir)
    }
}
