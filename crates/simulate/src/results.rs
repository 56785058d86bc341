//! `RUN/results/NNN-NAME`: one directory for each simulation, and in it one for each interval.

use super::{IntervalReport, Simulation, Span};
use serde::Serialize;
use serde_json::Value;
use simuboost_run::results::{RESULTS, SIMULATION, numbered, read};
use simuboost_run::{Result, Run, on};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// What was asked for. Locked while the simulation runs.
const REQUEST: &str = "request.json";
/// Written last, so it marks an interval as whole.
const INTERVAL: &str = "interval.json";

pub(super) struct ResultsDir {
    pub path: PathBuf,
    _lock: Option<File>,
    _temporary: Option<tempfile::TempDir>,
}

impl ResultsDir {
    pub(super) fn temporary() -> Result<Self> {
        let dir = tempfile::tempdir().map_err(on("create a directory in", std::env::temp_dir()))?;
        Ok(Self { path: dir.path().to_owned(), _lock: None, _temporary: Some(dir) })
    }

    /// An unfinished simulation of the same request that nobody is working on.
    pub(super) fn resume(run: &Run, request: &Value) -> Option<Self> {
        numbered(run).into_iter().find_map(|(_, path)| {
            let same = read::<Value>(&path.join(REQUEST)).as_ref() == Some(request);
            if !same || read::<Simulation>(&path.join(SIMULATION)).is_some_and(|simulation| simulation.complete) {
                return None;
            }
            let lock = File::open(path.join(REQUEST)).ok().filter(|file| file.try_lock().is_ok())?;
            Some(Self { path, _lock: Some(lock), _temporary: None })
        })
    }

    pub(super) fn create(run: &Run, name: &str, request: &Value) -> Result<Self> {
        let results = run.home().join(RESULTS);
        fs::create_dir_all(&results).map_err(on("create", &results))?;
        let mut number = numbered(run).first().map_or(0, |(number, _)| *number);
        let path = loop {
            number += 1;
            let path = results.join(format!("{number:03}-{name}"));
            match fs::create_dir(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                created => break created.map_err(on("create", &path)).map(|()| path.clone())?,
            }
        };
        let lock = write(&path.join(REQUEST), request)?;
        let _some_filesystems_have_no_locks = lock.try_lock();
        Ok(Self { path, _lock: Some(lock), _temporary: None })
    }

    pub(super) fn interval(&self, span: &Span) -> PathBuf {
        self.path.join(format!("{:06}-{:06}", span.start, span.end))
    }

    /// The directories in which an interval's analyses wrote: its own, or one for each window.
    pub(super) fn outputs(&self, report: &IntervalReport) -> Vec<PathBuf> {
        let dir = self.interval(&(report.index..report.end));
        (0..if report.estimated { report.windows.len() } else { 1 })
            .map(|number| super::estimate::window_dir(&dir, number))
            .collect()
    }

    /// Empties an interval's directory for another attempt.
    pub(super) fn clear(&self, span: &Span) -> Result<PathBuf> {
        let path = self.interval(span);
        if path.symlink_metadata().is_ok() {
            fs::remove_dir_all(&path).map_err(on("remove", &path))?;
        }
        fs::create_dir(&path).map_err(on("create", &path))?;
        Ok(path)
    }

    pub(super) fn finished(&self, span: &Span) -> Option<IntervalReport> {
        let path = self.interval(span);
        let report: IntervalReport = read(&path.join(INTERVAL))?;
        Some(IntervalReport {
            resumed: true,
            output_dir: path.display().to_string(),
            index: span.start,
            end: span.end,
            ..report
        })
    }

    pub(super) fn mark_finished(&self, report: &IntervalReport) -> Result<()> {
        write(&self.interval(&(report.index..report.end)).join(INTERVAL), report).map(drop)
    }

    pub(super) fn conclude(&self, simulation: &Simulation) -> Result<()> {
        write(&self.path.join(SIMULATION), simulation).map(drop)
    }
}

/// The file appears whole or not at all.
pub(super) fn write(path: &Path, value: &impl Serialize) -> Result<File> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(on("create", path))?;
    let text = serde_json::to_vec_pretty(value).map_err(on("write", path))?;
    std::io::Write::write_all(&mut file, &text).map_err(on("write", path))?;
    file.persist(path).map_err(on("create", path))
}
