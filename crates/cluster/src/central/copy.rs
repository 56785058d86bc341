//! Sends what a destination lacks of a run, in an order that leaves a usable run after every file: the header, what
//! the guest boots from, the description, and then each checkpoint after its packs.

use super::shelf::Listing;
use super::source::index_hash;
use super::{Directory, Location, Shelf, Source, chunks_to_read, layout, occupied_chunks};
use crate::lock;
use crate::supply::{CHUNK_BYTES, Chunks};
use serde::Serialize;
use simuboost_store::{CheckpointId, Lease, Store};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const THREADS: usize = 4;
/// Checkpoints whose packs are sent together.
const BATCH: usize = 8;
/// A prune of the source can replace a pack between its listing and its reading.
const PASSES: u32 = 5;

/// What a copy did.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Copied {
    /// Files that were sent.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The checkpoints that the destination has now.
    pub checkpoints: u64,
}

/// Writes to a destination, and counts.
pub(super) struct Transfer {
    pub to: Arc<dyn Shelf>,
    stop: Arc<AtomicBool>,
    copied: Mutex<Copied>,
}

impl Transfer {
    pub fn new(to: Arc<dyn Shelf>, stop: Arc<AtomicBool>) -> Self {
        Self { to, stop, copied: Mutex::default() }
    }

    fn counted(&self, bytes: u64, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if self.stop.load(Relaxed) {
            return Err(io::Error::other("interrupted"));
        }
        write()?;
        let mut copied = lock(&self.copied);
        (copied.files, copied.bytes) = (copied.files + 1, copied.bytes + bytes);
        Ok(())
    }

    pub fn put(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.counted(content.len() as u64, || self.to.write(name, &mut { content }))
    }

    /// A pack arrives only if it matches the hash in its name.
    pub fn send(&self, from: &dyn Shelf, name: &str, bytes: u64, new_name: &str) -> io::Result<()> {
        let hash = layout::parse_pack(name).map(|(_, hash)| hash);
        self.counted(bytes, || self.to.write(new_name, &mut from.stream(name, bytes, hash)))
    }
}

pub(super) struct Copier {
    source: Source,
    /// The run's small files.
    local: Arc<dyn Shelf>,
    location: Location,
    transfer: Transfer,
    /// The destination is the run's own directory, which lacks only the chunks of the base image.
    in_place: bool,
    /// What the destination had at the start.
    held: Listing,
    packs: BTreeMap<u32, (String, u64)>,
    checkpoints: BTreeSet<u32>,
    /// Keeps a prune from what has not been sent, and from nothing else.
    lease: Option<Lease>,
}

impl Copier {
    /// Fails unless the destination is empty or holds the same run.
    pub fn new(source: Source, to: &Location, stop: Arc<AtomicBool>) -> io::Result<Self> {
        let (shelf, local): (_, Arc<dyn Shelf>) = (to.access()?.open()?, Arc::new(Directory::new(source.run.dir())));
        if !shelf.is_empty()? && shelf.get(layout::HEADER)? != local.get(layout::HEADER)? {
            return Err(occupied(to));
        }
        let held = shelf.list("")?;
        let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let in_place = matches!((&source.location, to), (Location::Directory(from), Location::Directory(to))
            if identity(from) == identity(to));
        let pack = |(name, bytes): (&String, &u64)| Some((layout::parse_pack(name)?.0, (name.clone(), *bytes)));
        let packs = held.iter().filter_map(pack).collect();
        let checkpoints = held.keys().filter_map(|name| layout::parse_manifest(name)).collect();
        let transfer = Transfer::new(shelf, stop);
        let lease =
            Store::open(source.run.dir(), None).and_then(|store| store.lease_all()).map_err(io::Error::other)?;
        let source = Source { run: source.run.without_lease(), ..source };
        Ok(Self { source, local, location: to.clone(), transfer, in_place, held, packs, checkpoints, lease })
    }

    pub fn everything(&mut self) -> io::Result<Copied> {
        self.inputs(false)?;
        self.rest()
    }

    /// All that follows [`Copier::inputs`].
    pub fn rest(&mut self) -> io::Result<Copied> {
        self.checkpoints(&|_| {})?;
        if !self.in_place {
            let (from, homes) = (&*self.source.shelf, self.source.run.inputs().homes);
            for name in
                &Vec::from_iter(homes.iter().flat_map(|home| layout::LOGS.map(|log| layout::at_home(home, log))))
            {
                let log = from.get(name)?.filter(|log| self.held.get(name).is_none_or(|&held| held < log.len() as u64));
                log.map_or(Ok(()), |log| self.transfer.put(name, &log))?;
            }
            super::results::copy(from, &homes, &self.transfer)?;
        }
        Ok(Copied { checkpoints: self.checkpoints.len() as u64, ..*lock(&self.transfer.copied) })
    }

