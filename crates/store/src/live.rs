//! Finds the records that checkpoints need: those that their maps name, and the parents of those.

use std::collections::{HashMap, hash_map};
use std::os::unix::fs::MetadataExt;

use crate::entry::{Entry, FrameId, Location, PackNumber, Place};
use crate::map::PageMap;
use crate::pack::{Encoding, Label, TRAILER_BYTES};
use crate::pages::Pages;
use crate::record::Record;
use crate::{Manifest, Plane, Result, frame};

/// A pack is worth rewriting if that frees a block of the filesystem, and one in this many of its bytes.
const LEAST_WASTE_SHARE: u64 = 16;
const LEAST_WASTE_BYTES: u64 = 4096;

/// A set of records: for each frame, a bit for each slot.
#[derive(Default)]
pub(crate) struct Records(HashMap<FrameId, Vec<u8>>);

impl Records {
    /// Tells whether the record is new.
    fn insert(&mut self, id: FrameId, slot: u16) -> bool {
        let bits = self.0.entry(id).or_default();
        let byte = usize::from(slot / 8);
        let bit = 1 << (slot % 8);
        bits.resize(bits.len().max(byte + 1), 0);
        let new = bits[byte] & bit == 0;
        bits[byte] |= bit;
        new
    }

    pub fn contains(&self, id: FrameId, slot: u16) -> bool {
        self.0.get(&id).and_then(|bits| bits.get(usize::from(slot / 8))).is_some_and(|byte| byte >> (slot % 8) & 1 != 0)
    }

    /// Whether a writer may still refer to `location`.
    pub fn spares(&self, location: Location) -> bool {
        match location.place() {
            Place::Record(id, slot) => self.contains(id, slot),
            Place::Zero | Place::Base(_) => true,
        }
    }

    /// For each frame: the location of its first slot, the number of bytes in its bits, and those.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (&id, bits) in &self.0 {
            bytes.extend(Location::from(Place::Record(id, 0)).0.to_le_bytes());
            bytes.push(u8::try_from(bits.len()).expect("slots are bounded"));
            bytes.extend(bits);
        }
        bytes
    }

    pub fn from_bytes(mut bytes: &[u8]) -> Option<Records> {
        let mut records = Records::default();
        while let Some((&[location @ .., length], rest)) = bytes.split_first_chunk::<9>() {
            let Place::Record(id, _) = Location(u64::from_le_bytes(location)).place() else { return None };
            let bits;
            (bits, bytes) = rest.split_at_checked(length.into())?;
            records.0.insert(id, bits.to_vec());
        }
        Some(records)
    }

    /// How many of a frame's records it holds.
    pub fn count(&self, id: FrameId) -> usize {
        self.0.get(&id).into_iter().flatten().map(|byte| byte.count_ones() as usize).sum()
    }
}

/// How much of a pack is needed.
pub(crate) struct PackUse {
    labels: HashMap<u16, Label>,
    bytes: u64,
    /// An estimate, since records are compressed together.
    live_bytes: u64,
    /// Whether another run links to the file, so that rewriting it would take space instead of freeing it.
    shared: bool,
}

impl PackUse {
    fn new(pages: &Pages, number: PackNumber) -> Result<PackUse> {
        let pack = pages.pack(number)?;
        Ok(PackUse {
            labels: pack.labels().into_iter().map(|label| (label.frame, label)).collect(),
            bytes: pack.length,
            live_bytes: TRAILER_BYTES as u64,
            shared: pack.path.metadata().is_ok_and(|metadata| metadata.nlink() > 1),
        })
    }

    pub fn is_wasteful(&self) -> bool {
        let waste = self.bytes.saturating_sub(self.live_bytes);
        !self.shared && waste >= LEAST_WASTE_BYTES.max(self.bytes / LEAST_WASTE_SHARE)
    }

    fn bytes_after_sweep(&self) -> u64 {
        if self.is_wasteful() { self.live_bytes } else { self.bytes }
    }
}

