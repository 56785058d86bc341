//! What `simuboost-store` exported.

use super::*;

struct OwnBaseImage;
impl store::BaseImage for OwnBaseImage {
    fn size(&self) -> u64 { unreachable!() }
    fn read_at(&self, _: u64, _: &mut [u8]) -> io::Result<()> { unreachable!() }
}
fn base_image_object(_: &dyn store::BaseImage) {}

function!(store::Checkpoint::manifest(it: &store::Checkpoint) -> &store::Manifest);
function!(store::Checkpoint::layout(it: &store::Checkpoint) -> store::Layout);
function!(store::Checkpoint::attachment(it: &store::Checkpoint, name: &str) -> store::Result<Vec<u8>>);
function!(store::Checkpoint::read_page(
    it: &store::Checkpoint,
    plane: store::Plane,
    index: store::PageIndex,
    page: &mut store::Page,
) -> store::Result<()>);
function!(store::Checkpoint::read_pages(
    it: &store::Checkpoint,
    plane: store::Plane,
    indices: &[store::PageIndex],
    deliver: impl FnMut(store::PageIndex, &store::Page) -> io::Result<()>,
) -> store::Result<()>);
function!(store::Checkpoint::is_zero(
    it: &store::Checkpoint,
    plane: store::Plane,
    index: store::PageIndex,
) -> store::Result<bool>);
function!(store::Checkpoint::is_from_base(
    it: &store::Checkpoint,
    plane: store::Plane,
    index: store::PageIndex,
) -> store::Result<bool>);
function!(store::Checkpoint::matches(
    it: &store::Checkpoint,
    plane: store::Plane,
    index: store::PageIndex,
    content: &store::Page,
) -> store::Result<bool>);
function!(store::Checkpoint::diff(
    it: &store::Checkpoint,
    other: &store::Checkpoint,
    plane: store::Plane,
) -> store::Result<Vec<store::PageIndex>>);
function!(store::Checkpoint::occupied(
    it: &store::Checkpoint,
    plane: store::Plane,
) -> store::Result<Vec<store::PageIndex>>);
implements!(store::Checkpoint: Send + Sync + Clone);

use store::CheckpointId as _;
fn checkpoint_id_fields(it: &store::CheckpointId) {
    let store::CheckpointId(field_0) = it;
    let _: &u32 = field_0;
}
implements!(store::CheckpointId: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned + Display);

fields!(store::Damage { file: PathBuf, problem: String, checkpoints: Vec<store::CheckpointId> });
const _: &str = store::Damage::BASE_IMAGE;
implements!(store::Damage: Send + Sync + Clone + Debug + PartialEq + Eq + Serialize);

