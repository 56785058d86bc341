//! `simuboost compare`: puts the results of two runs side by side.

use crate::Status;
use crate::args::usage;
use crate::show::{self, Output};
use anyhow::anyhow;
use simuboost_engine::{Run, Simulation};
use simuboost_model::{Comparison, Side};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// A run, one of its results directories, or a file with the output of --json
    before: PathBuf,
    /// The one to compare it with
    after: PathBuf,
    /// Also write the comparison as an HTML page
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let comparison = Comparison::new(side(&args.before)?, side(&args.after)?);
    if comparison.analyses.is_empty() {
        let list = |side: &Side| side.results.keys().cloned().collect::<Vec<_>>().join(", ");
        let [before, after] = [&comparison.before, &comparison.after].map(list);
        return Err(
            usage(format!("no analysis can be compared: the first has {before}, and the second {after}")).into()
        );
    }
    let mut text = show::comparison::text(&comparison);
    if let Some(path) = &args.output {
        let page = simuboost_report::render_comparison(&comparison);
        std::fs::write(path, page).map_err(|error| anyhow!("cannot write {path:?}: {error}"))?;
        text += &format!("\nWrote {}\n", path.display());
    }
    output.print(&comparison, || text)?;
    Ok(Status::Done)
}

fn side(path: &Path) -> anyhow::Result<Side> {
    let file = [path.join("simulation.json"), path.into()].into_iter().find(|file| file.is_file());
    let side = file.map_or_else(|| of_run(&Run::open(path)?), |file| of_file(&file))?;
    if side.results.is_empty() {
        return Err(usage(format!("{path:?} has no results; simulate it with --analysis first")).into());
    }
    Ok(Side { name: path.display().to_string(), ..side })
}

fn of_file(path: &Path) -> anyhow::Result<Side> {
    let text = std::fs::read_to_string(path).map_err(|error| anyhow!("cannot read {path:?}: {error}"))?;
    let simulation: Simulation = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| usage(format!("{path:?} is not the JSON of a simulation: {error}")))?;
    Ok(Side { exact: simulation.exact, results: simulation.results, ..Side::default() })
}

/// The newest results of each analysis. Those of the whole run come before those of a part or a sample.
fn of_run(run: &Run) -> anyhow::Result<Side> {
    run.require_one_machine()?;
    let mut simulations = Vec::new();
    for (_, simulation) in run.simulations() {
        simulations.push((run.is_whole(&simulation)?, simulation));
    }
    simulations.sort_by_key(|(is_whole, _)| !is_whole);
    let mut side = Side { exact: true, ..Side::default() };
    for (is_whole, simulation) in simulations {
        for (key, result) in simulation.results {
            if !side.results.contains_key(&key) {
                side.results.insert(key, result);
                side.exact &= is_whole && simulation.exact;
            }
        }
    }
    Ok(side)
}
