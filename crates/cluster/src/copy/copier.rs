//! Sends what a destination lacks of a run.
//!
//! The order leaves a usable run after every file: the header, what the guest boots from, the description, and then
//! each checkpoint after its packs. Logs and results come last.

use super::transfer::{Copied, Transfer};
use crate::error::ClusterError;
use crate::fetch::{CHUNK_BYTES, ChunkCodec, chunks_to_read, encode_chunk_index, read_chunk_index};
use crate::layout;
use crate::source::Source;
use crate::storage::{Directory, Listing, Location, ObjectStore};
use crate::threads::{in_parallel, lock};
use simuboost_store::{CheckpointId, Hold, PruneBarrier, Store};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// How many checkpoints have their packs sent together.
const BATCH: usize = 8;
/// A prune of the source can replace a pack between its listing and its reading. The copy then lists the packs again.
const PASSES: u32 = 5;

/// How a directory gets a base image that is part of the run. Other images, and all in a bucket, are always chunks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ImageForm {
    Files,
    /// Nodes read an image only as chunks.
    FilesAndChunks,
}

struct PackFile {
    number: u32,
    name: String,
    bytes: u64,
}

impl PackFile {
    fn all_in(listing: &Listing) -> impl Iterator<Item = Self> {
        listing.iter().filter_map(|(name, &bytes)| {
            layout::parse_pack(name).map(|(number, _)| Self { number, name: name.clone(), bytes })
        })
    }
}

pub(super) struct Copier {
    source: Source,
    /// The directory on this host with the run's small files.
    local: Box<dyn ObjectStore>,
    destination: Location,
    transfer: Transfer,
    /// Whether the destination is the run's own directory, which lacks only the chunks of the base image.
    in_place: bool,
    /// The files that the destination had at the start.
    found: Listing,
    /// The packs and checkpoints that it has now.
    packs: BTreeMap<u32, PackFile>,
    checkpoints: BTreeSet<CheckpointId>,
    /// Keeps a prune of the source away from what has not been sent, and from nothing else.
    hold: Arc<Hold>,
    /// A prune of the destination would remove pages that the checkpoints still to be sent refer to.
    barrier: Option<PruneBarrier>,
}

impl Copier {
    /// Fails unless the destination is empty or holds the same run. Setting `stop` interrupts the copy.
    pub fn new(source: Source, destination: &Location, hold: Arc<Hold>, stop: Arc<AtomicBool>) -> io::Result<Self> {
        hold.begin(source.run.dir()).map_err(io::Error::other)?;
        let to = destination.access()?.open()?;
        let local: Box<dyn ObjectStore> = Box::new(Directory::new(source.run.dir()));
        if !to.is_empty()? && to.get(layout::HEADER)? != local.get(layout::HEADER)? {
            return Err(ClusterError::Occupied { location: destination.to_string() }.into());
        }
        Ok(Self {
            in_place: source.location.is_same_directory(destination),
            source: Source { run: source.run.without_lease(), ..source },
            local,
            destination: destination.clone(),
            transfer: Transfer::new(to, stop),
            found: Listing::new(),
            packs: BTreeMap::new(),
            checkpoints: BTreeSet::new(),
            hold,
            barrier: None,
        })
    }

    /// Sends all that the first checkpoint needs beside its packs. This is the first step of every copy.
    pub fn send_inputs(&mut self, form: ImageForm) -> io::Result<()> {
        self.source.run.check_boot_files().map_err(io::Error::other)?;
        self.claim_destination()?;
        let inputs = self.source.run.inputs();
        inputs.boot_files.iter().try_for_each(|name| self.send_small_file(layout::inside(name)?))?;
        let mut needs_chunks = true;
        if let Location::Directory(dir) = &self.destination
            && inputs.images.iter().all(|image| image.own)
        {
            // The machines of a group may share an image.
            let distinct: BTreeMap<_, _> = inputs.images.iter().map(|image| (&image.path, &image.range)).collect();
            for (path, range) in distinct {
                self.send_sparse_image(&Directory::new(dir), layout::inside(path)?, range)?;
            }
            needs_chunks = form == ImageForm::FilesAndChunks;
        }
        if needs_chunks && read_chunk_index(&*self.transfer.to).is_err() {
            self.send_chunked_image()?;
        }
        self.send_small_file(layout::DESCRIPTION)
    }

