//! Finds the simulations that a run keeps in `RUN/results/NNN-NAME`.

use crate::{Result, Run, Simulation};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use simuboost_model::RunDocument;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

/// The directory that holds one directory for each simulation.
pub const RESULTS: &str = "results";
/// The file with a simulation's outcome.
pub const SIMULATION: &str = "simulation.json";
const MAX_JSON_BYTES: u64 = 1 << 30;

impl Run {
    /// What reports and plans are made from.
    pub fn report_document(&self) -> Result<RunDocument> {
        let simulations = self.simulations().into_iter().map(|(_, simulation)| simulation);
        Ok(RunDocument::new(self.name(), self.list()?, simulations.collect()))
    }

    /// The same in JSON, with every field of the listing.
    pub fn document(&self) -> Result<Value> {
        let mut document = json!(self.list()?);
        document["name"] = self.name().into();
        document["simulations"] = self.simulations().into_iter().map(|(_, simulation)| json!(simulation)).collect();
        Ok(document)
    }

    fn name(&self) -> String {
        self.home().file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Whether a simulation has covered every interval, and has not merely sampled them.
    pub fn is_whole(&self, simulation: &Simulation) -> Result<bool> {
        let first = self.first_replayable()?;
        let last = self.last()?;
        let ends = simulation.intervals.first().zip(simulation.intervals.last());
        let is_sampled = simulation.intervals.iter().any(|report| report.estimated && report.joined.is_none());
        Ok(simulation.complete
            && !is_sampled
            && ends.is_some_and(|(start, end)| start.span().start <= first && end.span().end == last))
    }

    /// The simulations that have ended, newest first, each with its directory.
    pub fn simulations(&self) -> Vec<(PathBuf, Simulation)> {
        numbered(self)
            .into_iter()
            .filter_map(|(_, path)| read(&path.join(SIMULATION)).map(|found| (path, found)))
            .collect()
    }
}

/// Newest first.
pub fn numbered(run: &Run) -> Vec<(u64, PathBuf)> {
    let entries = fs::read_dir(run.home().join(RESULTS)).into_iter().flatten().flatten();
    let number = |entry: &fs::DirEntry| entry.file_name().to_str()?.split('-').next()?.parse::<u32>().ok();
    let mut found: Vec<_> = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter_map(|entry| Some((number(&entry)?.into(), entry.path())))
        .collect();
    found.sort_unstable_by(|a, b| b.cmp(a));
    found
}

/// Reads a JSON file, unless it is missing or malformed.
pub fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let file = File::open(path.is_file().then_some(path)?).ok()?;
    serde_json::from_reader(BufReader::new(file.take(MAX_JSON_BYTES))).ok()
}
