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
const NAME_OFFSET: usize = 24;
/// That structure's alignment, and more than its size.
const MODULE_ALIGNMENT: usize = 64;
const MODULE_BYTES: usize = 2048;
/// How far after its code a kernel has its page table.
const IMAGE_BYTES: u64 = 64 << 20;

/// One guess at how the guest's memory is laid out.
pub(crate) struct Paging<'a> {
    pub arch: Arch,
    pub ram: &'a Medium,
    pub root: u64,
    pub levels: u32,
}

impl Paging<'_> {
    fn read(&self, paddr: u64, length: usize) -> Vec<u8> {
        self.arch.ram(self.ram.size()).offset(paddr).map_or_else(Vec::new, |offset| self.ram.bytes(offset, length))
    }

    /// The physical address, or the size of the unmapped region around `vaddr`.
    pub fn translate(&self, vaddr: u64) -> Result<u64, u64> {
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

    /// Reads a module if a `struct mod_kallsyms` is at an offset of a stretch.
    fn module(&self, stretch: &[u8], at: usize, budget: &mut usize) -> Option<(String, Table)> {
        let descriptor = &stretch[at..];
        let symbols_at = u64_at(descriptor, 0).filter(|&address| address >= crate::KERNEL_CODE)?;
        let (count, strings_at) = (u32_at(descriptor, 8)? as usize, u64_at(descriptor, 16)?);
        if count == 0 || strings_at.wrapping_sub(symbols_at) != (count * SYMBOL_BYTES) as u64 {
            return None;
        }
        *budget = budget.checked_sub(count)?;
        let (symbols, strings) = self.from(symbols_at)?.split_at_checked(count * SYMBOL_BYTES)?;
        let mut entries = Vec::new();
        for symbol in symbols.chunks_exact(SYMBOL_BYTES) {
            let name = string_at(strings, u32_at(symbol, 0)? as usize)?;
            let (address, size) = (u64_at(symbol, 8)?, u64_at(symbol, 16)?);
            if symbol[4] & 0xf == FUNCTION {
                entries.push(Entry { addresses: address..address.checked_add(size)?, name: name.into() });
            }
        }
        let module = name_around(stretch, at).unwrap_or(b"module");
        Some((format!("[{}]", printable(&String::from_utf8_lossy(module))), Table::new(entries)))
    }
}

/// The name in the `struct module` that an offset lies in. That starts with a small state and two links of a list.
fn name_around(stretch: &[u8], at: usize) -> Option<&[u8]> {
    let starts = (at.saturating_sub(MODULE_BYTES)..at).rev().filter(|start| start % MODULE_ALIGNMENT == 0);
    let is_link = |at| u64_at(stretch, at).is_some_and(|link| link >= crate::KERNEL_CODE);
    let is_name = |name: &&[u8]| name.len() > 1 && name.iter().all(|&c| c.is_ascii_alphanumeric() || c == b'_');
    starts
        .filter(|&start| u64_at(stretch, start) < Some(4) && is_link(start + 8) && is_link(start + 16))
        .find_map(|start| string_at(stretch, start + NAME_OFFSET).filter(is_name))
}

/// Each module's name and functions. `root` is the virtual address of the kernel's page table if that is
/// known, and `anchor` the virtual and physical address of an instruction of the kernel, which both places the table and proves it right.
pub(crate) fn find(arch: Arch, ram: &Medium, root: Option<u64>, (pc, paddr): (u64, u64)) -> Vec<(String, Table)> {
    let (first, bytes) =
        root.map_or((paddr - paddr % PAGE_SIZE, IMAGE_BYTES), |root| (root.wrapping_sub(pc).wrapping_add(paddr), 1));
    let roots = (first..first.saturating_add(bytes)).step_by(4096);
    let mut guesses = roots.flat_map(|root| [4, 5, 3].map(|levels| Paging { arch, ram, root, levels }));
    let Some(paging) = guesses.find(|paging| paging.translate(pc) == Ok(paddr)) else { return Vec::new() };
    let area = paging.read_area((arch.linux().module_area)(pc - pc % PAGE_SIZE));
    let descriptors = area.0.iter().flat_map(|(_, bytes)| (0..bytes.len()).step_by(8).map(move |at| (bytes, at)));
    let mut budget = MOST_SYMBOLS;
    descriptors.filter_map(|(stretch, at)| area.module(stretch, at, &mut budget)).collect()
}
