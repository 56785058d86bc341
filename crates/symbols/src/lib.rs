//! Names the code that a Linux guest ran, from nothing but its RAM and its disk.
//!
//! The kernel's names come from the kallsyms tables in RAM. User code is recognised by content: the instructions
//! that ran are looked for in the ELF files on the disk, so no process has to be alive or understood. Everything read
//! is the guest's to choose, so sizes are bounded and names are made printable.

#![forbid(unsafe_code)]

mod btf;
mod elf;
mod files;
mod kallsyms;
mod kernel;
mod layout;
mod lines;
mod load_address;
mod medium;
mod modules;
mod table;
mod user;

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;
pub use simuboost_arch::Arch;

pub use crate::elf::Loadable;
pub use crate::files::{file_systems, read_file};
pub use crate::kallsyms::kernel_functions;
pub use crate::kernel::RunningKernel;
pub use crate::layout::NoLayout;
pub use crate::lines::{SourceLine, SourceLines};
pub use crate::medium::{LowerLayer, Medium};
use crate::table::Table;
use crate::user::{UserCode, UserImages};

const PAGE_SIZE: u64 = 4096;
/// Linux keeps its own code and its modules above this, on every architecture.
const KERNEL_CODE: u64 = 0xffff_0000_0000_0000;

/// An instruction that ran.
#[derive(Clone, Copy, Debug)]
pub struct Executed<'a> {
    /// Virtual address.
    pub pc: u64,
    /// Guest-physical address.
    pub paddr: u64,
    /// The encoding.
    pub bytes: &'a [u8],
}

impl Executed<'_> {
    fn is_kernel(&self) -> bool {
        simuboost_arch::is_kernel(self.pc, self.paddr)
    }
}

/// The instructions to be named. Neither their order nor repeats make a difference.
#[derive(Default)]
pub struct Evidence {
    /// The lowest address that ran in each page of the kernel's range, by the page and its distance from its frame.
    kernel: FxHashMap<(u64, u64), u64>,
    user: UserCode,
}

impl Evidence {
    /// Notes an instruction.
    pub fn add(&mut self, executed: Executed) {
        if executed.pc >= KERNEL_CODE {
            let page = (executed.pc / PAGE_SIZE, executed.pc.wrapping_sub(executed.paddr));
            self.kernel.entry(page).and_modify(|lowest| *lowest = executed.pc.min(*lowest)).or_insert(executed.pc);
        } else if !executed.is_kernel() {
            self.user.add(executed);
        }
    }

    /// The virtual and physical address of an instruction of the kernel itself. Unlike its modules, that is in one
    /// piece in physical memory, so its distance is the one that most pages have.
    fn anchor(&self) -> Option<(u64, u64)> {
        let mut pieces = FxHashMap::<u64, (usize, Reverse<u64>)>::default();
        for (&(_, distance), &pc) in &self.kernel {
            let (pages, lowest) = pieces.entry(distance).or_insert((0, Reverse(pc)));
            (*pages, *lowest) = (*pages + 1, Reverse(pc).max(*lowest));
        }
        let (distance, (_, Reverse(pc))) = pieces.into_iter().max_by_key(|&(distance, piece)| (piece, distance))?;
        Some((pc, pc.wrapping_sub(distance)))
    }
}

/// A function's number: dense, from zero, in the order in which [`Symbols::locate`] met them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub usize);

/// A function, or the code of an object that no function covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function {
    /// The demangled symbol; `FILE+0xADDRESS` for a function without one; or `[unknown]`.
    pub name: String,
    /// The path of its file in the guest, or `[kernel]`, `[MODULE]`, `[firmware]`, `[vdso]` or `[unknown]`.
    pub object: String,
    /// Whether it is kernel code.
    pub kernel: bool,
    /// Whether its file is a program rather than a library.
    pub in_program: bool,
}

/// What stands for a name that could not be found.
pub const UNKNOWN: &str = "[unknown]";

/// Where an instruction belongs: an object and an entry of its table, either of which may be unknown.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Home {
    Firmware,
    Kernel(Option<(usize, usize)>),
    User(Option<(usize, Option<usize>)>),
}

/// Maps instructions to functions.
pub struct Symbols {
    /// The kernel itself, then its modules.
    kernel: Vec<(String, Table)>,
    user: UserImages,
    ids: FxHashMap<Home, FunctionId>,
    named: FxHashMap<Function, FunctionId>,
    functions: Vec<Function>,
}

impl Symbols {
    /// Searches the guest for the code in `evidence`. It fails only if RAM or disk cannot be read: code that is not
    /// found is merely unknown.
    pub fn find(arch: Arch, evidence: Evidence, ram: &Medium, disk: &Medium) -> io::Result<Self> {
        let mut kernel = Vec::new();
        if let Some(anchor) = evidence.anchor()
            && let Some(core) = kallsyms::find(arch, ram, anchor)
        {
            kernel.push(("[kernel]".to_owned(), core.functions));
            kernel.extend(modules::find(arch, ram, core.page_table, anchor));
        }
        let user = UserImages::find(arch, evidence.user, ram, disk);
        ram.take_error()?;
        disk.take_error()?;
        Ok(Self { kernel, user, ids: FxHashMap::default(), named: FxHashMap::default(), functions: Vec::new() })
    }

    /// Whether the kernel's symbols were found.
    pub fn knows_kernel(&self) -> bool {
        !self.kernel.is_empty()
    }

    /// The function of an instruction that was part of the evidence.
    pub fn locate(&mut self, executed: Executed) -> FunctionId {
        let home = if simuboost_arch::is_firmware(executed.pc, executed.paddr) {
            Home::Firmware
        } else if executed.is_kernel() {
            let mut tables = self.kernel.iter().enumerate();
            Home::Kernel(tables.find_map(|(object, (_, table))| Some((object, table.find(executed.pc)?))))
        } else {
            Home::User(self.user.locate(executed))
        };
        if let Some(&id) = self.ids.get(&home) {
            return id;
        }
        // Static functions of one object may share a name, and then count as one.
        let id = *self.named.entry(self.describe(home)).or_insert_with_key(|function| {
            self.functions.push(function.clone());
            FunctionId(self.functions.len() - 1)
        });
        self.ids.insert(home, id);
        id
    }

    /// The path of the file that holds an instruction of user code, and the instruction's address in that file.
    fn place_in_file(&mut self, executed: Executed) -> Option<(&str, u64)> {
        let (image, address) = self.user.place(executed)?;
        Some((&self.user.image(image).path, address))
    }

    fn describe(&self, home: Home) -> Function {
        let (name, object, in_program) = match home {
            Home::Firmware => (None, "[firmware]", false),
            Home::Kernel(None) | Home::User(None) => (None, UNKNOWN, false),
            Home::Kernel(Some((object, entry))) => {
                let (object, table) = &self.kernel[object];
                (Some(table.name(entry, object)), object.as_str(), false)
            }
            Home::User(Some((image, entry))) => {
                let image = self.user.image(image);
                (entry.map(|entry| image.functions.name(entry, &image.path)), image.path.as_str(), image.is_program)
            }
        };
        let (name, kernel) = (name.unwrap_or_else(|| UNKNOWN.to_owned()), !matches!(home, Home::User(_)));
        Function { name, object: object.to_owned(), kernel, in_program }
    }

    /// The functions met so far, by [`FunctionId`].
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }
}
