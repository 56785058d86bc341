//! Mispredicted branches.

use maud::{Markup, html};
use simuboost_model::results::{BranchResult, Branches};

use super::{INSTRUCTIONS, Intervals, breakdown, per_thousand};
use crate::chart::{Chart, Style};
use crate::unit::{Unit, grouped, ratio};
use crate::widget::{card, table, tile};

/// In the order of [`BranchResult::kinds`].
const KINDS: [&str; 2] = ["Conditional", "Indirect"];

fn rate(branches: Branches) -> String {
    Unit::Share.format(ratio(branches.mispredicted, branches.executed))
}

pub(super) fn headline(total: &BranchResult) -> Markup {
    tile("Mispredicted", &rate(total.conditional), "of conditional branches")
}

pub(super) fn cards(total: &BranchResult, intervals: &Intervals) -> Markup {
    let rows = KINDS.into_iter().zip(total.kinds()).map(|(name, (_, branches))| {
        let mpki = Unit::Count.format(1000.0 * ratio(branches.mispredicted, total.instructions));
        vec![name.into(), grouped(branches.executed), grouped(branches.mispredicted), rate(branches), mpki]
    });
    let totals = html! {
        (table(&["", "Executed", "Mispredicted", "Rate", "MPKI"], rows))
        @if total.exact == Some(false) { p.verdict.warn { b { "Approximate." } " The predictor starts each interval cold." } }
    };
    let of_interval =
        |own: &BranchResult, instructions| per_thousand::<2>(&own.kinds().map(|(_, it)| it.mispredicted), instructions);
    let chart = Chart {
        title: "Mispredictions per 1,000 instructions (MPKI)",
        style: Style::Lines,
        series: &KINDS,
        x: INSTRUCTIONS,
        y: Unit::Count,
        columns: intervals.course(per_thousand::<2>, of_interval),
    };
    let title = format!("Totals, with the predictor {}", total.predictor.as_deref().unwrap_or_default());
    html! { (card(&title, totals)) (chart.render()) (breakdown::cards(&total.breakdown, "Mispredictions")) }
}
