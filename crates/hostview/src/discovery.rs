//! Finds the rules for a command: the system, the installations behind `PATH`, its directory, and what it names.

use std::collections::HashSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::rules::{Rules, Scope, resolve};

const SYSTEM_DIRECTORIES: [&str; 12] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/snap", "/nix", "/gnu"];
/// The distribution's own links are many, and stay inside the system.
const DISTRIBUTION_PROGRAMS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
/// A directory of programs with one of these names has the rest of its installation beside it.
const PROGRAM_DIRECTORIES: [&str; 5] = ["bin", "sbin", "shims", "condabin", ".bin"];
/// Directories that many things share, so that only their parts for software count as an installation.
const SHARED_PREFIXES: [&str; 8] = ["/", "/home", "/tmp", "/var", "/var/tmp", "/run", "/mnt", "/srv"];
const SOFTWARE_DIRECTORIES: [&str; 5] = ["bin", "lib", "lib64", "libexec", "include"];
/// Version managers whose programs, in the first directory, start those in the second. Both are in the home directory.
const COMPANIONS: [(&str, &str); 3] =
    [(".cargo", ".rustup"), (".local/share/mise/shims", ".local/share/mise"), (".asdf", ".tool-versions")];
/// Variables that list where languages and build tools find their installations and libraries.
const SEARCH_VARIABLES: [&str; 27] = [
    "CARGO_HOME",
    "CLASSPATH",
    "CMAKE_PREFIX_PATH",
    "CONDA_PREFIX",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
    "GEM_HOME",
    "GEM_PATH",
    "GOMODCACHE",
    "GOPATH",
    "GOROOT",
    "JAVA_HOME",
    "JULIA_DEPOT_PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LIBRARY_PATH",
    "NODE_PATH",
    "PERL5LIB",
    "PKG_CONFIG_PATH",
    "PYENV_ROOT",
    "PYTHONHOME",
    "PYTHONPATH",
    "RBENV_ROOT",
    "RUSTUP_HOME",
    "R_LIBS",
    "VIRTUAL_ENV",
];
/// The programs of the virtual environments that a project usually keeps, and starts without activating them.
const PROJECT_PROGRAMS: [&str; 2] = [".venv/bin", "venv/bin"];
/// What separates paths from the rest of an argument, such as a shell's script or `--input=FILE`.
const SEPARATORS: &[u8] = b" \t\r\n=:,;|&<>()[]{}'\"`@";

/// Gathers the [`Rules`] for one command.
pub struct Discovery {
    rules: Rules,
    directory: PathBuf,
    home: Option<PathBuf>,
    searched: HashSet<PathBuf>,
}

impl Discovery {
    /// Starts with the system, the command's `directory`, and the installations that its `environment` leads to.
    pub fn new(directory: &Path, environment: &[(OsString, OsString)]) -> Self {
        let variable = |name: &str| environment.iter().rfind(|(found, _)| found == name).map(|(_, value)| value);
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        let rules = Rules::with_home(home.as_deref());
        let mut discovery = Self { rules, directory: directory.into(), home, searched: HashSet::new() };

        for system in SYSTEM_DIRECTORIES {
            discovery.rules.show(Path::new(system), Scope::System);
        }
        discovery.show_as_found(directory, Scope::Named);
        for place in ["HOME", "TMPDIR", "PWD"].into_iter().filter_map(variable) {
            discovery.rules.lead_to(&directory.join(place));
        }
        let listed = |name| variable(name).into_iter().flat_map(env::split_paths).map(|path| directory.join(path));
        for programs in listed("PATH").chain(PROJECT_PROGRAMS.map(|programs| directory.join(programs))) {
            discovery.add_programs(&programs);
        }
        for path in SEARCH_VARIABLES.into_iter().flat_map(listed) {
            discovery.add_installation(&path);
        }
        discovery
    }

    /// Shows all of a file or a tree that the user has asked for.
    pub fn add_named(&mut self, path: &Path) {
        self.rules.show(&self.directory.join(path), Scope::Named);
    }

    /// Shows a program, and the installations that it and the links on the way to it are part of.
    pub fn add_program(&mut self, path: &Path) {
        let path = self.directory.join(path);
        self.add_named(&path);
        self.follow_program(&path);
    }

    /// Shows the files and trees that an argument names. For one that is yet to be made, it shows its directory as
    /// empty.
    pub fn add_argument(&mut self, argument: &OsStr) {
        for path in paths_in(argument, &self.directory) {
            if path.exists() {
                self.show_as_found(&path, Scope::Named);
            } else if let Some(parent) = path.parent() {
                self.rules.lead_to(parent);
            }
        }
    }

    /// Leaves out a directory, such as the run that is being made.
    pub fn hide(&mut self, directory: &Path) {
        self.rules.hide(directory);
    }

