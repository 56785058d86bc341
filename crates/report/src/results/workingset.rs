//! Distinct pages over time.

use maud::{Markup, html};
use serde_json::Value;

use super::{INSTRUCTIONS, Outcome, View};
use crate::chart::{Chart, Column, Style};
use crate::document::{items, number};
use crate::unit::Unit;
use crate::widget::{card, table, tile};

pub(super) const VIEW: View = View { name: "workingset", heading: "Working set", headline, cards };

const USES: [&str; 4] = ["Touched", "Read", "Written", "Executed"];

fn bytes(total: &Value, pages: &Value) -> f64 {
    number(pages) * number(&total["page_size"])
}

fn headline(total: &Value, _: &Value) -> Markup {
    let [all, peak] = ["total", "peak"].map(|key| Unit::Bytes.format(bytes(total, &total[key]["touched"])));
    tile("Memory touched", &all, &format!("{peak} at a time"))
}

fn cards(outcome: &Outcome) -> Markup {
    let total = outcome.total;
    let rows = USES.map(|name| {
        let figures =
            ["total", "peak", "mean"].map(|key| Unit::Bytes.format(bytes(total, &total[key][name.to_lowercase()])));
        [name.to_owned()].into_iter().chain(figures).collect()
    });
    let step = number(&total["window"]) * number(&total["stride"]);
    let column = |point: usize| Column {
        name: format!("From instruction {}", Unit::Count.format(point as f64 * step)),
        span: [point, point + 1].map(|edge| edge as f64 * step),
        values: USES.map(|name| bytes(total, &total["series"][name.to_lowercase()][point])).into(),
    };
    let chart = Chart {
        title: &format!("Distinct pages in windows of {} instructions", Unit::Count.format(number(&total["window"]))),
        style: Style::Lines,
        series: &USES,
        x: INSTRUCTIONS,
        y: Unit::Bytes,
        columns: (0..items(&total["series"]["touched"]).len()).map(column).collect(),
    };
    html! { (card("Totals", table(&["", "Whole run", "Largest window", "Mean window"], rows))) (chart.render()) }
}
