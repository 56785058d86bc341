//! The virtual addresses of an x86-64 processor, from the page tables in a checkpoint.

use super::processor::{PageTables, Region};
use crate::{Result, Unusable};
use simuboost_model::{PhysicalAddress, VirtualAddress};
use simuboost_store::{Checkpoint, PAGE_SIZE, PageIndex, Plane};
use std::collections::HashSet;

const PRESENT: u64 = 1;
const LARGE: u64 = 1 << 7;
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;
/// Enough for 64 GiB in scattered pages.
const MAX_SEGMENTS: usize = 1 << 24;

/// RAM that is mapped in one piece.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub address: VirtualAddress,
    pub physical: PhysicalAddress,
    /// In the RAM plane.
    pub offset: u64,
    pub bytes: u64,
}

impl Segment {
    /// A region as it appears without paging.
    pub(crate) fn identity(Region { address, offset, bytes }: Region) -> Self {
        Self { address: VirtualAddress(address.0), physical: address, offset, bytes }
    }
}

struct Walk<'a> {
    checkpoint: &'a Checkpoint,
    regions: &'a [Region],
    /// Above the highest bit of an address.
    unused_bits: u32,
    /// Linux maps one table 2,048 times over, and a hostile guest could do so at every level.
    seen: HashSet<PhysicalAddress>,
    segments: Vec<Segment>,
}

/// Every mapping of RAM, ascending. A table that is reached a second time is left out.
pub(crate) fn mappings(checkpoint: &Checkpoint, regions: &[Region], tables: PageTables) -> Result<Vec<Segment>> {
    let unused_bits = u64::BITS - shift(tables.levels + 1);
    let mut walk = Walk { checkpoint, regions, unused_bits, seen: HashSet::new(), segments: Vec::new() };
    walk.table(PhysicalAddress(tables.root & ADDRESS), tables.levels, 0)?;
    Ok(walk.segments)
}

/// An entry of a table at `level` covers 2^this bytes.
fn shift(level: u32) -> u32 {
    3 + 9 * level
}

impl Walk<'_> {
    fn table(&mut self, physical: PhysicalAddress, level: u32, start: u64) -> Result<()> {
        let Some(table) = self.in_ram(VirtualAddress(0), physical, 1).filter(|_| self.seen.insert(physical)) else {
            return Ok(());
        };
        let mut page = [0; PAGE_SIZE];
        self.checkpoint.read_page(Plane::Ram, PageIndex(table.offset / PAGE_SIZE as u64), &mut page)?;
        let entries = (0_u64..).zip(page.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry)));
        for (number, entry) in entries.filter(|(_, entry)| entry & PRESENT != 0) {
            let address = start | number << shift(level);
            let bytes = 1 << shift(level);
            if level == 1 || level <= 3 && entry & LARGE != 0 {
                let canonical = ((address << self.unused_bits).cast_signed() >> self.unused_bits).cast_unsigned();
                self.add(VirtualAddress(canonical), PhysicalAddress(entry & ADDRESS & !(bytes - 1)), bytes)?;
            } else {
                self.table(PhysicalAddress(entry & ADDRESS), level - 1, address)?;
            }
        }
        Ok(())
    }

    /// As much of a mapping as is RAM.
    fn in_ram(&self, address: VirtualAddress, physical: PhysicalAddress, bytes: u64) -> Option<Segment> {
        self.regions.iter().find_map(|region| {
            let inside = physical.0.checked_sub(region.address.0).filter(|&inside| inside < region.bytes)?;
            Some(Segment { address, physical, offset: region.offset + inside, bytes: bytes.min(region.bytes - inside) })
        })
    }

    fn add(&mut self, address: VirtualAddress, physical: PhysicalAddress, bytes: u64) -> Result<()> {
        let Some(new) = self.in_ram(address, physical, bytes) else { return Ok(()) };
        match self.segments.last_mut() {
            Some(last) if last.address.0 + last.bytes == address.0 && last.physical.0 + last.bytes == physical.0 => {
                last.bytes += new.bytes;
            }
            _ => self.segments.push(new),
        }
        if self.segments.len() > MAX_SEGMENTS {
            return Err(Unusable::TooManyMappings { limit: MAX_SEGMENTS }.into());
        }
        Ok(())
    }
}
