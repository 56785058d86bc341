//! Instructions, loads and stores.

use maud::{Markup, html};
use serde_json::Value;
use simuboost_model::results::{CountResult, Counts};

use super::{INSTRUCTIONS, Intervals};
use crate::chart::{Chart, Style};
use crate::estimate::margin;
use crate::unit::{Unit, grouped, ratio};
use crate::widget::{card, table, tile};

/// The user's and the kernel's share of the instructions.
fn shares(result: &CountResult) -> [f64; 2] {
    [result.user, result.kernel].map(|part| ratio(part.instructions, result.all.instructions))
}

pub(super) fn headline(total: &CountResult, confidence: &Value) -> Markup {
    let [_, kernel] = shares(total);
    let note = format!("of all instructions{}", margin(&confidence["kernel"]["instructions"]));
    tile("In the kernel", &Unit::Share.format(kernel), &note)
}

pub(super) fn cards(total: &CountResult, intervals: &Intervals) -> Markup {
    let row = |name: &str, figure: fn(Counts) -> u64| {
        let figures = [total.user, total.kernel, total.all].map(|part| grouped(figure(part)));
        [name.to_owned()].into_iter().chain(figures).collect()
    };
    let rows = [
        row("Instructions", |counts| counts.instructions),
        row("Loads", |counts| counts.loads),
        row("Stores", |counts| counts.stores),
    ];
    let of_point = |counts: &[u64], instructions: f64| {
        let kernel = ratio(counts.first().copied().unwrap_or(0), instructions);
        vec![1.0 - kernel, kernel]
    };
    let chart = Chart {
        title: "User and kernel instructions",
        style: Style::Stacked,
        series: &["User", "Kernel"],
        x: INSTRUCTIONS,
        y: Unit::Share,
        columns: intervals.course(of_point, |own, _| shares(own).into()),
    };
    html! { (card("Totals", table(&["", "User", "Kernel", "All"], rows))) (chart.render()) }
}
