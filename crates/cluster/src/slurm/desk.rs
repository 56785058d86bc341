//! A private directory that the nodes see too, with one simulation's ticket and its jobs' logs. The jobs have its name.

use super::{commands, host_name};
use crate::cannot;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use tempfile::TempDir;

const PREFIX: &str = "simuboost-";
/// Names the submitting host, and is locked while the simulation runs.
const OWNER: &str = "owner";
const LOG_TAIL_BYTES: i64 = 1000;

/// Dropping it cancels the jobs and removes the key.
pub(super) struct Desk {
    pub name: String,
    cancelled: Once,
    _owner: File,
    dir: TempDir,
}

fn usual_parent() -> io::Result<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")));
    state.map(|state| state.join("simuboost")).ok_or_else(|| io::Error::other("there is no HOME; name a --shared-dir"))
}

impl Desk {
    pub fn create(parent: Option<&Path>) -> io::Result<Self> {
        let parent = parent.map_or_else(usual_parent, std::path::absolute)?;
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&parent)?;
            for entry in fs::read_dir(&parent)?.flatten() {
                let _it_may_be_another_users = clear_if_abandoned(&entry);
            }
            let private = Permissions::from_mode(0o700);
            let dir =
                tempfile::Builder::new().prefix(PREFIX).rand_bytes(10).permissions(private).tempdir_in(&parent)?;
            let mut owner = File::create_new(dir.path().join(OWNER))?;
            if owner.try_lock().is_ok() {
                owner.write_all(host_name().as_bytes())?;
            }
            let name = dir.path().file_name().unwrap_or_default().display().to_string();
            Ok::<_, io::Error>(Self { name, cancelled: Once::new(), _owner: owner, dir })
        };
        create().map_err(cannot(format_args!("create a directory in {parent:?}")))
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn ticket(&self) -> PathBuf {
        self.path().join("ticket")
    }

    /// The end of a job's log, if it has one.
    pub fn log(&self, job: &str) -> Option<String> {
        let (mut file, mut tail) = (File::open(self.path().join(format!("{job}.log"))).ok()?, Vec::new());
        let _a_short_log_is_read_whole = file.seek(SeekFrom::End(-LOG_TAIL_BYTES));
        file.read_to_end(&mut tail).ok().map(|_| String::from_utf8_lossy(&tail).trim().to_owned())
    }

    pub fn cancel(&self) {
        self.cancelled.call_once(|| {
            let _a_job_that_finds_no_producer_ends_by_itself = commands::cancel(&self.name);
        });
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// A producer that was killed has left its key, and perhaps jobs in the queue. Locks may not reach other hosts.
fn clear_if_abandoned(entry: &fs::DirEntry) -> io::Result<()> {
    let (name, metadata) = (entry.file_name().display().to_string(), entry.metadata()?);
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
