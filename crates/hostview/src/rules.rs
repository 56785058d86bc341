//! Which of the host's files a guest sees.
//!
//! The view is a set of trees, each with a [`Scope`], and the directories and links that lead to them. The deepest tree
//! that a file lies in decides about it. No path here passes through a link: the guest follows links by itself, so one
//! that points out of the view dangles.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::erofs::{Entry, Kind};

/// Linux's own limit.
const MAX_LINKS: u32 = 40;
/// Where installed tools keep their user's passwords and tokens.
const CREDENTIAL_FILES: [&str; 7] =
    ["credentials", "credentials.toml", ".condarc", ".netrc", ".npmrc", ".pypirc", "pip.conf"];

/// How much of a tree is visible. If one tree has several scopes, the later in this list holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Scope {
    /// What every user of the host may read.
    System,
    /// All but the files in which tools keep credentials.
    Installation,
    /// All.
    Named,
}

/// The visible part of the host's files. Whatever the scope, it lacks runs and the home directory's dot-files, unless
/// one of those is itself the top of a tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    /// Serde takes a `PathBuf` only if it is UTF-8.
    trees: BTreeMap<OsString, Scope>,
    /// For each directory on the way to something visible, the names in it that lead there.
    ways: BTreeMap<OsString, BTreeSet<OsString>>,
    home: Option<OsString>,
    hidden: BTreeSet<OsString>,
}

/// Whether a directory is a run.
pub fn is_run(directory: &Path) -> bool {
    directory.join("store.json").exists() && directory.join("run.json").exists()
}

/// Whether the guest's kernel supplies what is at this path.
pub fn is_virtual(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root)) && !path.starts_with("/dev/shm")
}

/// Sockets, pipes and devices have no kind in the view.
fn kind_of(file_type: FileType) -> Option<Kind> {
    if file_type.is_dir() {
        Some(Kind::Directory)
    } else if file_type.is_symlink() {
        Some(Kind::Link)
    } else {
        file_type.is_file().then_some(Kind::File)
    }
}

fn is_world_readable(metadata: &Metadata) -> bool {
    let needed = if metadata.is_dir() { 0o005 } else { 0o004 };
    metadata.mode() & needed == needed
}

impl Rules {
    pub(crate) fn with_home(home: Option<&Path>) -> Self {
        Self { home: home.map(Into::into), ..Self::default() }
    }

    /// Shows a file or a tree, with the directories and links that lead to it. One that does not exist is ignored.
    pub(crate) fn show(&mut self, path: &Path, scope: Scope) {
        if let Some(real) = self.lead_to(path) {
            let known = self.trees.entry(real.into()).or_insert(scope);
            *known = scope.max(*known);
        }
    }

    /// Shows the directories and links that lead to `path`, and `path` itself, but nothing in it. Returns its real
    /// path.
    pub(crate) fn lead_to(&mut self, path: &Path) -> Option<PathBuf> {
        let mut steps = Vec::new();
        let real = resolve(path, &mut steps).filter(|real| !is_virtual(real))?;
        for step in steps {
            self.ways.entry(step.parent()?.into()).or_default().insert(step.file_name()?.into());
        }
        Some(real)
    }

    /// Leaves out a directory that would otherwise be visible.
    pub(crate) fn hide(&mut self, directory: &Path) {
        self.hidden.extend(directory.canonicalize().map(PathBuf::into_os_string));
    }

    /// Whether the guest finds a file at this absolute path.
    pub fn shows(&self, path: &Path) -> bool {
        let mut steps = Vec::new();
        resolve(path, &mut steps).is_some() && steps.iter().all(|step| self.is_listed(step))
    }

    /// Whether the host has a file at this absolute path, and the guest has not.
    pub fn hides(&self, path: &Path) -> bool {
        path.exists() && !is_virtual(path) && resolve(path, &mut Vec::new()).is_some() && !self.shows(path)
    }

    /// Whether the listing of its directory has `path`.
    fn is_listed(&self, path: &Path) -> bool {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else { return true };
        let kind = path.symlink_metadata().ok().and_then(|metadata| kind_of(metadata.file_type()));
        let is_admitted = |scope| kind.is_some_and(|kind| self.admits(scope, directory, name, kind));
        self.is_way(directory, name) || self.scope_of(directory).is_some_and(is_admitted)
    }

