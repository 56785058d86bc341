//! The executor for fast recordings. Unless the interval has been joined before, it first searches for the landmarks.
//! It then runs the analyses on what belongs to the interval.

use super::hints::{self, Hints};
use super::replay::SearchReplay;
use super::{JOIN_FILE, plan};
use crate::control::Control;
use crate::executor::{Executor, Joined, Outcome, Replayed, Verdict};
use crate::free_run::{Finished, FreeRun, Keeps, Stop, Until};
use crate::instruments::Instruments;
use crate::interval::{Interval, guest_ending};
use crate::launcher::Launcher;
use serde::de::DeserializeOwned;
use simuboost_analysis::Analyses;
use simuboost_landmark::{Findings, Plan, Progress, Shares, files};
use simuboost_memory::Replica;
use simuboost_model::{Distance, InstructionCount, NotJoined, Span};
use simuboost_qemu::Plugin;
use simuboost_run::{Event, Join, JoinReplay, Mismatch, Result, on};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// An interval in which no thread ran counts as joined if its guest was idle for all but this share of the time.
const MOST_BUSY_WHILE_IDLE: f64 = 0.1;
/// Without a replay, the analyses' pass may take this many times the instructions that the search took.
const MOST_WITHOUT_REPLAY: u64 = 4;

pub(crate) struct JoinedInterval {
    pub replica: Replica,
    pub launcher: Arc<Launcher>,
    pub instruments: Arc<Instruments>,
    pub control: Control,
    pub stall_timeout: Duration,
}

/// What the pass with the analyses came to.
struct Analysed {
    progress: Progress,
    distance: Option<Distance>,
    times: Replayed,
}

impl Executor for JoinedInterval {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let began = Instant::now();
        let interval = Interval::open(&self.launcher, span)?;
        let (join, analysed) = match Join::read(&dir.join(JOIN_FILE))? {
            Some(mut join) => {
                let analysed = self.analyse(&interval, &mut join, dir)?;
                let replayed = InstructionCount(analysed.progress.selected);
                if join.replay.is_some() && join.is_counted && replayed != join.instructions {
                    return Err(Mismatch::Instructions { replayed, recorded: join.instructions }.into());
                }
                if !join.is_counted {
                    save_counted(&mut join, &analysed, dir)?;
                }
                (join, analysed)
            }
            None => self.join_and_analyse(&interval, dir)?,
        };
        remove(&dir.join(files::SHARES))?;

        let Analysed { progress, distance, mut times } = analysed;
        let analysis_seconds = times.load_seconds + times.simulate_seconds + times.verify_seconds;
        let search_seconds = (began.elapsed().as_secs_f64() - analysis_seconds).max(0.0);
        times.load_seconds += search_seconds;
        self.control.context.report(Event::Simulated(self.launcher.run.work(span)?));
        let joined = Joined {
            instructions: InstructionCount(progress.selected),
            hidden_instructions: InstructionCount(progress.hidden),
            not_joined: join.not_joined,
            ending: join.ending,
            distance,
            search_seconds,
        };
        Ok(Outcome { verdict: Verdict::Joined(joined), times })
    }
}

impl JoinedInterval {
    /// The interval's join, for a caller that needs only its length. A new one is left in `dir`.
    pub(crate) fn join_only(&mut self, interval: &Interval, dir: &Path) -> Result<Join> {
        if let Some(join) = Join::read(&dir.join(JOIN_FILE))? {
            return Ok(join);
        }
        let plan = self.plan(interval, dir)?;
        let join = if lasts_until_guest_ends(interval, &plan) {
            self.analyse_until_guest_ends(interval, plan, &Analyses::default(), &[], scratch_dir()?.path())?.0
        } else {
            self.search(interval, &plan)?
        };
        join.write(&dir.join(JOIN_FILE))?;
        Ok(join)
    }

    fn join_and_analyse(&mut self, interval: &Interval, dir: &Path) -> Result<(Join, Analysed)> {
        let plan = self.plan(interval, dir)?;
        let (mut join, analysed) = if lasts_until_guest_ends(interval, &plan) {
            let instruments = Arc::clone(&self.instruments);
            let plugins = instruments.plugins_for(dir, InstructionCount(0));
            self.analyse_until_guest_ends(interval, plan, &instruments.analyses, &plugins, dir)?
        } else {
            let mut join = self.search(interval, &plan)?;
            let analysed = self.analyse(interval, &mut join, dir)?;
            (join, analysed)
        };
        save_counted(&mut join, &analysed, dir)?;
        Ok((join, analysed))
    }

    fn plan(&self, interval: &Interval, dir: &Path) -> Result<Plan> {
        let hints: Hints = take(&dir.join(hints::FILE))?;
        plan::make(&self.launcher.run.description.machine, interval, &hints)
    }

