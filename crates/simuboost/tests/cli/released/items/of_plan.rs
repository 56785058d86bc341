//! What `simuboost-plan` exported.

use super::*;

variants!(plan::Error {
    Figure { name: &'static str, value: f64, min: f64, max: f64 },
    Document(value: serde_json::Error),
    NoInterval,
    NoSimulation,
});
implements!(plan::Error: Send + Sync + Debug + std::error::Error + Display + From<serde_json::Error>);

fields!(plan::Figures {
    workload_seconds: f64,
    logging_slowdown: f64,
    simulation_slowdown: f64,
    pause_seconds: f64,
    load_seconds: f64,
    merge_fraction: f64,
});
const _: plan::Figures = plan::Figures::EXAMPLE;
function!(plan::Figures::from_document(document: &Value) -> plan::Result<plan::Figures>);
function!(plan::Figures::check(it: &plan::Figures) -> plan::Result<()>);
function!(plan::Figures::serial_seconds(it: &plan::Figures) -> f64);
function!(plan::Figures::speedup(it: &plan::Figures, interval: f64) -> f64);
function!(plan::Figures::best_interval(it: &plan::Figures) -> f64);
implements!(plan::Figures: Send + Sync + Clone + Copy + Debug + PartialEq + Serialize + DeserializeOwned);

fields!(plan::LoggingCost {
    nanoseconds_per_instruction: f64,
    microseconds_per_logged_page: f64,
    microseconds_per_cow_fault: f64,
    logging_seconds: f64,
    relative_error: f64,
});
implements!(plan::LoggingCost: Send + Sync + Clone + Copy + Debug + PartialEq + Serialize);

fields!(plan::Plan {
    figures: plan::Figures,
    workers: Option<u32>,
    interval_seconds: f64,
    speedup: f64,
    parallel_seconds: f64,
    serial_seconds: f64,
    useful_workers: u32,
    curve: Vec<plan::Point>,
    logging: Option<plan::LoggingCost>,
    predictions: Vec<plan::Prediction>,
});
implements!(plan::Plan: Send + Sync + Clone + Debug + PartialEq + Serialize + Display);

fields!(plan::Point { workers: u32, interval_seconds: f64, speedup: f64 });
implements!(plan::Point: Send + Sync + Clone + Copy + Debug + PartialEq + Serialize);

fields!(plan::Prediction { workers: u32, simulate_seconds: f64, run_seconds: f64 });
implements!(plan::Prediction: Send + Sync + Clone + Copy + Debug + PartialEq + Serialize);

fn result_alias<T, E>(it: plan::Result<T, E>) { let _: Result<T, E> = it; }
function!(plan::next_interval(
    figures: &plan::Figures,
    workers: u32,
    elapsed_seconds: f64,
    remaining_seconds: Option<f64>,
) -> f64);
function!(plan::plan(figures: &plan::Figures, workers: Option<u32>) -> plan::Plan);
function!(plan::plan_run(document: &Value, workers: Option<u32>) -> plan::Result<plan::Plan>);
