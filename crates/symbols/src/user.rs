//! Recognises user code by its content.
//!
//! A page of code is mapped at the same offset as it has in its file, so the instructions that ran in a physical page
//! are a fingerprint to look for in every file. A page with a telling fingerprint fixes where its file was loaded, and
//! that placement then names the pages around it in which too little ran to tell.

use std::collections::{BTreeMap, BTreeSet};

use object::{ReadCache, ReadRef};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::elf::{Elf, Segment};
use crate::files::Volume;
use crate::medium::{Medium, u32_at};
use crate::table::{Table, printable};
use crate::{Arch, Executed, PAGE_SIZE, files};

/// Bytes of instructions that identify a page if all of them match.
const TELLING_BYTES: usize = 24;
/// Bytes that identify a page even if others do not match, as when it held two files in turn.
const OVERWHELMING_BYTES: usize = 256;
const PAGE: usize = 4096;
const FILTER_BITS: u32 = 22;

/// An instruction within a page.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Mark {
    offset: u16,
    length: u8,
    bytes: [u8; 15],
}

impl Mark {
    fn of(executed: Executed) -> Self {
        let mut mark = Self { offset: (executed.pc % PAGE_SIZE) as u16, length: 0, bytes: [0; 15] };
        for (slot, &byte) in mark.bytes.iter_mut().zip(executed.bytes) {
            *slot = byte;
            mark.length += 1;
        }
        mark
    }

    /// `code` starts with the page and may go on beyond it.
    fn is_in(&self, code: &[u8]) -> bool {
        code.get(self.offset.into()..).is_some_and(|rest| rest.starts_with(&self.bytes[..self.length.into()]))
    }
}

/// What ran in one physical page.
#[derive(Default)]
struct Fingerprint {
    marks: FxHashSet<Mark>,
    /// The virtual pages through which it ran.
    mapped_at: FxHashSet<u64>,
}

impl Fingerprint {
    /// The bytes that agree with `code`, or zero if they are too few beside those that do not.
    fn score(&self, code: &[u8]) -> usize {
        let (mut same, mut all) = (0, 0);
        for mark in &self.marks {
            all += usize::from(mark.length);
            same += if mark.is_in(code) { mark.length.into() } else { 0 };
        }
        if same == all || same >= OVERWHELMING_BYTES { same } else { 0 }
    }
}

/// The user instructions that ran, by the address of their physical page.
#[derive(Default)]
pub(crate) struct UserCode(FxHashMap<u64, Fingerprint>);

fn page_of(address: u64) -> u64 {
    address - address % PAGE_SIZE
}

impl UserCode {
    pub fn add(&mut self, executed: Executed) {
        let page = self.0.entry(page_of(executed.paddr)).or_default();
        page.marks.insert(Mark::of(executed));
        page.mapped_at.insert(page_of(executed.pc));
    }

    /// `None` if none of it is from this file.
    fn seen_in<'a>(
        &self,
        path: String,
        data: impl ReadRef<'a>,
        home: Option<&Volume>,
        sieve: &Sieve,
    ) -> Option<Sighting> {
        let elf = Elf::parse(data)?;
        let (code, mut pages, mut biases) = (elf.code(), Vec::new(), BTreeMap::new());
        for segment in &code {
            for offset in (0..segment.bytes.len()).step_by(PAGE) {
                let bytes = &segment.bytes[offset..];
                for (page, votes) in sieve.sift(bytes) {
                    let fingerprint = &self.0[&page];
                    // Chance gives a busy page a vote or two from nearly every file.
                    let score = if votes * 64 >= fingerprint.marks.len() { fingerprint.score(bytes) } else { 0 };
                    if score >= TELLING_BYTES {
                        pages.push(page);
                        for vpage in &fingerprint.mapped_at {
                            *biases.entry(vpage.wrapping_sub(segment.address + offset as u64)).or_default() += score;
                        }
                    }
                }
            }
        }
        if pages.is_empty() {
            return None;
        }
        let mut entries = elf.named_functions();
        if let Some(debug_file) = home.zip(elf.debug_path()).and_then(|(home, path)| home.open(path.as_bytes())) {
            entries.extend(Elf::parse(&ReadCache::new(debug_file)).iter().flat_map(Elf::named_functions));
        }
        entries.extend(elf.unnamed_functions());
        let image = Image { path, is_program: elf.is_program(), functions: Table::new(entries), code };
        Some(Sighting { image, pages, biases })
    }
}

/// A file, and what shows that code ran from it.
struct Sighting {
    image: Image,
    /// The physical pages that it explains.
    pages: Vec<u64>,
    /// The bytes of instructions that speak for each bias.
    biases: BTreeMap<u64, usize>,
}

/// Finds the physical pages that may hold a given page of a file, by the offsets and first four bytes of instructions.
struct Sieve {
    pages: FxHashMap<(usize, u32), Vec<u64>>,
    /// One bit for each hash of a key, which settles nearly every look-up.
    filter: Vec<u64>,
}

impl Sieve {
    fn new(code: &UserCode) -> Self {
        let mut sieve = Self { pages: FxHashMap::default(), filter: vec![0; 1 << (FILTER_BITS - 6)] };
        for (&page, fingerprint) in &code.0 {
            for mark in fingerprint.marks.iter().filter(|mark| mark.length >= 4) {
                let key = (mark.offset.into(), u32_at(&mark.bytes, 0).expect("a mark has 15 bytes"));
                sieve.pages.entry(key).or_default().push(page);
                sieve.filter[Self::bit(key) / 64] |= 1 << (Self::bit(key) % 64);
            }
        }
        sieve
    }

