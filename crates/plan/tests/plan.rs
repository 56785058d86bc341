//! The model against the published example, and against runs whose costs are known.

use serde_json::{Value, json};
use simuboost_plan::{Error, Figures, plan, plan_run};

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not {expected}");
}

#[test]
fn the_worked_example() {
    let plan = plan(&Figures::EXAMPLE, None);
    assert_near(plan.speedup, 84.3, 0.05);
    assert_near(plan.interval_seconds, 2.05, 0.005);
    assert_eq!(plan.useful_workers, 89);
    assert!(plan.to_string().contains("84.3×"));
}

#[test]
fn the_schedule_simulation_rises_to_the_closed_form() {
    let unlimited = plan(&Figures::EXAMPLE, None);
    assert!(unlimited.curve.is_sorted_by(|a, b| a.speedup <= b.speedup));
    assert!(unlimited.curve.iter().all(|point| point.speedup < f64::from(point.workers)));
    assert_near(unlimited.curve[1].speedup, 2.0, 0.01);
    assert_near(unlimited.curve[10].speedup, unlimited.speedup, 0.01);
    assert_near(plan(&Figures::EXAMPLE, Some(unlimited.useful_workers)).speedup, unlimited.speedup, 0.01);
}

#[test]
fn a_sequential_merge_caps_the_speedup() {
    let plan = plan(&Figures { merge_fraction: 0.05, ..Figures::EXAMPLE }, None);
    assert_near(plan.speedup, 19.9, 0.15);
    assert_near(plan.curve[10].speedup, 19.9, 0.15);
    assert_eq!(plan.useful_workers, 21);
}

#[test]
fn the_docs_show_the_curve_that_the_model_gives() {
    let text = plan(&Figures::EXAMPLE, None).to_string();
    assert!(include_str!("../../../docs/plan.md").contains(&text), "docs/plan.md should hold:\n{text}");
}

#[test]
fn senseless_figures_are_refused_by_name() {
    for value in [-1.0, f64::NAN, f64::INFINITY] {
        let message = Figures { pause_seconds: value, ..Figures::EXAMPLE }.check().unwrap_err().to_string();
        assert!(message.starts_with("the pause in seconds is"), "{message}");
    }
}

/// A recording at 5 ns an instruction, 2 µs a logged page and 20 µs a fault, with pauses of 4 ms. One worker simulated
/// it at 30 ns an instruction, with 0.1 s to load and 0.02 s between jobs.
fn document() -> Value {
    let millions = [100, 40, 200, 90, 10, 150, 120, 290];
    let pages = [9000, 30_000, 2000, 50_000, 100, 7000, 21_000, 400];
    let faults = [0, 900, 10, 300, 50, 2000, 0, 70];
    let (mut instructions, mut seconds, mut clock) = (0.0, 0.0, 0.0);
    let mut checkpoints = vec![json!({"index": 0, "instructions": 0, "seconds": 0, "pause_ms": 500})];
    let mut intervals = Vec::new();
    for index in 0..8 {
        let count = f64::from(millions[index]) * 1e6;
        instructions += count;
        seconds += count * 5e-9 + f64::from(pages[index]) * 2e-6 + f64::from(faults[index]) * 20e-6 + 0.004;
        checkpoints.push(json!({"index": index + 1, "instructions": instructions, "seconds": seconds, "pause_ms": 4,
            "pages_logged": pages[index], "cow_faults": faults[index]}));
        intervals.push(json!({"index": index, "end": index + 1, "verified": true, "worker": 0, "start_seconds": clock,
            "load_seconds": 0.1, "simulate_seconds": count * 30e-9}));
        clock += 0.12 + count * 30e-9;
    }
    json!({"checkpoints": checkpoints, "simulations": [{"complete": true, "wall_seconds": clock, "intervals": intervals}]})
}

#[test]
fn a_run_gives_back_the_costs_it_was_made_with() {
    let plan = plan_run(&document(), Some(3)).unwrap();
    let fit = plan.logging.unwrap();
    assert_near(fit.microseconds_per_logged_page, 2.0, 0.01);
    assert_near(fit.microseconds_per_cow_fault, 20.0, 0.1);
    assert_near(plan.figures.workload_seconds, 5.0, 0.01);
    assert_near(plan.figures.simulation_slowdown, 6.0, 0.01);
    assert_near(plan.figures.pause_seconds, 0.004, 1e-9);
    assert_near(plan.figures.load_seconds, 0.12, 1e-9);

    assert_eq!(plan.predictions.iter().map(|row| row.workers).collect::<Vec<_>>(), [1, 2, 3, 4, 8]);
    assert_near(plan.predictions[0].simulate_seconds, 30.96, 0.03);
    // The long last interval starts after 10.98 s and ends alone, which an even split would miss.
    assert_near(plan.predictions[1].simulate_seconds, 10.98 + 8.82, 0.05);
    assert!(plan.predictions.iter().all(|row| row.run_seconds > row.simulate_seconds));
}

#[test]
fn a_serial_or_partial_simulation_is_enough() {
    let mut serial = document();
    let whole = json!({"index": 0, "end": 8, "verified": true, "load_seconds": 0.1, "simulate_seconds": 30.0});
    serial["simulations"] = json!([{"serial": true, "intervals": [whole]}]);
    let mut partial = document();
    partial["simulations"][0]["complete"] = json!(false);
    partial["simulations"][0]["intervals"].as_array_mut().unwrap().truncate(2);
    for document in [serial, partial] {
        assert_near(Figures::from_document(&document).unwrap().serial_seconds(), 30.0, 1e-6);
    }
}

#[test]
fn a_run_without_measurements_says_what_is_missing() {
    let mut document = document();
    document["simulations"] = json!([]);
    assert!(matches!(plan_run(&document, None), Err(Error::NoSimulation)));
    document["checkpoints"].as_array_mut().unwrap().truncate(1);
    assert!(matches!(plan_run(&document, None), Err(Error::NoInterval)));
    assert!(matches!(plan_run(&json!({"checkpoints": 3}), None), Err(Error::Document(_))));
}

#[test]
fn the_plan_is_for_the_newest_analyses_and_counts_only_their_sequential_merge() {
    let mut document = document();
    let whole = json!({"index": 0, "end": 8, "verified": true, "simulate_seconds": 100.0});
    let newest = json!({"analyses": ["trace"], "serial": true, "merge_seconds": 4.0, "merge_sequential_seconds": 1.0,
                        "intervals": [whole]});
    document["simulations"].as_array_mut().unwrap().insert(0, newest);
    let figures = Figures::from_document(&document).unwrap();
    assert_near(figures.serial_seconds(), 100.0, 1e-6);
    assert_near(figures.merge_fraction, 0.01, 1e-9);
}
