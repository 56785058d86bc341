//! Reads a guest's virtual memory through its page tables, in a checkpoint or in a running QEMU.

use simuboost_arch::Arch;

/// Bytes in a page.
pub const PAGE_BYTES: u64 = 4096;
/// Bytes in a pointer.
pub const WORD_BYTES: u64 = 8;
const ENTRIES: u64 = PAGE_BYTES / WORD_BYTES;
/// The tables and large pages that one walk visits at most, which is enough for 128 GiB.
const MOST_TABLES: u32 = 1 << 16;

/// A guest's RAM.
pub trait PhysicalMemory {
    /// The little-endian word at a physical address that is a multiple of 8, if RAM is there.
    fn word(&self, address: u64) -> Option<u64>;
}

/// A page table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AddressSpace {
    /// The guest's architecture.
    pub arch: Arch,
    /// The physical address of the top table.
    pub root: u64,
    /// How many levels of tables there are.
    pub levels: u32,
}

/// The bytes that one entry covers. The lowest level is 0.
fn span(level: u32) -> u64 {
    PAGE_BYTES << (9 * level)
}

impl AddressSpace {
    /// The physical address of a virtual one, if its page is present.
    pub fn translate(self, ram: &impl PhysicalMemory, address: u64) -> Option<u64> {
        let mut table = self.root;
        for level in (0..self.levels).rev() {
            let span = span(level);
            let entry = ram.word(table.wrapping_add(address / span % ENTRIES * WORD_BYTES))?;
            let mapping = (self.arch.code().page_table_entry)(entry)?;
            if level == 0 || mapping.is_leaf {
                return Some(mapping.address / span * span + address % span);
            }
            table = mapping.address;
        }
        None
    }

    /// The bytes from an address to the end of its word, as a number. A caller that wants fewer masks the rest.
    pub fn read(self, ram: &impl PhysicalMemory, address: u64) -> Option<u64> {
        let within = address % WORD_BYTES;
        let word = ram.word(self.translate(ram, address - within)?)?;
        Some(word >> (8 * within))
    }

    /// The bytes from an address on, for as long as their pages are present.
    pub fn bytes(self, ram: &impl PhysicalMemory, address: u64) -> impl Iterator<Item = u8> {
        let within = address % WORD_BYTES;
        let words = (address - within..=u64::MAX).step_by(size_of::<u64>());
        let bytes = words.map_while(move |word| self.read(ram, word)).flat_map(u64::to_le_bytes);
        bytes.skip(within as usize)
    }

    /// The text before the next zero byte, cut after `most` bytes. `None` if a page of it is not present.
    pub fn text(self, ram: &impl PhysicalMemory, address: u64, most: usize) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        for byte in self.bytes(ram, address) {
            if byte == 0 || text.len() == most {
                return Some(text);
            }
            text.push(byte);
        }
        None
    }

    /// Gives `visit` the virtual and the physical address of each page that user code has written.
    pub fn for_each_written_page(self, ram: &impl PhysicalMemory, mut visit: impl FnMut(u64, u64)) {
        // Only on AArch64 does the kernel have a table of its own. Elsewhere it has the upper half of each.
        let user_entries = if self.arch == Arch::Aarch64 { ENTRIES } else { ENTRIES / 2 };
        let mut tables = vec![(self.root, self.levels - 1, 0, user_entries)];
        let mut left = MOST_TABLES;
        while let Some((table, level, start, entries)) = tables.pop() {
            for number in 0..entries {
                let entry = ram.word(table.wrapping_add(number * WORD_BYTES)).unwrap_or(0);
                let Some(mapping) = (self.arch.code().page_table_entry)(entry) else { continue };
                let address = start + number * span(level);
                if level > 0 {
                    let Some(fewer) = left.checked_sub(1) else { break };
                    left = fewer;
                }
                if level > 0 && !mapping.is_leaf {
                    tables.push((mapping.address, level - 1, address, ENTRIES));
                } else if (self.arch.threads().is_dirty)(entry) {
                    // Of a page of 1 GiB or more, the first 2 MiB stand for all.
                    let first = mapping.address / span(level) * span(level);
                    for offset in (0..span(level.min(1)) / PAGE_BYTES).map(|page| page * PAGE_BYTES) {
                        visit(address + offset, first + offset);
                    }
                }
            }
        }
    }
}
