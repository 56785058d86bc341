//! What the producer can give to a node: this run's files and the plugins, and nothing else.

use super::json;
use crate::central::{Access, Directory, Shelf, chunks_to_read, layout};
use crate::protocol::{MAX_READ, Request, SmallFile};
use crate::supply::{BlobId, Catalog, Chunks, Item};
use crate::{cannot, in_memory, lock};
use lru::LruCache;
use simuboost_engine::{Plugin, Run};
use simuboost_store::{BaseImage, CheckpointId, Store};
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex};

const CATALOG_PAGE: usize = 4096;
/// Their numbers fit in one reply.
const MAX_LISTED_CHUNKS: usize = 300_000;
const PACKED_CHUNKS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub(crate) struct Stock {
    run: Run,
    index: Store,
    local: Directory,
    /// Where the packs are.
    shelf: Arc<dyn Shelf>,
    pub catalog: Mutex<Catalog>,
    /// The catalog has the packs of this checkpoint and all before it.
    covered: Mutex<Option<u32>>,
    /// The first items of the catalog, compressed: a run keeps its kernel unpacked.
    boot_files: Vec<Vec<u8>>,
    image: Arc<dyn BaseImage>,
    chunks: Chunks,
    packed: Mutex<LruCache<u32, Arc<Vec<u8>>>>,
    /// Read once, so that all nodes get the same even if the user rebuilds one.
    plugins: Vec<Vec<u8>>,
}

fn slice(bytes: &[u8], range: Range<u64>) -> &[u8] {
    let clip = |offset: u64| in_memory(offset.min(bytes.len() as u64));
    &bytes[clip(range.start)..clip(range.end)]
}

impl Stock {
    /// The packs are on a `shelf`, or else in the run. Nodes that read that themselves find the kernel and initrd
    /// there as they are.
    pub fn new(run: &Run, shelf: Option<&Access>, nodes_read_shelf: bool, plugins: &[Plugin]) -> io::Result<Self> {
        let shelf = shelf.map_or_else(|| Ok(Arc::new(Directory::new(run.dir())) as _), Access::open)?;
        let (mut catalog, mut boot_files) = (Catalog::default(), Vec::new());
        for name in &run.inputs().boot_files {
            let name = layout::inside(name)?.to_owned();
            let file = File::open(run.dir().join(&name)).map_err(cannot(format_args!("read the run's {name}")))?;
            let mut bytes = file.metadata()?.len();
            if !nodes_read_shelf {
                let packed = zstd::encode_all(file, 3)?;
                bytes = packed.len() as u64;
                boot_files.push(packed);
            }
            catalog.push(Item { name, bytes });
        }
        let read =
            |Plugin { library, .. }: &Plugin| std::fs::read(library).map_err(cannot(format_args!("read {library:?}")));
        Ok(Self {
            run: run.clone(),
            index: Store::open(run.dir(), None).map_err(io::Error::other)?,
            local: Directory::new(run.dir()),
            shelf,
            catalog: Mutex::new(catalog),
            covered: Mutex::default(),
            boot_files,
            image: run.base().map_err(io::Error::other)?,
            chunks: Chunks::of_run(run.dir())?,
            packed: Mutex::new(LruCache::new(PACKED_CHUNKS)),
            plugins: plugins.iter().map(read).collect::<io::Result<_>>()?,
        })
    }

    /// Brings the catalog up to this checkpoint. If the shelf is being filled, `uploaded` is its newest.
    pub fn cover(&self, checkpoint: u32, uploaded: Option<u32>) -> io::Result<()> {
        let mut covered = lock(&self.covered);
        if *covered < Some(checkpoint) {
            let newest = uploaded.or_else(|| Some(self.index.checkpoints().ok()?.last()?.0));
            let packs = self.shelf.list(layout::PACKS)?;
            lock(&self.catalog).update(&packs);
            *covered = newest;
        }
        Ok(())
    }

    /// A prune may have replaced packs.
    pub fn doubt(&self) {
        let _the_node_reports_what_it_cannot_read =
            self.shelf.list(layout::PACKS).map(|packs| lock(&self.catalog).update(&packs));
    }

    /// `None` if the run has no such checkpoint, and an inner `None` if that wrote no pack.
    pub fn last_pack(&self, checkpoint: u32) -> Option<Option<u32>> {
        self.index.manifest(CheckpointId(checkpoint)).ok().map(|manifest| manifest.last_pack())
    }

    /// The chunks of the base image that may hold data.
    pub fn chunks(&self) -> io::Result<Vec<u32>> {
        chunks_to_read(&self.run, &*self.shelf)
    }

    pub fn chunk(&self, number: u32) -> io::Result<Arc<Vec<u8>>> {
        if let Some(packed) = lock(&self.packed).get(&number) {
            return Ok(Arc::clone(packed));
        }
        let packed = Arc::new(self.chunks.pack(number, &Chunks::content(&*self.image, number)?)?);
        lock(&self.packed).put(number, Arc::clone(&packed));
        Ok(packed)
    }

    /// For the requests that only read.
    pub fn answer(&self, request: Request) -> io::Result<Vec<u8>> {
        match request {
            Request::File { file, offset } => self.small_file(file, offset),
            Request::Catalog { from } => {
                json(Vec::from_iter(lock(&self.catalog).items.iter().skip(from).take(CATALOG_PAGE)))
            }
            Request::Read { blob, ranges } => self.read(blob, &ranges),
            Request::Chunks => json(Some(self.chunks()?).filter(|chunks| chunks.len() <= MAX_LISTED_CHUNKS)),
            _ => Err(io::Error::other("that request is for another kind of job")),
        }
    }

    fn small_file(&self, file: SmallFile, offset: u64) -> io::Result<Vec<u8>> {
        let range = offset..offset.saturating_add(MAX_READ);
        match file {
            SmallFile::Description => self.local.read(layout::DESCRIPTION, range),
            SmallFile::Header => self.local.read(layout::HEADER, range),
            SmallFile::Manifest(id) => self.local.read(&layout::manifest(id), range),
            SmallFile::Plugin(index) => {
                let plugin = self.plugins.get(index).ok_or_else(|| io::Error::other("there is no such plugin"))?;
                Ok(slice(plugin, range).to_vec())
            }
        }
    }

    /// These ranges end to end, as far as the blob goes.
    pub fn read(&self, blob: BlobId, ranges: &[Range<u64>]) -> io::Result<Vec<u8>> {
        let bytes = ranges.iter().try_fold(0u64, |sum, range| sum.checked_add(range.end.checked_sub(range.start)?));
        if bytes.is_none_or(|bytes| bytes > MAX_READ) {
            return Err(io::Error::other(format!("a request may ask for {MAX_READ} bytes at most")));
        }
        let chunk = blob.chunk().map(|number| self.chunk(number)).transpose()?;
        if let Some(packed) = chunk.as_deref().or(self.boot_files.get(blob.0 as usize)) {
            return Ok(ranges.iter().map(|range| slice(packed, range.clone())).collect::<Vec<_>>().concat());
        }
        let (blob, _) = lock(&self.catalog).get(blob).ok_or_else(|| io::Error::other("there is no such file"))?;
        self.shelf.read_ranges(&blob.name, ranges)
    }
}
