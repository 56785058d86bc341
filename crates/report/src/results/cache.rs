//! Misses in caches and TLBs.

use maud::{Markup, html};
use serde_json::Value;

use super::{INSTRUCTIONS, Outcome, View};
use crate::chart::{Chart, Style};
use crate::document::number;
use crate::estimate::margin;
use crate::unit::{Unit, grouped};
use crate::widget::{card, table, tile};

pub(super) const VIEW: View = View { name: "cache", heading: "Caches", headline, cards };

const LEVELS: [&str; 6] = ["L1I", "L1D", "L2", "LLC", "ITLB", "DTLB"];

fn level<'a>(figures: &'a Value, name: &str) -> &'a Value {
    &figures[name.to_lowercase()]
}

fn miss_rate(level: &Value) -> String {
    Unit::Share.format(number(&level["misses"]) / number(&level["accesses"]))
}

fn per_thousand(level: &Value, instructions: f64) -> f64 {
    number(&level["misses"]) * 1000.0 / instructions
}

fn is_approximate(total: &Value) -> bool {
    total["exact"] == false
}

fn cause(total: &Value) -> String {
    let llc = level(total, "LLC");
    match llc["unknown"].as_f64() {
        Some(unknown) => format!(
            "The caches start cold, and {} of the LLC's misses fell in sets that had not filled yet.",
            Unit::Share.format(unknown / number(&llc["misses"]))
        ),
        None => "This replacement policy starts each interval cold.".into(),
    }
}

fn headline(total: &Value, confidence: &Value) -> Markup {
    let about = if is_approximate(total) { "about " } else { "" };
    html! { @for name in ["L1D", "LLC"] {
        @let margin = margin(&level(confidence, name)["misses"]);
        @let level = level(total, name);
        @let misses = format!("{about}{} misses{margin}", Unit::Count.format(number(&level["misses"])));
        (tile(&format!("{name} miss rate"), &miss_rate(level), &misses))
    } }
}

fn geometry(level: &Value) -> String {
    let capacity = match level["entries"].as_f64() {
        Some(entries) => grouped(entries) + " entries",
        None => Unit::Bytes.format(number(&level["size"])),
    };
    format!("{capacity}, {}-way {}", number(&level["ways"]), level["policy"].as_str().unwrap_or_default())
}

fn cards(outcome: &Outcome) -> Markup {
    let total = outcome.total;
    let rows = LEVELS.into_iter().filter(|name| level(total, name).is_object()).map(|name| {
        let level = level(total, name);
        let [accesses, misses] = ["accesses", "misses"].map(|key| grouped(number(&level[key])));
        vec![
            name.to_owned(),
            geometry(level),
            accesses,
            misses,
            miss_rate(level),
            Unit::Count.format(per_thousand(level, outcome.instructions())),
        ]
    });
    let totals = html! {
        (table(&["", "Geometry", "Accesses", "Misses", "Rate", "MPKI"], rows))
        @if is_approximate(total) {
            p.verdict.warn { b { "Approximate." } " " (cause(total)) }
        }
    };
    let chart = Chart {
        title: "Misses per 1,000 instructions (MPKI)",
        style: Style::Lines,
        series: &LEVELS,
        x: INSTRUCTIONS,
        y: Unit::Count,
        columns: outcome
            .course(|own, instructions| LEVELS.map(|name| per_thousand(level(own, name), instructions)).into()),
    };
    html! { (card(&format!("Totals, with lines of {}", Unit::Bytes.format(number(&total["line"]))), totals)) (chart.render()) }
}
