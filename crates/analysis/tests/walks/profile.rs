use std::collections::HashMap;

use proptest::prelude::*;
use serde_json::json;

use crate::walk::{Event, ROOTS, Simulated, config, cuts, shared_walks, walks};

/// Each process's root, and its instructions in user and kernel code.
fn naive_processes(events: &[Event]) -> Vec<(u64, [u64; 2])> {
    let (mut processes, mut owners) = (Vec::new(), HashMap::new());
    let mut loaded = [0; 3];
    for event in events {
        loaded[event.cpu as usize] = event.root;
        let process = *owners.entry(event.root).or_insert_with(|| {
            processes.push((event.root, [0, 0]));
            processes.len() - 1
        });
        processes[process].1[usize::from(event.instruction.is_kernel())] += 1;
        for (access, _) in event.accesses.iter().filter(|(access, _)| access.store && access.kernel) {
            owners.retain(|&root, _| {
                loaded.contains(&root) || access.paddr.wrapping_add(access.size.into()) != root + 4096
            });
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
    fn a_page_table_that_any_vcpu_uses_keeps_its_process(events in shared_walks()) {
        let results = Simulated::new("profile", &events, &[]).merge().unwrap();
        let mut expected: Vec<_> = naive_processes(&events).iter().map(|(_, [user, kernel])| user + kernel).collect();
        expected.sort_by(|a, b| b.cmp(a));
        let processes = results["processes"].as_array().unwrap().iter();
        prop_assert_eq!(processes.map(|it| it["instructions"].as_u64().unwrap()).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn processes_can_be_left_out(events in walks()) {
        let results = Simulated::new("profile:processes=off,top=1", &events, &[500]).merge().unwrap();
        prop_assert_eq!((&results["instructions"], &results["processes"]), (&events.len().into(), &json!([])));
        prop_assert_eq!((results["functions"].as_array().unwrap().len(), &results["function_count"]), (1, &2.into()));
    }
}
