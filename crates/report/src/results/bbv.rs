//! The simulation points that stand for the whole run.

use maud::{Markup, html};

use super::{Outcome, View};
use crate::document::{items, number};
use crate::unit::{Unit, grouped};
use crate::widget::{Rank, card, ranking, table};

pub(super) const VIEW: View = View { name: "bbv", heading: "Phases", headline: |_, _| html! {}, cards };

fn cards(outcome: &Outcome) -> Markup {
    let total = outcome.total;
    let rows = [("Instructions in a window", "window"), ("Windows", "windows"), ("Basic blocks", "blocks")]
        .map(|(name, key)| vec![name.to_owned(), grouped(number(&total[key]))]);
    let mut points: Vec<_> = items(&total["simpoints"]).iter().collect();
    points.sort_by(|a, b| number(&b["weight"]).total_cmp(&number(&a["weight"])));
    let ranks = points.into_iter().map(|point| Rank {
        name: format!("Window {}", grouped(number(&point["window"]))),
        note: format!("from {}", Unit::Count.format(number(&point["start"]))),
        size: number(&point["weight"]),
        figure: Unit::Share.format(number(&point["weight"])),
        colour: 0,
    });
    html! { (card("Basic-block vectors", table(&[], rows))) (card("Simulation points by weight", ranking(ranks))) }
}
