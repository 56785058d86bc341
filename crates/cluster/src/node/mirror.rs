//! A private directory on the node with the run's small files, the plugins, and the output of replays in progress.

use super::client::Client;
use crate::error::cannot;
use crate::fetch::{BlobReader, ChunkCodec, ChunkedImage, Item, read_chunk_index};
use crate::protocol::{Assignment, MAX_READ, PluginSetup, Request, SmallFile};
use crate::storage::ObjectStore;
use crate::threads::lock;
use crate::{layout, to_usize};
use simuboost_engine::{Plugin, Run};
use simuboost_store::CheckpointId;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use tempfile::{NamedTempFile, TempDir};

pub(super) struct Mirror {
    client: Arc<Client>,
    reader: Arc<BlobReader>,
    store: Option<Arc<dyn ObjectStore>>,
    /// The run with only its description, which is enough to tell whether this node can replay the run.
    pub described: Run,
    /// The whole run. It is made for the first assignment, when the push has brought the kernel or the store has it.
    whole: OnceLock<Result<Run, String>>,
    updating: Mutex<()>,
    dir: TempDir,
}

/// Makes the file appear whole, because another worker may be reading it.
fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(cannot(format_args!("write {path:?}")))
}

fn fetch(client: &Client, file: SmallFile, path: &Path) -> io::Result<()> {
    let mut bytes = Vec::new();
    loop {
        let part = client.call(&Request::File { file, offset: bytes.len() as u64 }, None)?;
        bytes.extend_from_slice(&part);
        if (part.len() as u64) < MAX_READ {
            return write(path, &bytes);
        }
    }
}

impl Mirror {
    /// With a `machine`, the run is that one of its group.
    pub fn new(
        client: &Arc<Client>,
        reader: &Arc<BlobReader>,
        store: Option<Arc<dyn ObjectStore>>,
        machine: Option<&str>,
    ) -> io::Result<Self> {
        let dir =
            tempfile::Builder::new().prefix("simuboost-node-").permissions(Permissions::from_mode(0o700)).tempdir();
        let dir = dir.map_err(cannot(format_args!("create a directory in {:?}", std::env::temp_dir())))?;
        let run = dir.path().join("run");
        fs::create_dir_all(run.join(layout::CHECKPOINTS))?;
        fetch(client, SmallFile::Description, &run.join(layout::DESCRIPTION))?;
        fetch(client, SmallFile::Header, &run.join(layout::HEADER))?;
        let mut described = Run::open(&run).map_err(io::Error::other)?;
        if let Some(name) = machine {
            described = described.machine(name).map_err(io::Error::other)?;
        }
        let client = Arc::clone(client);
        let reader = Arc::clone(reader);
        Ok(Self { client, reader, store, described, whole: OnceLock::new(), updating: Mutex::default(), dir })
    }

    /// Each plugin keeps its file name, so that messages name it as the user did.
    pub fn fetch_plugins(&self, setups: &[PluginSetup]) -> io::Result<Vec<Plugin>> {
        let mut plugins = Vec::new();
        for (index, setup) in setups.iter().enumerate() {
            let name = Path::new(&setup.file_name).file_name().unwrap_or("plugin".as_ref());
            let library = self.dir.path().join(format!("plugin-{index}")).join(name);
            fetch(&self.client, SmallFile::Plugin(index), &library)?;
            plugins.push(Plugin { library, args: setup.args.clone() });
        }
        Ok(plugins)
    }

    /// A new directory for one replay's files.
    pub fn output_dir(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(&self.dir).map_err(cannot(format_args!("create a directory in {:?}", self.dir.path())))
    }

    pub fn fetch_inputs(&self, assignment: &Assignment, dir: &Path) -> io::Result<()> {
        for (index, name) in assignment.inputs.iter().enumerate() {
            let name = Path::new(name).file_name().ok_or(io::ErrorKind::InvalidFilename)?;
            fetch(&self.client, SmallFile::Input { assignment: assignment.id, index }, &dir.join(name))?;
        }
        Ok(())
    }

    /// Fetches these manifests, and the items that the producer has added to its catalog.
    pub fn update(&self, checkpoints: impl IntoIterator<Item = CheckpointId>) -> io::Result<()> {
        let _guard = lock(&self.updating);
        loop {
            let from = lock(&self.reader.catalog).items.len();
            let items: Vec<Item> = self.client.ask(&Request::Catalog { from })?;
            if items.is_empty() {
                break;
            }
            let mut catalog = lock(&self.reader.catalog);
            items.into_iter().for_each(|item| catalog.push(item));
        }
        for id in checkpoints {
            let path = self.described.dir().join(layout::manifest(id));
            if !path.exists() {
                fetch(&self.client, SmallFile::Manifest(id), &path)?;
            }
        }
        Ok(())
    }

    /// The run, able to read every page. [`Mirror::update`] must have been called.
    pub fn run(&self) -> io::Result<&Run> {
        let run = self.whole.get_or_init(|| self.complete().map_err(|error| error.to_string()));
        run.as_ref().map_err(|error| io::Error::other(error.clone()))
    }

    fn complete(&self) -> io::Result<Run> {
        let run = &self.described;
        if let Some(store) = &self.store
            && store.read(layout::HEADER, 0..MAX_READ)? != fs::read(run.dir().join(layout::HEADER))?
        {
            return Err(io::Error::other("it finds another run at the store's path"));
        }
        let boot_files = lock(&self.reader.catalog).boot_files();
        for (blob, bytes) in boot_files {
            let mut content = vec![0; to_usize(bytes)];
            self.reader.read(&blob, 0, &mut content)?;
            if self.store.is_none() {
                content = zstd::decode_all(&content[..])?;
            }
            write(&run.dir().join(layout::inside(&blob.name)?), &content)?;
        }
        let occupied = match self.store.as_deref() {
            Some(store) => Some(read_chunk_index(store)?),
            None => self.client.ask(&Request::Chunks)?,
        };
        let image = ChunkedImage::new(&self.reader, ChunkCodec::of_run(run.dir())?, run.inputs().disk_bytes, occupied);
        Ok(run.clone().with_remote(image.into_remote()))
    }
}