    /// Makes the destination this run's, shuts prunes out of it, and only then looks at what it has.
    fn claim_destination(&mut self) -> io::Result<()> {
        self.transfer.to.remove_unfinished()?;
        if self.transfer.to.get(layout::HEADER)?.is_none() {
            self.send_small_file(layout::HEADER)?;
        }
        if let Location::Directory(dir) = &self.destination
            && !self.in_place
        {
            self.barrier = Some(PruneBarrier::raise(dir).map_err(io::Error::other)?);
        }
        self.found = self.transfer.to.list("")?;
        self.packs = PackFile::all_in(&self.found).map(|pack| (pack.number, pack)).collect();
        self.checkpoints = self.found.keys().filter_map(|name| layout::parse_manifest(name)).collect();
        Ok(())
    }

    /// Sends the checkpoints that are still missing, the logs and the finished simulations.
    pub fn send_rest(&mut self) -> io::Result<Copied> {
        self.send_checkpoints(&|_| {})?;
        if !self.in_place {
            let from = &*self.source.store;
            let homes = self.source.run.inputs().homes;
            for name in homes.iter().flat_map(|home| layout::LOGS.map(|log| layout::at_home(home, log))) {
                let has_grown = |log: &Vec<u8>| self.found.get(&name).is_none_or(|&bytes| bytes < log.len() as u64);
                if let Some(log) = from.get(&name)?.filter(has_grown) {
                    self.transfer.put(&name, &log)?;
                }
            }
            super::results::copy(from, &homes, &self.transfer)?;
        }
        Ok(Copied { checkpoints: self.checkpoints.len() as u64, ..*lock(&self.transfer.copied) })
    }

    fn send_small_file(&self, name: &str) -> io::Result<()> {
        let content = self.local.get(name)?.ok_or_else(|| io::Error::other(format!("the run lacks {name}")))?;
        if self.found.get(name) == Some(&(content.len() as u64)) { Ok(()) } else { self.transfer.put(name, &content) }
    }

    /// Gives `take` each chunk in this part of the base image that is not all zeros.
    fn each_chunk(&self, part: &Range<u64>, take: impl Fn(u32, &[u8]) -> io::Result<()> + Sync) -> io::Result<()> {
        let image = self.source.run.base().map_err(io::Error::other)?;
        let mut chunks = chunks_to_read(&self.source.run, &*self.source.store)?;
        chunks.retain(|&number| part.contains(&(u64::from(number) * CHUNK_BYTES)));
        in_parallel(&chunks, |&number| {
            let content = ChunkCodec::content(&*image, number)?;
            if is_zero(&content) { Ok(()) } else { take(number, &content) }
        })
    }

    fn send_sparse_image(&self, dir: &Directory, name: &str, part: &Range<u64>) -> io::Result<()> {
        const BLOCK_BYTES: usize = 1 << 16;
        if self.found.contains_key(name) {
            return Ok(());
        }
        let written = AtomicU64::new(0);
        let fill = |file: &std::fs::File| {
            self.each_chunk(part, |number, content| {
                let offsets = (u64::from(number) * CHUNK_BYTES - part.start..).step_by(BLOCK_BYTES);
                for (offset, block) in offsets.zip(content.chunks(BLOCK_BYTES)).filter(|(_, block)| !is_zero(block)) {
                    file.write_all_at(block, offset)?;
                    written.fetch_add(block.len() as u64, Relaxed);
                }
                Ok(())
            })?;
            file.set_len(part.end - part.start)
        };
        self.transfer.count(|| dir.write_with(name, fill).map(|()| written.load(Relaxed)))
    }

    fn send_chunked_image(&self) -> io::Result<()> {
        let codec = ChunkCodec::of_run(self.source.run.dir())?;
        let occupied = Mutex::new(BTreeSet::new());
        self.each_chunk(&(0..u64::MAX), |number, content| {
            lock(&occupied).insert(number);
            let name = layout::chunk(number);
            if self.found.contains_key(&name) {
                return Ok(());
            }
            self.transfer.put(&name, &codec.pack(number, content)?)
        })?;
        self.transfer.put(layout::IMAGE_INDEX, &encode_chunk_index(&lock(&occupied))?)
    }

    /// A cheap way to learn whether [`Copier::send_checkpoints`] has anything to do.
    pub fn source_has(&self, id: CheckpointId) -> bool {
        self.source.run.dir().join(layout::manifest(id)).exists()
    }

