//! What a trace holds, and how large it is.

use maud::{Markup, html};

use super::{INSTRUCTIONS, Outcome, View};
use crate::chart::{Chart, Style};
use crate::document::number;
use crate::unit::{Unit, grouped};
use crate::widget::{card, table};

pub(super) const VIEW: View = View { name: "trace", heading: "Trace", headline: |_, _| html! {}, cards };

fn cards(outcome: &Outcome) -> Markup {
    let bytes = outcome.course(|own, _| vec![number(&own["bytes"])]).iter().map(|column| column.values[0]).sum();
    let rows = [("Records", "records"), ("Instructions", "instructions"), ("Loads", "loads"), ("Stores", "stores")]
        .map(|(name, key)| vec![name.to_owned(), grouped(number(&outcome.total[key]))]);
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
        columns: outcome.course(|own, _| vec![number(&own["bytes"]) * 1000.0 / number(&own["records"])]),
    };
    html! { (card("Totals", totals)) (chart.render()) }
}
