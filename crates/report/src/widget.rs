//! The small pieces that sections are made of.

use maud::{Markup, html};

/// One headline figure.
pub(crate) fn tile(label: &str, value: &str, note: &str) -> Markup {
    html! { div.tile { div.label { (label) } div.value { (value) } div.note { (note) } } }
}

pub(crate) fn card(title: &str, body: Markup) -> Markup {
    html! { div.card { h3 { (title) } (body) } }
}

/// A table whose first column names its rows.
pub(crate) fn table(heads: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Markup {
    html! {
        div.scroll { table {
            thead { tr { @for head in heads { th { (head) } } } }
            tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
        } }
    }
}

/// One row of a [`ranking`].
pub(crate) struct Rank {
    pub name: String,
    pub note: String,
    pub size: f64,
    pub figure: String,
    pub colour: usize,
}

/// Named horizontal bars, scaled to the largest.
pub(crate) fn ranking(ranks: impl IntoIterator<Item = Rank>) -> Markup {
    let ranks: Vec<_> = ranks.into_iter().collect();
    let largest = ranks.iter().map(|rank| rank.size).fold(f64::MIN_POSITIVE, f64::max);
    html! {
        div.ranking { @for rank in ranks {
            div.name title=(rank.name) { bdi { (rank.name) } " " bdi.note { (rank.note) } }
            div.track { div class=(colour(rank.colour)) style={ "width:" (format!("{:.1}", (rank.size / largest).max(0.0) * 100.0)) "%" } {} }
            div.figure { (rank.figure) }
        } }
    }
}

/// The class that sets the colour of series `number`.
pub(crate) fn colour(number: usize) -> String {
    format!("c{}", number % 8)
}

/// Names beside the classes of their colours.
pub(crate) fn legend<'a>(keys: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! { div.legend { @for (name, class) in keys { span { i class=(class) {} (name) } } } }
}