    /// The first pass.
    fn search(&mut self, interval: &Interval, plan: &Plan) -> Result<Join> {
        let scratch = scratch_dir()?;
        let dir = scratch.path();
        write(&dir.join(files::PLAN), plan)?;
        let until = Until {
            file: Some(&dir.join(files::SEARCH_OVER)),
            instructions: Some(plan.limits.most),
            time: plan.is_idle().then(|| interval.duration()),
        };
        let shift = self.launcher.run.description.machine.shift;
        let keeps = Keeps { log: true, distance: false };
        let finished = self.run_freely(interval, dir, &[], shift, until, keeps)?;
        let findings: Findings = take(&dir.join(files::FINDINGS))?;
        let Findings { threads, missed, instructions, overrun, .. } = findings;
        tracing::debug!(span = %interval.span, stop = ?finished.stop, threads, missed, instructions, overrun, "searched");
        findings.details.iter().for_each(|detail| tracing::debug!(span = %interval.span, "thread {detail}"));

        let busy = Duration::from_nanos(instructions << shift);
        let not_joined = match finished.stop {
            _ if plan.is_idle() => {
                (busy > interval.duration().mul_f64(MOST_BUSY_WHILE_IDLE)).then_some(NotJoined::OnlyKernel)
            }
            _ if missed == 0 => None,
            Stop::Idle => Some(NotJoined::WaitedForInput),
            _ if findings.ended_early > 0 && (finished.ending.is_some() || finished.stop == Stop::Guest) => {
                Some(NotJoined::DependsOnClock)
            }
            _ => Some(NotJoined::MissedLandmark),
        };
        Ok(Join {
            shares: findings.shares,
            instructions: InstructionCount(instructions),
            is_counted: false,
            not_joined,
            // A search that has met its landmarks runs on for a while, into what belongs to later intervals.
            ending: finished.ending.filter(|_| not_joined.is_some() || plan.is_idle()),
            replay: finished.replay.map(|replay| JoinReplay { overrun: InstructionCount(overrun), ..replay }),
        })
    }

    /// The second pass. With several vCPUs it is another execution than the search's, which may change the verdict.
    fn analyse(&mut self, interval: &Interval, join: &mut Join, dir: &Path) -> Result<Analysed> {
        let instruments = Arc::clone(&self.instruments);
        prepare(&instruments.analyses, &join.shares, dir)?;
        let plugins = instruments.plugins_for(dir, InstructionCount(0));
        let Some(logged) = &join.replay else { return self.analyse_without_replay(interval, join, &plugins, dir) };
        let replay = SearchReplay {
            launcher: &self.launcher,
            control: &self.control,
            interval,
            dir,
            library: &instruments.analysis_library,
            plugins: &plugins,
            stall_timeout: self.stall_timeout,
            logged,
            ending: join.ending.map(|it| it.ending),
        };
        let (distance, times) = replay.run(&mut self.replica)?;
        let progress: Progress = take(&dir.join(files::PROGRESS))?;
        let unfinished =
            if join.not_joined.is_none() && join.shares.end_by_themselves() { progress.unfinished } else { 0 };
        if progress.displaced + unfinished > 0 {
            return Err(Mismatch::Landmarks { threads: progress.displaced + unfinished }.into());
        }
        Ok(Analysed { progress, distance: Some(distance), times })
    }

    fn analyse_without_replay(
        &mut self,
        interval: &Interval,
        join: &mut Join,
        plugins: &[Plugin],
        dir: &Path,
    ) -> Result<Analysed> {
        let machine = &self.launcher.run.description.machine;
        let shift = machine.shift;
        let most = hints::Speed::default().limits(machine, interval.duration()).most;
        let until = Until {
            file: None,
            instructions: Some(most.max(join.instructions.0.saturating_mul(MOST_WITHOUT_REPLAY))),
            time: join.shares.end_with_time().then(|| interval.duration()),
        };
        let keeps = Keeps { log: false, distance: true };
        let finished = self.run_freely(interval, dir, plugins, shift, until, keeps)?;
        let progress: Progress = take(&dir.join(files::PROGRESS))?;
        tracing::debug!(span = %interval.span, stop = ?finished.stop, ?progress, "analysed without a replay");
        let is_complete = match finished.stop {
            Stop::Plugin | Stop::Time => true,
            // The last few instructions of a share may be missing, if the guest ends after them.
            Stop::Guest => join.shares.end_with_guest() || progress.selected >= join.instructions.0 / 100 * 99,
            Stop::Idle | Stop::Instructions => false,
        };
        if !is_complete {
            join.not_joined = join.not_joined.or(Some(NotJoined::MissedLandmark));
        }
        if !is_complete || join.shares.end_with_guest() {
            join.ending = finished.ending;
        }
        Ok(Analysed { progress, distance: finished.distance, times: finished.times })
    }

