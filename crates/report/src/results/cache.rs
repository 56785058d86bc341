//! Misses in caches and TLBs.

use maud::{Markup, html};
use serde_json::Value;
use simuboost_model::results::{CacheLevel, CacheResult};

use super::{INSTRUCTIONS, Intervals, breakdown};
use crate::chart::{Chart, Style};
use crate::estimate::margin;
use crate::unit::{Unit, grouped, ratio};
use crate::widget::{card, table, tile};

/// In the order of [`CacheResult::levels`].
const LEVELS: [&str; 6] = ["L1I", "L1D", "L2", "LLC", "ITLB", "DTLB"];

fn miss_rate(level: &CacheLevel) -> String {
    Unit::Share.format(ratio(level.misses, level.accesses))
}

fn per_thousand(level: &CacheLevel, instructions: f64) -> f64 {
    1000.0 * ratio(level.misses, instructions)
}

fn is_approximate(total: &CacheResult) -> bool {
    total.exact == Some(false)
}

fn cause(total: &CacheResult) -> String {
    match total.llc.unknown {
        Some(unknown) => format!(
            "The caches start cold, and {} of the LLC's misses fell in sets that had not filled yet.",
            Unit::Share.format(ratio(unknown, total.llc.misses))
        ),
        None => "This replacement policy starts each interval cold.".into(),
    }
}

pub(super) fn headline(total: &CacheResult, confidence: &Value) -> Markup {
    let about = if is_approximate(total) { "about " } else { "" };
    html! { @for (name, level) in [("l1d", &total.l1d), ("llc", &total.llc)] {
        @let margin = margin(&confidence[name]["misses"]);
        @let misses = format!("{about}{} misses{margin}", Unit::Count.format(level.misses));
        (tile(&format!("{} miss rate", name.to_uppercase()), &miss_rate(level), &misses))
    } }
}

fn geometry(level: &CacheLevel) -> String {
    let capacity = match level.entries {
        Some(entries) => grouped(entries) + " entries",
        None => Unit::Bytes.format(level.size.unwrap_or(0)),
    };
    format!("{capacity}, {}-way {}", level.ways.unwrap_or(0), level.policy.as_deref().unwrap_or_default())
}

pub(super) fn cards(total: &CacheResult, intervals: &Intervals) -> Markup {
    let rows = total.levels().map(|(name, level)| {
        vec![
            name.to_uppercase(),
            geometry(level),
            grouped(level.accesses),
            grouped(level.misses),
            miss_rate(level),
            Unit::Count.format(per_thousand(level, intervals.instructions())),
            Unit::Share.format(level.kernel.map_or(f64::NAN, |share| ratio(share.misses, level.misses))),
        ]
    });
    let totals = html! {
        (table(&["", "Geometry", "Accesses", "Misses", "Rate", "MPKI", "Kernel"], rows))
        @if let Some(writebacks) = total.llc.writebacks { p.note { (grouped(writebacks)) " dirty lines were written back to memory." } }
        @if is_approximate(total) {
            p.verdict.warn { b { "Approximate." } " " (cause(total)) }
        }
    };
    let rates =
        |own: &CacheResult, instructions| own.levels().map(|(_, level)| per_thousand(level, instructions)).into();
    let chart = Chart {
        title: "Misses per 1,000 instructions (MPKI)",
        style: Style::Lines,
        series: &LEVELS,
        x: INSTRUCTIONS,
        y: Unit::Count,
        columns: intervals.course(super::per_thousand::<6>, rates),
    };
    let title = format!("Totals, with lines of {}", Unit::Bytes.format(total.line.unwrap_or(0)));
    html! { (card(&title, totals)) (chart.render()) (breakdown::cards(&total.breakdown, "Misses")) }
}
