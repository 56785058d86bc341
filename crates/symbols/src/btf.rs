//! Reads the sizes and members of structures from BTF, the description of its own types that Linux keeps in RAM.
//!
//! The crates for BTF are either not permissively licensed or bring a whole BPF loader, so the little that is needed
//! is read here. After a header come the types, numbered from 1, and then their names. Each type is three words: its
//! name, its kind with a count of entries, and its size or the type that it stands for. Its entries follow.

use crate::medium::{string_at, u32_at};

/// How the description starts: a magic number and version 1.
pub(crate) const MAGIC: &[u8] = &[0x9f, 0xeb, 1];

const STRUCTURE: u32 = 4;
const UNION: u32 = 5;
/// `typedef`, `volatile`, `const` and `restrict`, which all stand for another type.
const ALIASES: std::ops::RangeInclusive<u32> = 8..=11;
const TYPE_BYTES: usize = 12;
const MEMBER_BYTES: usize = 12;
/// Bounds the work on types that contain themselves.
const MOST_STEPS: u32 = 10_000;

/// A kernel's types.
pub(crate) struct Btf {
    bytes: Vec<u8>,
    types: Vec<Type>,
    names_at: usize,
}

#[derive(Clone, Copy)]
struct Type {
    name: u32,
    kind: u32,
    size_or_alias: u32,
    entries: usize,
    entries_at: usize,
}

/// The bytes of a type's entries.
fn entry_bytes(kind: u32, entries: usize) -> usize {
    match kind {
        // An integer, a variable and a tag of a declaration have one word, and an array has three.
        1 | 14 | 17 => 4,
        3 => 12,
        // The values of an enumeration, and the parameters of a function.
        6 | 13 => 8 * entries,
        // Members, the variables of a section, and the values of a 64-bit enumeration.
        STRUCTURE | UNION | 15 | 19 => 12 * entries,
        _ => 0,
    }
}

impl Btf {
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let header = |at| u32_at(&bytes, at).map(|word| word as usize);
        let header_bytes = header(4)?;
        let mut at = header_bytes + header(8)?;
        let end = at + header(12)?;
        let names_at = header_bytes + header(16)?;
        let mut types = Vec::new();
        while at < end {
            let info = u32_at(&bytes, at + 4)?;
            let found = Type {
                name: u32_at(&bytes, at)?,
                kind: info >> 24 & 0x1f,
                size_or_alias: u32_at(&bytes, at + 8)?,
                entries: (info & 0xffff) as usize,
                entries_at: at + TYPE_BYTES,
            };
            at = found.entries_at + entry_bytes(found.kind, found.entries);
            types.push(found);
        }
        Some(Self { bytes, types, names_at })
    }

    /// The bytes that a structure takes.
    pub fn size(&self, structure: &str) -> Option<u64> {
        Some(self.structure(structure)?.size_or_alias.into())
    }

    /// Where a member starts in a structure. The member of a member is written as in C: `se.vruntime`.
    pub fn offset(&self, structure: &str, path: &str) -> Option<u64> {
        let mut outer = self.structure(structure)?;
        let mut offset = 0;
        let mut steps_left = MOST_STEPS;
        for name in path.split('.') {
            let (start, inner) = self.member(outer, name, &mut steps_left, 0)?;
            offset += start;
            outer = inner;
        }
        Some(offset)
    }

    fn name(&self, offset: u32) -> Option<&[u8]> {
        string_at(&self.bytes, self.names_at + offset as usize)
    }

    fn structure(&self, name: &str) -> Option<Type> {
        self.types.iter().copied().find(|it| it.kind == STRUCTURE && self.name(it.name) == Some(name.as_bytes()))
    }

    /// The type with this number, or the one that it stands for.
    fn resolve(&self, mut number: u32, steps_left: &mut u32) -> Option<Type> {
        loop {
            *steps_left = steps_left.checked_sub(1)?;
            let found = *self.types.get(number.checked_sub(1)? as usize)?;
            if !ALIASES.contains(&found.kind) {
                return Some(found);
            }
            number = found.size_or_alias;
        }
    }

    /// A member's offset and type. As in C, the members of a member without a name count as the outer type's own.
    fn member(&self, outer: Type, name: &str, steps_left: &mut u32, depth: u32) -> Option<(u64, Type)> {
        const DEEPEST: u32 = 16;
        /// The bits above these may hold the width of a bit field.
        const OFFSET_BITS: u32 = 0xff_ffff;
        if !matches!(outer.kind, STRUCTURE | UNION) || depth > DEEPEST {
            return None;
        }
        for at in (outer.entries_at..).step_by(MEMBER_BYTES).take(outer.entries) {
            let own_name = self.name(u32_at(&self.bytes, at)?)?;
            let inner = self.resolve(u32_at(&self.bytes, at + 4)?, steps_left)?;
            let start = u64::from(u32_at(&self.bytes, at + 8)? & OFFSET_BITS) / 8;
            if own_name == name.as_bytes() {
                return Some((start, inner));
            }
            if own_name.is_empty()
                && let Some((within, found)) = self.member(inner, name, steps_left, depth + 1)
            {
                return Some((start + within, found));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct task { int id; struct { const struct task self; }; }`, with an unnamed member that contains itself.
    fn description() -> Vec<u8> {
        let names = b"\0task\0id\0self\0";
        let types: &[&[u32]] = &[
            &[0, 1 << 24, 4, 32],
            &[1, STRUCTURE << 24 | 2, 24, 6, 1, 32, 0, 3, 64],
            &[0, STRUCTURE << 24 | 2, 16, 9, 4, 64, 0, 3, 0],
            &[0, 10 << 24, 2],
        ];
        let type_bytes = u32::try_from(4 * types.concat().len()).unwrap();
        let header = [0x1_eb9f, 24, 0, type_bytes, type_bytes, 14];
        header.into_iter().chain(types.concat()).flat_map(u32::to_le_bytes).chain(*names).collect()
    }

    #[test]
    fn members_are_found_through_unnamed_members_and_aliases() {
        let btf = Btf::parse(description()).unwrap();
        assert_eq!(btf.size("task"), Some(24));
        assert_eq!(btf.offset("task", "id"), Some(4));
        assert_eq!(btf.offset("task", "self.id"), Some(20));
        assert_eq!(btf.offset("task", "missing"), None);
    }

    #[test]
    fn damage_gives_another_answer_or_none() {
        let sound = description();
        let mut refused = 0;
        for at in 0..sound.len() {
            let mut damaged = sound.clone();
            damaged[at] ^= 0xa5;
            refused += usize::from(Btf::parse(damaged).and_then(|btf| btf.offset("task", "self.id")).is_none());
        }
        assert!(refused > 30, "{refused}");
    }
}
