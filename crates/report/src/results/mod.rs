//! The results of the analyses, each in the form that suits it.

mod bbv;
mod cache;
mod count;
mod profile;
mod trace;
mod workingset;

use maud::{Markup, html};
use serde::de::DeserializeOwned;
use simuboost_model::results::{self, AnalysisResult};
use simuboost_model::{IntervalReport, RunDocument, Simulation};

use crate::chart::Column;
use crate::estimate;
use crate::unit::{Unit, span_name};

/// The horizontal axis of every chart of results.
const INSTRUCTIONS: (Unit, &str) = (Unit::Count, "instructions");

/// The intervals of one analysis, from which its charts are drawn.
struct Intervals<'a> {
    run: &'a RunDocument,
    simulation: &'a Simulation,
    key: &'a str,
}

impl Intervals<'_> {
    /// A column for each interval, from its own figures and its number of instructions.
    fn columns<T: DeserializeOwned>(&self, values: impl Fn(&T, f64) -> Vec<f64>) -> Vec<Column> {
        let instructions_at = |id| {
            let position = self.run.checkpoints.binary_search_by_key(&id, |checkpoint| checkpoint.index).ok()?;
            Some(self.run.checkpoints[position].cut.instructions.0 as f64)
        };
        let column = |interval: &IntervalReport| {
            let span = [instructions_at(interval.span().start)?, instructions_at(interval.span().end)?];
            let values = match interval.windows.first() {
                Some(window) => values(&results::get(&window.results, self.key)?, window.phases.measured as f64),
                None => values(&interval.result(self.key)?, span[1] - span[0]),
            };
            Some(Column { name: span_name(interval.span()), span, values })
        };
        self.simulation.done().filter_map(column).collect()
    }

    fn instructions(&self) -> f64 {
        self.simulation.done().map(|interval| interval.instructions as f64).sum()
    }
}

/// The results of the built-in analyses, in the order of the page.
fn in_page_order(simulation: &Simulation) -> Vec<(&str, AnalysisResult)> {
    let mut results: Vec<_> = simulation.analysis_results().collect();
    results.sort_by_key(|(_, result)| match result {
        AnalysisResult::Cache(_) => 0,
        AnalysisResult::Profile(_) => 1,
        AnalysisResult::Count(_) => 2,
        AnalysisResult::WorkingSet(_) => 3,
        AnalysisResult::Bbv(_) => 4,
        AnalysisResult::Trace(_) => 5,
    });
    results
}

/// The main figure of each analysis. Its repeats, whose keys are `NAME-2` and so on, have none.
pub(crate) fn headlines(simulation: &Simulation) -> Markup {
    html! { @for (key, result) in in_page_order(simulation) {
        @let confidence = estimate::confidence(simulation, key);
        @match (key, result) {
            ("cache", AnalysisResult::Cache(total)) => (cache::headline(&total, confidence)),
            ("count", AnalysisResult::Count(total)) => (count::headline(&total, confidence)),
            ("workingset", AnalysisResult::WorkingSet(total)) => (workingset::headline(&total)),
            _ => {},
        }
    } }
}

fn section(result: &AnalysisResult, intervals: &Intervals) -> Markup {
    let (heading, cards) = match result {
        AnalysisResult::Cache(total) => ("Caches", cache::cards(total, intervals)),
        AnalysisResult::Profile(total) => ("Profile", profile::cards(total, intervals)),
        AnalysisResult::Count(total) => ("Instructions and accesses", count::cards(total, intervals)),
        AnalysisResult::WorkingSet(total) => ("Working set", workingset::cards(total)),
        AnalysisResult::Bbv(total) => ("Phases", bbv::cards(total)),
        AnalysisResult::Trace(total) => ("Trace", trace::cards(total, intervals)),
    };
    html! { section {
        h2 { (heading) span.note { (intervals.key) } }
        div.cards { (estimate::render(intervals.simulation, intervals.key)) (cards) }
    } }
}

/// A section for each analysis. Results of an unknown kind are shown as JSON.
pub(crate) fn render(run: &RunDocument, simulation: &Simulation) -> Markup {
    let known = in_page_order(simulation);
    let unknown = simulation.results.iter().filter(|(key, _)| known.iter().all(|(known, _)| known != key));
    html! {
        @for (key, result) in &known { (section(result, &Intervals { run, simulation, key })) }
        @for (key, total) in unknown { section { h2 { (key) } div.card { pre { (format!("{total:#}")) } } } }
    }
}
