//! The results of the analyses, each in the form that suits it.

mod bbv;
mod cache;
mod count;
mod profile;
mod trace;
mod workingset;

use maud::{Markup, html};
use serde_json::Value;

use crate::chart::Column;
use crate::document::{Interval, Run, Simulation, number};
use crate::estimate;
use crate::unit::Unit;

/// The horizontal axis of every chart of results.
const INSTRUCTIONS: (Unit, &str) = (Unit::Count, "instructions");

/// How one kind of analysis is shown.
struct View {
    name: &'static str,
    heading: &'static str,
    /// Takes the results, and their confidence intervals if they are estimates.
    headline: fn(&Value, &Value) -> Markup,
    cards: fn(&Outcome) -> Markup,
}

const VIEWS: [View; 6] = [cache::VIEW, profile::VIEW, count::VIEW, workingset::VIEW, bbv::VIEW, trace::VIEW];

/// What one analysis found.
struct Outcome<'a> {
    run: &'a Run,
    simulation: &'a Simulation,
    key: &'a str,
    total: &'a Value,
}

impl Outcome<'_> {
    /// A column for each interval, from its own figures and its number of instructions.
    fn course(&self, values: impl Fn(&Value, f64) -> Vec<f64>) -> Vec<Column> {
        let instructions_at = |index| {
            let position = self.run.checkpoints.binary_search_by_key(&index, |checkpoint| checkpoint.index).ok()?;
            Some(self.run.checkpoints[position].instructions)
        };
        let column = |interval: &Interval| {
            let span = [instructions_at(interval.index)?, instructions_at(interval.end())?];
            let (figures, instructions) = match interval.windows.first() {
                Some(window) => (&window["results"], number(&window["measured"])),
                None => (&interval.results, span[1] - span[0]),
            };
            Some(Column { name: interval.name(), span, values: values(figures.get(self.key)?, instructions) })
        };
        self.simulation.done().filter_map(column).collect()
    }

    fn instructions(&self) -> f64 {
        self.simulation.done().map(|interval| interval.instructions).sum()
    }
}

fn entries(simulation: &Simulation) -> impl Iterator<Item = (&String, &Value)> {
    simulation.results.iter().flatten()
}

/// Repeats of an analysis have the keys `NAME-2`, `NAME-3` and so on.
fn shows(view: &View, key: &str) -> bool {
    key.split('-').next() == Some(view.name)
}

pub(crate) fn headlines(simulation: &Simulation) -> Markup {
    let first_of = |view: &View| entries(simulation).find(|(key, _)| *key == view.name);
    html! { @for view in &VIEWS { @if let Some((_, total)) = first_of(view) { ((view.headline)(total, &simulation.estimate["confidence"][view.name])) } } }
}

pub(crate) fn render(run: &Run, simulation: &Simulation) -> Markup {
    html! {
        @for view in &VIEWS { @for (key, total) in entries(simulation).filter(|(key, _)| shows(view, key)) { section {
            h2 { (view.heading) span.note { (key) } }
            div.cards { (estimate::render(simulation, key, total)) ((view.cards)(&Outcome { run, simulation, key, total })) }
        } } }
        @for (key, total) in entries(simulation).filter(|(key, _)| !VIEWS.iter().any(|view| shows(view, key))) {
            section { h2 { (key) } div.card { pre { (format!("{total:#}")) } } }
        }
    }
}
