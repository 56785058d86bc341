//! Misses by function, source line and process.

use maud::{Markup, html};
use simuboost_model::results::{Breakdown, Row};

use crate::sortable::{self, Cell};

/// `what` names the misses in the titles.
pub(super) fn cards(breakdown: &Breakdown, what: &str) -> Markup {
    let lists = [("Line", &breakdown.lines), ("Function", &breakdown.functions), ("Process", &breakdown.processes)];
    html! { @for (subject, rows) in lists { (card(&format!("{what} by {}", subject.to_lowercase()), subject, rows)) } }
}

fn card(title: &str, subject: &str, rows: &[Row]) -> Markup {
    // The short names are those of caches.
    let head = |(column, _): (&str, u64)| if column.len() <= 4 { column.to_uppercase() } else { column.to_owned() };
    let kinds = rows.iter().take(1).flat_map(Row::columns).map(head);
    let heads: Vec<_> = [subject.into(), "Instructions".into()].into_iter().chain(kinds).collect();
    let cells = |row: &Row| {
        let (name, remark) = row.label();
        let counts = [row.instructions].into_iter().chain(row.columns().map(|(_, count)| count));
        [Cell::Name(name, remark.into())].into_iter().chain(counts.map(|count| Cell::Count(Some(count)))).collect()
    };
    sortable::card(title, &heads, rows.iter().map(cells))
}
