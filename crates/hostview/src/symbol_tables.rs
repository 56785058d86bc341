//! Finds the parts of an ELF file that profiles and gdb need to name its functions and lines, and to unwind its stack.
//! A guest runs the file without reading them, so they are fetched along with the file's first block.

use std::ops::Range;
use std::path::PathBuf;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as Le, ReadRef};

/// Debug information is left out of a run if one file has more of it than this.
const MOST_DEBUG_BYTES: u64 = 64 << 20;

/// What names the functions of a program or a library.
#[derive(Default)]
pub(crate) struct SymbolTables {
    /// In bytes of the file.
    pub ranges: Vec<Range<u64>>,
    /// Where the symbols that were stripped from it would be installed.
    pub debug_file: Option<PathBuf>,
}

fn range((offset, bytes): (u64, u64)) -> Range<u64> {
    offset..offset.saturating_add(bytes)
}

/// `None` if the file is no 64-bit program or library. The headers that this reads are not among the ranges.
pub(crate) fn find<'a>(file: impl ReadRef<'a>) -> Option<SymbolTables> {
    let header = FileHeader64::<Le>::parse(file).ok().filter(|header| header.is_little_endian())?;
    if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(Le)) {
        return None;
    }
    let mut tables = SymbolTables::default();
    for segment in header.program_headers(Le, file).ok()? {
        if [elf::PT_GNU_EH_FRAME, elf::PT_DYNAMIC].contains(&segment.p_type(Le)) {
            tables.ranges.push(range(segment.file_range(Le)));
        }
        for note in segment.notes(Le, file).ok().flatten().into_iter().flatten().map_while(Result::ok) {
            if note.name() == elf::ELF_NOTE_GNU && note.n_type(Le) == elf::NT_GNU_BUILD_ID {
                tables.debug_file = debug_file(note.desc());
            }
        }
    }
    let sections = header.section_headers(Le, file).unwrap_or_default();
    for section in sections.iter().filter(|section| [elf::SHT_SYMTAB, elf::SHT_DYNSYM].contains(&section.sh_type(Le))) {
        let names = sections.get(section.sh_link(Le) as usize);
        tables.ranges.extend(section.file_range(Le).map(range));
        tables.ranges.extend(names.and_then(|names| names.file_range(Le)).map(range));
    }
    let names = header.sections(Le, file).ok();
    let name = |section| names.as_ref().and_then(|names| names.section_name(Le, section).ok()).unwrap_or_default();
    let ranges_of = |prefix: &[u8]| {
        let named = sections.iter().filter(|section| name(section).starts_with(prefix));
        named.filter_map(|section| section.file_range(Le)).map(range).collect::<Vec<_>>()
    };
    tables.ranges.extend([b".eh_frame".as_slice(), b".shstrtab", b".gnu_debug"].into_iter().flat_map(ranges_of));
    // A separate debug file has no code. The C library's alone would add a third to the smallest run.
    let has_code = sections.iter().any(|section| name(section) == b".text" && section.sh_type(Le) != elf::SHT_NOBITS);
    let debug = ranges_of(b".debug_");
    if has_code && debug.iter().fold(0_u64, |sum, part| sum.saturating_add(part.end - part.start)) <= MOST_DEBUG_BYTES {
        tables.ranges.extend(debug);
    }
    Some(tables)
}

fn debug_file(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    let rest: String = rest.iter().take(64).map(|byte| format!("{byte:02x}")).collect();
    Some(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug").into())
}
