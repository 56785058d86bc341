//! Finds and unpacks the kernel's own symbol table in RAM (Linux 4.20 to 7.x).
//!
//! The table is a row of arrays. Up to 6.3 the order is offsets, base, count, names, markers, tokens, token index;
//! from 6.4 the offsets and the base come last, and from 7.0 there is no base. A name is a string of token numbers.
//! The ten digits are always tokens of their own, which gives a pattern to search for, and the arrays then confirm
//! each other.

use crate::medium::{Medium, string_at, u32_at, u64_at};
use crate::table::{Entry, Table};
use crate::{Arch, load_address};

const DIGITS: &[u8] = b"\x000\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
const TOKENS: usize = 256;
const NAMES_PER_MARKER: usize = 256;
const LONGEST_TOKEN: usize = 512;
const LONGEST_NAME: usize = 512;
const COUNTS: std::ops::Range<usize> = 300..1_000_000;
const SCAN_STEP: usize = 1 << 20;
/// How far the other arrays can lie before and after the tokens.
const REACH: [usize; 2] = [16 << 20, 4 << 20];
/// Bounds the work on RAM that is full of imitations.
const MOST_ATTEMPTS: usize = 16;

pub(crate) struct Kernel {
    pub functions: Table,
    /// The virtual address of the kernel's own page table, which only kernels with data symbols tell.
    pub page_table: Option<u64>,
    /// The symbols that are no functions, with their addresses.
    pub data: Vec<(Vec<u8>, u64)>,
}

/// Finds the table that covers `anchor`, the virtual and physical address of an instruction of the kernel.
pub(crate) fn find(arch: Arch, ram: &Medium, (pc, paddr): (u64, u64)) -> Option<Kernel> {
    // The table lies a little after the code.
    let split = arch.ram(ram.size()).offset(paddr).unwrap_or(0) / SCAN_STEP as u64 * SCAN_STEP as u64;
    tables(arch, ram, split, Some(pc)).next()
}

/// The tables in RAM, from the offset `split` on and then before it. With a `pc`, only those that cover it.
pub(crate) fn tables(arch: Arch, ram: &Medium, split: u64, pc: Option<u64>) -> impl Iterator<Item = Kernel> {
    let steps = (split..ram.size()).step_by(SCAN_STEP).chain((0..split).step_by(SCAN_STEP));
    let hits = steps.flat_map(|start| {
        let bytes = ram.bytes(start, SCAN_STEP + DIGITS.len() - 1);
        memchr::memmem::find_iter(&bytes, DIGITS).map(|at| start + at as u64 + 1).collect::<Vec<_>>()
    });
    let around = |digits: u64, before: usize, after: usize| {
        let start = digits.saturating_sub(before as u64) / crate::PAGE_SIZE * crate::PAGE_SIZE;
        let at = usize::try_from(digits - start).expect("at most `before` plus a page");
        (ram.bytes(start, at + after), at)
    };
    let has_tokens = move |&digits: &u64| {
        let (bytes, at) = around(digits, 1 << 12, 1 << 14);
        Tokens::parse(&bytes, at).is_some()
    };
    hits.take(1 << 14).filter(has_tokens).take(MOST_ATTEMPTS).filter_map(move |digits| {
        let (bytes, at) = around(digits, REACH[0], REACH[1]);
        parse(arch, &bytes, at, pc)
    })
}

/// The addresses of functions, from the table in an uncompressed kernel whose code starts at `text`.
pub fn kernel_functions(arch: Arch, image: &[u8], text: u64, names: &[&str]) -> Option<Vec<u64>> {
    let mut hits = memchr::memmem::find_iter(image, DIGITS).filter(|at| Tokens::parse(image, at + 1).is_some());
    let functions = hits.find_map(|at| parse(arch, image, at + 1, Some(text)))?.functions;
    names.iter().map(|name| functions.start_of(name)).collect()
}

struct Tokens<'a> {
    strings: Vec<&'a [u8]>,
    start: usize,
    /// The end of the token index.
    end: usize,
}

impl<'a> Tokens<'a> {
    /// `digits` is the offset of the token `0`.
    fn parse(bytes: &'a [u8], digits: usize) -> Option<Self> {
        let mut after = digits;
        for _ in usize::from(b'0')..TOKENS {
            after += string_at(bytes, after).filter(|token| token.len() < LONGEST_TOKEN)?.len() + 1;
        }
        [8, 4].into_iter().find_map(|alignment| {
            let at = after.next_multiple_of(alignment);
            let index = bytes.get(at..at + 2 * TOKENS)?.as_chunks().0;
            let offset = |token: usize| usize::from(u16::from_le_bytes(index[token]));
            let start = digits.checked_sub(offset(b'0'.into()))?;
            let (mut strings, mut expected) = (Vec::new(), 0);
            for token in 0..TOKENS {
                let string = string_at(bytes, start + expected).filter(|_| offset(token) == expected)?;
                expected += string.len() + 1;
                strings.push(string);
            }
            Some(Self { strings, start, end: at + 2 * TOKENS })
        })
    }

