//! Finds and runs the host programs that building a guest needs.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::{Error, Result};

pub const MKE2FS: Tool = Tool { name: "mke2fs", package: "e2fsprogs" };
pub const DEBUGFS: Tool = Tool { name: "debugfs", package: "e2fsprogs" };
pub const BUSYBOX: Tool = Tool { name: "busybox", package: "busybox-static" };
pub const APT_GET: Tool = Tool { name: "apt-get", package: "apt" };
pub const APT_CACHE: Tool = Tool { name: "apt-cache", package: "apt" };
pub const DPKG_DEB: Tool = Tool { name: "dpkg-deb", package: "dpkg" };

pub const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Tool {
    pub name: &'static str,
    pub package: &'static str,
}

impl Tool {
    pub fn find(&self) -> Option<PathBuf> {
        search_path(Path::new(self.name)).or_else(|| simuboost_setup::program(self.name))
    }

    pub fn require(&self) -> Result<PathBuf> {
        self.find().ok_or(Error::ToolNotFound { name: self.name, package: self.package })
    }

    /// Runs the tool to its end, and turns a failure into an error with the tool's own words.
    pub fn run(&self, configure: impl FnOnce(&mut Command) -> &mut Command) -> Result<Output> {
        self.run_from(&self.require()?, configure)
    }

    pub fn run_from(&self, path: &Path, configure: impl FnOnce(&mut Command) -> &mut Command) -> Result<Output> {
        let failed = |message| Error::ToolFailed { name: self.name, message };
        let output =
            configure(Command::new(path).env("LC_ALL", "C")).output().map_err(|error| failed(error.to_string()))?;
        if !output.status.success() {
            return Err(failed(format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status)));
        }
        Ok(output)
    }
}

/// Looks on `PATH`, then in the standard directories, since an ordinary user's `PATH` lacks `/sbin`.
pub fn search_path(name: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(env::split_paths(STANDARD_PATH));
    directories.filter_map(|directory| std::path::absolute(directory.join(name)).ok()).find(|file| is_executable(file))
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}
