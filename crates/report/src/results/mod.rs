//! The results of the analyses, each in the form that suits it.

mod bbv;
mod branch;
mod breakdown;
mod cache;
mod count;
mod events;
mod profile;
mod reuse;
mod trace;
mod workingset;

use maud::{Markup, html};
use serde::de::DeserializeOwned;
use simuboost_model::results::{self, AnalysisResult};
use simuboost_model::{CurvePoint, IntervalReport, RunDocument, Simulation};

use crate::chart::Column;
use crate::estimate;
use crate::unit::{Unit, ratio, span_name};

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

    /// A column for each point of the analysis's curve, from its counts and its number of instructions. Without a curve
    /// that covers the run without gaps, there is one for each interval.
    fn course<T: DeserializeOwned>(
        &self,
        of_point: impl Fn(&[u64], f64) -> Vec<f64>,
        of_interval: impl Fn(&T, f64) -> Vec<f64>,
    ) -> Vec<Column> {
        let by_interval = self.columns(of_interval);
        let is_sampled = self.simulation.intervals.iter().any(|interval| !interval.windows.is_empty());
        let Some(curve) = self.simulation.curves.get(self.key).filter(|_| !is_sampled) else { return by_interval };
        let mut start = by_interval.first().map_or(0.0, |column| column.span[0]);
        let column = |point: &CurvePoint| {
            let span = [start, start + point.instructions as f64];
            start = span[1];
            Column {
                name: format!("From instruction {}", Unit::Count.format(span[0])),
                span,
                values: of_point(&point.counts, point.instructions as f64),
            }
        };
        curve.points.iter().map(column).collect()
    }
}

/// So many counts of a curve's point, for each 1,000 of its instructions.
fn per_thousand<const N: usize>(counts: &[u64], instructions: f64) -> Vec<f64> {
    (0..N).map(|position| 1000.0 * ratio(counts.get(position).copied().unwrap_or(0), instructions)).collect()
}

/// One analysis of one simulation.
pub(crate) struct Shown<'a> {
    intervals: Intervals<'a>,
    /// The analysis with its options.
    request: &'a str,
    /// `None` if it is of an unknown kind.
    result: Option<AnalysisResult>,
}

/// The results of all simulations: the newest for each request in the order of the page, and those that they supersede.
pub(crate) fn divide(run: &RunDocument) -> (Vec<Shown<'_>>, Vec<Shown<'_>>) {
    let mut current = Vec::<Shown>::new();
    let mut superseded = Vec::new();
    for simulation in &run.simulations {
        for (position, (key, figures)) in simulation.results.iter().enumerate() {
            let name = key.split('-').next().unwrap_or(key);
            let request = simulation.analyses.get(position).filter(|request| request.starts_with(name)).unwrap_or(key);
            let shown = Shown {
                intervals: Intervals { run, simulation, key },
                request,
                result: AnalysisResult::parse(key, figures),
            };
            let is_old = current.iter().any(|newer| newer.request == request);
            (if is_old { &mut superseded } else { &mut current }).push(shown);
        }
    }
    current.sort_by_key(Shown::rank);
    (current, superseded)
}

/// The main figure of the newest result of each kind.
pub(crate) fn headlines(current: &[Shown]) -> Markup {
    html! { @for shown in current.chunk_by(|a, b| a.rank() == b.rank()).map(|alike| &alike[0]) {
        @let confidence = estimate::confidence(shown.intervals.simulation, shown.intervals.key);
        @match &shown.result {
            Some(AnalysisResult::Cache(total)) => (cache::headline(total, confidence)),
            Some(AnalysisResult::Branch(total)) => (branch::headline(total)),
            Some(AnalysisResult::Count(total)) => (count::headline(total, confidence)),
            Some(AnalysisResult::WorkingSet(total)) => (workingset::headline(total)),
            _ => {},
        }
    } }
}

impl Shown<'_> {
    pub(crate) fn is_of(&self, simulation: &Simulation) -> bool {
        std::ptr::eq(self.intervals.simulation, simulation)
    }

    /// The place of its kind on the page.
    fn rank(&self) -> u8 {
        match self.result {
            Some(AnalysisResult::Cache(_)) => 0,
            Some(AnalysisResult::Reuse(_)) => 1,
            Some(AnalysisResult::Branch(_)) => 2,
            Some(AnalysisResult::Profile(_)) => 3,
            Some(AnalysisResult::Events(_)) => 4,
            Some(AnalysisResult::Count(_)) => 5,
            Some(AnalysisResult::WorkingSet(_)) => 6,
            Some(AnalysisResult::Bbv(_)) => 7,
            Some(AnalysisResult::Trace(_)) => 8,
            None => 9,
        }
    }

    /// Results of an unknown kind are shown as JSON.
    pub(crate) fn section(&self) -> Markup {
        let intervals @ &Intervals { run, simulation, key } = &self.intervals;
        let (heading, cards) = match &self.result {
            Some(AnalysisResult::Cache(total)) => ("Caches", cache::cards(total, intervals)),
            Some(AnalysisResult::Reuse(total)) => ("Every cache size", reuse::cards(total)),
            Some(AnalysisResult::Branch(total)) => ("Branches", branch::cards(total, intervals)),
            Some(AnalysisResult::Profile(total)) => ("Profile", profile::cards(total, intervals)),
            Some(AnalysisResult::Events(total)) => ("Processes and files", events::cards(total)),
            Some(AnalysisResult::Count(total)) => ("Instructions and accesses", count::cards(total, intervals)),
            Some(AnalysisResult::WorkingSet(total)) => ("Working set", workingset::cards(total)),
            Some(AnalysisResult::Bbv(total)) => ("Phases", bbv::cards(total)),
            Some(AnalysisResult::Trace(total)) => ("Trace", trace::cards(total, intervals)),
            None => (key, html! { div.card { pre { (format!("{:#}", simulation.results[key])) } } }),
        };
        // The verdict at the top of the page is that of the newest simulation.
        let has_other_verdict =
            crate::simulation::verdict(run, simulation).0 != crate::simulation::verdict(run, &run.simulations[0]).0;
        html! { section {
            h2 { (heading) span.note { (self.request) } }
            @if has_other_verdict { div.verdicts { (crate::simulation::verdict(run, simulation)) } }
            div.cards { (estimate::render(simulation, key)) (cards) }
        } }
    }
}
