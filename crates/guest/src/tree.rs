//! The set of files in the guest, most of them mirrored from the same path on the host.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use simuboost_hostview::{is_run, is_virtual};

use crate::error::At;
use crate::{Error, Result, sparse};

const BLOCK_BYTES: u64 = 4096;
const MAX_LINKS: u32 = 40;

enum Node {
    Directory { mode: u32 },
    Link(PathBuf),
    HostFile { source: PathBuf, metadata: Box<Metadata> },
    Text(&'static str),
}

/// Keys are absolute, and no key passes through a link.
#[derive(Default)]
pub struct Tree {
    nodes: BTreeMap<PathBuf, Node>,
}

pub fn check_copyable(path: &Path) -> Result<()> {
    let refuse = |reason: String| Error::NotCopyable { path: path.into(), reason };
    let real = path.canonicalize().map_err(|error| refuse(error.to_string()))?;
    if is_virtual(&real) {
        return Err(refuse("the guest has its own /proc, /sys and /dev".into()));
    }
    if !real.is_file() && !real.is_dir() {
        return Err(refuse("it is neither a file nor a directory".into()));
    }
    File::open(real).map(drop).map_err(|error| refuse(error.to_string()))
}

impl Tree {
    /// Adds a file or an empty directory with every directory and link on the way to it. Returns its real path.
    pub fn mirror(&mut self, path: &Path) -> Result<PathBuf> {
        let mut links_left = MAX_LINKS;
        std::path::absolute(path).and_then(|path| self.walk("/".into(), &path, &mut links_left)).at("copy", path)
    }

    fn walk(&mut self, mut at: PathBuf, path: &Path, links_left: &mut u32) -> io::Result<PathBuf> {
        for component in path.components() {
            match component {
                Component::RootDir => at = "/".into(),
                Component::ParentDir => drop(at.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    let next = at.join(name);
                    if !self.nodes.contains_key(&next) {
                        self.nodes.insert(next.clone(), Node::of_host(&next)?);
                    }
                    at = match &self.nodes[&next] {
                        Node::Link(target) => {
                            *links_left = links_left.checked_sub(1).ok_or(rustix::io::Errno::LOOP)?;
                            self.walk(at, &target.clone(), links_left)?
                        }
                        _ => next,
                    };
                }
            }
        }
        Ok(at)
    }

    /// Like [`Self::mirror`], with all that a directory holds but `excluded`, runs, sockets, pipes and devices.
    /// Links in it bring the files that they point to, but not the directories.
    pub fn mirror_recursively(&mut self, path: &Path, excluded: &[&Path]) -> Result<()> {
        let mut pending = vec![self.mirror(path)?];
        while let Some(directory) = pending.pop().filter(|path| path.is_dir()) {
            for entry in fs::read_dir(&directory).at("list", &directory)? {
                let (path, kind) = entry.and_then(|e| Ok((e.path(), e.file_type()?))).at("list", &directory)?;
                if is_virtual(&path) || excluded.contains(&path.as_path()) || kind.is_dir() && is_run(&path) {
                    continue;
                }
                if kind.is_dir() || kind.is_file() || kind.is_symlink() {
                    self.nodes.insert(path.clone(), Node::of_host(&path).at("copy", &path)?);
                }
                if kind.is_dir() {
                    pending.push(path);
                } else if kind.is_symlink() && path.is_file() && check_copyable(&path).is_ok() {
                    self.mirror(&path)?;
                }
            }
        }
        Ok(())
    }

    /// Adds a directory that the guest needs, in the form that the host has it, if it does. Returns its real path.
    pub fn provide_directory(&mut self, path: &str, mode: u32) -> PathBuf {
        let real = self.mirror(Path::new(path)).unwrap_or_else(|_| path.into());
        self.nodes.insert(real.clone(), Node::Directory { mode });
        real
    }

    /// Adds a link, unless the path is taken.
    pub fn provide_link(&mut self, path: PathBuf, target: &Path) {
        self.nodes.entry(path).or_insert_with(|| Node::Link(target.into()));
    }