    /// All but the checkpoints. Nodes read the base image only as chunks, so `for_nodes` a directory gets those too.
    pub fn inputs(&mut self, for_nodes: bool) -> io::Result<()> {
        let (run, inputs) = (&self.source.run, self.source.run.inputs());
        run.check_boot_files().map_err(io::Error::other)?;
        self.small_file(layout::HEADER)?;
        inputs.boot_files.iter().try_for_each(|name| self.small_file(layout::inside(name)?))?;
        let all_own = inputs.images.iter().all(|image| image.own);
        let as_files = if let (Location::Directory(dir), true) = (&self.location, all_own) { Some(dir) } else { None };
        let distinct: BTreeMap<_, _> = inputs.images.iter().map(|image| (&image.path, &image.range)).collect();
        for (dir, (path, range)) in distinct.into_iter().filter_map(|image| as_files.zip(Some(image))) {
            let name = layout::inside(path)?;
            if !self.held.contains_key(name) {
                self.sparse_image(&Directory::new(dir), name, range)?;
            }
        }
        if (as_files.is_none() || for_nodes) && occupied_chunks(&*self.transfer.to).is_err() {
            self.chunked_image()?;
        }
        self.small_file(layout::DESCRIPTION)
    }

    fn small_file(&self, name: &str) -> io::Result<()> {
        let content = self.local.get(name)?.ok_or_else(|| io::Error::other(format!("the run lacks {name}")))?;
        if self.held.get(name) == Some(&(content.len() as u64)) { Ok(()) } else { self.transfer.put(name, &content) }
    }

    /// Gives `take` each chunk in this part of the base image that is not all zeros.
    fn each_chunk(&self, part: &Range<u64>, take: impl Fn(u32, &[u8]) -> io::Result<()> + Sync) -> io::Result<()> {
        let image = self.source.run.base().map_err(io::Error::other)?;
        let mut chunks = chunks_to_read(&self.source.run, &*self.source.shelf)?;
        chunks.retain(|&number| part.contains(&(u64::from(number) * CHUNK_BYTES)));
        in_parallel(&chunks, |&number| {
            let content = Chunks::content(&*image, number)?;
            if is_zero(&content) { Ok(()) } else { take(number, &content) }
        })
    }

    fn sparse_image(&self, dir: &Directory, name: &str, part: &Range<u64>) -> io::Result<()> {
        const BLOCK_BYTES: usize = 1 << 16;
        let written = AtomicUsize::new(0);
        dir.write_with(name, |file| {
            self.each_chunk(part, |number, content| {
                let blocks = (u64::from(number) * CHUNK_BYTES - part.start..)
                    .step_by(BLOCK_BYTES)
                    .zip(content.chunks(BLOCK_BYTES));
                blocks.filter(|(_, block)| !is_zero(block)).try_for_each(|(offset, block)| {
                    written.fetch_add(block.len(), Relaxed);
                    file.write_all_at(block, offset)
                })
            })?;
            file.set_len(part.end - part.start)
        })?;
        self.transfer.counted(written.into_inner() as u64, || Ok(()))
    }

    fn chunked_image(&self) -> io::Result<()> {
        let (chunks, occupied) = (Chunks::of_run(self.source.run.dir())?, Mutex::new(BTreeSet::new()));
        self.each_chunk(&(0..u64::MAX), |number, content| {
            lock(&occupied).insert(number);
            let name = layout::chunk(number);
            if self.held.contains_key(&name) {
                Ok(())
            } else {
                self.transfer.put(&name, &chunks.pack(number, content)?)
            }
        })?;
        let occupied = &*lock(&occupied);
        self.transfer.put(layout::IMAGE_INDEX, &serde_json::to_vec(&(index_hash(occupied), occupied))?)
    }

    /// Far cheaper than a pass.
    pub fn source_has(&self, id: u32) -> bool {
        self.source.run.dir().join(layout::manifest(id)).exists()
    }

