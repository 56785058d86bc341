//! What `simuboost-disk` exported.

use super::*;

use disk::Disk as _;
fn disk_new(base: std::sync::Arc<dyn store::BaseImage>, scratch_dir: &std::path::Path) { let _: std::io::Result<disk::Disk> = disk::Disk::new(base, scratch_dir); }
fn disk_size(it: &disk::Disk) { let _: u64 = disk::Disk::size(it); }
fn disk_serve(it: &disk::Disk, socket: std::os::unix::net::UnixStream) { let _: std::io::Result<()> = disk::Disk::serve(it, socket); }
fn disk_wait_idle(it: &disk::Disk, timeout: std::time::Duration) { let _: bool = disk::Disk::wait_idle(it, timeout); }
fn disk_requests(it: &disk::Disk) { let _: u64 = disk::Disk::requests(it); }
fn disk_read_at(it: &disk::Disk, offset: u64, buf: &mut [u8]) { let _: std::io::Result<()> = disk::Disk::read_at(it, offset, buf); }
fn disk_freeze(it: &disk::Disk) { let _: disk::Frozen = disk::Disk::freeze(it); }
implements!(disk::Disk: Send + Sync + Clone);

use disk::Error as _;
fn error_variants(it: &disk::Error) {
    match it {
        disk::Error::Open { path, cause } => { let _: &std::path::PathBuf = path; let _: &std::io::Error = cause; }
        disk::Error::OtherFormat { path, format } => { let _: &std::path::PathBuf = path; let _: &String = format; }
        disk::Error::Qcow2 { path, reason } => { let _: &std::path::PathBuf = path; let _: &String = reason; }
        disk::Error::Forbidden(field_0) => { let _: &std::path::PathBuf = field_0; }
        disk::Error::Backing { path, cause } => { let _: &std::path::PathBuf = path; let _: &Box<disk::Error> = cause; }
    }
}
implements!(disk::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display);

use disk::Format as _;
fn format_variants(it: &disk::Format) {
    match it {
        disk::Format::Raw => {}
        disk::Format::Qcow2 => {}
    }
}
implements!(disk::Format: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use disk::Frozen as _;
fn frozen_blocks(it: &disk::Frozen) { let _: Vec<store::PageIndex> = disk::Frozen::blocks(it); }
fn frozen_read(it: &disk::Frozen, block: store::PageIndex, page: &mut store::Page) { let _: std::io::Result<()> = disk::Frozen::read(it, block, page); }
fn frozen_base_blocks_read(it: &disk::Frozen) { let _: Vec<store::PageIndex> = disk::Frozen::base_blocks_read(it); }
fn frozen_thaw(it: disk::Frozen) { disk::Frozen::thaw(it); }
implements!(disk::Frozen: Send + Sync);

use disk::Image as _;
fn image_open(path: &std::path::Path, format: Option<disk::Format>) { let _: disk::Result<disk::Image> = disk::Image::open(path, format); }
fn image_open_with(path: &std::path::Path, format: Option<disk::Format>, allowed: &dyn Fn(&std::path::Path) -> bool) { let _: disk::Result<disk::Image> = disk::Image::open_with(path, format, allowed); }
fn image_format(it: &disk::Image) { let _: disk::Format = disk::Image::format(it); }
fn image_data_extents(it: &disk::Image) { let _: std::io::Result<Vec<std::ops::Range<u64>>> = disk::Image::data_extents(it); }
fn image_files(it: &disk::Image) { let _: Vec<std::path::PathBuf> = disk::Image::files(it); }
implements!(disk::Image: Send + Sync + store::BaseImage);

use disk::Qcow2Writer as _;
fn qcow2_writer_create(file: std::fs::File, bytes: u64) { let _: std::io::Result<disk::Qcow2Writer> = disk::Qcow2Writer::create(file, bytes); }
fn qcow2_writer_write_at(it: &disk::Qcow2Writer, offset: u64, bytes: &[u8]) { let _: std::io::Result<()> = disk::Qcow2Writer::write_at(it, offset, bytes); }
fn qcow2_writer_finish(it: disk::Qcow2Writer) { let _: std::io::Result<()> = disk::Qcow2Writer::finish(it); }
implements!(disk::Qcow2Writer: Send + Sync);

fn result_alias<T, E>(it: disk::Result<T, E>) { let _: Result<T, E> = it; }
fn data_extents(file: &std::fs::File) { let _: std::io::Result<Vec<std::ops::Range<u64>>> = disk::data_extents(file); }
fn fingerprint(path: &std::path::Path) { let _: std::io::Result<String> = disk::fingerprint(path); }