    /// A symbol's type letter, followed by its name.
    fn expand(&self, name: &[u8]) -> Vec<u8> {
        name.iter().flat_map(|&token| self.strings[usize::from(token)]).copied().take(LONGEST_NAME).collect()
    }

    fn starts_with_type(&self, name: &[u8]) -> bool {
        let first = name.first().and_then(|&token| self.strings[usize::from(token)].first());
        first.is_some_and(|letter| b"abdrtvw".contains(&letter.to_ascii_lowercase()))
    }
}

/// The packed names, if `count` of them start at `start` and the markers after them agree.
fn names_at<'a>(
    bytes: &'a [u8],
    start: usize,
    count: usize,
    tokens: &Tokens,
    budget: &mut usize,
) -> Option<Vec<&'a [u8]>> {
    let (mut names, mut markers, mut at) = (Vec::new(), Vec::new(), start);
    for number in 0..count {
        *budget = budget.checked_sub(1)?;
        if number % NAMES_PER_MARKER == 0 {
            markers.push(u32::try_from(at - start).ok()?);
        }
        let (length, header) = match *bytes.get(at..at + 2)? {
            [low, high] if low >= 0x80 => (usize::from(low & 0x7f) | usize::from(high) << 7, 2),
            [length, _] => (length.into(), 1),
            _ => return None,
        };
        let name = bytes.get(at + header..at + header + length)?;
        // A sound start vouches for the rest, among which an unusual type letter may occur.
        if number < 32 && !tokens.starts_with_type(name) {
            return None;
        }
        names.push(name);
        at += header + length;
    }
    let agree = |alignment| {
        let mut places = (at.next_multiple_of(alignment)..).step_by(4);
        markers.iter().all(|&marker| places.next().and_then(|place| u32_at(bytes, place)) == Some(marker))
    };
    (agree(8) || agree(4)).then_some(names)
}

/// The addresses, if `count` offsets lie just before a base at `base_at`.
fn addresses_before(bytes: &[u8], base_at: usize, count: usize) -> Option<Vec<u64>> {
    let base = u64_at(bytes, base_at).filter(|&base| base >= crate::KERNEL_CODE)?;
    let offsets = bytes.get(base_at.checked_sub((4 * count).next_multiple_of(8))?..)?.as_chunks().0;
    let offsets = offsets.iter().take(count).copied().map(i32::from_le_bytes);
    // Before 6.15, per-CPU symbols have their address as the offset, and the others count down from -1.
    let counts_down = offsets.clone().any(i32::is_negative);
    let address = |offset: i32| match (counts_down, offset < 0) {
        (true, true) => base.wrapping_add((!offset).cast_unsigned().into()),
        (true, false) => offset.cast_unsigned().into(),
        (false, _) => base.wrapping_add(offset.cast_unsigned().into()),
    };
    Some(offsets.map(address).collect::<Vec<_>>()).filter(|addresses| addresses.is_sorted())
}

/// The addresses, if `count` offsets follow the tokens, each of which counts from its own place.
fn addresses_without_base(bytes: &[u8], tokens: &Tokens, count_at: usize, count: usize) -> Option<Vec<u64>> {
    let offsets = bytes.get(tokens.end..tokens.end + 4 * count)?.as_chunks().0;
    let place = |(at, offset): (usize, &[u8; 4])| (at as u64).wrapping_add_signed(i32::from_le_bytes(*offset).into());
    let places: Vec<_> = (tokens.end..).step_by(4).zip(offsets).map(place).collect();
    if !places.is_sorted_by_key(|place| place.cast_signed()) {
        return None;
    }
    let start = load_address::infer(&places, &bytes[..count_at])?;
    Some(places.into_iter().map(|place| start.wrapping_add(place)).collect())
}

