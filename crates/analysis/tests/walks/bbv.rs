use std::collections::BTreeMap;

use proptest::prelude::*;

use crate::walk::{Event, JNE, Simulated, config, cuts, shared_walks, walks};

fn naive_vectors(events: &[Event], window: usize) -> String {
    let (mut leaders, mut blocks) = (Vec::new(), Vec::new());
    for (at, Event { instruction, cpu, .. }) in events.iter().enumerate() {
        let previous = events[..at].iter().rposition(|before| before.cpu == *cpu);
        let before = previous.map(|before| events[before].instruction);
        if before.is_some_and(|before| before.pc + 2 == instruction.pc && before.encoding[0] != JNE) {
            blocks.push(blocks[previous.unwrap()]);
            continue;
        }
        if !leaders.contains(&instruction.paddr) {
            leaders.push(instruction.paddr);
        }
        blocks.push(1 + leaders.iter().position(|&leader| leader == instruction.paddr).unwrap());
    }
    let line = |blocks: &[usize]| {
        let mut counts = BTreeMap::new();
        blocks.iter().for_each(|block| *counts.entry(block).or_insert(0) += 1);
        format!("T{}\n", counts.iter().map(|(block, count)| format!(":{block}:{count} ")).collect::<String>())
    };
    blocks.chunks(window).map(line).collect()
}

proptest! {
    #![proptest_config(config(25))]

    #[test]
    fn a_block_goes_on_where_its_vcpu_left_it(events in shared_walks()) {
        let simulated = Simulated::new("bbv:window=1000,clusters=2", &events, &[]);
        simulated.merge().unwrap();
        prop_assert_eq!(String::from_utf8(simulated.file("bbv.bb")).unwrap(), naive_vectors(&events, 1000));
    }

    #[test]
    fn vectors_are_those_of_the_instruction_stream(events in walks(), cuts in cuts(), window in 1000..4000usize) {
        let spec = format!("bbv:window={window},clusters=4");
        let [serial, parallel] = [&[][..], &cuts].map(|cuts| Simulated::new(&spec, &events, cuts));
        let results = parallel.merge().unwrap();
        prop_assert_eq!(String::from_utf8(parallel.file("bbv.bb")).unwrap(), naive_vectors(&events, window));
        prop_assert_eq!(&results["windows"], events.len().div_ceil(window));

        prop_assert_eq!(&results, &serial.merge().unwrap());
        for file in results["files"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()) {
            prop_assert_eq!(serial.file(file), parallel.file(file), "{}", file);
        }
        let weights = String::from_utf8(parallel.file("bbv.weights")).unwrap();
        let sum: f64 = weights.lines().map(|line| line.split_once(' ').unwrap().0.parse::<f64>().unwrap()).sum();
        prop_assert!((sum - 1.0).abs() < 1e-9);
    }
}
