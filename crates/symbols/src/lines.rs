//! Finds the source line of an instruction, in the DWARF of its file.

use std::io;
use std::path::Path;
use std::rc::Rc;

use gimli::{EndianRcSlice, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::elf::Elf;
use crate::table::printable;
use crate::{Executed, Medium, Symbols, read_file};

/// A section may expand to no more than this.
const MOST_SECTION_BYTES: u64 = 2 << 30;
/// A function that every kernel has. Its two addresses tell how far the kernel was moved when it was loaded.
const KERNEL_FUNCTION: &str = "schedule";

type Dwarf = addr2line::Context<EndianRcSlice<LittleEndian>>;

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceLine {
    /// The file's path when it was compiled.
    pub file: Rc<str>,
    /// From 1.
    pub line: u32,
}

/// Maps instructions to lines. It reads each file when it is first needed.
pub struct SourceLines {
    disk: Medium,
    /// By the path of the program or library.
    user: FxHashMap<String, Option<Dwarf>>,
    /// With what has to be added to an address in the guest.
    kernel: Option<(Dwarf, u64)>,
    files: FxHashSet<Rc<str>>,
}

/// `None` if the file has no lines.
fn load(file: &[u8]) -> Option<Dwarf> {
    let file = object::File::parse(file).ok().filter(|file| file.section_by_name(".debug_line").is_some())?;
    let section = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).and_then(|section| section.compressed_data().ok());
        let data =
            data.filter(|data| data.uncompressed_size <= MOST_SECTION_BYTES).and_then(|data| data.decompress().ok());
        Ok::<_, gimli::Error>(EndianRcSlice::new(Rc::from(&*data.unwrap_or_default()), LittleEndian))
    };
    addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()
}

impl SourceLines {
    /// For the programs and libraries on a guest's disk.
    pub fn new(disk: Medium) -> Self {
        Self { disk, user: FxHashMap::default(), kernel: None, files: FxHashSet::default() }
    }

    /// Adds the kernel's lines, from a `vmlinux` on the host that has its debug information.
    pub fn add_kernel(&mut self, vmlinux: &Path, symbols: &Symbols) -> io::Result<()> {
        let bytes = std::fs::read(vmlinux)?;
        let dwarf = load(&bytes).ok_or_else(|| io::Error::other("it is no ELF file with debug information"))?;
        let file = object::File::parse(&*bytes).map_err(io::Error::other)?;
        let distance = |name: &str| {
            let loaded = symbols.kernel.first()?.1.start_of(name)?;
            Some(file.symbol_by_name(name)?.address().wrapping_sub(loaded))
        };
        // In another build, two functions that lie far apart would not have moved alike.
        let distance = distance(KERNEL_FUNCTION).filter(|&own| distance("do_exit") == Some(own));
        self.kernel =
            Some((dwarf, distance.ok_or_else(|| io::Error::other("it is not the kernel that the guest ran"))?));
        Ok(())
    }

    /// The line of an instruction that was part of the evidence for `symbols`. For inlined code it is the innermost one.
    pub fn find(&mut self, symbols: &mut Symbols, executed: Executed) -> Option<SourceLine> {
        let (dwarf, address) = if executed.is_kernel() {
            self.kernel.as_ref().map(|(dwarf, distance)| (dwarf, executed.pc.wrapping_add(*distance)))?
        } else {
            let (path, address) = symbols.place_in_file(executed)?;
            if !self.user.contains_key(path) {
                self.user.insert(path.into(), self.load_for(path));
            }
            (self.user[path].as_ref()?, address)
        };
        let location = dwarf.find_location(address).ok()??;
        let name = printable(location.file?);
        let file = self.files.get(name.as_str()).cloned().unwrap_or_else(|| name.into());
        self.files.insert(Rc::clone(&file));
        Some(SourceLine { file, line: location.line? })
    }

    /// From the file itself, or from the one that holds what was stripped from it.
    fn load_for(&self, path: &str) -> Option<Dwarf> {
        let file = read_file(&self.disk, path)?;
        load(&file).or_else(|| load(&read_file(&self.disk, &Elf::parse(&*file)?.debug_path()?)?))
    }
}