    fn is_way(&self, directory: &Path, name: &OsStr) -> bool {
        self.ways.get(directory.as_os_str()).is_some_and(|names| names.contains(name))
    }

    /// The scope of what is in a directory. `None` if it is visible only as the way to something else.
    fn scope_of(&self, directory: &Path) -> Option<Scope> {
        if let Some(&scope) = self.trees.get(directory.as_os_str()) {
            return Some(scope);
        }
        let parent = directory.parent()?;
        let name = directory.file_name()?;
        // A directory that the tree above it leaves out may still be the way to a deeper tree.
        self.scope_of(parent).filter(|&scope| self.admits(scope, parent, name, Kind::Directory))
    }

    fn admits(&self, scope: Scope, directory: &Path, name: &OsStr, kind: Kind) -> bool {
        if name.as_bytes().starts_with(b".") && self.home.as_deref() == Some(directory.as_os_str()) {
            return false;
        }
        if kind == Kind::Directory {
            let path = directory.join(name);
            if is_virtual(&path) || self.hidden.contains(path.as_os_str()) || is_run(&path) {
                return false;
            }
        }
        match scope {
            Scope::System if kind == Kind::Link => true,
            Scope::System => directory.join(name).symlink_metadata().is_ok_and(|found| is_world_readable(&found)),
            Scope::Installation => kind == Kind::Directory || CREDENTIAL_FILES.iter().all(|secret| name != *secret),
            Scope::Named => true,
        }
    }

    /// What the guest finds in a visible directory, sorted. A directory that cannot be read has only its ways.
    pub(crate) fn list(&self, directory: &Path) -> Vec<Entry> {
        let mut entries = Vec::new();
        for name in self.ways.get(directory.as_os_str()).into_iter().flatten() {
            let kind = directory.join(name).symlink_metadata().ok().and_then(|found| kind_of(found.file_type()));
            entries.extend(kind.map(|kind| Entry { name: name.clone(), kind }));
        }
        if let Some(scope) = self.scope_of(directory) {
            for found in fs::read_dir(directory).into_iter().flatten().map_while(Result::ok) {
                let name = found.file_name();
                let kind = found.file_type().ok().and_then(kind_of);
                let kind = kind.filter(|&kind| self.admits(scope, directory, &name, kind));
                entries.extend(kind.map(|kind| Entry { name, kind }));
            }
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        entries.dedup_by(|a, b| a.name == b.name);
        entries
    }

    /// The present state of a file that was listed with this kind, if it still is of that kind and visible.
    pub(crate) fn inspect(&self, path: &Path, kind: Kind) -> Option<Metadata> {
        let metadata = path.symlink_metadata().ok()?;
        (kind_of(metadata.file_type()) == Some(kind) && self.is_listed(path)).then_some(metadata)
    }
}

/// The real path of an absolute one, if it exists. `steps` gets every directory, link and file on the way.
pub(crate) fn resolve(path: &Path, steps: &mut Vec<PathBuf>) -> Option<PathBuf> {
    let mut links_left = MAX_LINKS;
    walk("/".into(), path, steps, &mut links_left)
}

fn walk(mut at: PathBuf, path: &Path, steps: &mut Vec<PathBuf>, links_left: &mut u32) -> Option<PathBuf> {
    for component in path.components() {
        match component {
            Component::RootDir => at = "/".into(),
            Component::ParentDir => drop(at.pop()),
            Component::CurDir | Component::Prefix(_) => {}
            Component::Normal(name) => {
                let next = at.join(name);
                // The links in /proc and /dev lead to this process's own files, which are not the guest's.
                if next != Path::new("/dev") && is_virtual(&next) {
                    return None;
                }
                let is_link = next.symlink_metadata().ok()?.is_symlink();
                steps.push(next.clone());
                at = if is_link {
                    *links_left = links_left.checked_sub(1)?;
                    walk(at, &next.read_link().ok()?, steps, links_left)?
                } else {
                    next
                };
            }
        }
    }
    Some(at)
}
