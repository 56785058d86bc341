//! Guest-physical addresses for places in guest RAM. QEMU names code only by its address in QEMU's own memory.

use std::ops::Range;
use std::sync::OnceLock;
use std::{fs, io};

use simuboost_arch::{Arch, RamLayout};
use simuboost_linux::PhysicalMemory;

/// Firmware and video memory are no larger than this.
const LARGEST_OTHER_MEMORY: u64 = 16 << 20;

/// Where guest RAM starts in this process, and its layout, once [`Ram::locate`] has found it.
static MAPPING: OnceLock<(u64, RamLayout)> = OnceLock::new();

/// Guest RAM as it is now. It is empty until code in RAM has been translated.
pub struct MappedRam;

impl PhysicalMemory for MappedRam {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let (host, layout) = MAPPING.get()?;
        let offset = layout.offset(address & !7)?;
        // SAFETY: the word is aligned and within the mapping of RAM, which lasts as long as QEMU.
        Some(u64::from_le(unsafe { ((host + offset) as *const u64).read_volatile() }))
    }
}

/// Where guest RAM lies in this process, as far as it has been found.
pub struct Ram {
    arch: Arch,
    layout: RamLayout,
    host: Range<u64>,
    other_memories: Vec<Range<u64>>,
}

impl Ram {
    pub fn new(arch: Arch) -> Ram {
        Ram { arch, layout: arch.ram(0), host: 0..0, other_memories: Vec::new() }
    }

    /// The guest-physical address of code at a host address, if that is in RAM.
    pub fn locate(&mut self, host: u64) -> io::Result<Option<u64>> {
        if self.host.is_empty() && host != 0 && !self.other_memories.iter().any(|other| other.contains(&host)) {
            match mapping(&String::from_utf8_lossy(&fs::read("/proc/self/maps")?), host) {
                Some(range) if range.end - range.start > LARGEST_OTHER_MEMORY => {
                    (self.layout, self.host) = (self.arch.ram(range.end - range.start), range);
                    MAPPING.get_or_init(|| (self.host.start, self.layout));
                }
                other => self.other_memories.extend(other),
            }
        }
        Ok(self.layout.physical(host.wrapping_sub(self.host.start)))
    }

    /// The guest-physical address for one that takes no notice of a hole in RAM.
    #[inline]
    pub fn around_hole(&self, address: u64) -> u64 {
        self.layout.physical(address.wrapping_sub(self.layout.start())).unwrap_or(address)
    }
}

/// The mapping that holds `address`, joined with adjacent mappings of the same file.
fn mapping(maps: &str, address: u64) -> Option<Range<u64>> {
    let mut joined: Vec<(Range<u64>, &str)> = Vec::new();
    for line in maps.lines() {
        let mut fields = line.split_whitespace();
        let ((start, end), inode) = (fields.next()?.split_once('-')?, fields.nth(3)?);
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        match joined.last_mut() {
            Some((last, file)) if last.end == start && *file == inode && inode != "0" => last.end = end,
            _ => joined.push((start..end, inode)),
        }
    }
    joined.into_iter().map(|(range, _)| range).find(|range| range.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_one_file_are_one_mapping() {
        let maps = "1000-2000 rw-p 0 00:00 0\n2000-3000 rw-s 0 00:01 7 /memfd:a b\n3000-5000 rw-s 1000 00:01 7 /memfd:a b\n\
                    5000-6000 ---p 0 00:00 0\n6000-7000 rw-p 0 00:00 0\n";
        assert_eq!(mapping(maps, 0x4000), Some(0x2000..0x5000));
        assert_eq!(mapping(maps, 0x6000), Some(0x6000..0x7000));
        assert_eq!(mapping(maps, 0x7000), None);
    }

    #[test]
    fn code_is_located_in_the_machine_s_layout() {
        let ram = |arch: Arch| Ram { host: 4096..4096 + (4 << 30), layout: arch.ram(4 << 30), ..Ram::new(arch) };
        assert_eq!(ram(Arch::X86_64).locate(4096 + (3 << 30)).unwrap(), Some(4 << 30));
        assert_eq!(ram(Arch::X86_64).around_hole(3 << 30), 4 << 30);
        assert_eq!(ram(Arch::Aarch64).locate(4096 + 8).unwrap(), Some((1 << 30) + 8));
        assert_eq!(ram(Arch::Aarch64).around_hole(3 << 30), 3 << 30);
        assert_eq!(ram(Arch::Riscv64).locate(8).unwrap(), None);
    }
}
