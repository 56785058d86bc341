//! Totals over joined intervals, some of whose lengths are only estimates.
//!
//! What was simulated is summed as it is. An interval that may be longer or shorter than that moves each figure's bounds
//! in proportion.

use serde_json::{Map, Value, json};

use crate::Estimate;
use crate::estimate::{DOUBTS, whole};
use crate::results::adds_up;

/// How many instructions an interval really has.
#[derive(Clone, Copy, Debug)]
pub struct Length {
    /// At least.
    pub low: f64,
    /// Most likely.
    pub likely: f64,
    /// At most, if anything bounds it.
    pub high: Option<f64>,
}

/// One interval of a fast recording.
pub struct JoinedPart<'a> {
    /// Its own figures, by analysis.
    pub results: &'a Map<String, Value>,
    /// The instructions that were analysed.
    pub instructions: u64,
    /// How many there should have been.
    pub length: Length,
}

impl Estimate {
    /// Adds to the sums in `results` what the intervals that were cut short lack, and gives the bounds. If every length
    /// is certain, nothing is estimated, and there are no bounds.
    pub fn of_joined(results: &mut Map<String, Value>, parts: &[JoinedPart]) -> Self {
        let analysed = parts.iter().fold(0, |sum: u64, part| sum.saturating_add(part.instructions));
        let is_certain = parts.iter().all(|part| part.length.high == Some(part.length.low));
        let mut confidence = Map::new();
        for (key, total) in results.iter_mut().filter(|(key, _)| !is_certain && adds_up(key)) {
            let own: Vec<_> = parts.iter().filter_map(|part| Some((part, part.results.get(key)?))).collect();
            confidence.insert(key.clone(), bound(total, &own, analysed.max(1) as f64));
        }
        let estimate = Self {
            level: 0.95,
            windows: parts.len(),
            instructions: whole(parts.iter().map(|part| part.length.likely).sum()),
            measured_instructions: analysed,
            simulated_instructions: analysed,
            skipped_instructions: 0,
            confidence,
            useless: Vec::new(),
        };
        estimate.with_useless_marked(results)
    }
}

/// Corrects each count that the intervals have in `total`, and gives the bounds in the same shape.
fn bound(total: &mut Value, parts: &[(&JoinedPart, &Value)], analysed: f64) -> Value {
    let mut bounds = Map::new();
    let is_of_intervals = |name: &String| parts.first().is_some_and(|(_, own)| own.get(name).is_some());
    for (name, figure) in total.as_object_mut().into_iter().flatten().filter(|(name, _)| is_of_intervals(name)) {
        let own: Vec<_> = parts.iter().map(|&(part, own)| (part, &own[name])).collect();
        if figure.is_object() {
            let inner = bound(figure, &own, analysed);
            // As in a sampled estimate, a cache's shares by privilege get no bounds.
            if parts[0].1.get("misses").is_none() {
                bounds.insert(name.clone(), inner);
            }
        } else if let Some(sum) = figure.as_u64().filter(|&sum| sum > 0 && !DOUBTS.contains(&name.as_str())) {
            let usual_rate = sum as f64 / analysed;
            let mut low = sum as f64;
            let mut likely = low;
            let mut high = Some(low);
            for (JoinedPart { instructions, length, .. }, own) in own {
                let counted = *instructions as f64;
                let own_rate = own.as_f64().unwrap_or(0.0) / counted.max(1.0);
                low -= (counted - length.low) * own_rate;
                likely += (length.likely - counted) * usual_rate;
                high = high.zip(length.high).map(|(high, most)| high + (most - counted) * own_rate.max(usual_rate));
            }
            *figure = whole(likely).into();
            bounds.insert(name.clone(), json!([whole(low.floor()), high.map(|high| whole(high.ceil()))]));
        }
    }
    bounds.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loads(count: u64) -> Map<String, Value> {
        Map::from_iter([("count".into(), json!({"loads": count, "stores": 0}))])
    }

    fn estimate(second: Length) -> (Value, Estimate) {
        let certain = Length { low: 1000.0, likely: 1000.0, high: Some(1000.0) };
        let own = [loads(300), loads(100)];
        let parts = [
            JoinedPart { results: &own[0], instructions: 1000, length: certain },
            JoinedPart { results: &own[1], instructions: 1000, length: second },
        ];
        let mut results = loads(400);
        let estimate = Estimate::of_joined(&mut results, &parts);
        (results["count"]["loads"].clone(), estimate)
    }

    #[test]
    fn certain_lengths_leave_the_sums_alone_and_have_no_bounds() {
        let (total, estimate) = estimate(Length { low: 1000.0, likely: 1000.0, high: Some(1000.0) });
        assert_eq!(total, 400);
        assert!(estimate.confidence.is_empty());
    }

    #[test]
    fn an_interval_that_was_cut_short_is_made_up_for_and_bounded() {
        let (total, estimate) = estimate(Length { low: 500.0, likely: 2000.0, high: Some(3000.0) });
        assert_eq!(total, 600);
        assert_eq!(estimate.confidence["count"], json!({"loads": [350, 800]}));
        assert_eq!(estimate.instructions, 3000);
    }
}
