//! The virtual addresses of an x86-64 processor, from the page tables in a checkpoint.

use super::elf_core::Segment;
use super::processor::{PageTables, Region};
use crate::{Error, Result};
use simuboost_store::{Checkpoint, PAGE_SIZE, PageIndex, Plane};
use std::collections::HashSet;

const PRESENT: u64 = 1;
const LARGE: u64 = 1 << 7;
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;
/// Enough for 64 GiB in scattered pages.
const MAX_SEGMENTS: usize = 1 << 24;

struct Walk<'a> {
    checkpoint: &'a Checkpoint,
    regions: &'a [Region],
    /// Above the highest bit of an address.
    unused_bits: u32,
    /// Linux maps one table 2,048 times over, and a hostile guest could do so at every level.
    seen: HashSet<u64>,
    segments: Vec<Segment>,
}

/// Every mapping of RAM, ascending. A table that is reached a second time is left out.
pub(crate) fn mappings(checkpoint: &Checkpoint, regions: &[Region], tables: PageTables) -> Result<Vec<Segment>> {
    let unused_bits = u64::BITS - shift(tables.levels + 1);
    let mut walk = Walk { checkpoint, regions, unused_bits, seen: HashSet::new(), segments: Vec::new() };
    walk.table(tables.root & ADDRESS, tables.levels, 0)?;
    Ok(walk.segments)
}

/// An entry of a table at `level` covers 2^this bytes.
fn shift(level: u32) -> u32 {
    3 + 9 * level
}

impl Walk<'_> {
    fn table(&mut self, physical: u64, level: u32, start: u64) -> Result<()> {
        let Some(table) = self.in_ram(0, physical, 1).filter(|_| self.seen.insert(physical)) else { return Ok(()) };
        let mut page = [0; PAGE_SIZE];
        self.checkpoint.read_page(Plane::Ram, PageIndex(table.offset / PAGE_SIZE as u64), &mut page)?;
        let entries = (0_u64..).zip(page.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry)));
        for (number, entry) in entries.filter(|(_, entry)| entry & PRESENT != 0) {
            let (address, bytes) = (start | number << shift(level), 1 << shift(level));
            if level == 1 || level <= 3 && entry & LARGE != 0 {
                let canonical = ((address << self.unused_bits).cast_signed() >> self.unused_bits).cast_unsigned();
                self.add(canonical, entry & ADDRESS & !(bytes - 1), bytes)?;
            } else {
                self.table(entry & ADDRESS, level - 1, address)?;
            }
        }
        Ok(())
    }

    /// As much of a mapping as is RAM.
    fn in_ram(&self, address: u64, physical: u64, bytes: u64) -> Option<Segment> {
        self.regions.iter().find_map(|region| {
            let inside = physical.checked_sub(region.address).filter(|&inside| inside < region.bytes)?;
            Some(Segment { address, physical, offset: region.offset + inside, bytes: bytes.min(region.bytes - inside) })
        })
    }

    fn add(&mut self, address: u64, physical: u64, bytes: u64) -> Result<()> {
        let Some(new) = self.in_ram(address, physical, bytes) else { return Ok(()) };
        match self.segments.last_mut() {
            Some(last) if (last.address + last.bytes, last.physical + last.bytes) == (address, physical) => {
                last.bytes += new.bytes;
            }
            _ => self.segments.push(new),
        }
        if self.segments.len() > MAX_SEGMENTS {
            return Err(Error::Run(format!("the guest's page tables have more than {MAX_SEGMENTS} separate mappings")));
        }
        Ok(())
    }
}
