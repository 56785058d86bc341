//! What `simuboost-memory` exported.

use super::*;

use memory::Abilities as _;
fn abilities_fields(it: &memory::Abilities) {
    let memory::Abilities { log, cow, lazy } = it;
    let _: &Result<(), String> = log;
    let _: &Result<(), String> = cow;
    let _: &Result<(), String> = lazy;
}
fn abilities_probe() { let _: memory::Abilities = memory::Abilities::probe(); }
fn abilities_tracker(it: &memory::Abilities, wanted: Option<memory::TrackerKind>) { let _: Result<memory::TrackerKind, memory::Error> = memory::Abilities::tracker(it, wanted); }
fn abilities_restore(it: &memory::Abilities, wanted: Option<memory::RestoreKind>) { let _: Result<memory::RestoreKind, memory::Error> = memory::Abilities::restore(it, wanted); }
implements!(memory::Abilities: Send + Sync + Clone + std::fmt::Debug);

use memory::Activation as _;
fn activation_variants(it: &memory::Activation) {
    match it {
        memory::Activation::Early => {}
        memory::Activation::Late => {}
    }
}
implements!(memory::Activation: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use memory::Batch as _;
fn batch_pages(it: &memory::Batch) { let _: _ = memory::Batch::pages(it); }
implements!(memory::Batch: Send + Sync);

use memory::CopyCounts as _;
fn copy_counts_fields(it: &memory::CopyCounts) {
    let memory::CopyCounts { dirty_pages, pages_logged, pages_copied_in_background, pages_copied_in_pause, cow_faults, write_faults } = it;
    let _: &u64 = dirty_pages;
    let _: &u64 = pages_logged;
    let _: &u64 = pages_copied_in_background;
    let _: &u64 = pages_copied_in_pause;
    let _: &u64 = cow_faults;
    let _: &u64 = write_faults;
}
implements!(memory::CopyCounts: Send + Sync + Clone + Copy + std::fmt::Debug + Default + serde::Serialize + serde::de::DeserializeOwned + std::ops::AddAssign);

use memory::Error as _;
fn error_variants(it: &memory::Error) {
    match it {
        memory::Error::System { action, cause } => { let _: &&'static str = action; let _: &std::io::Error = cause; }
        memory::Error::Unavailable { what, reason } => { let _: &String = what; let _: &String = reason; }
        memory::Error::Store(field_0) => { let _: &store::Error = field_0; }
    }
}
implements!(memory::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display + From<store::Error>);

use memory::KvmLog as _;
fn kvm_log_fields(it: &memory::KvmLog) {
    let memory::KvmLog { alias, take, activation } = it;
    let _: &u64 = alias;
    let _: &Box<dyn FnMut() -> std::io::Result<Vec<u8>> + Send> = take;
    let _: &memory::Activation = activation;
}
implements!(memory::KvmLog: Send);

use memory::MemoryFile as _;
fn memory_file_new(bytes: u64) { let _: Result<memory::MemoryFile, memory::Error> = memory::MemoryFile::new(bytes); }
fn memory_file_file(it: &memory::MemoryFile) { let _: &std::fs::File = memory::MemoryFile::file(it); }
implements!(memory::MemoryFile: Send + Sync + std::fmt::Debug);

use memory::RemoteRam as _;
fn remote_ram_fields(it: &memory::RemoteRam) {
    let memory::RemoteRam { address, pagemap, faults } = it;
    let _: &u64 = address;
    let _: &std::os::fd::OwnedFd = pagemap;
    let _: &std::os::fd::OwnedFd = faults;
}
implements!(memory::RemoteRam: Send + Sync + std::fmt::Debug);

use memory::Replica as _;
fn replica_new(bytes: u64, kind: memory::RestoreKind, logs_writes: bool) { let _: Result<memory::Replica, memory::Error> = memory::Replica::new(bytes, kind, logs_writes); }
fn replica_ram(it: &memory::Replica) { let _: &memory::MemoryFile = memory::Replica::ram(it); }
fn replica_roll_to(it: &mut memory::Replica, start: &store::Checkpoint) { let _: Result<(), memory::Error> = memory::Replica::roll_to(it, start); }
fn replica_watch(it: &mut memory::Replica, remote: Option<memory::RemoteRam>, start: &store::Checkpoint, end: &store::Checkpoint) { let _: Result<memory::Watch<'_>, memory::Error> = memory::Replica::watch(it, remote, start, end); }
implements!(memory::Replica: Send + Sync);

use memory::RestoreKind as _;
fn restore_kind_variants(it: &memory::RestoreKind) {
    match it {
        memory::RestoreKind::Lazy => {}
        memory::RestoreKind::Eager => {}
    }
}
implements!(memory::RestoreKind: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use memory::Resumed as _;
fn resumed_new(ram: std::sync::Arc<memory::MemoryFile>, start: store::Checkpoint, next: store::Checkpoint, kind: memory::RestoreKind) { let _: Result<memory::Resumed, memory::Error> = memory::Resumed::new(ram, start, next, kind); }
fn resumed_serve(it: &mut memory::Resumed, remote: Option<memory::RemoteRam>) { let _: Result<(), memory::Error> = memory::Resumed::serve(it, remote); }
fn resumed_track(it: &mut memory::Resumed, tracking: memory::Tracking, remote: Option<memory::RemoteRam>) { let _: Result<Box<dyn memory::Tracker>, memory::Error> = memory::Resumed::track(it, tracking, remote); }
fn resumed_check(it: &memory::Resumed) { let _: Result<(), memory::Error> = memory::Resumed::check(it); }
implements!(memory::Resumed: Send + Sync);

fn sink_alias(it: memory::Sink) { let _: std::sync::mpsc::Sender<memory::Batch> = it; }

struct OwnTracker;
impl memory::Tracker for OwnTracker {
    fn prepare(&mut self) -> Result<(), memory::Error> { unreachable!() }
    fn cut(&mut self, _: &memory::Sink) -> Result<(), memory::Error> { unreachable!() }
    fn finish(&mut self, _: &memory::Sink) -> Result<memory::CopyCounts, memory::Error> { unreachable!() }
    fn repeat(&mut self, _: &[store::PageIndex]) { unreachable!() }
    fn take_as_stored(&mut self) -> Result<(), memory::Error> { unreachable!() }
}
fn tracker_object(_: &dyn memory::Tracker) {}

use memory::TrackerKind as _;
fn tracker_kind_variants(it: &memory::TrackerKind) {
    match it {
        memory::TrackerKind::Log => {}
        memory::TrackerKind::Cow => {}
        memory::TrackerKind::Kvm => {}
        memory::TrackerKind::Compare => {}
    }
}
implements!(memory::TrackerKind: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display);

use memory::Tracking as _;
fn tracking_fields(it: &memory::Tracking) {
    let memory::Tracking { kind, budget_bytes, kvm } = it;
    let _: &memory::TrackerKind = kind;
    let _: &u64 = budget_bytes;
    let _: &Option<memory::KvmLog> = kvm;
}
implements!(memory::Tracking: Send);

use memory::Watch as _;
fn watch_prefetch(it: &mut memory::Watch<'_>) { let _: Result<(), memory::Error> = memory::Watch::prefetch(it); }
fn watch_check(it: &memory::Watch<'_>) { let _: Result<(), memory::Error> = memory::Watch::check(it); }
fn watch_differences(it: &mut memory::Watch<'_>) { let _: Result<Vec<store::PageIndex>, memory::Error> = memory::Watch::differences(it); }

fn start_tracker(tracking: memory::Tracking, ram: std::sync::Arc<memory::MemoryFile>, remote: Option<memory::RemoteRam>) { let _: Result<Box<dyn memory::Tracker>, memory::Error> = memory::start_tracker(tracking, ram, remote); }
