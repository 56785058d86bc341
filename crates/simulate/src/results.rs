//! `RUN/results/NNN-NAME`: one directory for each simulation, and in it one for each interval.
//!
//! `interval.json` marks an interval as finished, and `simulation.json` a simulation as ended. Each is written only
//! when the files that it vouches for are durable, so after a power loss a simulation resumes with what was finished.

use crate::checksums::{self, Checksums};
use crate::executor::window_dir;
use crate::sampling::Sampling;
use serde::Serialize;
use serde_json::{Value, json};
use simuboost_model::{CheckpointId, IntervalReport, Simulation, Span};
use simuboost_run::results::{RESULTS, SIMULATION, numbered, read};
use simuboost_run::{Result, Run, on};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempDir};

/// Holds the [`Request`], and is locked while the simulation runs.
const REQUEST: &str = "request.json";
const INTERVAL: &str = "interval.json";
const CHECKSUMS: &str = "checksums.json";

/// All that an interval's files depend on. A simulation resumes only one with an equal request.
#[derive(Serialize)]
pub(crate) struct Request {
    /// The analyses and plugins, with their options.
    pub instruments: Vec<String>,
    /// The hash of their code.
    pub code: String,
    pub warmup: u32,
    pub from: CheckpointId,
    pub to: Option<CheckpointId>,
    pub pieces: String,
    pub sampling: Option<Sampling>,
}

/// What an unfinished simulation has left of a span.
pub(crate) enum Earlier {
    Nothing,
    /// It was finished, but this file is no longer what it was.
    Damaged(PathBuf),
    Finished(Box<IntervalReport>),
}

pub(crate) struct ResultsDir {
    pub path: PathBuf,
    lifetime: Lifetime,
}

enum Lifetime {
    /// It stays in the run.
    Kept { _lock: File },
    /// It goes with the simulation, so nothing in it has to be durable.
    Temporary { _dir: TempDir },
}

impl ResultsDir {
    pub(crate) fn temporary() -> Result<Self> {
        let dir = tempfile::tempdir().map_err(on("create a directory in", std::env::temp_dir()))?;
        Ok(Self { path: dir.path().to_owned(), lifetime: Lifetime::Temporary { _dir: dir } })
    }

    /// An unfinished simulation of the same request that nobody is working on.
    pub(crate) fn resume(run: &Run, request: &Request) -> Option<Self> {
        let request = json!(request);
        numbered(run).into_iter().find_map(|(_, path)| {
            if read::<Value>(&path.join(REQUEST))? != request {
                return None;
            }
            let lock =
                simuboost_store::open_to_lock(&path.join(REQUEST)).ok().filter(|file| file.try_lock().is_ok())?;
            let is_complete = read::<Simulation>(&path.join(SIMULATION)).is_some_and(|ended| ended.complete);
            (!is_complete).then_some(Self { path, lifetime: Lifetime::Kept { _lock: lock } })
        })
    }

    pub(crate) fn create(run: &Run, name: &str, request: &Request) -> Result<Self> {
        let results = run.home().join(RESULTS);
        fs::create_dir_all(&results).map_err(on("create", &results))?;
        let mut number = numbered(run).first().map_or(0, |(number, _)| *number);
        let path = loop {
            number += 1;
            let path = results.join(format!("{number:03}-{name}"));
            match fs::create_dir(&path) {
                Ok(()) => break path,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(on("create", &path)(error)),
            }
        };
        let draft = draft(&path.join(REQUEST), &to_json(request))?;
        // The lock comes first, so that nobody resumes this simulation. Some filesystems have no locks.
        let _ = draft.as_file().try_lock();
        let lock = publish(draft, &path.join(REQUEST))?;
        checksums::sync(&results)?;
        checksums::sync(&run.home())?;
        Ok(Self { path, lifetime: Lifetime::Kept { _lock: lock } })
    }

    fn interval_dir(&self, span: Span) -> PathBuf {
        self.path.join(format!("{:06}-{:06}", span.start, span.end))
    }

