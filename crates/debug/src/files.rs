//! Tells gdb which program and libraries the followed process has and where, and serves them from the run.
//!
//! All that the process will ever load is listed from the start, so a breakpoint can be set before the process exists.

use crate::followed::{Followed, Image};
use crate::follower::AT_ENTRY;
use crate::recording::Recording;
use simuboost_run::{Result, View};
use simuboost_symbols::{Loadable, read_file};

/// The entry of the auxiliary vector with the loader's address.
const AT_BASE: u64 = 7;
const PAGE_BYTES: u64 = 4096;
/// The most data in one answer, and the most of all files together.
const MOST_ANSWER_BYTES: usize = 16 << 10;
const MOST_BYTES: usize = 4 << 30;
const NO_SUCH_FILE: &[u8] = b"F-1,2";
/// The size of the `struct stat` of gdb's protocol, and where it has the mode and the size.
const STAT_BYTES: usize = 64;
const STAT_MODE_AT: usize = 8;
const STAT_SIZE_AT: usize = 28;

struct LoadedFile {
    path: String,
    content: Vec<u8>,
    layout: Loadable,
    /// What is added to the addresses in the file.
    bias: u64,
}

/// How far gdb has got with the program's file.
#[derive(Clone, Copy, PartialEq)]
enum Handshake {
    Connecting,
    /// It has opened the file and closed it again, to compare it with a file that the user has given. If they differ it
    /// would now replace that, which may be the kernel or another program. So the file is withheld for a moment.
    Comparing,
    Connected,
}

pub(crate) struct ProcessFiles {
    auxiliary_vector: Vec<u8>,
    /// The program, and then its libraries. There are none if the run does not hold the program.
    files: Vec<LoadedFile>,
    handshake: Handshake,
}

/// Escapes binary data for a packet.
fn escaped(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(|&byte| if b"#$}*".contains(&byte) { vec![b'}', byte ^ 0x20] } else { vec![byte] })
}

