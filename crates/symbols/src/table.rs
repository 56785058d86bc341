//! The functions of one object, by address.

use std::fmt::{self, Write};
use std::ops::Range;

/// The most characters kept of a name.
const LONGEST_NAME: usize = 400;

/// A function as a symbol table gives it.
pub(crate) struct Entry {
    pub addresses: Range<u64>,
    /// Still mangled; empty if only the function's place is known.
    pub name: Box<[u8]>,
}

#[derive(Default)]
pub(crate) struct Table(Vec<Entry>);

impl Table {
    /// Of several names for one address, keeps the one that a programmer would have typed: `malloc` rather than
    /// `__libc_malloc`.
    pub fn new(mut entries: Vec<Entry>) -> Self {
        fn rank(entry: &Entry) -> impl Ord {
            let underscores = entry.name.iter().take_while(|&&byte| byte == b'_').count();
            (entry.addresses.start, entry.name.is_empty(), underscores, entry.name.len(), &entry.name)
        }
        entries.sort_by(|a, b| rank(a).cmp(&rank(b)));
        entries.dedup_by_key(|entry| entry.addresses.start);
        Self(entries)
    }

    /// The last entry that starts at or before the address, if it reaches that far.
    pub fn find(&self, address: u64) -> Option<usize> {
        let entry = self.0.partition_point(|entry| entry.addresses.start <= address).checked_sub(1)?;
        self.0[entry].addresses.contains(&address).then_some(entry)
    }

    /// Where the function with this unmangled name starts.
    pub fn start_of(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|entry| *entry.name == *name.as_bytes()).map(|entry| entry.addresses.start)
    }

    /// An entry's name for people.
    pub fn name(&self, entry: usize, object: &str) -> String {
        let Entry { addresses, name } = &self.0[entry];
        if name.is_empty() {
            return format!("{}+{:#x}", object.rsplit('/').next().unwrap_or(object), addresses.start);
        }
        let name = String::from_utf8_lossy(name);
        let mut text = Printable::default();
        // The writer fails once it is full, which also stops a name that would expand without end.
        if let Ok(rust) = rustc_demangle::try_demangle(&name) {
            let _ = write!(text, "{rust:#}");
        } else if name.starts_with("_Z")
            && let Ok(cpp) = cpp_demangle::Symbol::new(name.as_bytes())
        {
            let _ = cpp.structured_demangle(&mut text, &cpp_demangle::DemangleOptions::new().no_return_type());
        }
        if text.0.is_empty() { printable(&name) } else { text.0 }
    }
}

/// A guest's text, shortened, and without the characters that steer a terminal or reorder a line.
pub(crate) fn printable(text: &str) -> String {
    let mut printable = Printable::default();
    let _ = printable.write_str(text);
    printable.0
}

#[derive(Default)]
struct Printable(String, usize);

impl Write for Printable {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.1 == LONGEST_NAME {
                return Err(fmt::Error);
            }
            let steers =
                character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            self.0.push(if steers { char::REPLACEMENT_CHARACTER } else { character });
            self.1 += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name_of(names: &[&[u8]]) -> String {
        let table = Table::new(names.iter().map(|&name| Entry { addresses: 16..32, name: name.into() }).collect());
        assert_eq!([15, 16, 31, 32].map(|address| table.find(address)), [None, Some(0), Some(0), None]);
        table.name(0, "/lib/libx.so")
    }

    #[test]
    fn names_are_chosen_and_demangled() {
        assert_eq!(name_of(&[b"", b"__libc_malloc", b"malloc"]), "malloc");
        assert_eq!(name_of(&[b""]), "libx.so+0x10");
        assert_eq!(name_of(&[b"_ZN5space3addEii"]), "space::add(int, int)");
        assert_eq!(name_of(&[b"_ZN4core3fmt5write17h0123456789abcdefE"]), "core::fmt::write");
    }

    #[test]
    fn names_are_printable_and_bounded() {
        assert_eq!(name_of(&[b"a\x1b[2J\n\xff<b>"]), "a\u{fffd}[2J\u{fffd}\u{fffd}<b>");
        assert_eq!(name_of(&[&[b'x'; 5000]]).len(), LONGEST_NAME);
    }
}
