//! Instructions, loads and stores.

use maud::{Markup, html};
use serde_json::Value;

use super::{INSTRUCTIONS, Outcome, View};
use crate::chart::{Chart, Style};
use crate::document::number;
use crate::estimate::margin;
use crate::unit::{Unit, grouped};
use crate::widget::{card, table, tile};

pub(super) const VIEW: View = View { name: "count", heading: "Instructions and accesses", headline, cards };

fn share(figures: &Value, privilege: &str) -> f64 {
    number(&figures[privilege]["instructions"]) / number(&figures["instructions"])
}

fn headline(total: &Value, confidence: &Value) -> Markup {
    tile(
        "In the kernel",
        &Unit::Share.format(share(total, "kernel")),
        &format!("of all instructions{}", margin(&confidence["kernel"]["instructions"])),
    )
}

fn cards(outcome: &Outcome) -> Markup {
    let total = outcome.total;
    let rows = [("Instructions", "instructions"), ("Loads", "loads"), ("Stores", "stores")].map(|(name, key)| {
        let figures = [&total["user"], &total["kernel"], total].map(|part| grouped(number(&part[key])));
        [name.to_owned()].into_iter().chain(figures).collect()
    });
    let chart = Chart {
        title: "User and kernel instructions",
        style: Style::Stacked,
        series: &["User", "Kernel"],
        x: INSTRUCTIONS,
        y: Unit::Share,
        columns: outcome.course(|own, _| vec![share(own, "user"), share(own, "kernel")]),
    };
    html! { (card("Totals", table(&["", "User", "Kernel", "All"], rows))) (chart.render()) }
}
