//! Numbers as people read them.

use simuboost_model::Span;

/// What a number measures.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Count,
    Bytes,
    /// The power of two that a size in bytes is.
    PowerOfBytes,
    Seconds,
    /// A part of one, shown in percent.
    Share,
    Times,
    /// A position, which is never abbreviated.
    Index,
}

/// A count or a measurement.
pub(crate) trait Number: Copy {
    fn float(self) -> f64;
}

impl Number for f64 {
    fn float(self) -> f64 {
        self
    }
}

impl Number for u64 {
    fn float(self) -> f64 {
        self as f64
    }
}

/// `part` over `whole`. Without a whole it is not a number, which is shown as a dash.
pub(crate) fn ratio(part: impl Number, whole: impl Number) -> f64 {
    part.float() / whole.float()
}

impl Unit {
    /// About three significant digits, with a prefix.
    pub fn format(self, value: impl Number) -> String {
        let value = value.float();
        if !value.is_finite() {
            return "–".to_owned();
        }
        match self {
            Unit::Count => scaled(value, 1000.0, &["", " k", " M", " G", " T"]),
            Unit::Bytes => scaled(value, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"]),
            Unit::PowerOfBytes => Unit::Bytes.format(value.exp2()),
            Unit::Seconds if value > 0.0 && value < 1.0 => digits(value * 1e3) + " ms",
            Unit::Seconds => digits(value) + " s",
            Unit::Share => digits(value * 100.0) + "%",
            Unit::Times => digits(value) + "×",
            Unit::Index => grouped(value),
        }
    }

    /// A round distance between about `count` ticks on an axis that spans `range`.
    pub fn tick_step(self, range: f64, count: f64) -> f64 {
        let rough = if range.is_normal() && range > 0.0 { range / count } else { 1.0 };
        if self == Unit::Bytes {
            return rough.log2().ceil().exp2().max(1.0);
        }
        if self == Unit::PowerOfBytes {
            return rough.ceil();
        }
        let power = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().map(|times| times * power).find(|&step| step >= rough);
        let step = step.unwrap_or(10.0 * power);
        if self == Unit::Index { step.max(1.0) } else { step }
    }
}

fn scaled(mut value: f64, base: f64, suffixes: &[&str]) -> String {
    let mut position = 0;
    while value >= base - 0.5 && position + 1 < suffixes.len() {
        value /= base;
        position += 1;
    }
    digits(value) + suffixes[position]
}

fn digits(value: f64) -> String {
    let text = match value {
        100.0.. => return grouped(value),
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    };
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Every digit of a whole number, with commas between the thousands.
pub(crate) fn grouped(value: impl Number) -> String {
    let mut text = format!("{:.0}", value.float().abs());
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// "1 worker", "2 workers".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as f64), if count == 1 { "" } else { "s" })
}

/// "Interval 3", "Intervals 3 to 5".
pub(crate) fn span_name(span: Span) -> String {
    match span.intervals() {
        ..=1 => format!("Interval {}", span.start),
        _ => format!("Intervals {} to {}", span.start, span.end.0 - 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats() {
        let cases = [
            (Unit::Count, 0.0, "0"),
            (Unit::Count, 999_999.0, "1 M"),
            (Unit::Count, 1_234_567_890.0, "1.23 G"),
            (Unit::Bytes, 10_240.0, "10 KiB"),
            (Unit::Seconds, 0.00425, "4.25 ms"),
            (Unit::Seconds, 4200.0, "4,200 s"),
            (Unit::Share, 0.000_42, "0.042%"),
            (Unit::Share, f64::NAN, "–"),
            (Unit::Index, 100_000.0, "100,000"),
        ];
        for (unit, value, text) in cases {
            assert_eq!(unit.format(value), text);
        }
    }
}