fn numbers<const N: usize>(text: &str) -> Option<[usize; N]> {
    text.split(',').map(|hex| usize::from_str_radix(hex, 16).ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn part(bytes: &[u8], offset: usize, length: usize) -> &[u8] {
    let rest = bytes.get(offset..).unwrap_or_default();
    &rest[..rest.len().min(length).min(MOST_ANSWER_BYTES)]
}

impl ProcessFiles {
    pub(crate) fn open(recording: &Recording, followed: &Followed) -> Result<Self> {
        // The files are read from the first checkpoint after the process, since a later one may no longer have them.
        let cuts = recording.cuts()?;
        let after = cuts.iter().find(|&&(_, count)| count >= followed.life.end).or(cuts.last()).map(|&(id, _)| id);
        let disks =
            [after.unwrap_or_default(), recording.run.last()?].map(|id| View(recording.store.checkpoint(id)?).files());
        let disks = disks.into_iter().collect::<Result<Vec<_>>>()?;
        let mut budget = MOST_BYTES;
        let mut load = |path: &str, bias: &dyn Fn(&Loadable) -> Option<u64>| {
            let (layout, content) = disks.iter().find_map(|disk| {
                let content = read_file(disk, path)?;
                Some((Loadable::parse(&content)?, content))
            })?;
            budget = budget.checked_sub(content.len())?;
            Some(LoadedFile { path: path.into(), bias: bias(&layout)?, content, layout })
        };
        let image: &Image = &followed.image;
        let mut files =
            Vec::from_iter(load(&image.program, &|layout| Some(image.told(AT_ENTRY)?.wrapping_sub(layout.entry))));
        if let Some(program) = files.first() {
            let loader = program.layout.interpreter.as_deref().map(|path| real_path(recording, path)).transpose()?;
            let loader = loader.zip(image.told(AT_BASE));
            for (path, address) in loader.iter().chain(&image.mapped) {
                let start = |layout: &Loadable| Some(layout.segments.first()?.0.start / PAGE_BYTES * PAGE_BYTES);
                files.extend(load(path, &|layout| Some(address.wrapping_sub(start(layout)?))));
            }
        }
        let words = image.auxiliary_vector.iter().flatten().chain(&[0, 0]);
        Ok(Self {
            auxiliary_vector: words.flat_map(|word| word.to_le_bytes()).collect(),
            files,
            handshake: Handshake::Connecting,
        })
    }

    /// What it adds to the answer to `qSupported`.
    pub(crate) fn features(&self) -> &'static str {
        if self.files.is_empty() { "" } else { ";qXfer:auxv:read+;qXfer:exec-file:read+;qXfer:libraries-svr4:read+" }
    }

    /// The bytes that a file has for an address.
    pub(crate) fn mapped_at(&self, address: u64, length: usize) -> Option<&[u8]> {
        self.files.iter().find_map(|file| {
            let own = address.wrapping_sub(file.bias);
            let (range, offset) = file.layout.segments.iter().find(|(range, _)| range.contains(&own))?;
            let start = usize::try_from(offset.checked_add(own - range.start)?).ok()?;
            Some(part(&file.content, start, length.min(usize::try_from(range.end - own).ok()?)))
        })
    }

    /// `None` if the request is not about files.
    pub(crate) fn answer(&mut self, request: &str) -> Option<Vec<u8>> {
        let program = self.files.first()?;
        let (object, range) = match request.split(':').collect::<Vec<_>>()[..] {
            ["vFile", operation, arguments] => {
                return Some(self.operate(operation, arguments).unwrap_or(NO_SUCH_FILE.into()));
            }
            ["qXfer", "auxv", "read", _, range] => (self.auxiliary_vector.clone(), range),
            ["qXfer", "exec-file", "read", _, range] => (program.path.clone().into_bytes(), range),
            ["qXfer", "libraries-svr4", "read", _, range] => (self.library_list().into_bytes(), range),
            // gdb asks for this once it has settled on its file.
            ["qOffsets"] => {
                self.handshake = Handshake::Connected;
                return None;
            }
            _ => return None,
        };
        let [offset, length] = numbers(range)?;
        let piece = part(&object, offset, length);
        let mark = if offset.saturating_add(piece.len()) < object.len() { b'm' } else { b'l' };
        Some([mark].into_iter().chain(escaped(piece)).collect())
    }

    fn library_list(&self) -> String {
        let library = |(number, file): (usize, &LoadedFile)| {
            let escape = |c: char| {
                if c.is_ascii_alphanumeric() || !c.is_ascii() {
                    c.into()
                } else {
                    format!("&#{};", u32::from(c.max(' ')))
                }
            };
            let name: String = file.path.chars().map(escape).collect();
            let dynamic = file.bias.wrapping_add(file.layout.dynamic);
            format!(
                r#"<library name="{name}" lm="{number:#x}" l_addr="{:#x}" l_ld="{dynamic:#x}" lmid="0x0"/>"#,
                file.bias
            )
        };
        let libraries: String = self.files.iter().enumerate().skip(1).map(library).collect();
        format!(r#"<library-list-svr4 version="1.0">{libraries}</library-list-svr4>"#)
    }

    /// A descriptor is a position among the files, so nothing has to be kept for an open one.
    fn operate(&mut self, operation: &str, arguments: &str) -> Option<Vec<u8>> {
        let with_data = |data: &[u8]| format!("F{:x};", data.len()).bytes().chain(escaped(data)).collect();
        Some(match operation {
            "setfs" => "F0".into(),
            "open" => {
                let path = hex::decode(arguments.split(',').next()?).ok()?;
                let position = self.files.iter().position(|file| self.is_called(file, &path))?;
                (position > 0 || self.handshake != Handshake::Comparing).then(|| format!("F{position:x}"))?.into()
            }
            "close" => {
                if self.handshake == Handshake::Connecting {
                    self.handshake = Handshake::Comparing;
                }
                "F0".into()
            }
            "pread" => {
                let [position, length, offset] = numbers(arguments)?;
                with_data(part(&self.files.get(position)?.content, offset, length))
            }
            "fstat" => {
                const READABLE_FILE: u32 = 0o100_444;
                let [position] = numbers(arguments)?;
                let mut stat = [0; STAT_BYTES];
                stat[STAT_MODE_AT..][..4].copy_from_slice(&READABLE_FILE.to_be_bytes());
                stat[STAT_SIZE_AT..][..8]
                    .copy_from_slice(&(self.files.get(position)?.content.len() as u64).to_be_bytes());
                with_data(&stat)
            }
            _ => Vec::new(),
        })
    }

    /// gdb also asks for the loader by the path that the program has for it.
    fn is_called(&self, file: &LoadedFile, path: &[u8]) -> bool {
        let is_loader = self.files.get(1).is_some_and(|loader| std::ptr::eq(loader, file));
        file.path.as_bytes() == path
            || is_loader && self.files[0].layout.interpreter.as_ref().is_some_and(|it| it.as_bytes() == path)
    }
}

/// A program names its loader by a symbolic link. A run holds the host's files under their real paths, among which the
/// loader has the same file name.
fn real_path(recording: &Recording, loader: &str) -> Result<String> {
    let name = format!("/{}", loader.rsplit('/').next().unwrap_or(loader));
    let held = recording.run.host_files()?.into_iter().map(|file| file.path).find(|path| path.ends_with(&name));
    Ok(held.unwrap_or_else(|| loader.into()))
}
