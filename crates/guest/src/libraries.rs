//! Finds the shared libraries of ELF files as the dynamic loader would.
//!
//! It only reads the files: asking `ldd` would run a loader over programs that may be hostile.
//!
//! A cross-compiler keeps the libraries of another architecture under `/usr/TRIPLET`, where no loader looks. Those go
//! to the places that they have on a machine of that architecture.

use std::collections::{HashMap, HashSet, VecDeque};
use std::env;
use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};

use crate::elf::Elf;
use crate::tree::Tree;
use crate::{Arch, Error, Result};

const LOADER_CACHE: &str = "/etc/ld.so.cache";
const DEFAULT_DIRECTORIES: &str = "/lib/TRIPLET:/usr/lib/TRIPLET:/lib64:/usr/lib64:/lib:/usr/lib:/usr/TRIPLET/lib";
/// The C library opens this itself, to end a thread.
const UNWINDER: &str = "libgcc_s.so.1";

/// What an executable or shared library asks of the loader.
struct Object {
    machine: u16,
    interpreter: Option<PathBuf>,
    needed: Vec<String>,
    rpath: Vec<PathBuf>,
    runpath: Vec<PathBuf>,
}

pub struct Resolver {
    arch: Arch,
    library_path: Vec<PathBuf>,
    /// Whether a library was found through `LD_LIBRARY_PATH`, so that the guest needs the variable too.
    pub used_library_path: bool,
    installed: HashMap<String, Vec<PathBuf>>,
    objects: HashMap<PathBuf, Option<Rc<Object>>>,
}

/// The machine of an ELF executable or shared library, from the file's first bytes.
pub fn elf_machine(head: &[u8]) -> Option<u16> {
    match (head.strip_prefix(b"\x7fELF")?.get(12..16)?, head[5]) {
        (&[2 | 3, 0, low, high], 1) | (&[0, 2 | 3, high, low], 2) => Some(u16::from_le_bytes([low, high])),
        _ => None,
    }
}

impl Resolver {
    pub fn new(arch: Arch, library_path: Option<&OsStr>) -> Self {
        Self {
            arch,
            library_path: library_path.into_iter().flat_map(env::split_paths).collect(),
            used_library_path: false,
            installed: fs::read(LOADER_CACHE).ok().and_then(|cache| installed_libraries(&cache)).unwrap_or_default(),
            objects: HashMap::new(),
        }
    }

    /// Adds all that `file` loads at its start to `tree`. If a library is missing, adds the others and then fails.
    pub fn add_needs_of(&mut self, file: &Path, tree: &mut Tree) -> Result<()> {
        let Some(root) = self.object(file) else { return Ok(()) };
        let mut outcome = Ok(());
        let missing =
            |library: &str, by: &Path| Error::LibraryNotFound { library: library.into(), needed_by: by.into() };
        if let Some(interpreter) = &root.interpreter {
            if interpreter.is_file() {
                tree.mirror(interpreter)?;
            } else if let Some((directory, name)) = interpreter.parent().zip(interpreter.file_name())
                && self.cross_directory().join(name).is_file()
            {
                let directory = tree.provide_directory(&directory.to_string_lossy(), 0o755);
                tree.place(directory.join(name), &self.cross_directory().join(name))?;
            } else {
                outcome = Err(missing(&interpreter.to_string_lossy(), file));
            }
            if Path::new(LOADER_CACHE).is_file() {
                tree.mirror(Path::new(LOADER_CACHE))?;
            }
            if let Some((unwinder, _)) = self.find(UNWINDER, &root, &[]) {
                self.add_library(&unwinder, tree)?;
            }
        }
        let mut loaded = HashSet::new();
        let mut pending = VecDeque::from([(file.to_owned(), root, Vec::new())]);
        while let Some((path, object, inherited)) = pending.pop_front() {
            let rpath = [object.rpath.clone(), inherited].concat();
            for name in object.needed.iter().filter(|&name| loaded.insert(name.clone())) {
                match self.find(name, &object, &rpath) {
                    Some((found, library)) => {
                        self.add_library(&found, tree)?;
                        pending.push_back((found, library, rpath.clone()));
                    }
                    None => outcome = outcome.and(Err(missing(name, &path))),
                }
            }
        }
        outcome
    }

