//! The simulation points that stand for the whole run.

use maud::{Markup, html};
use simuboost_model::results::BbvResult;

use crate::unit::{Unit, grouped};
use crate::widget::{Rank, card, ranking, table};

pub(super) fn cards(total: &BbvResult) -> Markup {
    let rows = [("Instructions in a window", total.window), ("Windows", total.windows), ("Basic blocks", total.blocks)]
        .map(|(name, count)| vec![name.to_owned(), grouped(count)]);
    let ranks = total.heaviest_first().into_iter().map(|point| Rank {
        name: format!("Window {}", grouped(point.window)),
        note: format!("from {}", Unit::Count.format(point.start)),
        size: point.weight,
        figure: Unit::Share.format(point.weight),
        colour: 0,
    });
    html! { (card("Basic-block vectors", table(&[], rows))) (card("Simulation points by weight", ranking(ranks))) }
}
