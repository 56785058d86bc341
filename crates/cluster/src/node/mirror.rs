//! A private directory on the node with the run's small files, the plugins, and the output of replays in progress.

use super::link::Link;
use crate::central::{Shelf, layout, occupied_chunks};
use crate::protocol::{MAX_READ, Request, SmallFile};
use crate::supply::{ChunkedImage, Chunks, Item, Supply};
use crate::{cannot, in_memory, lock};
use simuboost_engine::{Plugin, Run};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use tempfile::{NamedTempFile, TempDir};

pub(crate) struct Mirror {
    link: Arc<Link>,
    supply: Arc<Supply>,
    store: Option<Arc<dyn Shelf>>,
    /// Enough to tell whether this node can replay the run.
    pub described: Run,
    /// Made for the first order, by when the push has brought the kernel or the store has it.
    whole: OnceLock<Result<Run, String>>,
    updating: Mutex<()>,
    dir: TempDir,
}

/// The file appears whole, since another worker may be reading it.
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

fn fetch(link: &Link, file: SmallFile, path: &Path) -> io::Result<()> {
    let mut bytes = Vec::new();
    loop {
        let part = link.call(&Request::File { file, offset: bytes.len() as u64 }, None)?;
        bytes.extend_from_slice(&part);
        if (part.len() as u64) < MAX_READ {
            return write(path, &bytes);
        }
    }
}

impl Mirror {
    /// With a `machine`, the run is that one of its group.
    pub fn new(
        link: &Arc<Link>,
        supply: &Arc<Supply>,
        store: Option<Arc<dyn Shelf>>,
        machine: Option<&str>,
    ) -> io::Result<Self> {
        let dir =
            tempfile::Builder::new().prefix("simuboost-node-").permissions(Permissions::from_mode(0o700)).tempdir();
        let dir = dir.map_err(cannot(format_args!("create a directory in {:?}", std::env::temp_dir())))?;
        let run = dir.path().join("run");
        fs::create_dir_all(run.join(layout::CHECKPOINTS))?;
        fetch(link, SmallFile::Description, &run.join(layout::DESCRIPTION))?;
        fetch(link, SmallFile::Header, &run.join(layout::HEADER))?;
        let described =
            Run::open(&run).and_then(|run| machine.map_or_else(|| Ok(run.clone()), |name| run.machine(name)));
        let (link, supply, described) = (Arc::clone(link), Arc::clone(supply), described.map_err(io::Error::other)?);
        Ok(Self { link, supply, store, described, whole: OnceLock::new(), updating: Mutex::default(), dir })
    }

    /// Each keeps its file name, for messages.
    pub fn fetch_plugins(&self, plugins: &[(OsString, Vec<OsString>)]) -> io::Result<Vec<Plugin>> {
        let plugin = |(index, (name, args)): (usize, &(OsString, Vec<OsString>))| {
            let name = Path::new(name).file_name().unwrap_or("plugin".as_ref());
            let library = self.dir.path().join(format!("plugin-{index}")).join(name);
            fetch(&self.link, SmallFile::Plugin(index), &library).map(|()| Plugin { library, args: args.clone() })
        };
        plugins.iter().enumerate().map(plugin).collect()
    }

    /// For one replay's files.
    pub fn output_dir(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(&self.dir).map_err(cannot(format_args!("create a directory in {:?}", self.dir.path())))
    }

    /// Fetches these manifests, and the news of the catalog.
    pub fn update(&self, checkpoints: impl IntoIterator<Item = u32>) -> io::Result<()> {
        let _one_at_a_time = lock(&self.updating);
        loop {
            let from = lock(&self.supply.catalog).items.len();
            let items: Vec<Item> = self.link.ask(&Request::Catalog { from })?;
            if items.is_empty() {
                break;
            }
            let mut catalog = lock(&self.supply.catalog);
            items.into_iter().for_each(|item| catalog.push(item));
        }
        let paths = checkpoints.into_iter().map(|id| (id, self.described.dir().join(layout::manifest(id))));
        paths
            .filter(|(_, path)| !path.exists())
            .try_for_each(|(id, path)| fetch(&self.link, SmallFile::Manifest(id), &path))
    }

    /// The run, able to read every page. It follows the first [`Mirror::update`].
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
        let boot_files = lock(&self.supply.catalog).boot_files();
        for (blob, bytes) in boot_files {
            let mut content = vec![0; in_memory(bytes)];
            self.supply.read(&blob, 0, &mut content)?;
            if self.store.is_none() {
                content = zstd::decode_all(&content[..])?;
            }
            write(&run.dir().join(layout::inside(&blob.name)?), &content)?;
        }
        let occupied = match self.store.as_deref() {
            Some(store) => Some(occupied_chunks(store)?),
            None => self.link.ask(&Request::Chunks)?,
        };
        let image = ChunkedImage::new(&self.supply, Chunks::of_run(run.dir())?, run.inputs().disk_bytes, occupied);
        Ok(run.clone().with_remote(self.supply.remote(image)))
    }
}
