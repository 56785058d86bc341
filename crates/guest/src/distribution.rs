//! Where the default kernel and busybox come from: what `simuboost setup` has installed, or else the machine's apt.

use std::path::{Path, PathBuf};

use simuboost_setup::{guest_files, setup_command};

use crate::apt::{self, Apt};
use crate::{Arch, Error, Result};

/// A tree that holds the files of `what`. `packages` names it for apt, which unpacks into `scratch`.
pub fn files(
    arch: Arch,
    what: &'static str,
    packages: impl Fn(&Apt) -> Result<Vec<String>>,
    scratch: &Path,
) -> Result<PathBuf> {
    if let Some(installed) = guest_files(arch) {
        return Ok(installed);
    }
    let root = scratch.join("root");
    apt::unpack(arch, packages, scratch, &root).map_err(|error| unavailable(arch, what, &error))?;
    Ok(root)
}

pub fn unavailable(arch: Arch, what: &'static str, reason: &dyn ToString) -> Error {
    Error::Package { what, reason: reason.to_string(), fix: advice(arch) }
}

pub fn advice(arch: Arch) -> String {
    format!("run `{}`", setup_command(arch))
}
