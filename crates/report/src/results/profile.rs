//! Where the instructions went.

use maud::{Markup, html};
use simuboost_model::results::{PrivilegeSplit, ProfileResult};

use super::{INSTRUCTIONS, Intervals};
use crate::chart::{Chart, Style};
use crate::sortable::{self, Cell};
use crate::unit::{Unit, ratio};
use crate::widget::{Rank, card, colour, legend, ranking};

const PRIVILEGES: [&str; 2] = ["User", "Kernel"];
/// The colour of a program, which has code of both privileges.
const MIXED_COLOUR: usize = 2;
const FUNCTIONS: usize = 15;
const OBJECTS: usize = 8;
const PROGRAMS: usize = 5;

pub(super) fn cards(total: &ProfileResult, intervals: &Intervals) -> Markup {
    let rank = |name: &str, instructions: u64, colour| Rank {
        name: name.to_owned(),
        note: String::new(),
        size: instructions as f64,
        figure: Unit::Share.format(ratio(instructions, total.split.instructions)),
        colour,
    };
    let functions = total.functions.iter().take(FUNCTIONS).map(|function| {
        let file = function.object.rsplit('/').next().unwrap_or_default();
        // A function without a symbol is named after its file already.
        let note = if function.name.starts_with(file) { "" } else { file };
        Rank { note: note.to_owned(), ..rank(&function.name, function.instructions, function.kernel.into()) }
    });
    let objects = total.objects.iter().map(|object| rank(&object.name, object.instructions, object.kernel.into()));
    let programs = total.programs.iter().map(|own| rank(&own.program, own.split.instructions, MIXED_COLOUR));
    let functions = html! {
        (ranking(functions))
        div.caption { (legend(PRIVILEGES.into_iter().zip((0..).map(colour)))) span.note { "share of instructions" } }
    };
    let places = html! {
        (ranking(objects.take(OBJECTS)))
        @if !total.programs.is_empty() { h3 { "Programs" } (ranking(programs.take(PROGRAMS))) }
    };
    let shares = |own: &PrivilegeSplit, _| [own.user, own.kernel].map(|part| ratio(part, own.instructions)).into();
    let chart = Chart {
        title: "User and kernel instructions",
        style: Style::Stacked,
        series: &PRIVILEGES,
        x: INSTRUCTIONS,
        y: Unit::Share,
        columns: intervals.columns(shares),
    };
    // The section of `count` has the same chart.
    let is_repeat = intervals.simulation.results.contains_key("count");
    html! { (card("Hot functions", functions)) (card("Files", places)) @if !is_repeat { (chart.render()) } (tables(total)) }
}

fn tables(total: &ProfileResult) -> Markup {
    let functions = total.functions.iter().map(|function| {
        let name = Cell::Name(function.name.clone(), function.object.clone());
        vec![name, Cell::Count(Some(function.instructions)), Cell::Count(function.inclusive)]
    });
    let processes = total.processes.iter().map(|process| {
        let name = process.name.clone().unwrap_or_else(|| format!("Process {}", process.process));
        let PrivilegeSplit { instructions, user, kernel } = process.split;
        let counts = [process.pid, Some(instructions), Some(user), Some(kernel)].map(Cell::Count);
        [Cell::Name(name, process.program.clone())].into_iter().chain(counts).collect()
    });
    html! {
        (sortable::card("Instructions by function", &["Function", "Its own", "With its callees"], functions))
        (sortable::card("Instructions by process", &["Process", "Pid", "All", "User", "Kernel"], processes))
    }
}