    /// Sends the checkpoints that there are now, and calls `arrived` for each once the destination has it.
    pub fn send_checkpoints(&mut self, arrived: &dyn Fn(CheckpointId)) -> io::Result<()> {
        for _ in 1..PASSES {
            match self.pass(arrived) {
                Err(error) if error.kind() == ErrorKind::NotFound => tracing::debug!(%error, "listing the run again"),
                passed => return passed,
            }
        }
        self.pass(arrived)
    }

    fn pass(&mut self, arrived: &dyn Fn(CheckpointId)) -> io::Result<()> {
        let store = Store::open(self.source.run.dir(), None).map_err(io::Error::other)?;
        let ids = store.checkpoints().map_err(io::Error::other)?;
        if self.in_place {
            self.checkpoints.extend(&ids);
            if let Some(&newest) = ids.last() {
                self.hold.advance(newest);
                arrived(newest);
            }
            return Ok(());
        }
        let mut packs = self.packs_to_send(&ids)?;
        let (known, new) = ids.split_at(ids.iter().take_while(|id| self.checkpoints.contains(id)).count());
        // The first batch is the last checkpoint that the destination has, in case it lacks some of the packs.
        let last_known = &known[known.len().saturating_sub(1)..];
        for batch in std::iter::once(last_known).chain(new.chunks(BATCH)) {
            let mut count = 0;
            for &id in batch {
                let manifest = store.manifest(id).map_err(|error| io::Error::new(ErrorKind::NotFound, error))?;
                let is_needed = |pack: &PackFile| manifest.last_pack().is_none_or(|last| pack.number <= last);
                count = count.max(packs.partition_point(is_needed));
            }
            self.send_packs(packs.drain(..count).collect())?;
            for &id in batch {
                if !self.checkpoints.contains(&id) {
                    let name = layout::manifest(id);
                    self.transfer.put(&name, &self.local.read(&name, 0..u64::MAX)?)?;
                    self.checkpoints.insert(id);
                    tracing::debug!(checkpoint = %id, destination = %self.destination, "sent a checkpoint");
                }
                self.hold.advance(id);
                arrived(id);
            }
        }
        self.send_removal_marks()
    }

    /// The packs that the destination lacks, or of which it has a version that will not do, in ascending order.
    ///
    /// A prune empties the records of a pack that no checkpoint needs any more, so the two sides may have different
    /// versions. The source's serves if it has all the destination's checkpoints, and otherwise the fuller one.
    fn packs_to_send(&self, ids: &[CheckpointId]) -> io::Result<Vec<PackFile>> {
        let source_has_all = self.checkpoints.iter().all(|id| ids.binary_search(id).is_ok());
        let listing = self.source.store.list(layout::PACKS)?;
        let is_wanted = |ours: &PackFile| {
            self.packs.get(&ours.number).is_none_or(|theirs| {
                listing.get(&theirs.name) != Some(&theirs.bytes) && (source_has_all || ours.bytes > theirs.bytes)
            })
        };
        let wanted = PackFile::all_in(&listing).filter(is_wanted).map(|pack| (pack.number, pack));
        Ok(BTreeMap::from_iter(wanted).into_values().collect())
    }

    fn send_packs(&mut self, packs: Vec<PackFile>) -> io::Result<()> {
        in_parallel(&packs, |pack| self.transfer.send(&*self.source.store, &pack.name, pack.bytes, &pack.name))?;
        for pack in packs {
            if let Some(old) = self.packs.get(&pack.number).filter(|old| old.name != pack.name) {
                self.transfer.to.remove(&old.name)?;
            }
            self.packs.insert(pack.number, pack);
        }
        Ok(())
    }

    /// Without the source's marks of removed checkpoints, `verify` would take their absence for damage.
    fn send_removal_marks(&mut self) -> io::Result<()> {
        for name in self.source.store.list(layout::CHECKPOINTS)?.into_keys() {
            let Some(mut removed) = layout::parse_removal_mark(&name) else { continue };
            if removed.any(|id| !self.checkpoints.contains(&id)) && !self.found.contains_key(&name) {
                self.transfer.put(&name, &[])?;
                self.found.insert(name, 0);
            }
        }
        Ok(())
    }
}

/// Folding a page at a time lets the compiler use vector instructions.
fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|page| page.iter().fold(0, |all, byte| all | byte) == 0)
}
