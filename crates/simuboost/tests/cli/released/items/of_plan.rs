//! What `simuboost-plan` exported.

use super::*;

use plan::Error as _;
fn error_variants(it: &plan::Error) {
    match it {
        plan::Error::Figure { name, value, min, max } => { let _: &&'static str = name; let _: &f64 = value; let _: &f64 = min; let _: &f64 = max; }
        plan::Error::Document(field_0) => { let _: &serde_json::Error = field_0; }
        plan::Error::NoInterval => {}
        plan::Error::NoSimulation => {}
    }
}
implements!(plan::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display + From<serde_json::Error>);

use plan::Figures as _;
fn figures_fields(it: &plan::Figures) {
    let plan::Figures { workload_seconds, logging_slowdown, simulation_slowdown, pause_seconds, load_seconds, merge_fraction } = it;
    let _: &f64 = workload_seconds;
    let _: &f64 = logging_slowdown;
    let _: &f64 = simulation_slowdown;
    let _: &f64 = pause_seconds;
    let _: &f64 = load_seconds;
    let _: &f64 = merge_fraction;
}
const _: plan::Figures = plan::Figures::EXAMPLE;
fn figures_from_document(document: &serde_json::Value) { let _: plan::Result<plan::Figures> = plan::Figures::from_document(document); }
fn figures_check(it: &plan::Figures) { let _: plan::Result<()> = plan::Figures::check(it); }
fn figures_serial_seconds(it: &plan::Figures) { let _: f64 = plan::Figures::serial_seconds(it); }
fn figures_speedup(it: &plan::Figures, interval: f64) { let _: f64 = plan::Figures::speedup(it, interval); }
fn figures_best_interval(it: &plan::Figures) { let _: f64 = plan::Figures::best_interval(it); }
implements!(plan::Figures: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + serde::Serialize + serde::de::DeserializeOwned);

use plan::LoggingCost as _;
fn logging_cost_fields(it: &plan::LoggingCost) {
    let plan::LoggingCost { nanoseconds_per_instruction, microseconds_per_logged_page, microseconds_per_cow_fault, logging_seconds, relative_error } = it;
    let _: &f64 = nanoseconds_per_instruction;
    let _: &f64 = microseconds_per_logged_page;
    let _: &f64 = microseconds_per_cow_fault;
    let _: &f64 = logging_seconds;
    let _: &f64 = relative_error;
}
implements!(plan::LoggingCost: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + serde::Serialize);

use plan::Plan as _;
fn plan_fields(it: &plan::Plan) {
    let plan::Plan { figures, workers, interval_seconds, speedup, parallel_seconds, serial_seconds, useful_workers, curve, logging, predictions } = it;
    let _: &plan::Figures = figures;
    let _: &Option<u32> = workers;
    let _: &f64 = interval_seconds;
    let _: &f64 = speedup;
    let _: &f64 = parallel_seconds;
    let _: &f64 = serial_seconds;
    let _: &u32 = useful_workers;
    let _: &Vec<plan::Point> = curve;
    let _: &Option<plan::LoggingCost> = logging;
    let _: &Vec<plan::Prediction> = predictions;
}
implements!(plan::Plan: Send + Sync + Clone + std::fmt::Debug + PartialEq + serde::Serialize + std::fmt::Display);

use plan::Point as _;
fn point_fields(it: &plan::Point) {
    let plan::Point { workers, interval_seconds, speedup } = it;
    let _: &u32 = workers;
    let _: &f64 = interval_seconds;
    let _: &f64 = speedup;
}
implements!(plan::Point: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + serde::Serialize);

use plan::Prediction as _;
fn prediction_fields(it: &plan::Prediction) {
    let plan::Prediction { workers, simulate_seconds, run_seconds } = it;
    let _: &u32 = workers;
    let _: &f64 = simulate_seconds;
    let _: &f64 = run_seconds;
}
implements!(plan::Prediction: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + serde::Serialize);

fn result_alias<T, E>(it: plan::Result<T, E>) { let _: Result<T, E> = it; }
fn next_interval(figures: &plan::Figures, workers: u32, elapsed_seconds: f64, remaining_seconds: Option<f64>) { let _: f64 = plan::next_interval(figures, workers, elapsed_seconds, remaining_seconds); }
fn plan(figures: &plan::Figures, workers: Option<u32>) { let _: plan::Plan = plan::plan(figures, workers); }
fn plan_run(document: &serde_json::Value, workers: Option<u32>) { let _: plan::Result<plan::Plan> = plan::plan_run(document, workers); }
