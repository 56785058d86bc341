//! The confidence intervals of estimated results.

use maud::{Markup, html};
use serde_json::Value;
use simuboost_model::{Estimate, Simulation};

use crate::unit::{Unit, counted, grouped, ratio};
use crate::widget::{card, table};

/// A figure among the confidence intervals, which have the shape of the results, or zero if it is absent.
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// The confidence intervals of the analysis `key`, or null if its results are not estimates.
pub(crate) fn confidence<'a>(simulation: &'a Simulation, key: &str) -> &'a Value {
    simulation.estimate.as_ref().and_then(|estimate| estimate.confidence.get(key)).unwrap_or(&Value::Null)
}

/// `[low, high]` in words.
fn bounds(bounds: &Value, format: impl Fn(f64) -> String) -> String {
    format!("{} to {}", format(number(&bounds[0])), bounds[1].as_f64().map_or("unknown".into(), &format))
}

/// To follow an estimated count; nothing for an exact one.
pub(crate) fn margin(confidence: &Value) -> String {
    if confidence.is_array() {
        format!(" ({})", bounds(confidence, |count| Unit::Count.format(count)))
    } else {
        String::new()
    }
}

/// `path` starts with the analysis's key, which the rows leave out.
fn add_rows(estimate: &Estimate, path: &str, confidence: &Value, figure: &Value, rows: &mut Vec<Vec<String>>) {
    if let Some(inner) = confidence.as_object() {
        for (name, confidence) in inner {
            add_rows(estimate, &format!("{path} {name}"), confidence, &figure[name], rows);
        }
        return;
    }
    let name = path.split_once(' ').map_or(path, |(_, name)| name);
    let remark = if estimate.useless.iter().any(|useless| useless == path) { " (useless: too wide)" } else { "" };
    rows.push(vec![name.into(), grouped(number(figure)), bounds(confidence, grouped) + remark]);
}

/// Every figure of the analysis `key` with its interval, or a warning that it has none.
pub(crate) fn render(simulation: &Simulation, key: &str) -> Markup {
    let Some(estimate) = &simulation.estimate else { return html! {} };
    if simulation.joined_fraction.is_some() && !estimate.confidence.contains_key(key) {
        // These figures are plain sums, and the page's verdict says how much of them is joined.
        return html! {};
    }
    let share = Unit::Share.format(ratio(estimate.measured_instructions, estimate.instructions));
    let windows = simulation.intervals.iter().map(|interval| interval.windows.len()).sum();
    let source = format!("{}, which measured {share} of the instructions", counted(windows, "window"));
    let Some(confidence) = estimate.confidence.get(key) else {
        return html! { p.verdict.warn { b { "A sample." } " These figures describe only " (source) "." } };
    };
    let mut rows = Vec::new();
    add_rows(estimate, key, confidence, &simulation.results[key], &mut rows);
    let interval = format!("{:.0}% confidence interval", estimate.level * 100.0);
    card(&format!("Estimates from {source}"), table(&["", "Estimate", &interval], rows))
}
