//! A run's directory while it has no checkpoint.

use simuboost_run::{Error, RecordError, Result, on};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Unless it is kept, dropping it removes all that was put in it, so that the command can be tried again.
pub(crate) struct NewDirectory {
    pub path: PathBuf,
    existed: bool,
    keep: bool,
}

impl NewDirectory {
    pub(crate) fn claim(path: &Path) -> Result<Self> {
        let taken = || Error::from(RecordError::OutputExists { path: path.into() });
        let existed = path.symlink_metadata().is_ok();
        if existed && !fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()) {
            return Err(taken());
        }
        fs::create_dir_all(path).map_err(on("create", path))?;
        // Some filesystems have no modes.
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        // Of two recorders that get this far together, only one creates the file.
        File::create_new(path.join(simuboost_vm::CONSOLE_LOG)).map_err(|error| match error.kind() {
            std::io::ErrorKind::AlreadyExists => taken(),
            _ => on("write in", path)(error),
        })?;
        Ok(Self { path: path.canonicalize().map_err(on("find", path))?, existed, keep: false })
    }

    pub(crate) fn keep(&mut self) {
        self.keep = true;
    }
}

impl Drop for NewDirectory {
    fn drop(&mut self) {
        if self.keep {
            return;
        }
        // This is only tidying up after a failure, which is being reported.
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
        if !self.existed {
            let _ = fs::remove_dir(&self.path);
        }
    }
}
