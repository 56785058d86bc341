//! Serves a run's files and the plugins to nodes. No request can name any other file of this host.

use crate::error::cannot;
use crate::fetch::{BlobId, Catalog, ChunkCodec, Item, chunks_to_read};
use crate::protocol::{MAX_READ, Reply, Request, SmallFile, json_reply};
use crate::storage::{Access, Directory, ObjectStore};
use crate::threads::lock;
use crate::{layout, to_usize};
use lru::LruCache;
use simuboost_engine::{Plugin, Run};
use simuboost_store::{BaseImage, CheckpointId, Manifest, Store};
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex};

const CATALOG_PAGE: usize = 4096;
/// The numbers of this many chunks still fit in one reply.
const MAX_LISTED_CHUNKS: usize = 300_000;
const PACKED_CHUNKS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// Where nodes read packs, boot files and the base image.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readers {
    OfThisServer,
    OfTheStore,
}

pub(crate) struct FileServer {
    run: Run,
    index: Store,
    local: Directory,
    /// Where the packs are.
    store: Arc<dyn ObjectStore>,
    pub catalog: Mutex<Catalog>,
    /// The catalog has the packs of this checkpoint and all before it.
    covered: Mutex<Option<CheckpointId>>,
    /// The first items of the catalog. They are compressed here, because a run keeps its kernel unpacked.
    boot_files: Vec<Vec<u8>>,
    image: Arc<dyn BaseImage>,
    codec: ChunkCodec,
    packed: Mutex<LruCache<u32, Arc<Vec<u8>>>>,
    /// The plugins are read once, so that all nodes get the same even if the user rebuilds one.
    plugins: Vec<Vec<u8>>,
}

/// The part of `range` that `bytes` has.
pub(crate) fn slice(bytes: &[u8], range: Range<u64>) -> &[u8] {
    let clip = |offset: u64| to_usize(offset.min(bytes.len() as u64));
    &bytes[clip(range.start)..clip(range.end)]
}

impl FileServer {
    /// The packs are in the `store`, or without one in the run's directory.
    pub fn new(run: &Run, store: Option<&Access>, readers: Readers, plugins: &[Plugin]) -> io::Result<Self> {
        let store = store.map_or_else(|| Ok(Arc::new(Directory::new(run.dir())) as _), Access::open)?;
        let mut catalog = Catalog::default();
        let mut boot_files = Vec::new();
        for name in &run.inputs().boot_files {
            let name = layout::inside(name)?.to_owned();
            let file = File::open(run.dir().join(&name)).map_err(cannot(format_args!("read the run's {name}")))?;
            let mut bytes = file.metadata()?.len();
            if readers == Readers::OfThisServer {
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
            store,
            catalog: Mutex::new(catalog),
            covered: Mutex::default(),
            boot_files,
            image: run.base().map_err(io::Error::other)?,
            codec: ChunkCodec::of_run(run.dir())?,
            packed: Mutex::new(LruCache::new(PACKED_CHUNKS)),
            plugins: plugins.iter().map(read).collect::<io::Result<_>>()?,
        })
    }

    /// Adds the packs up to this checkpoint to the catalog. If the store is being filled, `uploaded` is its newest.
    pub fn extend_catalog(&self, checkpoint: CheckpointId, uploaded: Option<CheckpointId>) -> io::Result<()> {
        let mut covered = lock(&self.covered);
        if *covered < Some(checkpoint) {
            let newest = uploaded.or_else(|| self.index.checkpoints().ok()?.pop());
            let packs = self.store.list(layout::PACKS)?;
            lock(&self.catalog).update(&packs);
            *covered = newest;
        }
        Ok(())
    }

    /// Lists the packs again, because a prune may have replaced some. If that fails, so does the node's next read.
    pub fn refresh_catalog(&self) {
        if let Ok(packs) = self.store.list(layout::PACKS) {
            lock(&self.catalog).update(&packs);
        }
    }

    pub fn manifest(&self, checkpoint: CheckpointId) -> Option<Manifest> {
        self.index.manifest(checkpoint).ok()
    }

    /// The chunks of the base image that may hold data.
    pub fn chunks(&self) -> io::Result<Vec<u32>> {
        chunks_to_read(&self.run, &*self.store)
    }

    pub fn chunk(&self, number: u32) -> io::Result<Arc<Vec<u8>>> {
        if let Some(packed) = lock(&self.packed).get(&number) {
            return Ok(Arc::clone(packed));
        }
        let packed = Arc::new(self.codec.pack(number, &ChunkCodec::content(&*self.image, number)?)?);
        lock(&self.packed).put(number, Arc::clone(&packed));
        Ok(packed)
    }

    /// Answers the requests that only read.
    pub fn answer(&self, request: Request) -> Reply {
        match request {
            Request::File { file, offset } => self.small_file(file, offset),
            Request::Catalog { from } => {
                json_reply(Vec::from_iter(lock(&self.catalog).items.iter().skip(from).take(CATALOG_PAGE)))
            }
            Request::Read { blob, ranges } => self.read(blob, &ranges),
            Request::Chunks => json_reply(Some(self.chunks()?).filter(|chunks| chunks.len() <= MAX_LISTED_CHUNKS)),
            _ => Err(io::Error::other("that request is for another kind of job")),
        }
    }

    fn small_file(&self, file: SmallFile, offset: u64) -> io::Result<Vec<u8>> {
        let range = offset..offset.saturating_add(MAX_READ);
        match file {
            SmallFile::Description => self.local.read(layout::DESCRIPTION, range),
            SmallFile::Header => self.local.read(layout::HEADER, range),
            SmallFile::Manifest(id) => self.local.read(&layout::manifest(id), range),
            SmallFile::Input { .. } => Err(io::Error::other("only the attempts of a simulation have inputs")),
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
        self.store.read_ranges(&blob.name, ranges)
    }
}
