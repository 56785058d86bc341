//! Says how much of a result rests on joined intervals, and how far off the others may put it.

use simuboost_analysis::{JoinedPart, Length};
use simuboost_model::{Estimate, IntervalReport, NotJoined, Simulation};
use simuboost_run::{Result, Run};

/// The speeds of so many joined intervals on each side bound the length of one that is not joined.
const NEIGHBOURS: usize = 3;
/// The margin that is added to each bound.
const MARGIN: f64 = 0.1;
/// The same where the clock decides. An interval's recorded time also holds the pause for its checkpoint.
const CLOCK_MARGIN: f64 = 0.5;

/// An interval's instructions, and the seconds that the recording took for it.
#[derive(Clone, Copy)]
struct Measure {
    instructions: f64,
    seconds: f64,
}

/// Fills in `joined_fraction` and `estimate` of a complete simulation.
pub(crate) fn conclude(run: &Run, simulation: &mut Simulation) -> Result<()> {
    let reports = &simulation.intervals;
    let measure = |report: &IntervalReport| -> Result<Measure> {
        let seconds = run.cut(report.span().end)?.seconds - run.cut(report.span().start)?.seconds;
        Ok(Measure { instructions: report.instructions as f64, seconds: seconds.max(1e-3) })
    };
    let measures = reports.iter().map(measure).collect::<Result<Vec<_>>>()?;
    let depends_on_clock = reports.iter().any(|report| report.not_joined == Some(NotJoined::DependsOnClock));
    let mut parts = Vec::new();
    for (at, report) in reports.iter().enumerate() {
        let counted = measures[at].instructions;
        let mut length = match report.not_joined {
            None => Length { low: counted, likely: counted, high: Some(counted) },
            Some(reason) => estimate_length(reason, counted, &other_lengths(run, reports, &measures, at)?),
        };
        if depends_on_clock {
            let in_its_time = instructions_in(run, measures[at].seconds);
            length.low = length.low.min(in_its_time * (1.0 - CLOCK_MARGIN));
            length.high = length.high.map(|high| high.max(in_its_time * (1.0 + CLOCK_MARGIN)));
        }
        parts.push(JoinedPart { results: &report.results, instructions: report.instructions, length });
    }

    let all: f64 = parts.iter().map(|part| part.length.likely).sum();
    let is_joined = |&(report, _): &(&IntervalReport, _)| report.not_joined.is_none();
    let joined = reports.iter().zip(&parts).filter(is_joined).fold(0.0, |sum, (_, part)| sum + part.length.likely);
    let none_missed = reports.iter().all(|report| report.not_joined.is_none());
    simulation.joined_fraction = Some(if none_missed { 1.0 } else { joined / all.max(1.0) });
    simulation.repeatable = Some(run.description.machine.cpus == 1);
    simulation.estimate = Some(Estimate::of_joined(&mut simulation.results, &parts));
    Ok(())
}

/// How long an interval would be at the speeds of the joined ones around it, and by the recorder's count if it has one.
fn other_lengths(run: &Run, reports: &[IntervalReport], measures: &[Measure], at: usize) -> Result<Vec<f64>> {
    let is_joined = |&other: &usize| reports[other].not_joined.is_none();
    let before = (0..at).rev().filter(is_joined).take(NEIGHBOURS);
    let after = (at + 1..reports.len()).filter(is_joined).take(NEIGHBOURS);
    let at_its_speed = |other: usize| measures[other].instructions / measures[other].seconds * measures[at].seconds;
    let recorded = run.counts_instructions().then(|| run.instructions(reports[at].span())).transpose()?;
    Ok(recorded.map(|count| count.0 as f64).into_iter().chain(before.chain(after).map(at_its_speed)).collect())
}

fn estimate_length(reason: NotJoined, counted: f64, others: &[f64]) -> Length {
    if others.is_empty() {
        return Length { low: 0.0, likely: counted, high: None };
    }
    let lowest = others.iter().copied().fold(counted, f64::min);
    let highest = others.iter().copied().fold(counted, f64::max);
    // A guest that waited for input never did the work that followed it.
    let likely = if reason == NotJoined::WaitedForInput { counted.max(others[0]) } else { counted };
    Length { low: lowest * (1.0 - MARGIN), likely, high: Some(highest * (1.0 + MARGIN)) }
}

/// How many instructions a simulated guest runs in this much of its own time. A program that works until a time has
/// passed does that much in an uncut simulation, however much it did in the recording.
fn instructions_in(run: &Run, seconds: f64) -> f64 {
    seconds * 1e9 / 2_f64.powi(run.description.machine.shift.into())
}
