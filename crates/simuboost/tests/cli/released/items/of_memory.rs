//! What `simuboost-memory` exported.

use super::*;

fields!(memory::Abilities { log: Result<(), String>, cow: Result<(), String>, lazy: Result<(), String> });
function!(memory::Abilities::probe() -> memory::Abilities);
function!(memory::Abilities::tracker(
    it: &memory::Abilities,
    wanted: Option<memory::TrackerKind>,
) -> Result<memory::TrackerKind, memory::Error>);
function!(memory::Abilities::restore(
    it: &memory::Abilities,
    wanted: Option<memory::RestoreKind>,
) -> Result<memory::RestoreKind, memory::Error>);
implements!(memory::Abilities: Send + Sync + Clone + Debug);

variants!(memory::Activation { Early, Late });
implements!(memory::Activation: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned);

function!(memory::Batch::pages(it: &memory::Batch) -> _);
implements!(memory::Batch: Send + Sync);

fields!(memory::CopyCounts {
    dirty_pages: u64,
    pages_logged: u64,
    pages_copied_in_background: u64,
    pages_copied_in_pause: u64,
    cow_faults: u64,
    write_faults: u64,
});
implements!(memory::CopyCounts: Send + Sync + Clone + Copy + Debug + Default + Serialize + DeserializeOwned + std::ops::AddAssign);

variants!(memory::Error {
    System { action: &'static str, cause: io::Error },
    Unavailable { what: String, reason: String },
    Store(value: store::Error),
});
implements!(memory::Error: Send + Sync + Debug + std::error::Error + Display + From<store::Error>);

fields!(memory::KvmLog {
    alias: u64,
    take: Box<dyn FnMut() -> io::Result<Vec<u8>> + Send>,
    activation: memory::Activation,
});
implements!(memory::KvmLog: Send);

function!(memory::MemoryFile::new(bytes: u64) -> Result<memory::MemoryFile, memory::Error>);
function!(memory::MemoryFile::file(it: &memory::MemoryFile) -> &File);
implements!(memory::MemoryFile: Send + Sync + Debug);

fields!(memory::RemoteRam { address: u64, pagemap: std::os::fd::OwnedFd, faults: std::os::fd::OwnedFd });
implements!(memory::RemoteRam: Send + Sync + Debug);

function!(memory::Replica::new(
    bytes: u64,
    kind: memory::RestoreKind,
    logs_writes: bool,
) -> Result<memory::Replica, memory::Error>);
function!(memory::Replica::ram(it: &memory::Replica) -> &memory::MemoryFile);
function!(memory::Replica::roll_to(it: &mut memory::Replica, start: &store::Checkpoint) -> Result<(), memory::Error>);
function!(memory::Replica::watch(
    it: &mut memory::Replica,
    remote: Option<memory::RemoteRam>,
    start: &store::Checkpoint,
    end: &store::Checkpoint,
) -> Result<memory::Watch<'_>, memory::Error>);
implements!(memory::Replica: Send + Sync);

variants!(memory::RestoreKind { Lazy, Eager });
implements!(memory::RestoreKind: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);

function!(memory::Resumed::new(
    ram: Arc<memory::MemoryFile>,
    start: store::Checkpoint,
    next: store::Checkpoint,
    kind: memory::RestoreKind,
) -> Result<memory::Resumed, memory::Error>);
function!(memory::Resumed::serve(
    it: &mut memory::Resumed,
    remote: Option<memory::RemoteRam>,
) -> Result<(), memory::Error>);
function!(memory::Resumed::track(
    it: &mut memory::Resumed,
    tracking: memory::Tracking,
    remote: Option<memory::RemoteRam>,
) -> Result<Box<dyn memory::Tracker>, memory::Error>);
function!(memory::Resumed::check(it: &memory::Resumed) -> Result<(), memory::Error>);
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

variants!(memory::TrackerKind { Log, Cow, Kvm, Compare });
implements!(memory::TrackerKind: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned + Display);

fields!(memory::Tracking { kind: memory::TrackerKind, budget_bytes: u64, kvm: Option<memory::KvmLog> });
implements!(memory::Tracking: Send);

function!(memory::Watch::prefetch(it: &mut memory::Watch<'_>) -> Result<(), memory::Error>);
function!(memory::Watch::check(it: &memory::Watch<'_>) -> Result<(), memory::Error>);
function!(memory::Watch::differences(it: &mut memory::Watch<'_>) -> Result<Vec<store::PageIndex>, memory::Error>);

function!(memory::start_tracker(
    tracking: memory::Tracking,
    ram: Arc<memory::MemoryFile>,
    remote: Option<memory::RemoteRam>,
) -> Result<Box<dyn memory::Tracker>, memory::Error>);
