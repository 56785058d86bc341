//! Finds the command's program, and the interpreters that its `#!` line leads to.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::libraries::elf_machine;
use crate::{Arch, CommandSpec, Error, Result, tool};

/// The kernel's own limits.
const MAX_INTERPRETERS: usize = 4;
const FIRST_LINE_BYTES: u64 = 256;
/// Where the guest has busybox's commands.
const APPLET_DIRECTORIES: [&str; 2] = ["/usr/bin", "/bin"];

#[derive(Default)]
pub struct Program {
    arch: Arch,
    /// What the guest starts.
    pub path: PathBuf,
    /// The program and its interpreters, as far as they are files of the host. All paths are absolute.
    pub files: Vec<PathBuf>,
    /// The commands that busybox has to supply instead, since the host's are for another architecture.
    pub applets: Vec<String>,
    /// The directories of `PATH` in which any of them was found.
    pub search_directories: Vec<PathBuf>,
}

impl Program {
    pub fn find(spec: &CommandSpec) -> Result<Self> {
        let name = spec.argv.first().filter(|name| !name.is_empty()).ok_or(Error::NoCommand)?;
        let mut program = Self { arch: spec.arch, ..Self::default() };
        program.add_by_name(Path::new(name), 0)?;
        let applet = || Path::new(APPLET_DIRECTORIES[0]).join(&program.applets[0]);
        program.path = program.files.first().cloned().unwrap_or_else(applet);
        Ok(program)
    }

    fn add_by_name(&mut self, name: &Path, depth: usize) -> Result<()> {
        if name.as_os_str().as_bytes().contains(&b'/') {
            return self.add(name, depth);
        }
        let path = match tool::search_path(name) {
            Some(path) if !self.is_for_host_only(&path) => path,
            None if self.arch.is_native() => return Err(Error::ProgramNotFound(name.into())),
            _ => return self.add_applet(name),
        };
        self.search_directories.extend(path.parent().map(Path::to_owned));
        self.add(&path, depth)
    }

    /// Whether the file is one of the host's own programs, and the guest cannot run those.
    fn is_for_host_only(&self, path: &Path) -> bool {
        let machine = || elf_machine(&head(path).ok()?).and_then(Arch::of_elf_machine);
        !self.arch.is_native() && tool::is_executable(path) && machine() == Some(Arch::host())
    }

    fn add_applet(&mut self, path: &Path) -> Result<()> {
        self.applets.push(path.file_name().unwrap_or_default().to_string_lossy().into());
        Ok(())
    }

    fn add(&mut self, path: &Path, depth: usize) -> Result<()> {
        let is_standard = APPLET_DIRECTORIES.iter().any(|directory| path.parent() == Some(directory.as_ref()));
        if is_standard && self.is_for_host_only(path) {
            return self.add_applet(path);
        }
        let refuse = |reason: &dyn ToString| Error::NotRunnable { program: path.into(), reason: reason.to_string() };
        path.metadata().map_err(|error| refuse(&error))?;
        if !tool::is_executable(path) {
            return Err(refuse(&"it is not an executable file"));
        }
        let head = head(path).map_err(|error| refuse(&error))?;
        self.files.push(std::path::absolute(path).map_err(|error| refuse(&error))?);
        let Some(script) = head.strip_prefix(b"#!") else {
            return match elf_machine(&head).map(Arch::of_elf_machine) {
                Some(Some(arch)) if arch == self.arch => Ok(()),
                Some(Some(arch)) => {
                    Err(refuse(&format!("it is built for {arch}, and the guest is {}; pass --arch {arch}", self.arch)))
                }
                Some(None) => Err(refuse(&format!("it is built for another processor than {}", self.arch))),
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

fn head(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)?.take(FIRST_LINE_BYTES).read_to_end(&mut head)?;
    Ok(head)
}
