//! The miss ratio against the capacity of a cache.

use maud::{Markup, html};
use simuboost_model::results::{ReusePoint, ReuseResult};

use crate::chart::{Chart, Column, Style};
use crate::unit::{Unit, grouped};
use crate::widget::{card, table};

pub(super) fn cards(total: &ReuseResult) -> Markup {
    let power = |point: &ReusePoint| (point.size.max(1) as f64).log2();
    // A point holds from its own capacity up to the next one's.
    let ends = total.curve.iter().skip(1).map(power).chain(total.curve.last().map(|last| power(last) + 0.5));
    let column = |(point, end): (&ReusePoint, f64)| Column {
        name: Unit::Bytes.format(point.size),
        span: [power(point), end],
        values: vec![point.miss_ratio],
    };
    let chart = Chart {
        title: "Miss ratio of a fully associative data cache",
        style: Style::Lines,
        series: &["Misses per access"],
        x: (Unit::PowerOfBytes, "capacity"),
        y: Unit::Share,
        columns: total.curve.iter().zip(ends).map(column).collect(),
    };
    let row = |point: &ReusePoint| {
        vec![Unit::Bytes.format(point.size), grouped(point.misses), Unit::Share.format(point.miss_ratio)]
    };
    let every_fourfold = total.curve.iter().rev().step_by(4).rev();
    let figures = html! {
        (table(&["Capacity", "Misses", "Miss ratio"], every_fourfold.map(row)))
        @if total.exact == Some(false) { p.verdict.warn { b { "Approximate." } " Each interval starts cold." } }
    };
    html! { (card(&format!("Of {} accesses", grouped(total.accesses)), figures)) (chart.render()) }
}
