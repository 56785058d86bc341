//! What a trace holds, and how large it is.

use maud::{Markup, html};
use simuboost_model::results::TraceResult;

use super::{INSTRUCTIONS, Intervals};
use crate::chart::{Chart, Style};
use crate::unit::{Unit, grouped, ratio};
use crate::widget::{card, table};

pub(super) fn cards(total: &TraceResult, intervals: &Intervals) -> Markup {
    let size = |own: &TraceResult| own.bytes.unwrap_or(0) as f64;
    let bytes: f64 = intervals.columns(|own, _| vec![size(own)]).iter().map(|column| column.values[0]).sum();
    let counts = [
        ("Records", total.records),
        ("Instructions", total.instructions),
        ("Loads", total.loads),
        ("Stores", total.stores),
    ];
    let rows = counts.map(|(name, count)| vec![name.to_owned(), grouped(count)]);
    let totals = html! {
        (table(&[], rows.into_iter().chain([vec!["Size".to_owned(), Unit::Bytes.format(bytes)]])))
        p.note { "Read it with " code { "simuboost trace" } "." }
    };
    let chart = Chart {
        title: "Size of 1,000 records",
        style: Style::Stacked,
        series: &["Compressed"],
        x: INSTRUCTIONS,
        y: Unit::Bytes,
        columns: intervals.columns(|own, _| vec![ratio(size(own) * 1000.0, own.records)]),
    };
    html! { (card("Totals", totals)) (chart.render()) }
}
