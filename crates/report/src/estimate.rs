//! The confidence intervals of estimated results.

use maud::{Markup, html};
use serde_json::Value;

use crate::document::{Simulation, number};
use crate::unit::{Unit, counted, grouped};
use crate::widget::{card, table};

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

fn add_rows(path: &str, confidence: &Value, figure: &Value, rows: &mut Vec<Vec<String>>) {
    match confidence.as_object() {
        Some(inner) => {
            for (name, confidence) in inner {
                add_rows(format!("{path} {name}").trim(), confidence, &figure[name], rows);
            }
        }
        None => rows.push(vec![path.into(), grouped(number(figure)), bounds(confidence, grouped)]),
    }
}

/// Every figure of the analysis `key` with its interval, or a warning that it has none.
pub(crate) fn render(simulation: &Simulation, key: &str, total: &Value) -> Markup {
    let estimate = &simulation.estimate;
    if estimate.is_null() {
        return html! {};
    }
    let share = Unit::Share.format(number(&estimate["measured_instructions"]) / number(&estimate["instructions"]));
    let source =
        format!("{}, which measured {share} of the instructions", counted(simulation.windows().count(), "window"));
    if estimate["confidence"][key].is_null() {
        return html! { p.verdict.warn { b { "A sample." } " These figures describe only " (source) "." } };
    }
    let mut rows = Vec::new();
    add_rows("", &estimate["confidence"][key], total, &mut rows);
    let interval = format!("{:.0}% confidence interval", number(&estimate["level"]) * 100.0);
    card(&format!("Estimates from {source}"), table(&["", "Estimate", &interval], rows))
}