    fn bit((offset, word): (usize, u32)) -> usize {
        let hash = ((offset as u64) << 32 | u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        usize::try_from(hash >> (64 - FILTER_BITS)).expect("fits in FILTER_BITS")
    }

    /// The pages that share an instruction with `code`, each with the number that they share.
    fn sift(&self, code: &[u8]) -> BTreeMap<u64, usize> {
        let mut votes = BTreeMap::new();
        for (offset, word) in code.windows(4).take(PAGE).enumerate() {
            let key = (offset, u32::from_le_bytes([word[0], word[1], word[2], word[3]]));
            if self.filter[Self::bit(key) / 64] >> (Self::bit(key) % 64) & 1 != 0 {
                for &page in self.pages.get(&key).into_iter().flatten() {
                    *votes.entry(page).or_default() += 1;
                }
            }
        }
        votes
    }
}

/// A file from which code ran.
pub(crate) struct Image {
    pub path: String,
    pub is_program: bool,
    pub functions: Table,
    code: Vec<Segment>,
}

impl Image {
    /// The code from an address of the file on.
    fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.code.iter().find_map(|segment| {
            let offset = usize::try_from(address.checked_sub(segment.address)?).ok()?;
            segment.bytes.get(offset..).filter(|rest| !rest.is_empty())
        })
    }
}

/// An image as some process had it loaded: `bias` is what was added to the file's addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Placement {
    image: usize,
    bias: u64,
}

/// The files from which code ran, and where they were loaded.
pub(crate) struct UserImages {
    code: UserCode,
    images: Vec<Image>,
    /// The evidence for each placement, in bytes of instructions.
    placements: BTreeMap<Placement, usize>,
    /// For a virtual and a physical page, the placements that explain it, best first.
    explanations: FxHashMap<(u64, u64), Vec<Placement>>,
}

impl UserImages {
    pub fn find(arch: Arch, code: UserCode, ram: &Medium, disk: &Medium) -> Self {
        let mut found =
            Self { code, images: Vec::new(), placements: BTreeMap::new(), explanations: FxHashMap::default() };
        if found.code.0.is_empty() {
            return found;
        }
        let (sieve, mut unexplained) = (Sieve::new(&found.code), BTreeSet::from_iter(found.code.0.keys().copied()));
        let sightings = files::search(disk, |path, file, volume| {
            found.code.seen_in(printable(path), &ReadCache::new(file), Some(volume), &sieve)
        });
        for sighting in sightings {
            sighting.pages.iter().for_each(|page| _ = unexplained.remove(page));
            found.keep(sighting);
        }
        // The vDSO is an ELF file of two or three pages inside the kernel, and on no disk.
        let offsets = unexplained.iter().filter_map(|&page| arch.ram(ram.size()).offset(page));
        let starts: BTreeSet<u64> = offsets.flat_map(|page| [page.saturating_sub(PAGE_SIZE), page]).collect();
        for start in starts.into_iter().filter(|&start| ram.bytes(start, 4) == b"\x7fELF") {
            let bytes = ram.bytes(start, 4 * PAGE);
            if memchr::memmem::find(&bytes, b"linux-vdso.so.1").is_some()
                && let Some(sighting) = found.code.seen_in("[vdso]".to_owned(), bytes.as_slice(), None, &sieve)
            {
                found.keep(sighting);
            }
        }
        found
    }

    fn keep(&mut self, sighting: Sighting) {
        let image = self.images.len();
        self.placements.extend(sighting.biases.into_iter().map(|(bias, score)| (Placement { image, bias }, score)));
        self.images.push(sighting.image);
    }

    pub fn image(&self, image: usize) -> &Image {
        &self.images[image]
    }

    /// The image of an instruction, and the entry of its function there.
    pub fn locate(&mut self, executed: Executed) -> Option<(usize, Option<usize>)> {
        self.place(executed).map(|(image, address)| (image, self.images[image].functions.find(address)))
    }

    /// The image of an instruction, and its address there.
    pub fn place(&mut self, executed: Executed) -> Option<(usize, u64)> {
        let (vpage, ppage) = (page_of(executed.pc), page_of(executed.paddr));
        if !self.explanations.contains_key(&(vpage, ppage)) {
            self.explanations.insert((vpage, ppage), self.explain(vpage, self.code.0.get(&ppage)?));
        }
        self.explanations[&(vpage, ppage)].iter().find_map(|&Placement { image, bias }| {
            let (file, address) = (&self.images[image], executed.pc.wrapping_sub(bias));
            file.code_at(address)?.starts_with(executed.bytes).then_some((image, address))
        })
    }

    fn explain(&self, vpage: u64, fingerprint: &Fingerprint) -> Vec<Placement> {
        let mut ranked = Vec::new();
        for (image, file) in self.images.iter().enumerate() {
            for Segment { address, bytes } in &file.code {
                // The biases that put the page inside the segment. Only a forged file needs one below zero.
                let Some(highest) = vpage.checked_sub(*address) else { continue };
                let lowest = highest.saturating_sub(bytes.len().saturating_sub(1) as u64);
                let covering = Placement { image, bias: lowest }..=Placement { image, bias: highest };
                for (&placement, &evidence) in self.placements.range(covering) {
                    let score = file.code_at(vpage - placement.bias).map_or(0, |code| fingerprint.score(code));
                    if score > 0 {
                        ranked.push((std::cmp::Reverse((score, evidence)), placement));
                    }
                }
            }
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, placement)| placement).collect()
    }
}
