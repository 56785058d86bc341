//! A private directory that the nodes see too, with the key file of one simulation or group and the logs of its jobs.
//!
//! The jobs have the directory's name, so that they can be found and cancelled even after the producer was killed.

use super::commands::{self, JobState};
use super::partition::JobSize;
use crate::SlurmOptions;
use crate::error::cannot;
use crate::net::host_name;
use etcetera::BaseStrategy;
use simuboost_engine::Context;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use tempfile::TempDir;

const PREFIX: &str = "simuboost-";
/// This file names the submitting host, and is locked while the producer runs.
const OWNER: &str = "owner";
const LOG_TAIL_BYTES: i64 = 1000;

/// Dropping it cancels the jobs and removes the key.
pub(super) struct JobDirectory {
    pub name: String,
    options: SlurmOptions,
    /// The directory itself, unless the user has asked for logs, which must then outlast it.
    log_dir: PathBuf,
    cancelled: Once,
    _owner: File,
    dir: TempDir,
}

fn default_parent() -> io::Result<PathBuf> {
    let state = etcetera::choose_base_strategy().ok().and_then(|directories| directories.state_dir());
    state.map(|state| state.join("simuboost")).ok_or_else(|| io::Error::other("there is no HOME; name a --shared-dir"))
}

impl JobDirectory {
    pub fn create(options: &SlurmOptions, context: &Context) -> io::Result<Self> {
        let parent = options.shared_dir.as_ref().map_or_else(default_parent, std::path::absolute)?;
        Self::create_in(&parent, options, context).map_err(cannot(format_args!("create a directory in {parent:?}")))
    }

    fn create_in(parent: &Path, options: &SlurmOptions, context: &Context) -> io::Result<Self> {
        let create_private = |dir: &Path| DirBuilder::new().recursive(true).mode(0o700).create(dir);
        create_private(parent)?;
        for entry in fs::read_dir(parent)?.flatten() {
            if let Err(error) = remove_if_abandoned(&entry) {
                tracing::debug!(path = ?entry.path(), %error, "cannot tidy up after an earlier simulation");
            }
        }
        let private = Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix(PREFIX).rand_bytes(10).permissions(private).tempdir_in(parent)?;
        let mut owner = File::create_new(dir.path().join(OWNER))?;
        // Without a lock the file stays empty, so that nobody takes the directory for abandoned.
        if owner.try_lock().is_ok() {
            owner.write_all(host_name().as_bytes())?;
        }
        let name = dir.path().file_name().unwrap_or_default().display().to_string();
        let mut log_dir = dir.path().to_owned();
        if options.log_filter.is_some() {
            log_dir = parent.join("logs").join(&name);
            create_private(&log_dir)?;
            context.note(format!("the jobs' logs are kept in {}", log_dir.display()));
        }
        Ok(Self { name, options: options.clone(), log_dir, cancelled: Once::new(), _owner: owner, dir })
    }

    pub fn key_file(&self) -> PathBuf {
        self.dir.path().join("key")
    }

    /// Submits a job that reads the key file, and gives its number.
    pub fn submit(&self, size: JobSize) -> io::Result<String> {
        commands::submit(&self.options, size, &self.name, &self.key_file(), &self.log_dir)
    }

    /// What else is known of why a job has ended, as a clause to append to a message.
    pub fn explain_end(&self, job: &str, state: &JobState) -> String {
        match self.log_tail(job) {
            Some(log) if !log.is_empty() => format!("; its log ends with: {log}"),
            None if state.name == "FAILED" => {
                format!("; its node may not see {:?}, for which there is --shared-dir", self.dir.path())
            }
            _ => String::new(),
        }
    }

    fn log_tail(&self, job: &str) -> Option<String> {
        let mut file = File::open(self.log_dir.join(format!("{job}.log"))).ok()?;
        // In a short log this fails, and the whole of it is read.
        let _ = file.seek(SeekFrom::End(-LOG_TAIL_BYTES));
        let mut tail = Vec::new();
        file.read_to_end(&mut tail).ok()?;
        Some(String::from_utf8_lossy(&tail).trim().to_owned())
    }

    pub fn cancel_jobs(&self) {
        self.cancelled.call_once(|| {
            if let Err(error) = commands::cancel(&self.name) {
                tracing::warn!(%error, "cannot cancel the jobs; each ends by itself when it finds no producer");
            }
        });
    }
}

impl Drop for JobDirectory {
    fn drop(&mut self) {
        self.cancel_jobs();
    }
}

/// A producer that was killed has left its key, and perhaps jobs in the queue. Only this host's directories are
/// judged, because a lock may not be seen from other hosts.
fn remove_if_abandoned(entry: &fs::DirEntry) -> io::Result<()> {
    let name = entry.file_name().display().to_string();
    let metadata = entry.metadata()?;
    if !name.starts_with(PREFIX) || !metadata.is_dir() || metadata.uid() != rustix::process::getuid().as_raw() {
        return Ok(());
    }
    let owner = File::options().read(true).write(true).open(entry.path().join(OWNER))?;
    if io::read_to_string((&owner).take(256))? == host_name() && owner.try_lock().is_ok() {
        commands::cancel(&name)?;
        drop(owner);
        fs::remove_dir_all(entry.path())?;
    }
    Ok(())
}
