//! Where the instructions went.

use maud::{Markup, html};
use serde_json::Value;

use super::{INSTRUCTIONS, Outcome, View};
use crate::chart::{Chart, Style};
use crate::document::{items, number};
use crate::unit::Unit;
use crate::widget::{Rank, card, colour, legend, ranking};

pub(super) const VIEW: View = View { name: "profile", heading: "Profile", headline: |_, _| html! {}, cards };

const PRIVILEGES: [&str; 2] = ["User", "Kernel"];
const FUNCTIONS: usize = 15;
const OBJECTS: usize = 8;
const PROGRAMS: usize = 5;

fn cards(outcome: &Outcome) -> Markup {
    let total = outcome.total;
    let top = |list: &str, count: usize, name: &str| {
        ranking(items(&total[list]).iter().take(count).map(|item| {
            let size = number(&item["instructions"]);
            let (name, file) = (text(&item[name]), text(&item["object"]).rsplit('/').next().unwrap_or_default());
            Rank {
                name: name.to_owned(),
                // A function without a symbol is named after its file already.
                note: if name.starts_with(file) { "" } else { file }.to_owned(),
                size,
                figure: Unit::Share.format(size / number(&total["instructions"])),
                colour: item["kernel"].as_bool().map_or(2, usize::from),
            }
        }))
    };
    let functions = html! {
        (top("functions", FUNCTIONS, "name"))
        div.caption { (legend(PRIVILEGES.into_iter().zip((0..).map(colour)))) span.note { "share of instructions" } }
    };
    let places = html! {
        (top("objects", OBJECTS, "name"))
        @if !items(&total["programs"]).is_empty() { h3 { "Programs" } (top("programs", PROGRAMS, "program")) }
    };
    let shares = |own: &Value, _| ["user", "kernel"].map(|key| number(&own[key]) / number(&own["instructions"])).into();
    let chart = Chart {
        title: "User and kernel instructions",
        style: Style::Stacked,
        series: &PRIVILEGES,
        x: INSTRUCTIONS,
        y: Unit::Share,
        columns: outcome.course(shares),
    };
    // `count` has the same chart.
    let is_repeat = super::entries(outcome.simulation).any(|(key, _)| key == "count");
    html! { (card("Hot functions", functions)) (card("Files", places)) @if !is_repeat { (chart.render()) } }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
