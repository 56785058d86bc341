//! Finds the paths of a process's open files and of its current directory.

use serde::{Deserialize, Serialize};

use crate::{PhysicalMemory, Processes, TaskAddress, WORD_BYTES};

/// Linux's own limit for a path. Together with the next, it ends a walk through directories that form a loop.
pub(crate) const MOST_PATH_BYTES: usize = 4096;
const MOST_STEPS: usize = 256;
const MOST_NAME_BYTES: usize = 255;
/// In place of a descriptor, this stands for the current directory.
const CURRENT_DIRECTORY: i32 = -100;
/// The bit of `file.f_mode` which says that opening the file has created it.
const CREATED: u64 = 0x10_0000;
// The bits of `inode.i_mode` that give the type, and their values.
const TYPE: u64 = 0o170_000;
const REGULAR: u64 = 0o100_000;
const SOCKET: u64 = 0o140_000;
const PIPE: u64 = 0o010_000;

/// Offsets within the kernel's structures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileMembers {
    /// `task_struct.fs`
    pub directories: u64,
    /// `fs_struct.root`
    pub root: u64,
    /// `fs_struct.pwd`
    pub current: u64,
    /// `task_struct.files`
    pub descriptors: u64,
    /// `files_struct.fdt`
    pub table: u64,
    /// `fdtable.max_fds`
    pub table_length: u64,
    /// `fdtable.fd`
    pub table_entries: u64,
    /// `file.f_path`
    pub path: u64,
    /// `file.f_mode`
    pub mode: u64,
    /// `dentry.d_parent`
    pub parent: u64,
    /// `dentry.d_name.name`
    pub name: u64,
    /// `dentry.d_inode`
    pub inode: u64,
    /// `inode.i_mode`
    pub inode_mode: u64,
    /// `mount.mnt`: the part of a mount that paths point to.
    pub mount: u64,
    /// `mount.mnt.mnt_root`
    pub mount_root: u64,
    /// `mount.mnt_parent`
    pub mount_parent: u64,
    /// `mount.mnt_mountpoint`
    pub mount_point: u64,
}

/// The kernel's `struct path`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Location {
    mount: u64,
    entry: u64,
}

pub(crate) struct OpenFile {
    /// A path, or a word such as `pipe` for what has none.
    pub path: String,
    pub is_regular: bool,
    pub was_created: bool,
}

impl<R: PhysicalMemory> Processes<'_, R> {
    /// The file behind one of a thread's descriptors.
    pub(crate) fn descriptor(&self, task: TaskAddress, number: i32) -> Option<OpenFile> {
        let members = &self.layout.file;
        let table = self.linux.word(self.linux.member(task, members.descriptors), members.table)?;
        let length = self.linux.word(table, members.table_length)? & u64::from(u32::MAX);
        let number = u64::try_from(number).ok().filter(|&number| number < length)?;
        let file = self.linux.word(self.linux.word(table, members.table_entries)?, number * WORD_BYTES)?;
        self.open_file(task, file)
    }

    /// Describes the `struct file` at an address.
    pub(crate) fn open_file(&self, task: TaskAddress, file: u64) -> Option<OpenFile> {
        let members = &self.layout.file;
        let location = self.location(Some(file).filter(|&file| file != 0)?, members.path)?;
        let kind = self.linux.word(self.linux.word(location.entry, members.inode)?, members.inode_mode)? & TYPE;
        let path = match kind {
            SOCKET => "socket".into(),
            PIPE if self.linux.word(location.entry, members.parent)? == location.entry => "pipe".into(),
            _ => self.path_of(task, location)?,
        };
        let was_created = self.linux.word(file, members.mode)? & CREATED != 0;
        Some(OpenFile { path, is_regular: kind == REGULAR, was_created })
    }

    /// The absolute form of a path that a thread gives relative to a descriptor, or else to its current directory.
    /// Symbolic links in it are not followed.
    pub(crate) fn absolute(&self, task: TaskAddress, directory: Option<i32>, path: &str) -> Option<String> {
        let start = match directory.filter(|&directory| directory != CURRENT_DIRECTORY) {
            _ if path.starts_with('/') => String::new(),
            Some(directory) => self.descriptor(task, directory)?.path,
            None => self.path_of(task, self.directory(task, self.layout.file.current)?)?,
        };
        let names: Vec<_> = start.split('/').chain(path.split('/')).filter(|name| !["", "."].contains(name)).collect();
        Some(format!("/{}", names.join("/")))
    }

    fn directory(&self, task: TaskAddress, offset: u64) -> Option<Location> {
        self.location(self.linux.member(task, self.layout.file.directories), offset)
    }

    fn location(&self, structure: u64, offset: u64) -> Option<Location> {
        let mount = self.linux.word(structure, offset)?.wrapping_sub(self.layout.file.mount);
        Some(Location { mount, entry: self.linux.word(structure, offset + WORD_BYTES)? })
    }

    /// Follows parents and mounts up to the thread's root. A path that is too long starts with `...`.
    fn path_of(&self, task: TaskAddress, mut place: Location) -> Option<String> {
        let members = &self.layout.file;
        let root = self.directory(task, members.root);
        let mut path = String::new();
        let finished = |path: String| Some(if path.is_empty() { "/".into() } else { path });
        for _ in 0..MOST_STEPS {
            if Some(place) == root {
                return finished(path);
            }
            if place.entry == self.linux.word(place.mount, members.mount_root)? {
                let mount = self.linux.word(place.mount, members.mount_parent)?;
                if mount == place.mount {
                    return finished(path);
                }
                place = Location { mount, entry: self.linux.word(place.mount, members.mount_point)? };
                continue;
            }
            let name = self.linux.word(place.entry, members.name)?;
            let name = self.linux.kernel_space().text(self.linux.ram, name, MOST_NAME_BYTES)?;
            let name = String::from_utf8_lossy(&name);
            let parent = self.linux.word(place.entry, members.parent)?;
            // A file in no directory, such as a memfd, is its own parent.
            if parent == place.entry {
                return finished(format!("{name}{path}"));
            }
            path = format!("/{name}{path}");
            place.entry = parent;
            if path.len() > MOST_PATH_BYTES {
                break;
            }
        }
        Some(format!("...{path}"))
    }
}