    /// The rules.
    pub fn finish(self) -> Rules {
        self.rules
    }

    /// Shows a tree that the user has not expressly asked for. At the top of the system it shows no more than the
    /// system does.
    fn show_as_found(&mut self, path: &Path, scope: Scope) {
        let Ok(real) = path.canonicalize() else { return };
        let is_system_top = SYSTEM_DIRECTORIES.iter().chain(&SHARED_PREFIXES).any(|top| real == Path::new(top));
        let is_scratch = real.ends_with("tmp");
        self.rules.show(path, if is_system_top && !is_scratch { Scope::System } else { scope });
    }

    /// Shows a directory of programs, its installation, and those of the programs that its links point to.
    fn add_programs(&mut self, programs: &Path) {
        self.add_installation_around(programs);
        let Some(real) = self.rules.lead_to(programs) else { return };
        self.add_installation_around(&real);
        if DISTRIBUTION_PROGRAMS.iter().any(|own| real == Path::new(own)) || !self.searched.insert(real.clone()) {
            return;
        }
        for entry in fs::read_dir(real).into_iter().flatten().map_while(Result::ok) {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) && entry.path().is_file() {
                self.follow_program(&entry.path());
            }
        }
    }

    /// Shows the installation of a program and of each link that leads to it. A virtual environment's interpreter is
    /// such a link, and needs both its own tree and the one that it points into.
    fn follow_program(&mut self, program: &Path) {
        let mut steps = Vec::new();
        if resolve(program, &mut steps).is_none() {
            return;
        }
        self.add_installation(program);
        for step in steps.iter().filter(|step| step.is_file()) {
            if let Some(programs) = step.parent().filter(|parent| is_program_directory(parent)) {
                self.add_programs(programs);
            }
        }
    }

    fn add_installation_around(&mut self, programs: &Path) {
        self.add_installation(programs);
        if let Some(prefix) = programs.parent().filter(|_| is_program_directory(programs)) {
            self.add_installation(prefix);
        }
    }

    fn add_installation(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        if SYSTEM_DIRECTORIES.iter().any(|system| real.starts_with(system)) {
            // Only the way is new. What the system hides stays hidden.
            if self.rules.shows(&real) {
                self.rules.lead_to(path);
            }
        } else if real.starts_with(&self.directory) && !self.is_shared(&self.directory) {
            self.rules.lead_to(path);
        } else if self.is_shared(&real) {
            for part in SOFTWARE_DIRECTORIES.map(|part| path.join(part)).iter().filter(|part| part.is_dir()) {
                self.add_installation(part);
            }
        } else {
            self.rules.show(path, Scope::Installation);
        }
        let Some(home) = &self.home else { return };
        for (_, companion) in COMPANIONS.iter().filter(|(programs, _)| real == home.join(programs)) {
            self.rules.show(&home.join(companion), Scope::Installation);
        }
    }

    fn is_shared(&self, real: &Path) -> bool {
        let is_personal = self.home.as_ref().is_some_and(|home| home.starts_with(real) || real == home.join(".local"));
        is_personal || SHARED_PREFIXES.iter().any(|prefix| real == Path::new(prefix))
    }
}

fn is_program_directory(directory: &Path) -> bool {
    PROGRAM_DIRECTORIES.iter().any(|name| directory.ends_with(name))
}

/// The absolute paths that a text may be naming: all of it, and each of its words. A relative one is in `directory`.
pub fn paths_in(text: &OsStr, directory: &Path) -> Vec<PathBuf> {
    let words = text.as_bytes().split(|byte| SEPARATORS.contains(byte));
    let mut seen = HashSet::new();
    let mut paths = Vec::new();
    for word in words.chain([text.as_bytes()]) {
        // An option such as -I/usr/include. Without a slash, it is more likely a row of letters, such as -la.
        let word = match word {
            [b'-', letter, rest @ ..] if letter.is_ascii_alphabetic() && rest.contains(&b'/') => rest,
            _ => word,
        };
        // The part of a pattern before its first wildcard names a directory.
        let word = match word.iter().position(|byte| b"*?".contains(byte)) {
            Some(wildcard) => &word[..word[..wildcard].iter().rposition(|&byte| byte == b'/').unwrap_or(0)],
            None => word,
        };
        let path = match word.strip_prefix(b"~/").or_else(|| word.strip_prefix(b"$HOME/")).zip(env::home_dir()) {
            Some((rest, home)) => home.join(OsStr::from_bytes(rest)),
            None => directory.join(OsStr::from_bytes(word)),
        };
        // A lone slash is far more often a division or a separator than the whole host.
        if !word.is_empty() && path.parent().is_some() && seen.insert(path.clone()) {
            paths.push(path);
        }
    }
    paths
}
