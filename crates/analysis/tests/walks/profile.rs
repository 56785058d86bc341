use std::collections::HashMap;

use proptest::prelude::*;
use serde_json::json;

use crate::walk::{Event, ROOTS, Simulated, config, cuts, walks};

/// Each process's root, and its instructions in user and kernel code.
fn naive_processes(events: &[Event]) -> Vec<(u64, [u64; 2])> {
    let (mut processes, mut owners) = (Vec::new(), HashMap::new());
    for event in events {
        let process = *owners.entry(event.root).or_insert_with(|| {
            processes.push((event.root, [0, 0]));
            processes.len() - 1
        });
        processes[process].1[usize::from(event.instruction.is_kernel())] += 1;
        for (access, _) in event.accesses.iter().filter(|(access, _)| access.store && access.kernel) {
            owners
                .retain(|&root, _| root == event.root || access.paddr.wrapping_add(access.size.into()) != root + 4096);
        }
    }
    processes
}

proptest! {
    #![proptest_config(config(25))]

    #[test]
    fn a_reused_page_table_is_a_new_process_wherever_the_cuts_fall(events in walks(), cuts in cuts()) {
        let expected = naive_processes(&events);
        prop_assume!(expected.len() > ROOTS.len());
        let [serial, parallel] = [&[][..], &cuts].map(|cuts| Simulated::new("profile", &events, cuts));
        let results = parallel.merge().unwrap();
        prop_assert_eq!(&results["instructions"], events.len());
        prop_assert_eq!(&results["process_count"], expected.len());
        for (number, (root, [user, kernel])) in (1..).zip(expected) {
            let process = json!({
                "process": number, "program": "[unknown]", "cr3": format!("{root:#x}"),
                "instructions": user + kernel, "user": user, "kernel": kernel,
            });
            prop_assert!(results["processes"].as_array().unwrap().contains(&process), "{process}");
        }
        prop_assert_eq!(&results["kernel_symbols"], false);

        prop_assert_eq!(&results, &serial.merge().unwrap());
        for file in ["profile.pb", "profile.folded"] {
            prop_assert_eq!(serial.file(file), parallel.file(file));
        }
    }

    #[test]
    fn processes_can_be_left_out(events in walks()) {
        let results = Simulated::new("profile:processes=off,top=1", &events, &[500]).merge().unwrap();
        prop_assert_eq!((&results["instructions"], &results["processes"]), (&events.len().into(), &json!([])));
        prop_assert_eq!((results["functions"].as_array().unwrap().len(), &results["function_count"]), (1, &2.into()));
    }
}