    /// The directories in which an interval's analyses wrote: its own, or one for each window.
    pub(crate) fn output_dirs(&self, report: &IntervalReport) -> Vec<PathBuf> {
        let dir = self.interval_dir(report.span());
        let count = if report.estimated { report.windows.len() } else { 1 };
        (0..count).map(|number| window_dir(&dir, number)).collect()
    }

    /// Empties an interval's directory for another attempt.
    pub(crate) fn empty_interval_dir(&self, span: Span) -> Result<PathBuf> {
        let path = self.interval_dir(span);
        if path.symlink_metadata().is_ok() {
            fs::remove_dir_all(&path).map_err(on("remove", &path))?;
        }
        fs::create_dir(&path).map_err(on("create", &path))?;
        Ok(path)
    }

    /// Checks every file that an earlier simulation has left for `span`.
    pub(crate) fn earlier(&self, span: Span) -> Earlier {
        let dir = self.interval_dir(span);
        if !dir.join(INTERVAL).exists() {
            return Earlier::Nothing;
        }
        let checksums = read::<Checksums>(&dir.join(CHECKSUMS)).filter(|checksums| checksums.covers(INTERVAL));
        let Some(checksums) = checksums else { return Earlier::Damaged(dir.join(CHECKSUMS)) };
        if let Some(file) = checksums.first_damaged(&dir) {
            return Earlier::Damaged(file);
        }
        match read::<IntervalReport>(&dir.join(INTERVAL)).filter(|report| report.is_done() && report.span() == span) {
            Some(report) => {
                let output_dir = dir.display().to_string();
                Earlier::Finished(Box::new(IntervalReport { resumed: true, output_dir, ..report }))
            }
            None => Earlier::Damaged(dir.join(INTERVAL)),
        }
    }

    /// Makes every file of an interval durable, notes its checksum, and then marks the interval as finished.
    pub(crate) fn finish_interval(&self, report: &IntervalReport) -> Result<()> {
        if let Lifetime::Temporary { .. } = self.lifetime {
            return Ok(());
        }
        let dir = self.interval_dir(report.span());
        let text = to_json(report);
        let mut checksums = Checksums::sync_and_hash(&dir)?;
        checksums.add(INTERVAL, &text);
        // The sync of the directory that publishes the mark covers this name too.
        let path = dir.join(CHECKSUMS);
        draft(&path, &to_json(&checksums))?.persist(&path).map_err(on("create", &path))?;
        publish(draft(&dir.join(INTERVAL), &text)?, &dir.join(INTERVAL))?;
        checksums::sync(&self.path)
    }

    /// Makes the merged files durable, and then marks the simulation as ended.
    pub(crate) fn finish(&self, simulation: &Simulation) -> Result<()> {
        if let Lifetime::Temporary { .. } = self.lifetime {
            return Ok(());
        }
        for entry in fs::read_dir(&self.path).map_err(on("list", &self.path))? {
            let entry = entry.map_err(on("list", &self.path))?;
            if entry.file_type().is_ok_and(|kind| kind.is_file()) {
                checksums::sync(&entry.path())?;
            }
        }
        let path = self.path.join(SIMULATION);
        publish(draft(&path, &to_json(simulation))?, &path).map(drop)
    }
}

fn to_json(document: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec_pretty(document).expect("every map in these documents has string keys")
}

/// A durable file with `text`, beside `path` under a temporary name.
fn draft(path: &Path, text: &[u8]) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(on("create", path))?;
    file.write_all(text).and_then(|()| file.as_file().sync_all()).map_err(on("write", path))?;
    Ok(file)
}

/// Gives a draft its name, so that it appears whole or not at all, and makes the name durable.
fn publish(draft: NamedTempFile, path: &Path) -> Result<File> {
    let file = draft.persist(path).map_err(on("create", path))?;
    checksums::sync(path.parent().unwrap_or(path))?;
    Ok(file)
}
