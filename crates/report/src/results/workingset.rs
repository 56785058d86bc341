//! Distinct pages over time.

use maud::{Markup, html};
use simuboost_model::results::{ByUse, WorkingSetResult};

use super::INSTRUCTIONS;
use crate::chart::{Chart, Column, Style};
use crate::unit::Unit;
use crate::widget::{card, table, tile};

const USES: [&str; 4] = ["Touched", "Read", "Written", "Executed"];

/// In the order of [`USES`].
fn in_order<T>(figures: &ByUse<T>) -> [&T; 4] {
    [&figures.touched, &figures.read, &figures.written, &figures.executed]
}

fn bytes(total: &WorkingSetResult, pages: u64) -> f64 {
    pages as f64 * total.page_size as f64
}

pub(super) fn headline(total: &WorkingSetResult) -> Markup {
    let [all, peak] = [total.total, total.peak].map(|pages| Unit::Bytes.format(bytes(total, pages.touched)));
    tile("Memory touched", &all, &format!("{peak} at a time"))
}

pub(super) fn cards(total: &WorkingSetResult) -> Markup {
    let rows = USES.into_iter().enumerate().map(|(row, name)| {
        let pages = [total.total, total.peak, total.mean].map(|pages| *in_order(&pages)[row]);
        [name.to_owned()].into_iter().chain(pages.map(|pages| Unit::Bytes.format(bytes(total, pages)))).collect()
    });
    let step = total.window as f64 * total.stride as f64;
    let column = |point: usize| Column {
        name: format!("From instruction {}", Unit::Count.format(point as f64 * step)),
        span: [point, point + 1].map(|edge| edge as f64 * step),
        values: in_order(&total.series).map(|series| bytes(total, series.get(point).copied().unwrap_or(0))).into(),
    };
    let chart = Chart {
        title: &format!("Distinct pages in windows of {} instructions", Unit::Count.format(total.window)),
        style: Style::Lines,
        series: &USES,
        x: INSTRUCTIONS,
        y: Unit::Bytes,
        columns: (0..total.series.touched.len()).map(column).collect(),
    };
    html! { (card("Totals", table(&["", "Whole run", "Largest window", "Mean window"], rows))) (chart.render()) }
}
