//! The results of several machines, added up.

use serde_json::{Map, Value};

/// The analyses whose figures add up, over instructions and over machines.
const ADDITIVE: [&str; 2] = ["count", "cache"];
/// Their counts. All else in their results describes the model.
const COUNTS: [&str; 7] = ["instructions", "loads", "stores", "accesses", "misses", "unknown", "carried_hits"];

/// Whether this key of the results is such an analysis's.
pub(crate) fn adds_up(key: &str) -> bool {
    ADDITIVE.contains(&key.split('-').next().unwrap_or(key))
}

/// The sum over machines that ran the same analyses. Those that have no sum are left out.
pub fn total(machines: &[&Map<String, Value>]) -> Map<String, Value> {
    let Some((first, others)) = machines.split_first() else { return Map::new() };
    let mut total = (*first).clone();
    total.retain(|key, _| adds_up(key));
    others.iter().for_each(|other| add(&mut total, other));
    total
}

fn add(total: &mut Map<String, Value>, other: &Map<String, Value>) {
    for (name, figure) in total {
        match (figure, other.get(name)) {
            (Value::Object(inner), Some(Value::Object(other))) => add(inner, other),
            (Value::Bool(holds), Some(Value::Bool(other))) => *holds &= other,
            (figure, Some(other)) if COUNTS.contains(&name.as_str()) => {
                *figure = figure.as_u64().unwrap_or(0).saturating_add(other.as_u64().unwrap_or(0)).into();
            }
            _ => {}
        }
    }
}
