//! The tree of processes on a timeline, and the files.

use maud::{Markup, html};
use simuboost_model::results::{EventsResult, FileHistory, ProcessLife};

use crate::sortable::{self, Cell};
use crate::unit::{Unit, grouped};

/// Deeper processes are indented no further.
const MOST_INDENTS: usize = 12;

/// The positions of the processes with their depths, each followed by its descendants.
fn tree(processes: &[ProcessLife]) -> Vec<(usize, usize)> {
    let mut children = vec![Vec::new(); processes.len()];
    let mut pending = Vec::new();
    for (position, process) in processes.iter().enumerate().rev() {
        // An id may have been used before, so the parent is the latest process that has had it.
        match processes[..position].iter().rposition(|earlier| Some(earlier.pid) == process.parent) {
            Some(parent) => children[parent].push(position),
            None => pending.push((position, 0)),
        }
    }
    let mut ordered = Vec::new();
    while let Some((position, depth)) = pending.pop() {
        ordered.push((position, depth));
        pending.extend(children[position].iter().map(|&child| (child, depth + 1)));
    }
    ordered
}

fn timeline(processes: &[ProcessLife]) -> Markup {
    let moments = || processes.iter().flat_map(|process| [process.start, process.end]).flatten();
    let first = moments().min().unwrap_or(0);
    let last = moments().max().unwrap_or(0);
    let percent = |instruction: u64| 100.0 * instruction.saturating_sub(first) as f64 / (last - first).max(1) as f64;
    html! { div.card.wide {
        h3 { "Processes " span.note { "from instruction " (Unit::Count.format(first)) " to " (Unit::Count.format(last)) } }
        div.scroll { div.ranking.lives { @for (position, depth) in tree(processes) {
            @let process = &processes[position];
            @let [start, end] = [process.start.unwrap_or(first), process.end.unwrap_or(last)];
            @let command = if process.arguments.is_empty() { process.program.clone() } else { process.arguments.join(" ") };
            @let has_failed = process.ending.as_ref().is_some_and(|ending| ending != "exited with 0");
            div.name title=(command) style={ "padding-left:" (depth.min(MOST_INDENTS)) "em" } { span.note { (process.pid) } " " bdi { (command) } }
            div.track title={ "Instructions " (grouped(start)) " to " (grouped(end)) } {
                div class=(if has_failed { "failed" } else { "c0" })
                    style=(format!("margin-left:{:.1}%;width:{:.1}%", percent(start), (percent(end) - percent(start)).max(0.0))) {}
            }
            div.figure.note { (process.ending.as_deref().unwrap_or("running")) }
        } } }
    } }
}

pub(super) fn cards(total: &EventsResult) -> Markup {
    let row = |file: &FileHistory| {
        let is_changed = file.events.iter().any(|event| event != "open");
        let events = Cell::Other(f64::from(u8::from(is_changed)), file.events.join(", "));
        let first = Cell::Other(-(file.first as f64), grouped(file.first));
        vec![Cell::Name(file.path.clone(), String::new()), events, Cell::Count(Some(file.pid)), first]
    };
    // What the guest has changed matters more than what it has only read.
    let (read, changed): (Vec<_>, Vec<_>) = total.files.iter().partition(|file| file.events == ["open"]);
    html! {
        @if let Some(reason) = &total.unavailable { p.verdict.warn.wide { b { "No events," } " because " (reason) "." } }
        @if !total.processes.is_empty() { (timeline(&total.processes)) }
        (sortable::card("Files", &["Path", "Events", "First pid", "First instruction"], changed.into_iter().chain(read).map(row)))
        @if total.truncated { p.note.wide { "These are only the first. " code { "simuboost events" } " prints all." } }
    }
}
