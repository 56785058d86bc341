use std::collections::HashSet;

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::program::{Event, analyse, config, programs};

fn pages(events: &[Event]) -> Value {
    let data = |store| -> HashSet<u64> {
        let accesses = events.iter().flat_map(|event| &event.1);
        accesses.filter(|access| !access.io && access.store == store).map(|access| access.paddr >> 12).collect()
    };
    let (read, written) = (data(false), data(true));
    let executed: HashSet<_> = events.iter().map(|event| event.0.paddr >> 12).collect();
    let touched = &(&read | &written) | &executed;
    json!({"read": read.len(), "written": written.len(), "executed": executed.len(), "touched": touched.len()})
}

proptest! {
    #![proptest_config(config(20))]

    #[test]
    fn windows_equal_the_naive_model(
        events in programs(600, 4096, 1200..1500),
        cuts in vec(any::<usize>(), 0..10),
        window in 1000..1500usize,
    ) {
        let outcome = analyse(&[&format!("workingset:window={window}")], &events, &cuts);
        let results = &outcome.results["workingset"];
        prop_assert!(results["peak"]["touched"].as_u64() < results["total"]["touched"].as_u64());
        prop_assert_eq!(&results["total"], &pages(&events));
        for (range, figures) in &outcome.intervals {
            prop_assert_eq!(&figures["workingset"], &pages(&events[range.clone()]));
        }
        let mut csv = "instruction,read,written,executed,touched\n".to_owned();
        for (number, expected) in events.chunks(window).map(pages).enumerate() {
            csv += &(number * window).to_string();
            for (usage, count) in expected.as_object().unwrap() {
                prop_assert_eq!(&results["series"][usage][number], count);
                csv += &format!(",{count}");
            }
            csv.push('\n');
        }
        prop_assert_eq!(std::fs::read_to_string(outcome.file("workingset.csv")).unwrap(), csv);
    }
}