    fn cross_directory(&self) -> PathBuf {
        format!("/usr/{}/lib", self.arch.linux().triplet).into()
    }

    fn add_library(&self, path: &Path, tree: &mut Tree) -> Result<()> {
        tree.mirror(path)?;
        if let Ok(name) = path.strip_prefix(self.cross_directory()) {
            let directory = tree.provide_directory("/lib", 0o755).join(self.arch.linux().triplet);
            let directory = tree.provide_directory(&directory.to_string_lossy(), 0o755);
            tree.provide_link(directory.join(name), path);
        }
        Ok(())
    }

    fn find(&mut self, name: &str, user: &Object, rpath: &[PathBuf]) -> Option<(PathBuf, Rc<Object>)> {
        let candidates: Vec<PathBuf> = if name.contains('/') {
            vec![name.into()]
        } else {
            let rpath = if user.runpath.is_empty() { rpath } else { &[] };
            let chosen = rpath.iter().chain(&self.library_path).chain(&user.runpath).map(|path| path.join(name));
            let installed = self.installed.get(name).into_iter().flatten().cloned();
            let defaults = DEFAULT_DIRECTORIES.replace("TRIPLET", self.arch.linux().triplet);
            chosen.chain(installed).chain(env::split_paths(&defaults).map(|path| path.join(name))).collect()
        };
        let (path, object) = candidates.into_iter().find_map(|path| {
            self.object(&path).filter(|object| object.machine == user.machine).map(|object| (path, object))
        })?;
        self.used_library_path |= self.library_path.iter().any(|directory| directory.join(name) == path);
        Some((path, object))
    }

    fn object(&mut self, path: &Path) -> Option<Rc<Object>> {
        self.objects.entry(path.into()).or_insert_with(|| Object::read(self.arch, path).map(Rc::new)).clone()
    }
}

impl Object {
    fn read(arch: Arch, path: &Path) -> Option<Self> {
        let mut file = path.is_file().then(|| File::open(path))?.ok()?;
        let mut bytes = vec![0; 20];
        file.read_exact(&mut bytes).ok()?;
        let machine = elf_machine(&bytes).filter(|&machine| Arch::of_elf_machine(machine) == Some(arch))?;
        file.read_to_end(&mut bytes).ok()?;
        let elf = Elf::parse(&bytes)?;
        let origin = path.parent()?.to_string_lossy();
        let expand = |lists: Vec<String>| {
            let directories = lists.iter().flat_map(|list| list.split(':'));
            directories.map(|path| path.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", &origin).into()).collect()
        };
        Some(Self {
            machine,
            interpreter: elf.interpreter().map(|path| OsStr::from_bytes(path).into()),
            needed: elf.dynamic_strings(DT_NEEDED),
            rpath: expand(elf.dynamic_strings(DT_RPATH)),
            runpath: expand(elf.dynamic_strings(DT_RUNPATH)),
        })
    }
}

/// The paths of each library name in glibc's `ld.so.cache`.
fn installed_libraries(cache: &[u8]) -> Option<HashMap<String, Vec<PathBuf>>> {
    const HEADER_BYTES: usize = 48;
    const ENTRY_BYTES: usize = 24;
    let cache = &cache[memchr::memmem::find(cache, b"glibc-ld.so.cache1.1")?..];
    let number = |at: usize| Some(u32::from_ne_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let string = |at: usize| CStr::from_bytes_until_nul(cache.get(number(at)?..)?).ok();
    let mut libraries: HashMap<String, Vec<PathBuf>> = HashMap::new();
    for entry in (0..number(20)?).map(|index| HEADER_BYTES + index * ENTRY_BYTES) {
        let needs_processor_features = number(entry + 16)? | number(entry + 20)? != 0;
        if !needs_processor_features {
            let path = OsStr::from_bytes(string(entry + 8)?.to_bytes());
            libraries.entry(string(entry + 4)?.to_string_lossy().into()).or_default().push(path.into());
        }
    }
    Some(libraries)
}
