//! How a simulation went: what was verified, and when each interval ran.

use maud::{Markup, html};
use simuboost_model::{IntervalReport, RunDocument, Simulation};

use crate::timeline;
use crate::unit::{Unit, counted, grouped, span_name};
use crate::widget::{card, table};

pub(crate) fn title(simulation: &Simulation) -> String {
    let analyses =
        if simulation.analyses.is_empty() { "no analysis".to_owned() } else { simulation.analyses.join(" + ") };
    let workers = if simulation.serial { "serial".to_owned() } else { counted(simulation.jobs as usize, "worker") };
    format!("{analyses} · {workers} · {}", Unit::Seconds.format(simulation.wall_seconds))
}

/// Says whether the results are those of the whole run, and whether they are proven.
pub(crate) fn verdict(run: &RunDocument, simulation: &Simulation) -> Markup {
    let all = run.unbroken_checkpoints().len().saturating_sub(1);
    let covered: usize = simulation.done().map(|interval| interval.span().intervals() as usize).sum();
    let failed = simulation.intervals.iter().filter(|interval| !interval.is_done()).count();
    let coverage = format!("{} of {}", grouped(covered as f64), counted(all, "interval"));
    html! {
        @if failed > 0 {
            p.verdict.bad { b { "Partial results." } " " (coverage) " verified, and " (failed) " failed." }
        } @else if !simulation.complete || covered < all {
            p.verdict.warn { b { "Partial results." } " They cover " (coverage) "." }
        } @else if let Some(summary) = simulation.joining_summary() {
            p.verdict.warn { b { "Not exact." } " This fast recording's intervals are joined at landmarks. " (summary) }
        } @else if !simulation.exact {
            p.verdict.warn { b { "Estimates." } " The simulation is not proven to repeat the recording. Ranges are 95% confidence intervals." }
        } @else if simulation.serial {
            p.verdict.good { b { "Verified." } " One replay of " (coverage) " ended with the recording's RAM, disk and instruction count." }
        } @else {
            p.verdict.good { b { "Verified." } " " (coverage) " ended with the recording's RAM, disk and instruction count." }
        }
        @if let Some(caveat) = &simulation.caveat { p.verdict.warn { (caveat) } }
        @if let Some(status) = simulation.command_status.filter(|&status| status != 0) {
            p.verdict.warn { b { "The guest's command failed" } " with status " (status) "." }
        }
    }
}

pub(crate) fn render(simulation: &Simulation) -> Markup {
    let total = |seconds: fn(&IntervalReport) -> f64| {
        Unit::Seconds.format(simulation.intervals.iter().map(seconds).sum::<f64>())
    };
    let resumed = simulation.intervals.iter().filter(|interval| interval.resumed).count();
    let retried = simulation.intervals.iter().filter(|interval| interval.attempts > 1).count();
    html! { section {
        h2 { "Simulation" span.note { (title(simulation)) } }
        @for interval in simulation.intervals.iter().filter(|interval| !interval.is_done()) {
            div.card.failure {
                h3 { (span_name(interval.span())) " did not verify" }
                @if let Some(error) = &interval.error { pre { (error) } }
            }
        }
        (card("Workers and intervals", html! {
            (timeline::render(simulation))
            p.note {
                (total(|interval| interval.simulate_seconds)) " simulating, "
                (total(|interval| interval.load_seconds)) " loading and "
                (Unit::Seconds.format(simulation.merge_seconds)) " merging in all; "
                (counted(retried, "interval")) " retried."
                @if resumed > 0 { " Not drawn: " (counted(resumed, "interval")) " from before an interruption." }
            }
        }))
        details.card {
            summary { "Every interval" }
            (table(
                &["", "Instructions", "Worker", "Start", "Load", "Simulation", "Attempts", "Verified"],
                simulation.intervals.iter().map(row),
            ))
        }
    } }
}

fn row(interval: &IntervalReport) -> Vec<String> {
    vec![
        span_name(interval.span()),
        grouped(interval.instructions),
        interval.worker.to_string(),
        Unit::Seconds.format(interval.start_seconds),
        Unit::Seconds.format(interval.load_seconds),
        Unit::Seconds.format(interval.simulate_seconds),
        interval.attempts.to_string(),
        if interval.verified {
            "yes"
        } else if interval.joined == Some(true) {
            "joined"
        } else if interval.estimated {
            "estimated"
        } else {
            "NO"
        }
        .to_owned(),
    ]
}
