//! Decides which files and which environment the command finds in a guest without a host view.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use simuboost_hostview::is_virtual;

use crate::busybox::Busybox;
use crate::cache::Cache;
use crate::error::At;
use crate::libraries::Resolver;
use crate::program::Program;
use crate::tool::STANDARD_PATH;
use crate::tree::Tree;
use crate::{CommandSpec, Error, Result};

const HOME: &str = "/root";
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const SETTINGS: [(&str, &str); 3] = [
    ("passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"),
    ("group", "root:x:0:\nnogroup:x:65534:\n"),
    ("hosts", "127.0.0.1 localhost\n::1 localhost\n"),
];

pub struct Userland {
    pub tree: Tree,
    pub program: PathBuf,
    pub directory: PathBuf,
    pub env: Vec<(OsString, OsString)>,
}

impl Userland {
    pub fn gather(spec: &CommandSpec, busybox: &Busybox, run_dir: &Path) -> Result<Self> {
        let program = Program::find(spec)?;
        if let Some(missing) = program.applets.iter().find(|name| !busybox.applets.contains(name)) {
            return Err(Error::ForeignProgramNotFound { program: missing.clone(), arch: spec.arch });
        }
        let library_path = library_path(spec);
        let mut resolver = Resolver::new(spec.arch, library_path.as_deref());
        let mut tree = Tree::default();

        add_copies(spec, run_dir, &mut tree, &mut resolver)?;
        add_program(&program, &mut tree, &mut resolver)?;
        add_system(&mut tree, &mut resolver, busybox)?;

        let directory = working_directory();
        let mut env = vec![
            ("PATH".into(), search_path(&program)),
            ("HOME".into(), HOME.into()),
            ("PWD".into(), directory.clone().into()),
            ("TERM".into(), "dumb".into()),
        ];
        env.extend(library_path.filter(|_| resolver.used_library_path).map(|path| (LIBRARY_PATH.into(), path)));
        env.extend(hash_seeds(spec));
        env.extend(spec.env.iter().cloned());
        Ok(Self { tree, program: program.path, directory, env })
    }
}

/// Where the command starts: the host's current directory, if a guest can have that.
pub fn working_directory() -> PathBuf {
    env::current_dir().ok().filter(|path| !is_virtual(path)).unwrap_or_else(|| HOME.into())
}

/// A simulation of a fast recording draws other random numbers, and the work of some programs depends on them.
pub fn hash_seeds(spec: &CommandSpec) -> Vec<(OsString, OsString)> {
    let names: &[&str] = if spec.on_host_time { &["PYTHONHASHSEED", "PERL_HASH_SEED"] } else { &[] };
    names.iter().map(|name| (name.into(), "0".into())).collect()
}

/// The program, its interpreters and their libraries. Fails if one of them is missing.
pub fn needed_to_start(spec: &CommandSpec, program: &Program) -> Result<Tree> {
    let mut tree = Tree::default();
    add_program(program, &mut tree, &mut Resolver::new(spec.arch, library_path(spec).as_deref()))?;
    Ok(tree)
}

/// What `--copy` names, the files that its links point to, and the libraries of its programs.
pub fn copied(spec: &CommandSpec, run_dir: &Path) -> Result<Tree> {
    let mut tree = Tree::default();
    if !spec.copy.is_empty() {
        add_copies(spec, run_dir, &mut tree, &mut Resolver::new(spec.arch, library_path(spec).as_deref()))?;
    }
    Ok(tree)
}

fn add_copies(spec: &CommandSpec, run_dir: &Path, tree: &mut Tree, resolver: &mut Resolver) -> Result<()> {
    let run_dir = run_dir.canonicalize().at("resolve", run_dir)?;
    let cache = Cache::open()?;
    spec.copy.iter().try_for_each(|path| tree.mirror_recursively(path, &[&run_dir, cache.root()]))?;
    for file in tree.host_files() {
        // A tree may well hold programs that would not start on the host either.
        match resolver.add_needs_of(&file, tree) {
            Ok(()) | Err(Error::LibraryNotFound { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn library_path(spec: &CommandSpec) -> Option<OsString> {
    let requested = spec.env.iter().rfind(|(name, _)| name == LIBRARY_PATH);
    requested.map(|(_, value)| value.clone()).or_else(|| env::var_os(LIBRARY_PATH))
}

fn add_program(program: &Program, tree: &mut Tree, resolver: &mut Resolver) -> Result<()> {
    program.files.iter().try_for_each(|file| resolver.add_needs_of(&tree.mirror(file)?, tree))
}

fn search_path(program: &Program) -> OsString {
    let standard: Vec<_> = env::split_paths(STANDARD_PATH).collect();
    let unusual = program.search_directories.iter().filter(|directory| !standard.contains(directory));
    env::join_paths(unusual.chain(&standard)).unwrap_or_else(|_| STANDARD_PATH.into())
}

/// Adds the usual directories and settings, and busybox for each of its commands that the host did not supply.
fn add_system(tree: &mut Tree, resolver: &mut Resolver, busybox: &Busybox) -> Result<()> {
    for directory in ["/dev", "/proc", "/sys", "/run", "/usr", "/var", HOME] {
        tree.provide_directory(directory, 0o755);
    }
    for directory in ["/tmp", "/var/tmp"] {
        tree.provide_directory(directory, 0o1777);
    }
    let etc = tree.provide_directory("/etc", 0o755);
    for (name, text) in SETTINGS {
        tree.provide_text(etc.join(name), text);
    }

    let directories = ["/usr/bin", "/bin"].map(|directory| tree.provide_directory(directory, 0o755));
    let in_guest = directories[0].join("busybox");
    tree.place(in_guest.clone(), &busybox.path)?;
    resolver.add_needs_of(&busybox.path, tree)?;
    for applet in &busybox.applets {
        let paths = directories.each_ref().map(|directory| directory.join(applet));
        let target = paths.iter().find(|path| tree.contains(path)).unwrap_or(&in_guest).clone();
        paths.into_iter().for_each(|path| tree.provide_link(path, &target));
    }
    Ok(())
}
