//! What a profile and a debugger need of an ELF file: its code, its functions, and how it is loaded.

use std::ops::Range;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Sym};
use object::{LittleEndian as Le, ReadRef};

use crate::PAGE_SIZE;
use crate::medium::u32_at;
use crate::table::Entry;

const MOST_CODE_BYTES: u64 = 1 << 30;
const MOST_NAME_BYTES: usize = 256 << 20;

/// Executable bytes, from the start of a page.
pub(crate) struct Segment {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// How a program or a library is loaded. The addresses are those in the file, to which loading adds a bias.
pub struct Loadable {
    /// Where it starts to run.
    pub entry: u64,
    /// Where its dynamic section is, or zero.
    pub dynamic: u64,
    /// The path of the loader that it asks for.
    pub interpreter: Option<String>,
    /// The addresses that come from the file, each range with its offset there.
    pub segments: Vec<(Range<u64>, u64)>,
}

impl Loadable {
    /// `None` if the file is no 64-bit ELF file.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let elf = Elf::parse(file)?;
        let of_type = |kind| elf.segments.iter().filter(move |segment| segment.p_type(Le) == kind);
        let place = |it: &ProgramHeader64<Le>| {
            (it.p_vaddr(Le)..it.p_vaddr(Le).saturating_add(it.p_filesz(Le)), it.p_offset(Le))
        };
        let interpreter = elf.segments.iter().find_map(|segment| segment.interpreter(Le, file).ok()?);
        Some(Self {
            entry: elf.header.e_entry(Le),
            dynamic: of_type(elf::PT_DYNAMIC).next().map_or(0, |segment| segment.p_vaddr(Le)),
            interpreter: interpreter.map(|path| String::from_utf8_lossy(path).into()),
            segments: of_type(elf::PT_LOAD).map(place).collect(),
        })
    }
}

/// A 64-bit little-endian ELF file.
pub(crate) struct Elf<'a, R: ReadRef<'a>> {
    data: R,
    header: &'a FileHeader64<Le>,
    segments: &'a [ProgramHeader64<Le>],
}

impl<'a, R: ReadRef<'a>> Elf<'a, R> {
    pub fn parse(data: R) -> Option<Self> {
        let header = FileHeader64::<Le>::parse(data).ok().filter(|header| header.is_little_endian())?;
        let segments = header.program_headers(Le, data).ok().filter(|segments| segments.len() <= 64)?;
        Some(Self { data, header, segments })
    }

    fn executable_segments(&self) -> impl Iterator<Item = &'a ProgramHeader64<Le>> {
        self.segments
            .iter()
            .filter(|segment| segment.p_type(Le) == elf::PT_LOAD && segment.p_flags(Le).contains(elf::PF_X))
    }

    pub fn code(&self) -> Vec<Segment> {
        let mut budget = MOST_CODE_BYTES;
        let read = |segment: &ProgramHeader64<Le>| {
            let lead = segment.p_vaddr(Le) % PAGE_SIZE;
            let length = segment.p_filesz(Le).checked_add(lead)?;
            budget = budget.checked_sub(length)?;
            segment.p_vaddr(Le).checked_add(length)?;
            let bytes = self.data.read_bytes_at(segment.p_offset(Le).checked_sub(lead)?, length).ok()?;
            Some(Segment { address: segment.p_vaddr(Le) - lead, bytes: bytes.to_vec() })
        };
        self.executable_segments().filter_map(read).collect()
    }

    /// Whether this is a program. A position-independent one has a library's type, but a slot for debuggers.
    pub fn is_program(&self) -> bool {
        let dynamic = self.segments.iter().find_map(|segment| segment.dynamic(Le, self.data).ok()?);
        self.header.e_type(Le) == elf::ET_EXEC
            || dynamic.into_iter().flatten().any(|entry| entry.d_tag(Le) == elf::DT_DEBUG)
    }

    /// Where the file with the symbols that were stripped from this one is installed.
    pub fn debug_path(&self) -> Option<String> {
        let mut notes = self.segments.iter().filter_map(|segment| segment.notes(Le, self.data).ok()?);
        let id = notes.find_map(|notes| {
            let mut notes = notes.map_while(Result::ok);
            notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(Le) == elf::NT_GNU_BUILD_ID)
        })?;
        let (first, rest) = id.desc().split_first()?;
        let rest: String = rest.iter().take(64).map(|byte| format!("{byte:02x}")).collect();
        Some(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug"))
    }

    /// The functions of both symbol tables.
    pub fn named_functions(&self) -> Vec<Entry> {
        let Ok(sections) = self.header.sections(Le, self.data) else { return Vec::new() };
        let (mut entries, mut name_bytes) = (Vec::new(), 0);
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            let Ok(table) = sections.symbols(Le, self.data, kind) else { continue };
            let strings = sections.section(table.string_section()).ok();
            let strings =
                strings.and_then(|strings| object::read::elf::SectionHeader::data(strings, Le, self.data).ok());
            for symbol in table.iter().filter(|symbol| !symbol.is_undefined(Le)) {
                if matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC)
                    && symbol.st_size(Le) > 0
                    && name_bytes < MOST_NAME_BYTES
                    && let Some(name) =
                        crate::medium::string_at(strings.unwrap_or_default(), symbol.st_name(Le) as usize)
                {
                    let start = symbol.st_value(Le);
                    name_bytes += name.len();
                    entries
                        .push(Entry { addresses: start..start.saturating_add(symbol.st_size(Le)), name: name.into() });
                }
            }
        }
        entries
    }

    /// The functions that the unwinding index lists, which stripping leaves in place. They have no names.
    pub fn unnamed_functions(&self) -> Vec<Entry> {
        // Version 1, a 4-byte pointer and count, then pairs of 4-byte offsets from the index: what linkers write.
        const USUAL_ENCODING: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let index = self.segments.iter().find(|segment| segment.p_type(Le) == elf::PT_GNU_EH_FRAME);
        let Some((base, Ok(bytes))) = index.map(|index| (index.p_vaddr(Le), index.data(Le, self.data))) else {
            return Vec::new();
        };
        let count = u32_at(bytes, 8).filter(|_| bytes.starts_with(&USUAL_ENCODING)).unwrap_or(0);
        let starts = (0..count as usize).map_while(|number| u32_at(bytes, 12 + 8 * number));
        let starts = starts.map(|offset| base.wrapping_add_signed(offset.cast_signed().into()));
        starts.map(|start| Entry { addresses: start..u64::MAX, name: Box::default() }).collect()
    }
}
