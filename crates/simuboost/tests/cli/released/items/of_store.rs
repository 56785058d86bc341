//! What `simuboost-store` exported.

use super::*;

struct OwnBaseImage;
impl store::BaseImage for OwnBaseImage {
    fn size(&self) -> u64 { unreachable!() }
    fn read_at(&self, _: u64, _: &mut [u8]) -> std::io::Result<()> { unreachable!() }
}
fn base_image_object(_: &dyn store::BaseImage) {}

use store::Checkpoint as _;
fn checkpoint_manifest(it: &store::Checkpoint) { let _: &store::Manifest = store::Checkpoint::manifest(it); }
fn checkpoint_layout(it: &store::Checkpoint) { let _: store::Layout = store::Checkpoint::layout(it); }
fn checkpoint_attachment(it: &store::Checkpoint, name: &str) { let _: store::Result<Vec<u8>> = store::Checkpoint::attachment(it, name); }
fn checkpoint_read_page(it: &store::Checkpoint, plane: store::Plane, index: store::PageIndex, page: &mut store::Page) { let _: store::Result<()> = store::Checkpoint::read_page(it, plane, index, page); }
fn checkpoint_read_pages(it: &store::Checkpoint, plane: store::Plane, indices: &[store::PageIndex], deliver: impl FnMut(store::PageIndex, &store::Page) -> std::io::Result<()>) { let _: store::Result<()> = store::Checkpoint::read_pages(it, plane, indices, deliver); }
fn checkpoint_is_zero(it: &store::Checkpoint, plane: store::Plane, index: store::PageIndex) { let _: store::Result<bool> = store::Checkpoint::is_zero(it, plane, index); }
fn checkpoint_is_from_base(it: &store::Checkpoint, plane: store::Plane, index: store::PageIndex) { let _: store::Result<bool> = store::Checkpoint::is_from_base(it, plane, index); }
fn checkpoint_matches(it: &store::Checkpoint, plane: store::Plane, index: store::PageIndex, content: &store::Page) { let _: store::Result<bool> = store::Checkpoint::matches(it, plane, index, content); }
fn checkpoint_diff(it: &store::Checkpoint, other: &store::Checkpoint, plane: store::Plane) { let _: store::Result<Vec<store::PageIndex>> = store::Checkpoint::diff(it, other, plane); }
fn checkpoint_occupied(it: &store::Checkpoint, plane: store::Plane) { let _: store::Result<Vec<store::PageIndex>> = store::Checkpoint::occupied(it, plane); }
implements!(store::Checkpoint: Send + Sync + Clone);

use store::CheckpointId as _;
fn checkpoint_id_fields(it: &store::CheckpointId) {
    let store::CheckpointId(field_0) = it;
    let _: &u32 = field_0;
}
implements!(store::CheckpointId: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + PartialOrd + Ord + std::hash::Hash + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display);

use store::Damage as _;
fn damage_fields(it: &store::Damage) {
    let store::Damage { file, problem, checkpoints } = it;
    let _: &std::path::PathBuf = file;
    let _: &String = problem;
    let _: &Vec<store::CheckpointId> = checkpoints;
}
const _: &str = store::Damage::BASE_IMAGE;
implements!(store::Damage: Send + Sync + Clone + std::fmt::Debug + PartialEq + Eq + serde::Serialize);

