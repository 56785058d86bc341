//! A device-state stream as a list of sections, to edit.
//!
//! A section does not state its length. It ends at its footer, where the next section or the end follows.

use crate::Error;

const HEADER: &[u8] = b"QEVM\0\0\0\x03";
const END: u8 = 0;
const FULL_SECTION: u8 = 4;
const FOOTER: u8 = 0x7e;

/// The state of one device.
pub(crate) struct Section {
    id: [u8; 4],
    name: Vec<u8>,
    pub instance: u32,
    pub version: u32,
    pub data: Vec<u8>,
}

pub(crate) struct Sections(Vec<Section>);

pub(crate) fn malformed(problem: impl Into<String>) -> Error {
    Error::Malformed { what: "device state", problem: problem.into() }
}

/// A section without its data, and what follows its header.
fn header(bytes: &[u8]) -> Option<(Section, &[u8])> {
    let (id, rest) = bytes.strip_prefix(&[FULL_SECTION])?.split_first_chunk()?;
    let (&length, rest) = rest.split_first()?;
    let (name, rest) = rest.split_at_checked(length.into())?;
    let (instance, rest) = rest.split_first_chunk()?;
    let (version, rest) = rest.split_first_chunk()?;
    let instance = u32::from_be_bytes(*instance);
    let version = u32::from_be_bytes(*version);
    let named = !name.is_empty() && name.iter().all(|byte| (b' '..=b'~').contains(byte));
    named.then(|| (Section { id: *id, name: name.into(), instance, version, data: Vec::new() }, rest))
}

impl Sections {
    pub(crate) fn parse(stream: &[u8]) -> Result<Self, Error> {
        let mut rest = stream.strip_prefix(HEADER).ok_or_else(|| malformed("it is no migration stream"))?;
        let mut sections = Vec::new();
        while rest != [END] {
            let at = stream.len() - rest.len();
            let (section, body) = header(rest).ok_or_else(|| malformed(format!("no section starts at byte {at}")))?;
            let footer = [&[FOOTER][..], &section.id].concat();
            let ends = |&end: &usize| {
                body[end..].strip_prefix(&footer[..]).is_some_and(|next| next == [END] || header(next).is_some())
            };
            let end =
                (0..body.len()).find(ends).ok_or_else(|| malformed(format!("the section at byte {at} has no end")))?;
            sections.push(Section { data: body[..end].into(), ..section });
            rest = &body[end + footer.len()..];
        }
        Ok(Self(sections))
    }

    pub(crate) fn stream(&self) -> Vec<u8> {
        let mut stream = HEADER.to_vec();
        for Section { id, name, instance, version, data } in &self.0 {
            let length = u8::try_from(name.len()).expect("the name was read with a one-byte length");
            let instance = instance.to_be_bytes();
            let version = version.to_be_bytes();
            stream
                .extend([&[FULL_SECTION][..], id, &[length], name, &instance, &version, data, &[FOOTER], id].concat());
        }
        stream.push(END);
        stream
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.retain(|section| section.name != name.as_bytes());
    }

    /// In the order of the vCPUs, where each has one.
    pub(crate) fn all(&mut self, name: &str) -> impl Iterator<Item = &mut Section> {
        self.0.iter_mut().filter(move |section| section.name == name.as_bytes())
    }

    /// The `index`th of that name, which must have the version whose layout the caller knows.
    pub(crate) fn get(&mut self, name: &'static str, index: usize, version: u32) -> Result<&mut Section, Error> {
        match self.all(name).nth(index) {
            Some(section) if section.version == version => Ok(section),
            Some(Section { version, instance, .. }) => {
                Err(malformed(format!("section {name} {instance} has the unknown version {version}")))
            }
            None => Err(malformed(format!("it has no section {name} {index}"))),
        }
    }
}

/// A big-endian integer in a section.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub at: usize,
    pub bytes: usize,
}

impl Section {
    fn place(&mut self, field: Field) -> Result<&mut [u8], Error> {
        let name = &self.name;
        let short =
            || malformed(format!("section {} ends before byte {}", name.escape_ascii(), field.at + field.bytes));
        self.data.get_mut(field.at..field.at + field.bytes).ok_or_else(short)
    }

    pub(crate) fn read(&mut self, field: Field) -> Result<u64, Error> {
        Ok(self.place(field)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub(crate) fn change(&mut self, field: Field, change: impl FnOnce(u64) -> u64) -> Result<(), Error> {
        let value = change(self.read(field)?).to_be_bytes();
        self.place(field)?.copy_from_slice(&value[8 - field.bytes..]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_footer_inside_a_section_does_not_end_it_and_damage_is_refused() {
        let section = |id, name: &str, data: &[u8]| Section {
            id: [0, 0, 0, id],
            name: name.into(),
            instance: 0,
            version: 1,
            data: data.into(),
        };
        let stream =
            Sections(vec![section(1, "a", b"\x7e\0\0\0\x01\0\x7e\0\0\0\x01\x04"), section(2, "b", b"\x01\x02")])
                .stream();
        let mut sections = Sections::parse(&stream).unwrap();
        assert_eq!(sections.stream(), stream);
        assert_eq!(sections.get("b", 0, 1).unwrap().read(Field { at: 0, bytes: 2 }).unwrap(), 0x102);
        assert!(sections.get("b", 0, 1).unwrap().read(Field { at: 1, bytes: 2 }).is_err());
        assert!(sections.get("b", 0, 2).is_err() && sections.get("c", 0, 1).is_err());
        // One cut falls just after the false footer and its false end.
        assert_eq!((0..stream.len()).filter(|&length| Sections::parse(&stream[..length]).is_ok()).count(), 1);
    }
}
