//! A comparison as text for a terminal.

use simuboost_analysis::figures::{grouped, printable};
use simuboost_model::{Change, Compared, Comparison};

const MOST_FUNCTIONS: usize = 10;

fn row(name: &str, change: &Change) -> String {
    let [before, after] = [change.before, change.after].map(|figure| figure.map_or("not listed".into(), grouped));
    format!("  {name:<36.36}{before:>18}{after:>18}{:>10}\n", change.percent())
}

/// The functions whose figure at this position has changed most.
fn functions(compared: &Compared, position: usize) -> String {
    let mut changes: Vec<_> =
        compared.functions.iter().filter_map(|it| Some((&it.name, it.figures.get(position)?))).collect();
    changes.retain(|(_, change)| change.distance() > 0);
    changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.distance()));
    let heading = changes.first().map(|(_, change)| format!("\n  {} by function\n", change.name));
    heading
        .into_iter()
        .chain(changes.iter().take(MOST_FUNCTIONS).map(|(name, change)| row(&printable(name), change)))
        .collect()
}

/// The positions of the kinds of miss that have changed at least half as much as any, or else that of the instructions.
fn main_figures(compared: &Compared) -> Vec<usize> {
    let figures = compared.functions.first().map_or(&[][..], |function| &function.figures);
    match figures.iter().skip(1).map(Change::distance).max() {
        Some(most @ 1..) => (1..figures.len()).filter(|&at| figures[at].distance() >= most.div_ceil(2)).collect(),
        _ => vec![0],
    }
}

pub fn text(comparison: &Comparison) -> String {
    let mut text = String::new();
    for (role, side) in [("Before", &comparison.before), ("After", &comparison.after)] {
        text += &format!("{role:<7}{}{}\n", side.name, if side.exact { "" } else { " (estimated or partial)" });
    }
    for compared in &comparison.analyses {
        text += &format!("\n{:<38}{:>18}{:>18}{:>10}\n", compared.analysis, "before", "after", "change");
        text.extend(compared.totals.iter().map(|change| row(&change.name, change)));
        if compared.models_differ {
            text += "  the two sides have simulated different hardware\n";
        }
        text.extend(main_figures(compared).into_iter().map(|position| functions(compared, position)));
    }
    text
}
