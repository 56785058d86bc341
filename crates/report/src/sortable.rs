//! Tables that a reader can sort by any column.
//!
//! The page has no script. Each heading is a radio button, each row knows its rank under every column, and the style
//! sheet puts the rows in the order of the chosen one.

use std::cmp::Ordering;

use maud::{Markup, html};

use crate::unit::grouped;

/// No table has more columns.
const MOST_COLUMNS: usize = 24;

/// Names sort upwards, and figures downwards.
pub(crate) enum Cell {
    /// With a remark.
    Name(String, String),
    Count(Option<u64>),
    /// A figure to sort by, and its text.
    Other(f64, String),
}

impl Cell {
    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Name(own, _), Self::Name(other, _)) => own.cmp(other),
            (Self::Count(own), Self::Count(other)) => other.cmp(own),
            (Self::Other(own, _), Self::Other(other, _)) => other.total_cmp(own),
            _ => Ordering::Equal,
        }
    }

    fn render(&self) -> Markup {
        html! { @match self {
            Self::Name(name, remark) => td title={ (name) " " (remark) } { bdi { (name) } " " bdi.note { (remark) } },
            Self::Count(count) => td { (count.map_or("–".into(), grouped)) },
            Self::Other(_, text) => td { (text) },
        } }
    }
}

/// The part of the style sheet that does the sorting.
pub(crate) fn rules() -> String {
    let rule =
        |column| format!(".sortable:has([value=\"{column}\"]:checked) tbody tr {{ order: var(--r{column}); }}\n");
    (0..MOST_COLUMNS).map(rule).collect()
}

/// A wide card with such a table, or nothing if there are no rows. At first they are in the order given.
pub(crate) fn card(title: &str, heads: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<Cell>>) -> Markup {
    let rows: Vec<_> = rows.into_iter().filter(|row| row.len() == heads.len()).collect();
    let mut styles = vec![String::new(); rows.len()];
    for column in 0..heads.len().min(MOST_COLUMNS) {
        let mut sorted: Vec<_> = (0..rows.len()).collect();
        sorted.sort_by(|&a, &b| rows[a][column].order(&rows[b][column]));
        sorted.into_iter().enumerate().for_each(|(rank, row)| styles[row] += &format!("--r{column}:{rank};"));
    }
    html! { @if !rows.is_empty() { div.card.wide {
        h3 { (title) " " span.note { "click a heading to sort" } }
        form.scroll { table.sortable style={ "--columns:" (heads.len() - 1) } {
            thead { tr { @for (column, head) in heads.iter().enumerate() {
                th { label { input type="radio" name="order" value=(column); (head.as_ref()) } }
            } } }
            tbody { @for (row, style) in rows.iter().zip(styles) { tr style=(style) { @for cell in row { (cell.render()) } } } }
        } }
    } } }
}
