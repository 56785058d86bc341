//! What the checkpoints cost, in pauses and in bytes.

use maud::{Markup, html};

use crate::chart::{Chart, Column, Style};
use crate::document::{Checkpoint, Run, number};
use crate::unit::{Unit, counted, grouped};
use crate::widget::{Rank, card, ranking, table, tile};

const TECHNIQUES: [(&str, &str); 7] = [
    ("zero", "Zero pages"),
    ("free", "Freed pages"),
    ("duplicate_within", "Duplicates in a checkpoint"),
    ("duplicate_earlier", "Duplicates of earlier ones"),
    ("disk_backed", "Copies of disk blocks"),
    ("delta", "Deltas"),
    ("compression", "Compression"),
];

/// The checkpoints that end an interval. The first one holds all of the guest, and would dwarf them.
fn incremental(run: &Run) -> &[Checkpoint] {
    if run.checkpoints.len() > 1 { &run.checkpoints[1..] } else { &run.checkpoints }
}

fn total(run: &Run, figure: impl Fn(&Checkpoint) -> f64) -> f64 {
    incremental(run).iter().map(figure).sum()
}

pub(crate) fn headlines(run: &Run) -> Markup {
    let mut pauses: Vec<_> = incremental(run).iter().map(|checkpoint| checkpoint.pause_ms / 1e3).collect();
    pauses.sort_by(f64::total_cmp);
    let Some(&longest) = pauses.last() else { return html! {} };
    let median = f64::midpoint(pauses[(pauses.len() - 1) / 2], pauses[pauses.len() / 2]);
    let stored = run.checkpoints.iter().map(|checkpoint| checkpoint.stored_bytes).sum();
    html! {
        (tile("Median pause", &Unit::Seconds.format(median), &format!("longest {}", Unit::Seconds.format(longest))))
        (tile("Stored", &Unit::Bytes.format(stored), &format!("in {}", counted(run.checkpoints.len(), "checkpoint"))))
    }
}

pub(crate) fn render(run: &Run) -> Markup {
    let Some(first) = run.checkpoints.first() else { return html! {} };
    let chart = |title, series, y, values: fn(&Checkpoint) -> Vec<f64>| {
        let column = |checkpoint: &Checkpoint| Column {
            name: format!("Checkpoint {}", checkpoint.index),
            span: [-0.5, 0.5].map(|offset| f64::from(checkpoint.index) + offset),
            values: values(checkpoint),
        };
        let columns = incremental(run).iter().map(column).collect();
        Chart { title, style: Style::Stacked, series, x: (Unit::Index, "checkpoint"), y, columns }.render()
    };
    html! { section {
        h2 { "Checkpoints" span.note { "after the first, which holds the whole guest in " (Unit::Bytes.format(first.stored_bytes)) } }
        div.cards {
            (chart("Pause", &["Guest stopped"], Unit::Seconds, |it| vec![it.pause_ms / 1e3]))
            (chart("Written by the guest", &["RAM", "Disk"], Unit::Bytes, |it| vec![it.dirty_ram_bytes(), it.dirty_disk_bytes]))
            (chart("Size", &["Stored"], Unit::Bytes, |it| vec![it.stored_bytes]))
            (savings(run))
        }
        details.card {
            summary { "Every checkpoint" }
            (table(
                &["", "Time", "Instructions", "Pause", "Dirty pages", "Logged", "Copied in background", "Write faults", "Disk", "Stored"],
                run.checkpoints.iter().map(row),
            ))
        }
    } }
}

fn savings(run: &Run) -> Markup {
    let rank = |name: &str, size, colour| Rank {
        name: name.to_owned(),
        note: String::new(),
        size,
        figure: Unit::Bytes.format(size),
        colour,
    };
    let saved = TECHNIQUES.map(|(key, name)| rank(name, total(run, |checkpoint| number(&checkpoint.savings[key])), 2));
    let (stored, dirty) = (total(run, |checkpoint| checkpoint.stored_bytes), total(run, Checkpoint::dirty_bytes));
    let body = html! {
        (ranking(saved.into_iter().chain([rank("Left to store", stored, 0)])))
        p.note { (Unit::Share.format(stored / dirty)) " of " (Unit::Bytes.format(dirty)) " written is stored." }
    };
    card("Bytes saved", body)
}

fn row(checkpoint: &Checkpoint) -> Vec<String> {
    vec![
        checkpoint.index.to_string(),
        Unit::Seconds.format(checkpoint.seconds),
        grouped(checkpoint.instructions),
        Unit::Seconds.format(checkpoint.pause_ms / 1e3),
        grouped(checkpoint.dirty_pages),
        grouped(checkpoint.pages_logged),
        grouped(checkpoint.pages_copied_in_background),
        grouped(checkpoint.cow_faults),
        Unit::Bytes.format(checkpoint.dirty_disk_bytes),
        Unit::Bytes.format(checkpoint.stored_bytes),
    ]
}
