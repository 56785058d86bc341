//! A store in a temporary directory, beside a plain copy of what it should hold.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use serde_json::json;
use simuboost_store::{
    BaseImage, CheckpointId, Layout, Manifest, PAGE_SIZE, Page, PageIndex, Plane, Pruner, Store, Writer,
};
use tempfile::TempDir;

pub const ZERO: Page = [0; PAGE_SIZE];
pub const PAGE: u64 = PAGE_SIZE as u64;
pub const LAYOUT: Layout = Layout { ram_pages: 70_000, firmware_pages: 16, disk_pages: 600 };
/// The base image's block `n` is `noise(BASE_SEED + n)`, and it ends in the middle of block `BASE_BLOCKS`.
pub const BASE_SEED: u64 = 1 << 40;
pub const BASE_BLOCKS: u64 = 300;

pub type Put = (Plane, u64, Page);
pub type State = BTreeMap<(Plane, u64), Page>;

/// An incompressible page.
pub fn noise(seed: u64) -> Page {
    let mut page = ZERO;
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut page);
    page
}

pub struct Image {
    pub bytes: Mutex<Vec<u8>>,
    pub reads: Mutex<Vec<u64>>,
}

impl BaseImage for Image {
    fn size(&self) -> u64 {
        self.bytes.lock().unwrap().len() as u64
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        self.reads.lock().unwrap().push(offset);
        let bytes = self.bytes.lock().unwrap();
        let rest = bytes.get(usize::try_from(offset).unwrap()..).unwrap_or_default();
        let length = rest.len().min(buf.len());
        buf[..length].copy_from_slice(&rest[..length]);
        buf[length..].fill(0);
        Ok(())
    }
}

pub struct Run {
    pub dir: TempDir,
    pub base: Arc<Image>,
    pub writer: Writer,
    pub states: Vec<State>,
}

impl Run {
    pub fn new() -> Run {
        Run::with_layout(LAYOUT)
    }

    pub fn with_layout(layout: Layout) -> Run {
        let dir = directory();
        let bytes = (0..BASE_BLOCKS).flat_map(|block| noise(BASE_SEED + block)).chain([7; 512]).collect();
        let base = Arc::new(Image { bytes: Mutex::new(bytes), reads: Mutex::default() });
        let writer = Writer::create(dir.path(), layout, Some(base.clone())).unwrap();
        Run { dir, base, writer, states: Vec::new() }
    }

    /// A new run in `dir`, whose checkpoint 0 equals checkpoint `id` of this one.
    pub fn fork(&self, id: u32, dir: TempDir) -> Run {
        let writer = Writer::fork(&self.open().checkpoint(CheckpointId(id)).unwrap(), dir.path()).unwrap();
        let mut child = Run { dir, base: self.base.clone(), writer, states: Vec::new() };
        child.commit(&[]);
        child.states[0] = self.states[id as usize].clone();
        child
    }

    pub fn open(&self) -> Store {
        Store::open(self.dir.path(), Some(self.base.clone())).unwrap()
    }

    pub fn commit(&mut self, puts: &[Put]) -> Manifest {
        self.commit_after_reading(&[], puts)
    }

    pub fn commit_after_reading(&mut self, blocks: &[PageIndex], puts: &[Put]) -> Manifest {
        let mut state = self.states.last().cloned().unwrap_or_default();
        let mut draft = self.writer.begin();
        draft.base_blocks_read(blocks).unwrap();
        for (plane, index, page) in puts {
            draft.put(*plane, PageIndex(*index), page).unwrap();
            state.insert((*plane, *index), *page);
        }
        let manifest = draft.commit(json!({"step": self.states.len()})).unwrap();
        self.states.push(state);
        manifest
    }

    /// What a page should hold in `state`.
    pub fn expected(&self, state: &State, plane: Plane, index: u64) -> Page {
        state.get(&(plane, index)).copied().unwrap_or_else(|| {
            let mut page = ZERO;
            if plane == Plane::Disk {
                self.base.read_at(index * PAGE, &mut page).unwrap();
            }
            page
        })
    }

    /// Asserts that a new reader finds every checkpoint, and every page that was put.
    pub fn assert_intact(&self) {
        self.assert_holds(&Vec::from_iter((0..).take(self.states.len())));
    }

    /// The same if only these checkpoints are left.
    pub fn assert_holds(&self, numbers: &[u32]) {
        let store = self.open();
        assert_eq!(store.verify().unwrap(), []);
        assert_eq!(store.checkpoints().unwrap(), ids(numbers));
        for (id, state) in ids(numbers).into_iter().map(|id| (id, &self.states[id.0 as usize])) {
            let checkpoint = store.checkpoint(id).unwrap();
            for (&(plane, index), expected) in state {
                let mut page = ZERO;
                checkpoint.read_page(plane, PageIndex(index), &mut page).unwrap();
                assert!(page == *expected, "checkpoint {id}, {plane} page {index}");
            }
        }
    }

    /// Ends the recording, by giving the run a writer that writes elsewhere.
    pub fn stop(&mut self) {
        self.writer = Writer::create(directory().path(), Layout::default(), None).unwrap();
    }

    /// Gives the checkpoints that were removed.
    pub fn prune(&self, first: u32) -> Vec<CheckpointId> {
        let pruner = Pruner::open(self.dir.path()).unwrap();
        let removed = pruner.remove_before(CheckpointId(first)).unwrap();
        pruner.sweep().unwrap();
        removed
    }

    pub fn bytes(&self) -> u64 {
        self.files().iter().map(|file| file.metadata().unwrap().len()).sum()
    }

    pub fn packs(&self) -> Vec<PathBuf> {
        files_under(&self.dir.path().join("packs"))
    }

    pub fn files(&self) -> Vec<PathBuf> {
        files_under(self.dir.path())
    }
}

/// In memory, since thousands of commits take too long where each waits for a disk.
pub fn directory() -> TempDir {
    let mut builder = tempfile::Builder::new();
    builder.prefix("störe, \"a\" ");
    builder.tempdir_in("/dev/shm").or_else(|_| builder.tempdir()).unwrap()
}

pub fn ids(numbers: &[u32]) -> Vec<CheckpointId> {
    numbers.iter().copied().map(CheckpointId).collect()
}

pub fn flip(file: &Path, offset: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[offset] ^= 1 << (offset % 8);
    fs::write(file, bytes).unwrap();
}

/// Without the locks and the mark of the last checkpoint, which hold no data.
pub fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(items) = fs::read_dir(path) else { return vec![path.to_owned()] };
    let mut files: Vec<_> = items.flat_map(|item| files_under(&item.unwrap().path())).collect();
    files.retain(|file| !file.extension().is_some_and(|ending| ending == "lock" || ending == "last"));
    files.sort();
    files
}

/// Incompressible RAM pages at `indices`.
pub fn ram(indices: std::ops::Range<u64>, seed: u64) -> Vec<Put> {
    indices.map(|index| (Plane::Ram, index, noise(seed * 1_000_000 + index))).collect()
}