    /// Sends the checkpoints that there are now, and tells `arrived` of each as the destination has it and all before.
    pub fn checkpoints(&mut self, arrived: &dyn Fn(u32)) -> io::Result<()> {
        for _ in 1..PASSES {
            match self.pass(arrived) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                passed => return passed,
            }
        }
        self.pass(arrived)
    }

    fn pass(&mut self, arrived: &dyn Fn(u32)) -> io::Result<()> {
        let store = Store::open(self.source.run.dir(), None).map_err(io::Error::other)?;
        let ids: Vec<_> = store.checkpoints().map_err(io::Error::other)?.iter().map(|id| id.0).collect();
        if self.in_place {
            self.checkpoints.extend(&ids);
            ids.last().inspect(|&&last| arrived(last));
            self.lease = None;
            return Ok(());
        }
        let mut packs = self.packs_to_send(&ids)?;
        let known = ids.iter().take_while(|id| self.checkpoints.contains(id)).count();
        let (known, new) = ids.split_at(known);
        let manifest =
            |id| store.manifest(CheckpointId(id)).map_err(|error| io::Error::new(ErrorKind::NotFound, error));
        for batch in [&known[known.len().saturating_sub(1)..]].into_iter().chain(new.chunks(BATCH)) {
            let last_packs = batch.iter().map(|&id| Ok(manifest(id)?.last_pack().unwrap_or(u32::MAX)));
            let Some(last) = last_packs.collect::<io::Result<Vec<_>>>()?.into_iter().max() else { continue };
            self.send_packs(packs.drain(..packs.partition_point(|(number, ..)| *number <= last)).collect())?;
            for &id in batch {
                if !self.checkpoints.contains(&id) {
                    let name = layout::manifest(id);
                    self.transfer.put(&name, &self.local.read(&name, 0..u64::MAX)?)?;
                    self.checkpoints.insert(id);
                }
                self.lease = store.lease(CheckpointId(id)).ok().or(self.lease.take());
                arrived(id);
            }
        }
        self.explain_gaps()
    }

    /// A prune empties the records of a pack that no checkpoint needs any more, so the two sides may have different
    /// versions. The source's serves if it has all the destination's checkpoints, and otherwise the fuller one.
    fn packs_to_send(&self, ids: &[u32]) -> io::Result<Vec<(u32, String, u64)>> {
        let covers = self.checkpoints.iter().all(|id| ids.binary_search(id).is_ok());
        let (listing, mut packs) = (self.source.shelf.list(layout::PACKS)?, BTreeMap::new());
        for (name, &bytes) in &listing {
            let Some((number, _)) = layout::parse_pack(name) else { continue };
            let wanted = self.packs.get(&number).is_none_or(|(held, held_bytes)| {
                listing.get(held) != Some(held_bytes) && (covers || bytes > *held_bytes)
            });
            if wanted {
                packs.insert(number, (number, name.clone(), bytes));
            }
        }
        Ok(packs.into_values().collect())
    }

    fn send_packs(&mut self, packs: Vec<(u32, String, u64)>) -> io::Result<()> {
        in_parallel(&packs, |(_, name, bytes)| self.transfer.send(&*self.source.shelf, name, *bytes, name))?;
        for (number, name, bytes) in packs {
            let replaced = self.packs.insert(number, (name.clone(), bytes)).filter(|(old, _)| *old != name);
            replaced.map_or(Ok(()), |(old, _)| self.transfer.to.remove(&old))?;
        }
        Ok(())
    }

    /// Without the source's marks of removed checkpoints, `verify` would take their absence for damage.
    fn explain_gaps(&mut self) -> io::Result<()> {
        for name in self.source.shelf.list(layout::CHECKPOINTS)?.into_keys() {
            let lacked = layout::parse_gone(&name).is_some_and(|mut ids| ids.any(|id| !self.checkpoints.contains(&id)));
            if lacked && !self.held.contains_key(&name) {
                self.transfer.put(&name, &[])?;
                self.held.insert(name, 0);
            }
        }
        Ok(())
    }
}

pub(super) fn occupied(location: &Location) -> io::Error {
    io::Error::other(format!("{location} holds something other than this run, and is never overwritten"))
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|page| page.iter().fold(0, |all, byte| all | byte) == 0)
}

/// Hides the latency of a store. The first error ends it.
pub(super) fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> io::Result<()> + Sync) -> io::Result<()> {
    let next = AtomicUsize::new(0);
    let drain = || {
        let mut taken = std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed)));
        taken.try_for_each(&work).inspect_err(|_| next.store(items.len(), Relaxed))
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..THREADS.min(items.len())).map(|_| scope.spawn(drain)).collect();
        let joined = |other: std::thread::ScopedJoinHandle<'_, _>| {
            other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        drain().and(others.into_iter().try_for_each(joined))
    })
}
