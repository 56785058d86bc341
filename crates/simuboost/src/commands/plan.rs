//! `simuboost plan`: predicts the speedup, from a run or from given figures.

use crate::Status;
use crate::args::{units, usage};
use crate::show::Output;
use simuboost_engine::Run;
use simuboost_plan::{Figures, SupervisorCost, plan, plan_document};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("figures").multiple(true).conflicts_with("run"))]
pub struct Args {
    /// A simulated run to take the figures from
    run: Option<std::path::PathBuf>,
    /// Plan for this many workers [default: as many as help]
    #[arg(long, visible_alias = "jobs", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    workers: Option<u32>,
    /// The workload's time in the recorder, without checkpoints
    #[arg(long, value_name = "TIME", group = "figures", default_value = "3600s", value_parser = units::seconds)]
    workload: f64,
    /// How many times slower the simulation is than that
    #[arg(long, value_name = "FACTOR", group = "figures", default_value_t = 100.0)]
    simulation_slowdown: f64,
    /// How many times slower dirty logging makes the recorder
    #[arg(long, value_name = "FACTOR", group = "figures", default_value_t = 1.08)]
    logging_slowdown: f64,
    /// The pause for one checkpoint
    #[arg(long, value_name = "TIME", group = "figures", default_value = "100ms", value_parser = units::seconds)]
    pause: f64,
    /// The time to load one checkpoint
    #[arg(long, value_name = "TIME", group = "figures", default_value = "1.32s", value_parser = units::seconds)]
    load: f64,
    /// The share of the serial time that merging takes and that cannot be split
    #[arg(long, value_name = "FRACTION", group = "figures", default_value_t = 0.0)]
    merge_fraction: f64,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let mut supervisor = None;
    let plan = match &args.run {
        Some(run) => {
            let run = Run::open(run)?;
            run.require_one_machine()?;
            let document = run.report_document()?;
            supervisor = SupervisorCost::of_run(&document);
            plan_document(&document, args.workers)?
        }
        None => {
            let figures = Figures {
                workload_seconds: args.workload,
                logging_slowdown: args.logging_slowdown,
                simulation_slowdown: args.simulation_slowdown,
                pause_seconds: args.pause,
                load_seconds: args.load,
                merge_fraction: args.merge_fraction,
            };
            figures.check().map_err(usage)?;
            plan(&figures, args.workers)
        }
    };
    let mut document = serde_json::json!(plan);
    let mut text = format!("{}\n", plan.to_string().trim_end());
    if let Some(cost) = supervisor {
        document["supervisor"] = serde_json::json!(cost);
        text += &cost.to_string();
    }
    output.print(&document, || text)?;
    Ok(Status::Done)
}
