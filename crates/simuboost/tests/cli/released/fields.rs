//! Checks a JSON document against the released fields and their types, which `fields.txt` lists.

use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// The types of the values at each path, such as `.checkpoints[].index`.
type Types = BTreeMap<String, BTreeSet<&'static str>>;

fn collect_types(path: String, value: &Value, types: &mut Types) {
    let name = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| collect_types(format!("{path}[]"), item, types));
            "array"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| collect_types(format!("{path}.{name}"), field, types));
            "object"
        }
    };
    types.entry(path).or_default().insert(name);
}

/// Asserts that `document` has every field that one section of `fields.txt` lists. It may have more.
#[track_caller]
pub fn assert_released_fields(section: &str, document: &Value) {
    let mut types = Types::new();
    collect_types(String::new(), document, &mut types);
    let heading = format!("[{section}]");
    let lines = include_str!("fields.txt").lines().skip_while(|line| *line != heading).skip(1);
    let fields: Vec<_> = lines.map_while(|line| line.split_once(' ')).collect();
    assert!(!fields.is_empty(), "fields.txt has no {heading}");

    let mut faults = Vec::new();
    for (path, released) in fields {
        let Some(found) = types.get(path) else {
            faults.push(format!("{path} is missing"));
            continue;
        };
        // A field can be null in some items of a list, such as the name of a checkpoint.
        let kept_its_type = found.iter().filter(|&&name| name != "null").eq([&released]);
        if released != "any" && !kept_its_type {
            faults.push(format!("{path} was {released}, and is {found:?}"));
        }
    }
    assert!(faults.is_empty(), "in {heading}:\n{}", faults.join("\n"));
}
