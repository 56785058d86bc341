//! A TCG plugin on QEMU's command line.

use crate::{Error, Program, failed};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// A library and its `name=value` arguments. Commas in either stay text.
#[derive(Clone, Debug)]
pub struct Plugin {
    /// The shared library.
    pub library: PathBuf,
    /// Its arguments.
    pub args: Vec<OsString>,
}

impl Plugin {
    /// One whose only argument is `out=DIR`.
    pub fn writing_to(library: PathBuf, dir: &Path) -> Self {
        Self { library, args: vec![[OsStr::new("out="), dir.as_os_str()].into_iter().collect()] }
    }

    /// The value of `-plugin`.
    pub fn option(&self) -> OsString {
        let mut option = b"file=".to_vec();
        escape(self.library.as_os_str(), &mut option);
        for arg in &self.args {
            option.push(b',');
            escape(arg, &mut option);
        }
        OsString::from_vec(option)
    }

    /// Loads it into a QEMU that runs nothing, to find out early whether it can be loaded at all.
    pub fn try_out(&self, program: &Program) -> Result<(), Error> {
        let option = self.option();
        let arguments = ["-machine".as_ref(), program.arch.board().name.as_ref(), "-plugin".as_ref(), &*option];
        let output = Program::start_and_quit(&program.path, &arguments).map_err(failed("start QEMU"))?;
        if output.status.success() {
            return Ok(());
        }
        Err(Error::Failed {
            summary: format!("QEMU {} cannot run the plugin {:?} ({})", program.version, self.library, output.status),
            log: String::from_utf8_lossy(&output.stderr).trim_end().to_owned(),
        })
    }
}

fn escape(text: &OsStr, option: &mut Vec<u8>) {
    for &byte in text.as_bytes() {
        option.extend(std::iter::repeat_n(byte, if byte == b',' { 2 } else { 1 }));
    }
}
