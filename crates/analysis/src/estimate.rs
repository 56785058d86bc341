//! From sampled windows to totals for a whole run, with confidence intervals.
//!
//! Each window gives a rate per instruction, and the estimate is their weighted mean. A run has phases, so one window
//! is expected to differ from the instructions that it stands for about as much as it differs from its neighbours:
//! the variance comes from successive differences. Accesses whose outcome a longer warm-up might have changed count as
//! hits in the lower bound, and as misses in the upper. Windows may agree by chance, so no interval is narrower than
//! the error of counting the events that they saw.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Phases;
use crate::figures::{grouped, percent};
use crate::results::adds_up;

/// Of a cache's accesses: the misses that might have been hits, and the hits that might have been misses.
pub(crate) const DOUBTS: [&str; 2] = ["unknown", "carried_hits"];
/// The 97.5th percentile of Student's t, by degrees of freedom from 1.
const STUDENT: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];

/// One window's own figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// How much it counts, in any unit.
    pub weight: f64,
    /// Its instructions.
    #[serde(flatten)]
    pub phases: Phases,
    /// By analysis, as a merge gave them.
    #[serde(default)]
    pub results: Map<String, Value>,
}

/// How estimated results came about, and how far they may be off.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The share of intervals that are meant to hold the true value.
    pub level: f64,
    /// Windows that measured anything.
    pub windows: usize,
    /// The instructions that the totals stand for.
    pub instructions: u64,
    /// Those that were analysed.
    pub measured_instructions: u64,
    /// Those and the warm-ups.
    pub simulated_instructions: u64,
    /// Those that ran unobserved to reach a window.
    pub skipped_instructions: u64,
    /// In the shape of the results: `[low, high]` for each estimated figure. From one window, `high` is null.
    pub confidence: Map<String, Value>,
    /// The figures whose intervals are too wide to say anything, each as a path such as `cache llc misses`.
    #[serde(default)]
    pub useless: Vec<String>,
}

/// The weighted mean of `(weight, rate)`, and the half-width of its confidence interval.
fn mean(rates: &[(f64, f64)]) -> (f64, f64) {
    let total: f64 = rates.iter().map(|rate| rate.0).sum();
    let mean = rates.iter().map(|(weight, rate)| weight * rate).sum::<f64>() / total;
    let Some(freedom) = rates.len().checked_sub(1).filter(|&freedom| freedom > 0) else { return (mean, f64::INFINITY) };
    let variance = |at: usize| {
        let neighbours = [at.checked_sub(1), Some(at + 1)].map(|other| rates.get(other?));
        let squares: Vec<_> = neighbours.iter().flatten().map(|other| (other.1 - rates[at].1).powi(2) / 2.0).collect();
        (rates[at].0 / total).powi(2) * squares.iter().sum::<f64>() / squares.len() as f64
    };
    let student = STUDENT.get(freedom - 1).copied().unwrap_or(1.96 + 2.7 / freedom as f64);
    (mean, student * (0..rates.len()).map(variance).sum::<f64>().sqrt())
}

/// The half-width of a confidence interval for a rate, if its events came at random. For none, this is the rule of three.
fn counting_error(rate: f64, measured: f64) -> f64 {
    (1.96 * (rate * measured).sqrt()).max(3.0) / measured
}

#[expect(clippy::cast_possible_truncation, reason = "it saturates, as wanted")]
pub(crate) fn whole(number: f64) -> u64 {
    number.round() as u64
}

/// Replaces each count that the windows have in `total`, and gives the intervals in the same shape.
fn scale(total: &mut Value, windows: &[(&Sample, &Value)], instructions: f64) -> Value {
    let mut confidence = Map::new();
    let (Some(total), Some(first)) = (total.as_object_mut(), windows[0].1.as_object()) else {
        return confidence.into();
    };
    for (name, figure) in total.iter_mut().filter(|(name, _)| first.contains_key(*name)) {
        let rates = |name: &str| -> Vec<_> {
            let rate = |(sample, own): &(&Sample, &Value)| {
                (sample.weight, own[name].as_f64().unwrap_or(0.0) / sample.phases.measured as f64)
            };
            windows.iter().map(rate).collect()
        };
        if figure.is_object() {
            let inner: Vec<_> = windows.iter().map(|&(sample, own)| (sample, &own[name])).collect();
            let bounds = scale(figure, &inner, instructions);
            // A cache's doubts are not kept by privilege, so those shares get no interval.
            if !first.contains_key("misses") {
                confidence.insert(name.clone(), bounds);
            }
        } else if figure.is_u64() {
            let (rate, margin) = mean(&rates(name));
            let measured = windows.iter().map(|(sample, _)| sample.phases.measured as f64).sum();
            let margin = margin.max(counting_error(rate, measured));
            let [unknown, carried] = DOUBTS.map(|doubt| if name == "misses" { mean(&rates(doubt)).0 } else { 0.0 });
            *figure = whole(rate * instructions).into();
            let high = margin.is_finite().then(|| whole((rate + carried + margin) * instructions));
            if !DOUBTS.contains(&name.as_str()) {
                confidence.insert(name.clone(), json!([whole((rate - unknown - margin) * instructions), high]));
            }
        }
    }
    confidence.into()
}

