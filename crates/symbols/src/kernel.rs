//! What a running Linux says about itself in RAM: its symbols, its page table and the layout of its structures.

use std::io;

use crate::btf::{self, Btf};
use crate::kallsyms::{self, Kernel};
use crate::modules::Paging;
use crate::{Arch, Medium};

/// The kernel's virtual and physical addresses differ by a multiple of this.
const ALIGNMENT: u32 = 2 << 20;
const MOST_BTF_BYTES: usize = 64 << 20;

/// A kernel that was built with all its symbols and with BTF, as those of the large distributions are.
pub struct RunningKernel {
    symbols: Kernel,
    types: Btf,
    /// The physical address of its own page table.
    pub page_table: u64,
    /// How many levels its page tables have.
    pub levels: u32,
}

impl RunningKernel {
    /// Searches a guest's RAM. It fails only if that cannot be read.
    pub fn find(arch: Arch, ram: &Medium) -> io::Result<Option<Self>> {
        let found = kallsyms::tables(arch, ram, 0, None).find_map(|symbols| Self::locate(arch, ram, symbols));
        ram.take_error().map(|()| found)
    }

    /// RAM may hold stale copies of the kernel. The one that runs has a page table that leads to its own BTF.
    fn locate(arch: Arch, ram: &Medium, symbols: Kernel) -> Option<Self> {
        let start = data_address(&symbols, "__start_BTF")?;
        let bytes = usize::try_from(data_address(&symbols, "__stop_BTF")?.checked_sub(start)?).ok()?;
        let page_table = symbols.page_table?;
        let offsets = (start % u64::from(ALIGNMENT)..ram.size()).step_by(ALIGNMENT as usize);
        let mut places = offsets.filter(|&offset| ram.bytes(offset, btf::MAGIC.len()) == btf::MAGIC);
        let (offset, paging) = places.find_map(|offset| {
            let physical = arch.ram(ram.size()).physical(offset)?;
            let root = page_table.wrapping_sub(start).wrapping_add(physical);
            let guesses = [4, 5, 3].map(|levels| Paging { arch, ram, root, levels });
            Some((offset, guesses.into_iter().find(|paging| paging.translate(start) == Ok(physical))?))
        })?;
        let types = Btf::parse(ram.bytes(offset, bytes.min(MOST_BTF_BYTES)))?;
        Some(Self { symbols, types, page_table: paging.root, levels: paging.levels })
    }

    /// The virtual address of a function or a variable.
    pub fn address(&self, name: &str) -> Option<u64> {
        self.symbols.functions.start_of(name).or_else(|| data_address(&self.symbols, name))
    }

    /// The bytes that a structure takes.
    pub fn size(&self, structure: &str) -> Option<u64> {
        self.types.size(structure)
    }

    /// Where a member starts in a structure. The member of a member is written as in C: `se.vruntime`.
    pub fn offset(&self, structure: &str, member: &str) -> Option<u64> {
        self.types.offset(structure, member)
    }
}

fn data_address(symbols: &Kernel, name: &str) -> Option<u64> {
    symbols.data.iter().find(|(own, _)| own == name.as_bytes()).map(|&(_, address)| address)
}
