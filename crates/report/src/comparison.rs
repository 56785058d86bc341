//! The page that puts two runs side by side.

use maud::{Markup, html};
use simuboost_model::{Change, Compared, Comparison};

use crate::page::frame;
use crate::sortable::{self, Cell};

fn cells(name: Cell, change: &Change) -> Vec<Cell> {
    let difference = change.before.zip(change.after).map(|(before, after)| after as f64 - before as f64);
    let sign = if difference < Some(0.0) { "−" } else { "+" };
    let text = difference.map_or("–".into(), |difference| format!("{sign}{}", crate::unit::grouped(difference)));
    vec![
        name,
        Cell::Count(change.before),
        Cell::Count(change.after),
        Cell::Other(difference.map_or(0.0, f64::abs), text),
        Cell::Other(change.ratio.unwrap_or(1.0), change.percent()),
    ]
}

fn heads(subject: &str) -> [&str; 5] {
    [subject, "Before", "After", "Difference", "Change"]
}

/// The functions in which the figure at this position has changed, with the largest change first.
fn functions(compared: &Compared, position: usize) -> Markup {
    let mut changes: Vec<_> =
        compared.functions.iter().filter_map(|it| Some((it, it.figures.get(position)?))).collect();
    changes.retain(|(_, change)| change.distance() > 0);
    changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.distance()));
    let title = changes.first().map(|(_, change)| format!("By function: {}", change.name)).unwrap_or_default();
    let rows = changes.into_iter().map(|(function, change)| {
        cells(Cell::Name(function.name.clone(), if function.kernel { "kernel" } else { "" }.into()), change)
    });
    sortable::card(&title, &heads("Function"), rows)
}

pub(crate) fn render(comparison: &Comparison) -> Markup {
    let Comparison { before, after, analyses } = comparison;
    let title = format!("{} and {}", before.name, after.name);
    let body = html! {
        header {
            div.brand { "simuboost" }
            h1 { (title) }
            dl { @for (role, side) in [("Before", before), ("After", after)] { div { dt { (role) } dd { (side.name) } } } }
            @for side in [before, after].into_iter().filter(|side| !side.exact) {
                p.verdict.warn { b { "Not exact." } " The results of " (side.name) " are estimated or partial." }
            }
        }
        main { @for compared in analyses { section {
            h2 { (compared.analysis) }
            @if compared.models_differ { div.verdicts { p.verdict.warn { "The two sides have simulated different hardware." } } }
            div.cards {
                @let rows = compared.totals.iter().map(|change| cells(Cell::Name(change.name.clone(), String::new()), change));
                (sortable::card("Totals", &heads("Figure"), rows))
                @for position in 0..compared.functions.first().map_or(0, |function| function.figures.len()) { (functions(compared, position)) }
            }
        } } }
    };
    frame(&title, body)
}
