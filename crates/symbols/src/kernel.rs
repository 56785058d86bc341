//! What a running Linux says about itself in RAM: its symbols, its page table and the layout of its structures.

use std::io;

use crate::btf::{self, Btf};
use crate::kallsyms::{self, Kernel};
use crate::layout::NoLayout;
use crate::medium::u64_at;
use crate::modules::Paging;
use crate::{Arch, KERNEL_CODE, Medium, PAGE_SIZE};

/// The kernel's virtual and physical addresses differ by a multiple of this.
const ALIGNMENT: u32 = 2 << 20;
const MOST_BTF_BYTES: usize = 64 << 20;
/// How the kernel's own BTF starts: with a header of 24 bytes, and its types directly after that.
const BTF_START: &[u8] = b"\x9f\xeb\x01\0\x18\0\0\0\0\0\0\0";
/// The name of the first task.
const FIRST_NAME: &[u8] = b"swapper/0\0";
/// The kernel's page table lies within so many pages of that task.
const IMAGE_PAGES: u64 = 1 << 13;
/// Bounds the work on RAM that is full of imitations.
const MOST_ATTEMPTS: usize = 8;

/// A kernel that was built with its symbols and with BTF, as those of the large distributions are.
pub struct RunningKernel {
    symbols: Kernel,
    types: Btf,
    /// The physical address of its own page table.
    pub page_table: u64,
    /// How many levels its page tables have.
    pub levels: u32,
    /// The virtual address of `init_task`.
    pub first_task: u64,
}

impl RunningKernel {
    /// Searches a guest's RAM. The outer result fails only if that cannot be read.
    pub fn find(arch: Arch, ram: &Medium) -> io::Result<Result<Self, NoLayout>> {
        let mut found = Err(NoLayout::NoSymbols);
        for symbols in kallsyms::tables(arch, ram, 0, None) {
            let locate = if symbols.page_table.is_some() { Self::locate } else { Self::locate_without_variables };
            found = locate(arch, ram, symbols).ok_or(NoLayout::NoTypes);
            if found.is_ok() {
                break;
            }
        }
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
        let first_task = data_address(&symbols, "init_task")?;
        Some(Self { symbols, types, page_table: paging.root, levels: paging.levels, first_task })
    }

    /// Without `CONFIG_KALLSYMS_ALL` only functions have symbols. The first task is then found by its name. It is its own
    /// parent, which tells its virtual address, and the kernel's page table is the one that leads from there to it.
    fn locate_without_variables(arch: Arch, ram: &Medium, symbols: Kernel) -> Option<Self> {
        let parse =
            |offset| Btf::parse(ram.bytes(offset, MOST_BTF_BYTES)).filter(|it| it.size("task_struct").is_some());
        let types = ram.occurrences(BTF_START).take(MOST_ATTEMPTS * MOST_ATTEMPTS).find_map(parse)?;
        let [name, parent, next] = ["comm", "real_parent", "tasks"].map(|member| types.offset("task_struct", member));
        let word = |offset: u64| u64_at(&ram.bytes(offset, 8), 0);
        let first_task = |name_offset: u64| {
            let offset = name_offset.checked_sub(name?)?;
            let address =
                word(offset + parent?).filter(|&it| it >= KERNEL_CODE && it % PAGE_SIZE == offset % PAGE_SIZE)?;
            Some((address, arch.ram(ram.size()).physical(offset)?, word(offset + next?)?))
        };
        let mut tasks = ram.occurrences(FIRST_NAME).filter_map(first_task).take(MOST_ATTEMPTS);
        let (first_task, paging) = tasks.find_map(|(address, physical, second_task)| {
            let page = physical / PAGE_SIZE;
            let roots = (0..IMAGE_PAGES).flat_map(|distance| [page.saturating_sub(distance), page + distance]);
            let mut guesses =
                roots.flat_map(|page| [4, 5, 3].map(|levels| Paging { arch, ram, root: page * PAGE_SIZE, levels }));
            Some((
                address,
                guesses.find(|it| it.translate(address) == Ok(physical) && it.translate(second_task).is_ok())?,
            ))
        })?;
        Some(Self { symbols, types, page_table: paging.root, levels: paging.levels, first_task })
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
