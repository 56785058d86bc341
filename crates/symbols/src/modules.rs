//! Finds the symbols of the kernel's loaded modules.
//!
//! Modules live in virtual memory, so the kernel's page table is walked for their area. Each keeps an ELF symbol
//! table directly before its strings, and a descriptor that points at both; that shape is the same in all versions.

use std::ops::Range;

use crate::medium::{Medium, string_at, u32_at, u64_at};
use crate::table::{Entry, Table, printable};
use crate::{Arch, PAGE_SIZE};

const MOST_BYTES: usize = 256 << 20;
const MOST_SYMBOLS: usize = 500_000;
const SYMBOL_BYTES: usize = 24;
const FUNCTION: u8 = 2;
/// Where `struct module` has its name.
const NAME_OFFSET: u64 = 24;

/// One guess at how the guest's memory is laid out.
struct Paging<'a> {
    arch: Arch,
    ram: &'a Medium,
    root: u64,
    levels: u32,
}

impl Paging<'_> {
    fn read(&self, paddr: u64, length: usize) -> Vec<u8> {
        self.arch.ram(self.ram.size()).offset(paddr).map_or_else(Vec::new, |offset| self.ram.bytes(offset, length))
    }

    /// The physical address, or the size of the unmapped region around `vaddr`.
    fn translate(&self, vaddr: u64) -> Result<u64, u64> {
        let mut table = self.root;
        for level in (0..self.levels).rev() {
            let span = PAGE_SIZE << (9 * level);
            let entry = u64_at(&self.read(table.wrapping_add(vaddr / span % 512 * 8), 8), 0);
            let entry = entry.and_then(self.arch.code().page_table_entry).ok_or(span)?;
            table = entry.address;
            if level == 0 || entry.is_leaf {
                return Ok(table / span * span + vaddr % span);
            }
        }
        Err(PAGE_SIZE)
    }

    /// The mapped stretches of the modules' area, in order.
    fn read_area(&self, area: Range<u64>) -> Area {
        let (mut stretches, mut vaddr, mut total) = (Vec::<(u64, Vec<u8>)>::new(), area.start, 0);
        while area.contains(&vaddr) && total < MOST_BYTES {
            let step = match self.translate(vaddr) {
                Ok(paddr) => {
                    let page = self.read(paddr, 4096);
                    // A device's page has no content, but counts a little, so that the walk ends.
                    total += page.len().max(256);
                    match stretches.last_mut() {
                        _ if page.is_empty() => {}
                        Some((start, bytes)) if *start + bytes.len() as u64 == vaddr => bytes.extend(page),
                        _ => stretches.push((vaddr, page)),
                    }
                    PAGE_SIZE
                }
                Err(span) => span - vaddr % span,
            };
            vaddr = vaddr.saturating_add(step);
        }
        Area(stretches)
    }
}

struct Area(Vec<(u64, Vec<u8>)>);

impl Area {
    /// The bytes from an address to the end of its stretch.
    fn from(&self, vaddr: u64) -> Option<&[u8]> {
        let (start, bytes) = &self.0[self.0.partition_point(|&(start, _)| start <= vaddr).checked_sub(1)?];
        bytes.get(usize::try_from(vaddr - start).ok()?..)
    }

    /// Reads a module if `descriptor` starts with a `struct mod_kallsyms`.
    fn module(&self, descriptor: &[u8], budget: &mut usize) -> Option<(String, Table)> {
        let symbols_at = u64_at(descriptor, 0).filter(|&address| address >= crate::KERNEL_CODE)?;
        let (count, strings_at) = (u32_at(descriptor, 8)? as usize, u64_at(descriptor, 16)?);
        if count == 0 || strings_at.wrapping_sub(symbols_at) != (count * SYMBOL_BYTES) as u64 {
            return None;
        }
        *budget = budget.checked_sub(count)?;
        let (symbols, strings) = self.from(symbols_at)?.split_at_checked(count * SYMBOL_BYTES)?;
        let (mut entries, mut module) = (Vec::new(), &b"module"[..]);
        for symbol in symbols.chunks_exact(SYMBOL_BYTES) {
            let name = string_at(strings, u32_at(symbol, 0)? as usize)?;
            let (address, size) = (u64_at(symbol, 8)?, u64_at(symbol, 16)?);
            if name == b"__this_module" {
                module = string_at(self.from(address.checked_add(NAME_OFFSET)?)?, 0)?;
            } else if symbol[4] & 0xf == FUNCTION {
                entries.push(Entry { addresses: address..address.checked_add(size)?, name: name.into() });
            }
        }
        Some((format!("[{}]", printable(&String::from_utf8_lossy(module))), Table::new(entries)))
    }
}

/// Each module's name and functions. `root` is the virtual address of the kernel's page table, and `anchor` the
/// virtual and physical address of an instruction of the kernel, which both places the table and proves it right.
pub(crate) fn find(arch: Arch, ram: &Medium, root: u64, (pc, paddr): (u64, u64)) -> Vec<(String, Table)> {
    let root = root.wrapping_sub(pc).wrapping_add(paddr);
    let mut guesses = [4, 5, 3].into_iter().map(|levels| Paging { arch, ram, root, levels });
    let Some(paging) = guesses.find(|paging| paging.translate(pc) == Ok(paddr)) else { return Vec::new() };
    let area = paging.read_area((arch.linux().module_area)(pc - pc % PAGE_SIZE));
    let descriptors = area.0.iter().flat_map(|(_, bytes)| (0..bytes.len()).step_by(8).map(|at| &bytes[at..]));
    let mut budget = MOST_SYMBOLS;
    descriptors.filter_map(|descriptor| area.module(descriptor, &mut budget)).collect()
}