impl Estimate {
    /// Turns the sums in `results` into totals for `instructions`, where an analysis allows that.
    /// `samples` are in the order of the run.
    pub fn new(results: &mut Map<String, Value>, samples: &[&Sample], instructions: u64) -> Self {
        let sum = |part: fn(&Phases) -> u64| {
            samples.iter().fold(0_u64, |sum, sample| sum.saturating_add(part(&sample.phases)))
        };
        let usable: Vec<_> =
            samples.iter().copied().filter(|sample| sample.phases.measured > 0 && sample.weight > 0.0).collect();
        let mut confidence = Map::new();
        for (key, total) in results.iter_mut() {
            let windows: Vec<_> =
                usable.iter().filter_map(|&sample| Some((sample, sample.results.get(key)?))).collect();
            if !windows.is_empty() && adds_up(key) {
                confidence.insert(key.clone(), scale(total, &windows, instructions as f64));
            }
        }
        let estimate = Self {
            level: 0.95,
            windows: usable.len(),
            instructions,
            measured_instructions: sum(|phases| phases.measured),
            simulated_instructions: sum(|phases| phases.measured.saturating_add(phases.warmed)),
            skipped_instructions: sum(|phases| phases.skipped),
            confidence,
            useless: Vec::new(),
        };
        estimate.with_useless_marked(results)
    }

    /// An interval is useless if it has no upper end, or is more than twice as wide as its estimate.
    pub(crate) fn with_useless_marked(self, results: &Map<String, Value>) -> Self {
        let is_useless = |&(_, value, low, high): &(_, u64, u64, Option<u64>)| {
            high.is_none_or(|high| high.saturating_sub(low) > value.saturating_mul(2))
        };
        let useless = self.figures(results).into_iter().filter(is_useless).map(|(path, ..)| path).collect();
        Self { useless, ..self }
    }

    /// Each estimated figure's path, value and bounds.
    fn figures(&self, results: &Map<String, Value>) -> Vec<(String, u64, u64, Option<u64>)> {
        let mut found = Vec::new();
        let mut open: Vec<_> = self
            .confidence
            .iter()
            .rev()
            .filter_map(|(key, bounds)| Some((key.clone(), bounds, results.get(key)?)))
            .collect();
        while let Some((path, bounds, value)) = open.pop() {
            match bounds {
                Value::Object(inner) => open
                    .extend(inner.iter().rev().map(|(name, bounds)| (format!("{path} {name}"), bounds, &value[name]))),
                _ => {
                    found.push((path, value.as_u64().unwrap_or(0), bounds[0].as_u64().unwrap_or(0), bounds[1].as_u64()))
                }
            }
        }
        found
    }

    /// The confidence intervals as text for a terminal.
    pub fn summary(&self, results: &Map<String, Value>) -> String {
        let (windows, share) = (self.windows, percent(self.measured_instructions, self.instructions));
        let mut text = format!("Estimates from {windows} windows, which measured {share:.1}% of the instructions");
        let _ = writeln!(text, "\n  {:<28}{:>18}  {:.0}% confidence interval", "", "estimate", self.level * 100.0);
        for (path, value, low, high) in self.figures(results) {
            let remark = if self.useless.contains(&path) { " (useless: too wide)" } else { "" };
            let _ = writeln!(
                text,
                "  {path:<28}{:>18}  {} to {}{remark}",
                grouped(value),
                grouped(low),
                high.map_or("unknown".into(), grouped)
            );
        }
        if results.keys().any(|key| !self.confidence.contains_key(key)) {
            text += "  The other results describe the measured instructions only.\n";
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(windows: &[(f64, u64, u64)]) -> (Value, Value) {
        let sample = |&(weight, misses, unknown): &(f64, u64, u64)| Sample {
            weight,
            phases: Phases { measured: 1000, ..Phases::default() },
            results: Map::from_iter([("cache".into(), json!({"llc": {"misses": misses, "unknown": unknown}}))]),
        };
        let samples: Vec<_> = windows.iter().map(sample).collect();
        let mut results = Map::from_iter([("cache".into(), json!({"llc": {"misses": 0, "unknown": 0, "ways": 16}}))]);
        let estimate = Estimate::new(&mut results, &samples.iter().collect::<Vec<_>>(), 1_000_000);
        assert_eq!(results["cache"]["llc"]["ways"], 16);
        (results["cache"]["llc"]["misses"].clone(), estimate.confidence["cache"]["llc"]["misses"].clone())
    }

    #[test]
    fn weights_and_unknown_misses_count() {
        assert_eq!(estimate(&[(3.0, 10, 0), (1.0, 50, 0)]).0, 20_000);
        assert_eq!(estimate(&[(1.0, 10, 4), (1.0, 10, 4)]), (json!(10_000), json!([1617, 14_383])));
        assert_eq!(estimate(&[(1.0, 10, 0)]).1, json!([0, null]));
    }

    #[test]
    fn windows_that_agree_still_leave_an_interval() {
        assert_eq!(estimate(&[(1.0, 0, 0); 3]), (json!(0), json!([0, 1000])));
        assert_eq!(estimate(&[(1.0, 1000, 0); 10]), (json!(1_000_000), json!([980_400, 1_019_600])));
    }

    #[test]
    fn the_interval_holds_the_truth_about_as_often_as_it_says() {
        let mut state = 1_u64;
        let mut noise = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) % 101
        };
        let mut holds = || {
            let bounds = estimate(&[(); 20].map(|()| (1.0, 100 + noise(), 0))).1;
            (bounds[0].as_u64()..=bounds[1].as_u64()).contains(&Some(150_000))
        };
        assert!((920..=980).contains(&(0..1000).filter(|_| holds()).count()));
    }
}