fn parse(arch: Arch, bytes: &[u8], digits: usize, pc: Option<u64>) -> Option<Kernel> {
    let tokens = Tokens::parse(bytes, digits)?;
    let mut budget = 8 * COUNTS.end;
    let (count_at, names) = (0..tokens.start).step_by(4).rev().find_map(|at| {
        let count = usize::try_from(u32_at(bytes, at)?).ok().filter(|count| COUNTS.contains(count))?;
        let mut paddings = [8, 4].into_iter();
        Some((at, paddings.find_map(|gap| names_at(&bytes[..tokens.start], at + gap, count, &tokens, &mut budget))?))
    })?;
    let bases = [count_at.saturating_sub(8), tokens.end.next_multiple_of(8) + (4 * names.len()).next_multiple_of(8)];
    let addresses = bases.into_iter().find_map(|base_at| addresses_before(bytes, base_at, names.len()));
    let addresses = addresses.or_else(|| addresses_without_base(bytes, &tokens, count_at, names.len()))?;

    let mut entries = Vec::new();
    let mut data = Vec::new();
    for (name, &address) in names.iter().zip(&addresses) {
        match tokens.expand(name).split_first() {
            Some((b't' | b'T' | b'w' | b'W', name)) => {
                let end = addresses.get(addresses.partition_point(|&other| other <= address)).unwrap_or(&address);
                entries.push(Entry { addresses: address..*end, name: name.into() });
            }
            Some((_, name)) => data.push((name.to_vec(), address)),
            None => {}
        }
    }
    // The linker's marks for the bounds of sections would otherwise lend their names to the functions there.
    entries.retain(|entry| !entry.name.ends_with(b"_text_start") && !entry.name.ends_with(b"_text_end"));
    let covers = |pc| {
        addresses.iter().any(|&address| (crate::KERNEL_CODE..=pc).contains(&address)) && addresses.last() > Some(&pc)
    };
    let page_table = data.iter().find(|(name, _)| name == arch.linux().page_table_symbol.as_bytes());
    let page_table = page_table.map(|&(_, address)| address);
    pc.is_none_or(covers).then(|| Kernel { functions: Table::new(entries), page_table, data })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: u64 = 0xffff_ffff_9a00_0000;
    const COUNT: u32 = 601;

    fn pad(bytes: &mut Vec<u8>) {
        bytes.resize(bytes.len().next_multiple_of(8), 0);
    }

    /// RAM with a table of functions `fn_0`, `fn_1` and so on, 16 bytes each.
    fn ram(offsets_last: bool, counts_down: bool) -> Vec<u8> {
        let offset = |number: u32| if counts_down { !(16 * number) } else { 16 * number };
        let mut offsets: Vec<u8> = (0..COUNT).flat_map(|number| offset(number).to_le_bytes()).collect();
        pad(&mut offsets);
        offsets.extend(BASE.to_le_bytes());

        let (mut names, mut markers) = (Vec::new(), Vec::new());
        for number in 0..COUNT {
            if number % 256 == 0 {
                markers.extend(u32::try_from(names.len()).unwrap().to_le_bytes());
            }
            let name = format!("T\x01{number}");
            names.push(u8::try_from(name.len()).unwrap());
            names.extend(name.bytes());
        }
        let (mut tokens, mut index) = (Vec::new(), Vec::new());
        for token in 0..=u8::MAX {
            index.extend(u16::try_from(tokens.len()).unwrap().to_le_bytes());
            tokens.extend(if token < 2 { b"fn_\0".to_vec() } else { vec![token, 0] });
        }

        let mut arrays = vec![COUNT.to_le_bytes().to_vec(), names, markers, tokens, index];
        arrays.insert(if offsets_last { 5 } else { 0 }, offsets);
        // The digits also occur on their own, and the table straddles two steps of the scan.
        let mut ram = DIGITS.to_vec();
        ram.resize(SCAN_STEP - 4000, 0);
        for array in arrays {
            ram.extend(array);
            pad(&mut ram);
        }
        ram
    }

    #[test]
    fn every_layout_is_read() {
        for (offsets_last, counts_down) in [(false, true), (true, true), (true, false)] {
            let table =
                find(Arch::X86_64, &Medium::of(ram(offsets_last, counts_down)), (BASE + 40, 0)).unwrap().functions;
            assert_eq!(table.name(table.find(BASE + 16 * 300 + 15).unwrap(), ""), "fn_300");
            assert_eq!(table.find(BASE - 1), None);
        }
    }

    /// The layout of Linux 7.0, in a kernel that is loaded at the start of RAM.
    #[test]
    fn a_table_without_a_base_is_placed_by_the_pointers_to_its_functions() {
        let start_of = |number: u32| u64::from(number * number * 2);
        let mut ram = ram(true, false);
        let offsets_at = ram.len() - 8 - (4 * COUNT as usize).next_multiple_of(8);
        ram.truncate(offsets_at);
        for number in 0..COUNT {
            let offset = start_of(number).cast_signed() - ram.len() as i64;
            ram.extend(i32::try_from(offset).unwrap().to_le_bytes());
        }
        assert!(find(Arch::X86_64, &Medium::of(ram.clone()), (BASE + 40, 0)).is_none());

        let pointers = (0..COUNT).step_by(3).flat_map(|number| [BASE + start_of(number), BASE + u64::from(number)]);
        let pointers: Vec<_> = pointers.flat_map(u64::to_le_bytes).collect();
        ram[900_000..][..pointers.len()].copy_from_slice(&pointers);
        let table = find(Arch::X86_64, &Medium::of(ram), (BASE + 40, 0)).unwrap().functions;
        assert_eq!(table.start_of("fn_301"), Some(BASE + start_of(301)));
    }

    #[test]
    fn the_table_of_a_kernel_at_another_address_is_not_used() {
        assert!(find(Arch::X86_64, &Medium::of(ram(true, true)), (BASE + (2 << 20), 0)).is_none());
    }

    #[test]
    fn damaged_tables_are_survived() {
        let sound = ram(false, true).split_off(SCAN_STEP - 4000);
        let mut refused = 0;
        for at in (0..sound.len()).step_by(7) {
            let mut damaged = sound.clone();
            damaged[at] ^= 0xa5;
            refused += usize::from(find(Arch::X86_64, &Medium::of(damaged), (BASE + 40, 0)).is_none());
        }
        assert!(refused > 100);
    }
}
