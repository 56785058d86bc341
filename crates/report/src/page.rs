//! The frame of the page: its head, the headline figures, and the order of the sections.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use simuboost_model::RunDocument;
use simuboost_plan::Plan;

use crate::results::Shown;
use crate::unit::{Unit, counted};
use crate::widget::tile;
use crate::{checkpoints, results, scaling, simulation, sortable};

/// A whole page around its body.
pub(crate) fn frame(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · simuboost" }
                style { (PreEscaped(include_str!("style.css"))) (PreEscaped(sortable::rules())) }
            }
            body { (body) }
        }
    }
}

pub(crate) fn render(run: &RunDocument, plan: Option<&Plan>) -> Markup {
    let (current, superseded) = results::divide(run);
    let body = html! {
        (heading(run))
        main {
            (headlines(run, &current))
            (machines(run))
            @for result in &current { (result.section()) }
            @if let Some(newest) = run.simulations.first() { (simulation::render(newest)) }
            (checkpoints::render(run))
            @if let Some(plan) = plan { (scaling::render(plan)) }
            (earlier_simulations(run, &superseded))
        }
    };
    frame(&run.name, body)
}

fn heading(run: &RunDocument) -> Markup {
    let facts = [
        ("QEMU", run.qemu.clone()),
        ("Memory", run.memory_bytes.map(|bytes| Unit::Bytes.format(bytes))),
        ("Tracker", run.tracker.clone()),
        ("Ending", run.ending.clone()),
    ];
    html! {
        header {
            div.brand { "simuboost" }
            h1 { (run.name) }
            @if let Some(description) = &run.description { pre.command { (description) } }
            dl { @for (name, fact) in facts { @if let Some(fact) = fact { div { dt { (name) } dd { (fact) } } } } }
            @match run.simulations.first() {
                Some(newest) => (simulation::verdict(run, newest)),
                None if !run.machines.is_empty() => {},
                None => p.verdict.warn { b { "Not simulated." } " Run " code { "simuboost simulate" } " to get results." },
            }
        }
    }
}

/// Documents have zero for a count that is not known, as under KVM.
fn instructions(count: u64) -> String {
    if count == 0 { "not counted".into() } else { Unit::Count.format(count) }
}

fn headlines(run: &RunDocument, current: &[Shown]) -> Markup {
    let (Some(first), Some(last)) = (run.checkpoints.first(), run.checkpoints.last()) else { return html! {} };
    let recorded = format!("recorded in {}", Unit::Seconds.format(last.cut.seconds - first.cut.seconds));
    html! {
        div.tiles {
            (tile("Instructions", &instructions(last.cut.instructions.0.saturating_sub(first.cut.instructions.0)), &recorded))
            @if let Some(newest) = run.simulations.first() {
                (results::headlines(current))
                @let workers = counted(newest.jobs.max(1) as usize, "worker");
                (tile("Simulated in", &Unit::Seconds.format(newest.wall_seconds), &format!("by {workers}")))
            }
            (checkpoints::headlines(run))
        }
    }
}

fn machines(run: &RunDocument) -> Markup {
    let link = |page: &str| format!("./{}", page.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>());
    html! { @if !run.machines.is_empty() { section {
        h2 { "Machines" }
        div.card { div.scroll { table {
            thead { tr { th { "Results" } th { "Guest" } th { "Instructions" } th { "Ending" } } }
            tbody { @for machine in &run.machines { tr {
                td { a href=(link(&machine.page)) { (machine.name) } }
                td { (format!("{:.60}", machine.description)) }
                td { (instructions(machine.instructions.0)) }
                td { (machine.ending) }
            } } }
        } } }
    } } }
}

fn earlier_simulations(run: &RunDocument, superseded: &[Shown]) -> Markup {
    html! { @if run.simulations.len() > 1 { section {
        h2 { "Earlier simulations" }
        @for earlier in &run.simulations[1..] { details.card {
            summary { (simulation::title(earlier)) }
            (simulation::verdict(run, earlier))
            @for result in superseded.iter().filter(|result| result.is_of(earlier)) { (result.section()) }
            (simulation::render(earlier))
        } }
    } } }
}