function!(store::Draft::base_blocks_read(it: &mut store::Draft<'_>, blocks: &[store::PageIndex]) -> store::Result<()>);
function!(store::Draft::put(
    it: &mut store::Draft<'_>,
    plane: store::Plane,
    index: store::PageIndex,
    page: &store::Page,
) -> store::Result<()>);
function!(store::Draft::attach(it: &mut store::Draft<'_>, name: &str, bytes: &[u8]) -> store::Result<()>);
function!(store::Draft::commit(it: store::Draft<'_>, meta: Value) -> store::Result<store::Manifest>);

variants!(store::Error {
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    Damaged { file: PathBuf, problem: String },
    NotAStore(value: PathBuf),
    AlreadyExists(value: PathBuf),
    Version { file: PathBuf, found: u64 },
    NoCheckpoint { dir: PathBuf, id: store::CheckpointId },
    NoAttachment { id: store::CheckpointId, name: String },
    AttachmentTooLarge { name: String, bytes: u64 },
    TooManyAttachments,
    ManifestTooLarge(value: usize),
    OutOfRange { plane: store::Plane, index: store::PageIndex, pages: u64 },
    PlaneTooLarge { plane: store::Plane, pages: u64 },
    NoBaseImage,
    BaseImageSize { recorded: u64, found: u64 },
    BaseImageChanged(value: store::PageIndex),
    BaseImageRead { block: store::PageIndex, cause: io::Error },
    DifferentRuns,
    Delivery { index: store::PageIndex, cause: io::Error },
    Busy(value: PathBuf),
    BeingRecorded(value: PathBuf),
    OutOfNumbers,
    DraftFailed,
});
implements!(store::Error: Send + Sync + Debug + std::error::Error + Display);

const _: u32 = store::FORMAT_VERSION;

use store::InstructionCount as _;
fn instruction_count_fields(it: &store::InstructionCount) {
    let store::InstructionCount(field_0) = it;
    let _: &u64 = field_0;
}
implements!(store::InstructionCount: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned + Display);

fields!(store::Layout { ram_pages: u64, firmware_pages: u64, disk_pages: u64 });
const _: u64 = store::Layout::MAX_PAGES;
function!(store::Layout::pages(it: &store::Layout, plane: store::Plane) -> u64);
implements!(store::Layout: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned);

implements!(store::Lease: Send + Sync + Clone);

fields!(store::Manifest { id: store::CheckpointId, meta: Value, stored_bytes: u64, savings: store::Savings, .. });
function!(store::Manifest::last_pack(it: &store::Manifest) -> Option<u32>);
implements!(store::Manifest: Send + Sync + Clone + Debug + PartialEq + Serialize + DeserializeOwned);

const _: usize = store::PAGE_SIZE;

struct OwnPackBytes;
impl store::PackBytes for OwnPackBytes {
    fn read(&self, _: u64, _: &mut [u8]) -> io::Result<()> { unreachable!() }
}
fn pack_bytes_object(_: &dyn store::PackBytes) {}

struct OwnPackSource;
impl store::PackSource for OwnPackSource {
    fn open(&self, _: u32) -> io::Result<(Box<dyn store::PackBytes>, u64)> { unreachable!() }
}
fn pack_source_object(_: &dyn store::PackSource) {}

fn page_alias(it: store::Page) { let _: [u8; 4096] = it; }

use store::PageIndex as _;
fn page_index_fields(it: &store::PageIndex) {
    let store::PageIndex(field_0) = it;
    let _: &u64 = field_0;
}
implements!(store::PageIndex: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned + Display);

fields!(store::Part { name: String, first: store::Layout, size: store::Layout });
const _: &str = store::Part::META_KEY;
function!(store::Part::place(
    it: &store::Part,
    plane: store::Plane,
    index: store::PageIndex,
) -> store::Result<store::PageIndex>);
function!(store::Part::attachment(it: &store::Part, name: &str) -> String);
implements!(store::Part: Send + Sync + Clone + Debug + PartialEq + Eq);

variants!(store::Plane { Ram, Firmware, Disk });
const _: [store::Plane; 3] = store::Plane::ALL;
implements!(store::Plane: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned + Display);

fields!(store::Pruner { patience: Duration, .. });
function!(store::Pruner::open(dir: &Path) -> store::Result<store::Pruner>);
function!(store::Pruner::checkpoints(it: &store::Pruner) -> store::Result<Vec<store::CheckpointId>>);
function!(store::Pruner::manifest(it: &store::Pruner, id: store::CheckpointId) -> store::Result<store::Manifest>);
function!(store::Pruner::bytes(it: &store::Pruner) -> store::Result<u64>);
function!(store::Pruner::fit(
    it: &store::Pruner,
    ids: &[store::CheckpointId],
    limit: u64,
) -> store::Result<(usize, u64)>);
function!(store::Pruner::count_unused(it: &store::Pruner, ids: &[store::CheckpointId]) -> store::Result<usize>);
function!(store::Pruner::remove_before(
    it: &store::Pruner,
    first: store::CheckpointId,
) -> store::Result<Vec<store::CheckpointId>>);
function!(store::Pruner::sweep(it: &store::Pruner) -> store::Result<()>);
implements!(store::Pruner: Send + Sync);

fields!(store::Repair { restored: Vec<PathBuf>, salvaged: Vec<PathBuf>, lost: Vec<store::CheckpointId> });
implements!(store::Repair: Send + Sync + Clone + Debug + Default + PartialEq + Eq);

fn result_alias<T, E>(it: store::Result<T, E>) { let _: Result<T, E> = it; }

fields!(store::Savings {
    zero: u64,
    free: u64,
    duplicate_within: u64,
    duplicate_earlier: u64,
    disk_backed: u64,
    delta: u64,
    compression: u64,
});
function!(store::Savings::total(it: &store::Savings) -> u64);
implements!(store::Savings: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned + std::ops::AddAssign);

function!(store::Store::open(dir: &Path, base: Option<Arc<dyn store::BaseImage>>) -> store::Result<store::Store>);
function!(store::Store::open_with(
    dir: &Path,
    base: Option<Arc<dyn store::BaseImage>>,
    source: Option<Arc<dyn store::PackSource>>,
) -> store::Result<store::Store>);
function!(store::Store::list(dir: &Path) -> store::Result<Vec<store::CheckpointId>>);
function!(store::Store::lease(it: &store::Store, first: store::CheckpointId) -> store::Result<store::Lease>);
function!(store::Store::lease_all(it: &store::Store) -> store::Result<Option<store::Lease>>);
function!(store::Store::with_lease(it: store::Store, lease: Option<store::Lease>) -> store::Store);
function!(store::Store::with_part(it: store::Store, part: store::Part) -> store::Store);
function!(store::Store::bytes(it: &store::Store) -> store::Result<u64>);
function!(store::Store::layout(it: &store::Store) -> store::Layout);
function!(store::Store::checkpoints(it: &store::Store) -> store::Result<Vec<store::CheckpointId>>);
function!(store::Store::durable_checkpoints(it: &store::Store) -> store::Result<Vec<store::CheckpointId>>);
function!(store::Store::manifest(it: &store::Store, id: store::CheckpointId) -> store::Result<store::Manifest>);
function!(store::Store::checkpoint(it: &store::Store, id: store::CheckpointId) -> store::Result<store::Checkpoint>);
function!(store::Store::verify(it: &store::Store) -> store::Result<Vec<store::Damage>>);
function!(store::Store::repair(it: &store::Store) -> store::Result<store::Repair>);
implements!(store::Store: Send + Sync + Clone);

function!(store::Writer::create(
    dir: &Path,
    layout: store::Layout,
    base: Option<Arc<dyn store::BaseImage>>,
) -> store::Result<store::Writer>);
function!(store::Writer::fork(parent: &store::Checkpoint, dir: &Path) -> store::Result<store::Writer>);
function!(store::Writer::begin(it: &mut store::Writer) -> store::Draft<'_>);
implements!(store::Writer: Send + Sync);
