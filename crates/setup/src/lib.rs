//! `simuboost setup`: gives a user without root a QEMU, the disk tools, and a kernel and busybox for guests.
//!
//! They are Debian's packages, checked against Debian's signature. The programs run with Debian's own C library, so
//! they work on any distribution. Each guest architecture has one directory in the user's data directory:
//!
//! | Path | Content |
//! |---|---|
//! | `bin/` | A script for each program, which starts it with those libraries |
//! | `host/` | The packages of those programs, unpacked |
//! | `guest/` | The packages of the kernel and busybox, unpacked |
#![forbid(unsafe_code)]

mod archive;
mod deb;
mod distribution;
mod error;
mod index;
mod install;
mod signature;

use std::path::PathBuf;

use etcetera::BaseStrategy;
use simuboost_arch::Arch;

pub use archive::{DEFAULT_MIRROR, Source};
pub use distribution::{command_for_qemu, setup_command};
pub use error::{Error, Result};
pub use install::{Options, install};

const PROGRAMS: &str = "bin";
const HOST: &str = "host";
const GUEST: &str = "guest";

/// Where all that is installed for guests of `arch` lies, or would lie.
fn directory(arch: Arch) -> Result<PathBuf> {
    let directories = etcetera::choose_base_strategy().map_err(|_| Error::NoHome)?;
    Ok(directories.data_dir().join("simuboost").join(arch.name()))
}

/// The installed program with this name, if there is one.
pub fn program(name: &str) -> Option<PathBuf> {
    let directories = Arch::ALL.into_iter().filter_map(|arch| directory(arch).ok());
    directories.map(|directory| directory.join(PROGRAMS).join(name)).find(|path| path.is_file())
}

/// The tree with the installed kernel, its modules and busybox for `arch`, if there is one.
pub fn guest_files(arch: Arch) -> Option<PathBuf> {
    Some(directory(arch).ok()?.join(GUEST)).filter(|path| path.is_dir())
}
