//! Makes a sound pack from the frames of a damaged one.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::directory::{Directory, PartialFile, Temporary};
use crate::entry::PackNumber;
use crate::pack::{self, Encoding, Label, Pack, PackWriter};
use crate::{PAGE_SIZE, Result};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Writes a pack with the same number and every frame that is left in `path`, and gives its hash.
///
/// A plain frame has no checksum, so it is kept as it is: digests tell which of its pages are intact.
pub(crate) fn salvage(dir: &Directory, number: PackNumber, path: &Path) -> Result<blake3::Hash> {
    let bytes = read_what_can_be_read(path)?;
    let frames = match Pack::open(path) {
        Ok(pack) => by_index(&pack.labels(), &bytes),
        Err(_) => by_labels(&bytes),
    };
    let mut new = PackWriter::new(PartialFile::create(dir.packs(), Temporary::Upkeep)?, number)?;
    frames.into_iter().try_for_each(|(label, stored)| new.copy_frame(label, stored))?;
    Ok(new.finish(dir)?.hash.into())
}

/// Bad sectors read as zeros.
fn read_what_can_be_read(path: &Path) -> Result<Vec<u8>> {
    let (file, length) = pack::open_file(path)?;
    let mut bytes = vec![0; usize::try_from(length).expect("packs are bounded")];
    if file.read_exact_at(&mut bytes, 0).is_err() {
        for (offset, block) in (0..).step_by(PAGE_SIZE).zip(bytes.chunks_mut(PAGE_SIZE)) {
            // A block that cannot be read stays zero, and the pages in it then fail their digests.
            let _ = file.read_exact_at(block, offset);
        }
    }
    Ok(bytes)
}

/// The frame that follows the label at `offset`, if it is whole and is what `label` says.
fn frame_at(bytes: &[u8], offset: usize, label: Label) -> Option<&[u8]> {
    let stored = bytes.get(offset + Label::BYTES..)?.get(..label.length.into())?;
    (label.encoding == Encoding::Plain || stored.starts_with(&ZSTD_MAGIC) && label.decode(stored).is_some())
        .then_some(stored)
}

fn by_index<'a>(index: &[Label], bytes: &'a [u8]) -> Vec<(Label, &'a [u8])> {
    let mut frames = Vec::new();
    let mut offset = 0;
    for &label in index {
        frames.extend(frame_at(bytes, offset, label).map(|stored| (label, stored)));
        offset += Label::BYTES + usize::from(label.length);
    }
    frames
}

/// Goes from label to label. After damage it looks for the next compressed frame, which its checksum proves.
fn by_labels(bytes: &[u8]) -> Vec<(Label, &[u8])> {
    let mut frames = Vec::new();
    let mut numbers = BTreeSet::new();
    let mut offset = 0;
    let mut on_track = true;
    while let Some(&label) = bytes.get(offset..).and_then(<[u8]>::first_chunk) {
        let label = Label::parse(label)
            .filter(|label| (on_track || label.encoding != Encoding::Plain) && !numbers.contains(&label.frame));
        let found = label.and_then(|label| Some((label, frame_at(bytes, offset, label)?)));
        on_track = found.is_some();
        offset += found.map_or(1, |(_, stored)| Label::BYTES + stored.len());
        numbers.extend(found.map(|(label, _)| label.frame));
        frames.extend(found);
    }
    frames
}
