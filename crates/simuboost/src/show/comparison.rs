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
        // Of the kinds of miss, the terminal has room for the one that has changed most.
        let figures = compared.functions.first().map_or(&[][..], |function| &function.figures);
        let main = (1..figures.len()).rev().max_by_key(|&position| figures[position].distance());
        text += &functions(compared, main.unwrap_or(0));
    }
    text
}
