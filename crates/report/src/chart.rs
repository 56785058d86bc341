//! Charts of figures over spans of an axis, as inline SVG.

use std::fmt::Write;

use maud::{Markup, html};

use crate::unit::Unit;
use crate::widget::{card, colour, legend};

pub(crate) const WIDTH: f64 = 520.0;
pub(crate) const HEIGHT: f64 = 190.0;
pub(crate) const LEFT: f64 = 56.0;
pub(crate) const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 22.0;
/// Columns narrower than this allows get no gap and no tooltip.
const MAX_DETAILED_COLUMNS: usize = 150;

/// Maps a range of values to a range of pixels.
pub(crate) struct Axis {
    unit: Unit,
    values: [f64; 2],
    pixels: [f64; 2],
    step: f64,
}

impl Axis {
    pub fn horizontal(unit: Unit, [from, to]: [f64; 2], pixels: [f64; 2]) -> Axis {
        let to = if to > from { to } else { from + 1.0 };
        Axis { unit, values: [from, to], pixels, step: unit.tick_step(to - from, (pixels[1] - pixels[0]) / 65.0) }
    }

    /// From zero to the first tick at or above `largest`.
    pub fn vertical(unit: Unit, largest: f64) -> Axis {
        let step = unit.tick_step(largest, 5.0);
        Axis { unit, values: [0.0, (largest / step).ceil().max(1.0) * step], pixels: [BOTTOM, TOP], step }
    }

    /// The pixel of `value`, to a tenth.
    pub fn at(&self, value: f64) -> f64 {
        let share = (value - self.values[0]) / (self.values[1] - self.values[0]);
        let share = if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) };
        ((self.pixels[0] + share * (self.pixels[1] - self.pixels[0])) * 10.0).round() / 10.0
    }

    pub fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let first = (self.values[0] / self.step).ceil();
        let values = (0..32).map(move |number| (first + f64::from(number)) * self.step);
        let shown = values.take_while(|&value| value <= self.values[1] + self.step / 1e6);
        shown.map(|value| (self.at(value), self.unit.format(value)))
    }

    /// The grid lines and labels of a vertical axis.
    pub fn grid(&self) -> Markup {
        html! { @for (y, label) in self.ticks() {
            line.grid x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {}
            text.end x=(LEFT - 8.0) y=(y + 4.0) { (label) }
        } }
    }
}

/// The figures of one span, one for each series.
pub(crate) struct Column {
    pub name: String,
    pub span: [f64; 2],
    pub values: Vec<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// Bars, with the series on top of each other.
    Stacked,
    Lines,
}

pub(crate) struct Chart<'a> {
    pub title: &'a str,
    pub style: Style,
    pub series: &'a [&'a str],
    pub x: (Unit, &'a str),
    pub y: Unit,
    pub columns: Vec<Column>,
}

impl Chart<'_> {
    /// A card with the chart, or nothing if there are no figures.
    pub fn render(&self) -> Markup {
        let (Some(first), Some(last)) = (self.columns.first(), self.columns.last()) else { return html! {} };
        let tops = self.columns.iter().flat_map(|column| (0..self.series.len()).map(|series| self.top(column, series)));
        let y = Axis::vertical(self.y, tops.fold(0.0, f64::max));
        let x = Axis::horizontal(self.x.0, [first.span[0], last.span[1]], [LEFT, RIGHT]);
        let body = html! {
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(self.title) {
                (y.grid())
                @for (at, label) in x.ticks() { text.middle x=(at) y=(HEIGHT - 5.0) { (label) } }
                @for series in 0..self.series.len() {
                    @match self.style {
                        Style::Stacked => path class={ "area " (colour(series)) } d=(self.bars(series, &x, &y)) {},
                        Style::Lines => path class={ "line " (colour(series)) } d=(self.steps(series, &x, &y)) {},
                    }
                }
                @if self.is_detailed() { @for column in &self.columns {
                    @let [from, to] = column.span.map(|value| x.at(value));
                    rect.hover x=(from) y=(TOP) width=(format!("{:.1}", (to - from).max(0.0))) height=(BOTTOM - TOP) {
                        title { (self.tooltip(column)) }
                    }
                } }
            }
            div.caption {
                (legend(self.series.iter().enumerate().map(|(series, &name)| (name, colour(series)))))
                span.note { (self.x.1) }
            }
        };
        card(self.title, body)
    }

    fn is_detailed(&self) -> bool {
        self.columns.len() <= MAX_DETAILED_COLUMNS
    }

    fn top(&self, column: &Column, series: usize) -> f64 {
        let first = if self.style == Style::Stacked { 0 } else { series };
        column.values[first..=series].iter().filter(|value| value.is_finite()).sum()
    }

    fn bars(&self, series: usize, x: &Axis, y: &Axis) -> String {
        let mut path = String::new();
        for column in &self.columns {
            let [from, to] = column.span.map(|value| x.at(value));
            let gap = if self.is_detailed() { ((to - from) / 8.0).min(0.8) } else { 0.0 };
            let bottom = y.at(series.checked_sub(1).map_or(0.0, |below| self.top(column, below)));
            let [from, to] = [from + gap, to - gap];
            let top = y.at(self.top(column, series));
            let _ = write!(path, "M{from:.1} {bottom}V{top}H{to:.1}V{bottom}Z");
        }
        path
    }

    /// A level for each column. The line breaks where a column is missing.
    fn steps(&self, series: usize, x: &Axis, y: &Axis) -> String {
        let mut path = String::new();
        let mut pen = None;
        for column in self.columns.iter().filter(|column| column.values[series].is_finite()) {
            let [from, to] = column.span.map(|value| x.at(value));
            let verb = if pen.replace(to) == Some(from) { 'L' } else { 'M' };
            let _ = write!(path, "{verb}{from} {}H{to}", y.at(column.values[series]));
        }
        path
    }

    fn tooltip(&self, column: &Column) -> String {
        let lines =
            self.series.iter().zip(&column.values).map(|(name, &value)| format!("\n{name}: {}", self.y.format(value)));
        column.name.clone() + &lines.collect::<String>()
    }
}
