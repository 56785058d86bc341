//! What building a guest reads from ELF files: programs and their libraries, kernels, and kernel modules.
//!
//! All supported architectures are 64-bit and little-endian, so any other file is taken for no ELF file.

use object::LittleEndian as Le;
use object::elf::{self, DynamicTag, FileHeader64, ProgramHeader64};
use object::read::StringTable;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};

pub struct Elf<'a> {
    bytes: &'a [u8],
    header: &'a FileHeader64<Le>,
    segments: &'a [ProgramHeader64<Le>],
}

/// Where a segment starts, in memory and in the file.
pub struct SegmentStart {
    pub address: u64,
    pub file_offset: u64,
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = FileHeader64::<Le>::parse(bytes).ok().filter(|header| header.is_little_endian())?;
        Some(Self { bytes, header, segments: header.program_headers(Le, bytes).ok()? })
    }

    /// The path of the dynamic loader.
    pub fn interpreter(&self) -> Option<&'a [u8]> {
        self.segments.iter().find_map(|segment| segment.interpreter(Le, self.bytes).ok()?)
    }

    /// The texts of the dynamic entries with this tag, such as the libraries for `DT_NEEDED`.
    ///
    /// Like the loader, this uses only the segments, because a program may have been stripped of its sections.
    pub fn dynamic_strings(&self, tag: DynamicTag) -> Vec<String> {
        let entries = self.segments.iter().find_map(|segment| segment.dynamic(Le, self.bytes).ok()?);
        let entries = entries.unwrap_or_default().iter().take_while(|entry| entry.d_tag(Le) != elf::DT_NULL);
        let with_tag = |tag| entries.clone().filter(move |entry| entry.d_tag(Le) == tag);
        let value = |tag| with_tag(tag).next().map(|entry| entry.d_val(Le));
        let Some((address, size)) = value(elf::DT_STRTAB).zip(value(elf::DT_STRSZ)) else { return Vec::new() };
        let table = self.segments.iter().find_map(|segment| segment.data_range(Le, self.bytes, address, size).ok()?);
        let table = StringTable::<&[u8]>::new(table.unwrap_or_default());
        let texts = with_tag(tag).filter_map(|entry| entry.string(Le, table).ok());
        texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect()
    }

    /// The first segment that holds code.
    pub fn code_start(&self) -> Option<SegmentStart> {
        let segment = self.segments.iter().find(|segment| segment.p_flags(Le).contains(elf::PF_X))?;
        Some(SegmentStart { address: segment.p_vaddr(Le), file_offset: segment.p_offset(Le) })
    }

    pub fn has_note(&self, owner: &str, note_type: u32) -> bool {
        let lists = self.segments.iter().filter_map(|segment| segment.notes(Le, self.bytes).ok()?);
        let mut notes = lists.flat_map(|notes| notes.map_while(Result::ok));
        notes.any(|note| note.name() == owner.as_bytes() && note.n_type(Le).0 == note_type)
    }

    pub fn section(&self, name: &str) -> Option<&'a [u8]> {
        let sections = self.header.sections(Le, self.bytes).ok()?;
        let (_, section) = sections.section_by_name(Le, name.as_bytes())?;
        section.data(Le, self.bytes).ok()
    }
}
