//! What the checkpoints cost, in pauses and in bytes.

use maud::{Markup, html};
use simuboost_model::{CheckpointInfo, PAGE_SIZE, RunDocument, Savings, pauses_ms};

use crate::chart::{Chart, Column, Style};
use crate::unit::{Unit, counted, grouped};
use crate::widget::{Rank, card, ranking, table, tile};

/// A way to save space: its name, and the bytes that it saved.
type Technique = (&'static str, fn(&Savings) -> u64);

const TECHNIQUES: [Technique; 7] = [
    ("Zero pages", |saved| saved.zero),
    ("Freed pages", |saved| saved.free),
    ("Duplicates in a checkpoint", |saved| saved.duplicate_within),
    ("Duplicates of earlier ones", |saved| saved.duplicate_earlier),
    ("Copies of disk blocks", |saved| saved.disk_backed),
    ("Deltas", |saved| saved.delta),
    ("Compression", |saved| saved.compression),
];

fn dirty_ram_bytes(checkpoint: &CheckpointInfo) -> u64 {
    checkpoint.cut.pages.dirty_pages.saturating_mul(PAGE_SIZE as u64)
}

/// The checkpoints that end an interval. The first one holds all of the guest, and would dwarf them.
fn incremental(run: &RunDocument) -> &[CheckpointInfo] {
    if run.checkpoints.len() > 1 { &run.checkpoints[1..] } else { &run.checkpoints }
}

fn total(run: &RunDocument, bytes: impl Fn(&CheckpointInfo) -> u64) -> f64 {
    incremental(run).iter().map(|checkpoint| bytes(checkpoint) as f64).sum()
}

pub(crate) fn headlines(run: &RunDocument) -> Markup {
    let Some(pauses) = pauses_ms(&run.checkpoints) else { return html! {} };
    let [median, longest] = pauses.map(|milliseconds| milliseconds / 1e3);
    let stored: f64 = run.checkpoints.iter().map(|checkpoint| checkpoint.stored_bytes as f64).sum();
    html! {
        (tile("Median pause", &Unit::Seconds.format(median), &format!("longest {}", Unit::Seconds.format(longest))))
        (tile("Stored", &Unit::Bytes.format(stored), &format!("in {}", counted(run.checkpoints.len(), "checkpoint"))))
    }
}

pub(crate) fn render(run: &RunDocument) -> Markup {
    let Some(first) = run.checkpoints.first() else { return html! {} };
    let chart = |title, series, y, values: fn(&CheckpointInfo) -> Vec<f64>| {
        let column = |checkpoint: &CheckpointInfo| Column {
            name: format!("Checkpoint {}", checkpoint.index),
            span: [-0.5, 0.5].map(|offset| f64::from(checkpoint.index.0) + offset),
            values: values(checkpoint),
        };
        let columns = incremental(run).iter().map(column).collect();
        Chart { title, style: Style::Stacked, series, x: (Unit::Index, "checkpoint"), y, columns }.render()
    };
    html! { section {
        h2 { "Checkpoints" span.note { "after the first, which holds the whole guest in " (Unit::Bytes.format(first.stored_bytes)) } }
        div.cards {
            (chart("Pause", &["Guest stopped"], Unit::Seconds, |it| vec![it.cut.pause_ms / 1e3]))
            (chart("Written by the guest", &["RAM", "Disk"], Unit::Bytes, |it| vec![dirty_ram_bytes(it) as f64, it.cut.dirty_disk_bytes as f64]))
            (chart("Size", &["Stored"], Unit::Bytes, |it| vec![it.stored_bytes as f64]))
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

fn savings(run: &RunDocument) -> Markup {
    let rank = |name: &str, size: f64, colour| Rank {
        name: name.to_owned(),
        note: String::new(),
        size,
        figure: Unit::Bytes.format(size),
        colour,
    };
    let saved = TECHNIQUES.map(|(name, saved)| rank(name, total(run, |checkpoint| saved(&checkpoint.savings)), 2));
    let stored = total(run, |checkpoint| checkpoint.stored_bytes);
    let dirty = total(run, dirty_ram_bytes) + total(run, |checkpoint| checkpoint.cut.dirty_disk_bytes);
    let body = html! {
        (ranking(saved.into_iter().chain([rank("Left to store", stored, 0)])))
        p.note { (Unit::Share.format(stored / dirty)) " of " (Unit::Bytes.format(dirty)) " written is stored." }
    };
    card("Bytes saved", body)
}

fn row(checkpoint: &CheckpointInfo) -> Vec<String> {
    vec![
        checkpoint.index.to_string(),
        Unit::Seconds.format(checkpoint.cut.seconds),
        match checkpoint.cut.instructions.0 {
            0 if checkpoint.index.0 > 0 => "not counted".into(),
            count => grouped(count),
        },
        Unit::Seconds.format(checkpoint.cut.pause_ms / 1e3),
        grouped(checkpoint.cut.pages.dirty_pages),
        grouped(checkpoint.cut.pages.pages_logged),
        grouped(checkpoint.cut.pages.pages_copied_in_background),
        grouped(checkpoint.cut.pages.cow_faults),
        Unit::Bytes.format(checkpoint.cut.dirty_disk_bytes),
        Unit::Bytes.format(checkpoint.stored_bytes),
    ]
}