    /// The last interval needs no search, so its one pass has the analyses and is logged too.
    fn analyse_until_guest_ends(
        &mut self,
        interval: &Interval,
        plan: Plan,
        analyses: &Analyses,
        plugins: &[Plugin],
        dir: &Path,
    ) -> Result<(Join, Analysed)> {
        let until = Until { instructions: Some(plan.limits.most), ..Until::default() };
        let checks_clock = plan.knows_threads() && interval.span.intervals() == 1;
        let shares = plan.until_guest_ends();
        prepare(analyses, &shares, dir)?;
        let shift = self.launcher.run.description.machine.shift;
        let keeps = Keeps { log: true, distance: true };
        let Finished { stop, ending, replay, distance, times } =
            self.run_freely(interval, dir, plugins, shift, until, keeps)?;
        let progress: Progress = take(&dir.join(files::PROGRESS))?;
        let not_joined = match stop {
            Stop::Guest if checks_clock && self.depends_on_clock(interval, &shares, progress, until)? => {
                Some(NotJoined::DependsOnClock)
            }
            Stop::Guest => None,
            Stop::Idle => Some(NotJoined::WaitedForInput),
            _ => Some(NotJoined::MissedLandmark),
        };
        let instructions = InstructionCount(progress.selected);
        let join = Join { shares, instructions, is_counted: true, not_joined, ending, replay };
        Ok((join, Analysed { progress, distance, times }))
    }

    /// A program that works until a time has passed meets all its landmarks if the simulated clock gives it more time
    /// than the recorded one did. So its last interval runs once more, with a clock that gives it a quarter of that.
    fn depends_on_clock(
        &mut self,
        interval: &Interval,
        shares: &Shares,
        usual: Progress,
        until: Until,
    ) -> Result<bool> {
        /// Programs that poll or are scheduled differently vary by less than this, and a tenth of their work.
        const LEAST_DIFFERENCE: u64 = 200_000;
        if usual.user < LEAST_DIFFERENCE {
            return Ok(false);
        }
        let scratch = scratch_dir()?;
        prepare(&Analyses::default(), shares, scratch.path())?;
        let shift = self.launcher.run.description.machine.shift;
        let other_shift = if shift <= 6 { shift + 2 } else { shift - 2 };
        self.run_freely(interval, scratch.path(), &[], other_shift, until, Keeps::default())?;
        let other: Progress = take(&scratch.path().join(files::PROGRESS))?;
        tracing::debug!(span = %interval.span, usual.user, other.user, "tried another clock");
        Ok(other.user.abs_diff(usual.user) > LEAST_DIFFERENCE + usual.user / 10)
    }

    fn run_freely(
        &mut self,
        interval: &Interval,
        dir: &Path,
        plugins: &[Plugin],
        shift: u8,
        until: Until,
        keeps: Keeps,
    ) -> Result<Finished> {
        let library = &self.instruments.analysis_library;
        FreeRun {
            launcher: &self.launcher,
            control: &self.control,
            interval,
            dir,
            library,
            plugins,
            shift,
            until,
            keeps,
            after_skip: None,
        }
        .run(&mut self.replica)
    }
}

fn lasts_until_guest_ends(interval: &Interval, plan: &Plan) -> bool {
    guest_ending(&interval.end_cut).is_some() && !plan.is_idle()
}

/// Leaves the join in `dir` for the supervisor, with the count that only a pass with the analyses gives exactly.
fn save_counted(join: &mut Join, analysed: &Analysed, dir: &Path) -> Result<()> {
    join.instructions = InstructionCount(analysed.progress.selected);
    join.is_counted = true;
    join.write(&dir.join(JOIN_FILE))
}

/// Tells our plugin what to analyse.
fn prepare(analyses: &Analyses, shares: &Shares, dir: &Path) -> Result<()> {
    analyses.prepare(dir, 0).map_err(on("write in", dir))?;
    write(&dir.join(files::SHARES), shares)
}

fn scratch_dir() -> Result<tempfile::TempDir> {
    tempfile::tempdir().map_err(on("create a directory in", std::env::temp_dir()))
}

fn write(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    files::write(path, value).map_err(on("write", path))
}

/// Reads a file that is of no use afterwards, and removes it.
fn take<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let value = files::read(path).map_err(on("read", path))?;
    remove(path).map(|()| value)
}

fn remove(path: &Path) -> Result<()> {
    std::fs::remove_file(path).map_err(on("remove", path))
}
