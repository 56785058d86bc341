//! Finds the command's program, and the interpreters that its `#!` line leads to.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::libraries::{elf_machine, is_x86};
use crate::{CommandSpec, Error, Result, tool};

/// The kernel's own limits.
const MAX_INTERPRETERS: usize = 4;
const FIRST_LINE_BYTES: u64 = 256;

#[derive(Default)]
pub struct Program {
    /// The program itself, then its interpreters. All paths are absolute.
    pub files: Vec<PathBuf>,
    /// The directories of `PATH` in which any of them was found.
    pub search_directories: Vec<PathBuf>,
}

impl Program {
    pub fn find(spec: &CommandSpec) -> Result<Self> {
        let name = spec.argv.first().filter(|name| !name.is_empty()).ok_or(Error::NoCommand)?;
        let mut program = Self::default();
        program.add_by_name(Path::new(name), 0)?;
        Ok(program)
    }

    fn add_by_name(&mut self, name: &Path, depth: usize) -> Result<()> {
        if name.as_os_str().as_bytes().contains(&b'/') {
            return self.add(name, depth);
        }
        let path = tool::search_path(name).ok_or_else(|| Error::ProgramNotFound(name.into()))?;
        self.search_directories.extend(path.parent().map(Path::to_owned));
        self.add(&path, depth)
    }

    fn add(&mut self, path: &Path, depth: usize) -> Result<()> {
        let refuse = |reason: &dyn ToString| Error::NotRunnable { program: path.into(), reason: reason.to_string() };
        path.metadata().map_err(|error| refuse(&error))?;
        if !tool::is_executable(path) {
            return Err(refuse(&"it is not an executable file"));
        }
        let mut head = Vec::new();
        File::open(path).and_then(|file| file.take(FIRST_LINE_BYTES).read_to_end(&mut head)).map_err(|e| refuse(&e))?;
        self.files.push(std::path::absolute(path).map_err(|error| refuse(&error))?);
        let Some(script) = head.strip_prefix(b"#!") else {
            return match elf_machine(&head) {
                Some(machine) if is_x86(machine) => Ok(()),
                Some(_) => Err(refuse(&"it is built for another processor than x86")),
                None => Err(refuse(&"it is neither an ELF program nor a script that starts with #!")),
            };
        };
        let line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if line.ends_with(b"\r") {
            return Err(refuse(&"its #! line ends with a carriage return; convert the file to Unix line ends"));
        }
        if depth == MAX_INTERPRETERS {
            return Err(refuse(&"its interpreters are nested too deeply"));
        }
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let as_path = |word| Path::new(OsStr::from_bytes(word));
        let interpreter = as_path(words.next().ok_or_else(|| refuse(&"its #! line is empty"))?);
        self.add(interpreter, depth + 1).map_err(|error| refuse(&error))?;
        match words.find(|word| !word.starts_with(b"-") && !word.contains(&b'=')) {
            Some(name) if interpreter.ends_with("env") => {
                self.add_by_name(as_path(name), depth + 1).map_err(|error| refuse(&error))
            }
            _ => Ok(()),
        }
    }
}