    /// Adds a file, unless the path is taken.
    pub fn provide_text(&mut self, path: PathBuf, text: &'static str) {
        self.nodes.entry(path).or_insert(Node::Text(text));
    }

    /// Adds a file of the host under another path.
    pub fn place(&mut self, path: PathBuf, source: &Path) -> Result<()> {
        let node = source.canonicalize().and_then(|source| Node::of_host(&source)).at("copy", source)?;
        self.nodes.insert(path, node);
        Ok(())
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.nodes.contains_key(path)
    }

    pub fn len(&self) -> u64 {
        self.nodes.len() as u64
    }

    pub fn host_files(&self) -> Vec<PathBuf> {
        let source = |node: &Node| if let Node::HostFile { source, .. } = node { Some(source.clone()) } else { None };
        self.nodes.values().filter_map(source).collect()
    }

    /// The paths of its files and links.
    pub fn leaves(&self) -> impl Iterator<Item = &Path> {
        self.nodes.iter().filter(|(_, node)| !matches!(node, Node::Directory { .. })).map(|(path, _)| path.as_path())
    }

    /// An upper bound of the space that the files take.
    pub fn disk_bytes(&self) -> u64 {
        let content = |node: &Node| if let Node::HostFile { metadata, .. } = node { metadata.len() } else { 0 };
        self.nodes.values().map(|node| content(node) + BLOCK_BYTES).sum()
    }

    /// Covers all that [`Self::write_to`] writes.
    pub fn hash(&self) -> Result<blake3::Hash> {
        let mut all = blake3::Hasher::new();
        for (path, node) in &self.nodes {
            let mut one = blake3::Hasher::new();
            one.update(path.as_os_str().as_bytes());
            match node {
                Node::Directory { mode } => one.update(b"\0d").update(&mode.to_le_bytes()),
                Node::Link(target) => one.update(b"\0l").update(target.as_os_str().as_bytes()),
                Node::Text(text) => one.update(b"\0t").update(text.as_bytes()),
                Node::HostFile { source, metadata } => {
                    one.update(b"\0f").update(&metadata.mode().to_le_bytes()).update(&metadata.mtime().to_le_bytes());
                    File::open(source).and_then(|file| sparse::hash(&file, &mut one)).at("read", source)?;
                    &mut one
                }
            };
            all.update(one.finalize().as_bytes());
        }
        Ok(all.finalize())
    }

    /// Writes the tree under `root`. Files keep their times, which `make` and Python's caches depend on.
    pub fn write_to(&self, root: &Path) -> Result<()> {
        fs::create_dir(root).at("create", root)?;
        for (path, node) in &self.nodes {
            node.create(&root.join(path.strip_prefix("/").unwrap_or(path))).at("copy", path)?;
        }
        Ok(())
    }
}

impl Node {
    fn of_host(path: &Path) -> io::Result<Self> {
        let metadata = path.symlink_metadata()?;
        Ok(if metadata.is_symlink() {
            Self::Link(path.read_link()?)
        } else if metadata.is_dir() {
            Self::Directory { mode: metadata.mode() }
        } else {
            Self::HostFile { source: path.into(), metadata: metadata.into() }
        })
    }

    /// The owner keeps the rights that building and cleaning up need. Set-user-ID bits are dropped.
    fn create(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Directory { mode } => {
                fs::create_dir(path)?;
                fs::set_permissions(path, Permissions::from_mode(mode & 0o1777 | 0o700))
            }
            Self::Link(target) => symlink(target, path),
            Self::Text(text) => fs::write(path, text),
            Self::HostFile { source, metadata } => {
                let copy = sparse::copy(&File::open(source)?, path)?;
                copy.set_modified(metadata.modified()?)?;
                copy.set_permissions(Permissions::from_mode(metadata.mode() & 0o777 | 0o400))
            }
        }
    }
}