/// Collects what one checkpoint after another needs. It reads maps and deltas, but no whole page of the guest.
pub(crate) struct Marker<'a> {
    pages: &'a Pages,
    pub records: Records,
    pub packs: HashMap<PackNumber, PackUse>,
    /// About what the packs would take if nothing else were needed.
    pub bytes: u64,
    /// The roots that were marked last. The next maps are walked only where they differ.
    roots: [Entry; 3],
    /// Deltas whose parents have not been marked yet.
    pending: Vec<Location>,
}

impl<'a> Marker<'a> {
    pub fn new(pages: &'a Pages) -> Self {
        let (records, packs, roots, pending) = Default::default();
        Marker { pages, records, packs, bytes: 0, roots, pending }
    }

    pub fn mark_checkpoint(&mut self, manifest: &Manifest) -> Result<()> {
        for attachment in manifest.attachments.values() {
            self.mark_map(attachment.map(), Entry::INITIAL)?;
        }
        self.mark_planes(manifest)
    }

    /// Leaves out the attachments.
    pub fn mark_planes(&mut self, manifest: &Manifest) -> Result<()> {
        for plane in Plane::ALL {
            self.mark_map(manifest.map(&self.pages.header.layout, plane), self.roots[plane as usize])?;
        }
        self.roots = manifest.roots;
        while !self.pending.is_empty() {
            // In storage order, each frame is read once for each generation of parents.
            let mut deltas = std::mem::take(&mut self.pending);
            deltas.sort_unstable();
            deltas.into_iter().try_for_each(|delta| self.mark_parents(delta))?;
        }
        Ok(())
    }

    fn mark_map(&mut self, map: PageMap, marked: Entry) -> Result<()> {
        map.walk(marked, self.pages, &mut |_, entry| self.mark(entry?.location))
    }

    fn mark(&mut self, location: Location) -> Result<()> {
        let Place::Record(id, slot) = location.place() else { return Ok(()) };
        if usize::from(slot) >= frame::MAX_RECORDS {
            return Err(self.pages.blame(location, "is missing"));
        }
        if self.records.insert(id, slot) {
            let label = self.label(id, location)?;
            if label.encoding == Encoding::Deltas {
                self.pending.push(location);
            } else {
                self.count(id.pack, label, 1, label.pages.into());
            }
        }
        Ok(())
    }

    fn mark_parents(&mut self, location: Location) -> Result<()> {
        let Place::Record(id, slot) = location.place() else { return Ok(()) };
        let label = self.label(id, location)?;
        let frame = self.pages.frame(id)?;
        let bytes = frame.record(slot).unwrap_or_default();
        let record = Record::parse(bytes).ok_or_else(|| self.pages.blame(location, "is malformed"))?;
        self.count(id.pack, label, bytes.len(), frame.record_bytes());
        match record {
            Record::Whole(_) => Ok(()),
            Record::Delta(delta) => delta.parents().try_for_each(|parent| self.mark(parent.location)),
        }
    }

    fn label(&mut self, id: FrameId, location: Location) -> Result<Label> {
        let pack = match self.packs.entry(id.pack) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => {
                let pack = new.insert(PackUse::new(self.pages, id.pack)?);
                self.bytes += pack.bytes_after_sweep();
                pack
            }
        };
        pack.labels.get(&id.frame).copied().ok_or_else(|| self.pages.blame(location, "is missing"))
    }

    /// Adds `part` of the `whole` of a frame to what is live.
    fn count(&mut self, pack: PackNumber, label: Label, part: usize, whole: usize) {
        let pack = self.packs.get_mut(&pack).expect("its label was looked up");
        self.bytes -= pack.bytes_after_sweep();
        pack.live_bytes += ((usize::from(label.length) + 2 * Label::BYTES) * part).div_ceil(whole) as u64;
        self.bytes += pack.bytes_after_sweep();
    }
}