use store::Draft as _;
fn draft_base_blocks_read(it: &mut store::Draft<'_>, blocks: &[store::PageIndex]) { let _: store::Result<()> = store::Draft::base_blocks_read(it, blocks); }
fn draft_put(it: &mut store::Draft<'_>, plane: store::Plane, index: store::PageIndex, page: &store::Page) { let _: store::Result<()> = store::Draft::put(it, plane, index, page); }
fn draft_attach(it: &mut store::Draft<'_>, name: &str, bytes: &[u8]) { let _: store::Result<()> = store::Draft::attach(it, name, bytes); }
fn draft_commit(it: store::Draft<'_>, meta: serde_json::Value) { let _: store::Result<store::Manifest> = store::Draft::commit(it, meta); }

use store::Error as _;
fn error_variants(it: &store::Error) {
    match it {
        store::Error::Io { action, path, cause } => { let _: &&'static str = action; let _: &std::path::PathBuf = path; let _: &std::io::Error = cause; }
        store::Error::Damaged { file, problem } => { let _: &std::path::PathBuf = file; let _: &String = problem; }
        store::Error::NotAStore(field_0) => { let _: &std::path::PathBuf = field_0; }
        store::Error::AlreadyExists(field_0) => { let _: &std::path::PathBuf = field_0; }
        store::Error::Version { file, found } => { let _: &std::path::PathBuf = file; let _: &u64 = found; }
        store::Error::NoCheckpoint { dir, id } => { let _: &std::path::PathBuf = dir; let _: &store::CheckpointId = id; }
        store::Error::NoAttachment { id, name } => { let _: &store::CheckpointId = id; let _: &String = name; }
        store::Error::AttachmentTooLarge { name, bytes } => { let _: &String = name; let _: &u64 = bytes; }
        store::Error::TooManyAttachments => {}
        store::Error::ManifestTooLarge(field_0) => { let _: &usize = field_0; }
        store::Error::OutOfRange { plane, index, pages } => { let _: &store::Plane = plane; let _: &store::PageIndex = index; let _: &u64 = pages; }
        store::Error::PlaneTooLarge { plane, pages } => { let _: &store::Plane = plane; let _: &u64 = pages; }
        store::Error::NoBaseImage => {}
        store::Error::BaseImageSize { recorded, found } => { let _: &u64 = recorded; let _: &u64 = found; }
        store::Error::BaseImageChanged(field_0) => { let _: &store::PageIndex = field_0; }
        store::Error::BaseImageRead { block, cause } => { let _: &store::PageIndex = block; let _: &std::io::Error = cause; }
        store::Error::DifferentRuns => {}
        store::Error::Delivery { index, cause } => { let _: &store::PageIndex = index; let _: &std::io::Error = cause; }
        store::Error::Busy(field_0) => { let _: &std::path::PathBuf = field_0; }
        store::Error::BeingRecorded(field_0) => { let _: &std::path::PathBuf = field_0; }
        store::Error::OutOfNumbers => {}
        store::Error::DraftFailed => {}
    }
}
implements!(store::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display);

const _: u32 = store::FORMAT_VERSION;

use store::InstructionCount as _;
fn instruction_count_fields(it: &store::InstructionCount) {
    let store::InstructionCount(field_0) = it;
    let _: &u64 = field_0;
}
implements!(store::InstructionCount: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + PartialOrd + Ord + std::hash::Hash + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display);

use store::Layout as _;
fn layout_fields(it: &store::Layout) {
    let store::Layout { ram_pages, firmware_pages, disk_pages } = it;
    let _: &u64 = ram_pages;
    let _: &u64 = firmware_pages;
    let _: &u64 = disk_pages;
}
const _: u64 = store::Layout::MAX_PAGES;
fn layout_pages(it: &store::Layout, plane: store::Plane) { let _: u64 = store::Layout::pages(it, plane); }
implements!(store::Layout: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use store::Lease as _;
implements!(store::Lease: Send + Sync + Clone);

use store::Manifest as _;
fn manifest_fields(it: &store::Manifest) {
    let store::Manifest { id, meta, stored_bytes, savings, .. } = it;
    let _: &store::CheckpointId = id;
    let _: &serde_json::Value = meta;
    let _: &u64 = stored_bytes;
    let _: &store::Savings = savings;
}
fn manifest_last_pack(it: &store::Manifest) { let _: Option<u32> = store::Manifest::last_pack(it); }
implements!(store::Manifest: Send + Sync + Clone + std::fmt::Debug + PartialEq + serde::Serialize + serde::de::DeserializeOwned);

const _: usize = store::PAGE_SIZE;

struct OwnPackBytes;
impl store::PackBytes for OwnPackBytes {
    fn read(&self, _: u64, _: &mut [u8]) -> std::io::Result<()> { unreachable!() }
}
fn pack_bytes_object(_: &dyn store::PackBytes) {}

struct OwnPackSource;
impl store::PackSource for OwnPackSource {
    fn open(&self, _: u32) -> std::io::Result<(Box<dyn store::PackBytes>, u64)> { unreachable!() }
}
fn pack_source_object(_: &dyn store::PackSource) {}

fn page_alias(it: store::Page) { let _: [u8; 4096] = it; }

use store::PageIndex as _;
fn page_index_fields(it: &store::PageIndex) {
    let store::PageIndex(field_0) = it;
    let _: &u64 = field_0;
}
implements!(store::PageIndex: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + PartialOrd + Ord + std::hash::Hash + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display);

use store::Part as _;
fn part_fields(it: &store::Part) {
    let store::Part { name, first, size } = it;
    let _: &String = name;
    let _: &store::Layout = first;
    let _: &store::Layout = size;
}
const _: &str = store::Part::META_KEY;
fn part_place(it: &store::Part, plane: store::Plane, index: store::PageIndex) { let _: store::Result<store::PageIndex> = store::Part::place(it, plane, index); }
fn part_attachment(it: &store::Part, name: &str) { let _: String = store::Part::attachment(it, name); }
implements!(store::Part: Send + Sync + Clone + std::fmt::Debug + PartialEq + Eq);

use store::Plane as _;
fn plane_variants(it: &store::Plane) {
    match it {
        store::Plane::Ram => {}
        store::Plane::Firmware => {}
        store::Plane::Disk => {}
    }
}
const _: [store::Plane; 3] = store::Plane::ALL;
implements!(store::Plane: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + PartialOrd + Ord + std::hash::Hash + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display);

use store::Pruner as _;
fn pruner_fields(it: &store::Pruner) {
    let store::Pruner { patience, .. } = it;
    let _: &std::time::Duration = patience;
}
fn pruner_open(dir: &std::path::Path) { let _: store::Result<store::Pruner> = store::Pruner::open(dir); }
fn pruner_checkpoints(it: &store::Pruner) { let _: store::Result<Vec<store::CheckpointId>> = store::Pruner::checkpoints(it); }
fn pruner_manifest(it: &store::Pruner, id: store::CheckpointId) { let _: store::Result<store::Manifest> = store::Pruner::manifest(it, id); }
fn pruner_bytes(it: &store::Pruner) { let _: store::Result<u64> = store::Pruner::bytes(it); }
fn pruner_fit(it: &store::Pruner, ids: &[store::CheckpointId], limit: u64) { let _: store::Result<(usize, u64)> = store::Pruner::fit(it, ids, limit); }
fn pruner_count_unused(it: &store::Pruner, ids: &[store::CheckpointId]) { let _: store::Result<usize> = store::Pruner::count_unused(it, ids); }
fn pruner_remove_before(it: &store::Pruner, first: store::CheckpointId) { let _: store::Result<Vec<store::CheckpointId>> = store::Pruner::remove_before(it, first); }
fn pruner_sweep(it: &store::Pruner) { let _: store::Result<()> = store::Pruner::sweep(it); }
implements!(store::Pruner: Send + Sync);

use store::Repair as _;
fn repair_fields(it: &store::Repair) {
    let store::Repair { restored, salvaged, lost } = it;
    let _: &Vec<std::path::PathBuf> = restored;
    let _: &Vec<std::path::PathBuf> = salvaged;
    let _: &Vec<store::CheckpointId> = lost;
}
implements!(store::Repair: Send + Sync + Clone + std::fmt::Debug + Default + PartialEq + Eq);

fn result_alias<T, E>(it: store::Result<T, E>) { let _: Result<T, E> = it; }

use store::Savings as _;
fn savings_fields(it: &store::Savings) {
    let store::Savings { zero, free, duplicate_within, duplicate_earlier, disk_backed, delta, compression } = it;
    let _: &u64 = zero;
    let _: &u64 = free;
    let _: &u64 = duplicate_within;
    let _: &u64 = duplicate_earlier;
    let _: &u64 = disk_backed;
    let _: &u64 = delta;
    let _: &u64 = compression;
}
fn savings_total(it: &store::Savings) { let _: u64 = store::Savings::total(it); }
implements!(store::Savings: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned + std::ops::AddAssign);

use store::Store as _;
fn store_open(dir: &std::path::Path, base: Option<std::sync::Arc<dyn store::BaseImage>>) { let _: store::Result<store::Store> = store::Store::open(dir, base); }
fn store_open_with(dir: &std::path::Path, base: Option<std::sync::Arc<dyn store::BaseImage>>, source: Option<std::sync::Arc<dyn store::PackSource>>) { let _: store::Result<store::Store> = store::Store::open_with(dir, base, source); }
fn store_list(dir: &std::path::Path) { let _: store::Result<Vec<store::CheckpointId>> = store::Store::list(dir); }
fn store_lease(it: &store::Store, first: store::CheckpointId) { let _: store::Result<store::Lease> = store::Store::lease(it, first); }
fn store_lease_all(it: &store::Store) { let _: store::Result<Option<store::Lease>> = store::Store::lease_all(it); }
fn store_with_lease(it: store::Store, lease: Option<store::Lease>) { let _: store::Store = store::Store::with_lease(it, lease); }
fn store_with_part(it: store::Store, part: store::Part) { let _: store::Store = store::Store::with_part(it, part); }
fn store_bytes(it: &store::Store) { let _: store::Result<u64> = store::Store::bytes(it); }
fn store_layout(it: &store::Store) { let _: store::Layout = store::Store::layout(it); }
fn store_checkpoints(it: &store::Store) { let _: store::Result<Vec<store::CheckpointId>> = store::Store::checkpoints(it); }
fn store_durable_checkpoints(it: &store::Store) { let _: store::Result<Vec<store::CheckpointId>> = store::Store::durable_checkpoints(it); }
fn store_manifest(it: &store::Store, id: store::CheckpointId) { let _: store::Result<store::Manifest> = store::Store::manifest(it, id); }
fn store_checkpoint(it: &store::Store, id: store::CheckpointId) { let _: store::Result<store::Checkpoint> = store::Store::checkpoint(it, id); }
fn store_verify(it: &store::Store) { let _: store::Result<Vec<store::Damage>> = store::Store::verify(it); }
fn store_repair(it: &store::Store) { let _: store::Result<store::Repair> = store::Store::repair(it); }
implements!(store::Store: Send + Sync + Clone);

use store::Writer as _;
fn writer_create(dir: &std::path::Path, layout: store::Layout, base: Option<std::sync::Arc<dyn store::BaseImage>>) { let _: store::Result<store::Writer> = store::Writer::create(dir, layout, base); }
fn writer_fork(parent: &store::Checkpoint, dir: &std::path::Path) { let _: store::Result<store::Writer> = store::Writer::fork(parent, dir); }
fn writer_begin(it: &mut store::Writer) { let _: store::Draft<'_> = store::Writer::begin(it); }
implements!(store::Writer: Send + Sync);
