//! What `simuboost-engine` exported.

use super::*;

const _: &[u8] = engine::ANALYSIS_PLUGIN;
use engine::Accelerator as _;
use engine::Activation as _;
use engine::Analyses as _;
use engine::Arch as _;

fields!(engine::Changes { pages: usize, ranges: Vec<engine::Stretch>, .. });
implements!(engine::Changes: Send + Sync + Clone + Debug + Serialize);

fields!(engine::CheckpointGuest {
    run: engine::Run,
    checkpoint: store::CheckpointId,
    restore: Option<memory::RestoreKind>,
    accelerator: Option<qemu::Accelerator>,
    ..
});
function!(engine::CheckpointGuest::new(run: engine::Run, checkpoint: store::CheckpointId) -> engine::CheckpointGuest);
function!(engine::CheckpointGuest::runs_command(it: &engine::CheckpointGuest) -> bool);
implements!(engine::CheckpointGuest: Send + Sync + Clone + Debug);

use engine::CheckpointId as _;

fields!(engine::CheckpointInfo {
    index: store::CheckpointId,
    cut: engine::Cut,
    stored_bytes: u64,
    savings: store::Savings,
    ..
});
implements!(engine::CheckpointInfo: Send + Sync + Clone + Debug + Serialize);

variants!(engine::Checkpointing { Waiting, Started, Stopped, Ended, .. });
implements!(engine::Checkpointing: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);

fields!(engine::CommandGuest {
    argv: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    copy: Vec<PathBuf>,
    copy_out: Vec<PathBuf>,
    kernel: Option<PathBuf>,
    keep_free_pages: bool,
    ..
});
implements!(engine::CommandGuest: Send + Sync + Clone + Debug + Default);

fields!(engine::Context {
    interrupt: Arc<std::sync::atomic::AtomicBool>,
    needs: Arc<std::sync::atomic::AtomicU32>,
    ..
});
function!(engine::Context::new(listener: impl Fn(engine::Event<'_>) + Send + Sync + 'static) -> engine::Context);
function!(engine::Context::report(it: &engine::Context, event: engine::Event<'_>));
function!(engine::Context::note(it: &engine::Context, text: impl AsRef<str>));
function!(engine::Context::interrupted(it: &engine::Context) -> bool);
implements!(engine::Context: Send + Sync + Clone);

struct OwnCrew;
impl engine::Crew for OwnCrew {
    fn replay(&self, _: &Range<u32>, _: &Path, _: &dyn Fn() -> bool) -> engine::Result<engine::Replayed> { unreachable!() }
    fn dismiss(&self) -> (Option<memory::RestoreKind>, Value) { unreachable!() }
}
fn crew_object(_: &dyn engine::Crew) {}

fields!(engine::Cut {
    instructions: store::InstructionCount,
    seconds: f64,
    pause_ms: f64,
    stop_ms: f64,
    memory_ms: f64,
    devices_ms: f64,
    background_ms: f64,
    rejected_stops: u32,
    pages: memory::CopyCounts,
    dirty_disk_bytes: u64,
    save_seconds: f64,
    supervisor_bytes: u64,
    console_bytes: u64,
    frames: Option<network::FrameCounts>,
    host: Option<String>,
    name: Option<String>,
    ending: Option<engine::Ending>,
    command_status: Option<i32>,
    ..
});
implements!(engine::Cut: Send + Sync + Clone + Debug + Default + Serialize + DeserializeOwned);

fields!(engine::DebugOptions {
    start: engine::Moment,
    port: u16,
    qemu: Option<PathBuf>,
    restore: Option<memory::RestoreKind>,
    ..
});
function!(engine::DebugOptions::new(start: engine::Moment, port: u16) -> engine::DebugOptions);
implements!(engine::DebugOptions: Send + Sync + Clone + Debug);

fields!(engine::Difference {
    from: store::CheckpointId,
    to: store::CheckpointId,
    instructions: u64,
    ram: engine::Changes,
    firmware: engine::Changes,
    disk: engine::Changes,
    registers: Option<Vec<engine::RegisterChange>>,
    ..
});
implements!(engine::Difference: Send + Sync + Clone + Debug + Serialize);

use engine::DiskBus as _;

fields!(engine::DiskGuest { image: PathBuf, kernel: Option<PathBuf>, initrd: Option<PathBuf>, .. });
implements!(engine::DiskGuest: Send + Sync + Clone + Debug + Default);

fields!(engine::Distance { differing_pages: u64, changed_pages: u64, differing_blocks: u64, changed_blocks: u64, .. });
implements!(engine::Distance: Send + Sync + Clone + Copy + Debug + Serialize + DeserializeOwned);

variants!(engine::Ending {
    Exited,
    PowerOff,
    Reboot,
    Panic,
    Duration,
    Marked,
    Detached,
    Stopped,
    Interrupted,
    Unfinished,
    ..
});
implements!(engine::Ending: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned + Display);

variants!(engine::Error {
    Usage(value: String),
    Interrupted,
    File { action: &'static str, path: PathBuf, cause: io::Error },
    Run(value: String),
    Untrusted(value: String),
    Boot { reason: String, log: String },
    Recording { stored: u32, cause: Box<engine::Error> },
    Replay(value: String),
    MergeCommand(value: String),
    Qemu(value: qemu::Error),
    Memory(value: memory::Error),
    Store(value: store::Error),
    Guest(value: guest::Error),
    Analysis(value: analysis::Error),
    ..
});
implements!(engine::Error: Send + Sync + Debug + std::error::Error + Display + From<qemu::Error> + From<memory::Error> + From<store::Error> + From<guest::Error> + From<analysis::Error>);

use engine::Event as _;
fn event_variants<'a>(it: &engine::Event<'a>) {
    match it {
        engine::Event::Note(field_0) => { let _: &&'a str = field_0; }
        engine::Event::Preparing(field_0) => { let _: &&'a str = field_0; }
        engine::Event::Output(field_0) => { let _: &&'a [u8] = field_0; }
        engine::Event::Running => {}
        engine::Event::Stored(field_0) => { let _: &store::CheckpointId = field_0; }
        engine::Event::Recorded => {}
        engine::Event::Queued(field_0) => { let _: &u64 = field_0; }
        engine::Event::Simulated(field_0) => { let _: &u64 = field_0; }
        engine::Event::Verified(field_0) => { let _: &u32 = field_0; }
        _ => {}
    }
}

variants!(engine::Export { Ram, Core { paging: bool }, Disk, Qcow2, Dirty, .. });
implements!(engine::Export: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);

use engine::Firmware as _;
use engine::FrameCounts as _;

fields!(engine::GroupGuest { networks: Vec<network::Network>, machines: Vec<engine::GroupMachine>, .. });
implements!(engine::GroupGuest: Send + Sync + Clone + Debug + Default);

fields!(engine::GroupMachine { member: engine::Member, guest: engine::GuestSource, machine: qemu::Machine, .. });
function!(engine::GroupMachine::new(
    member: engine::Member,
    guest: engine::GuestSource,
    machine: qemu::Machine,
) -> engine::GroupMachine);
implements!(engine::GroupMachine: Send + Sync + Clone + Debug);

variants!(engine::GuestSource {
    Command(value: engine::CommandGuest),
    Disk(value: engine::DiskGuest),
    Checkpoint(value: Box<engine::CheckpointGuest>),
    Group(value: engine::GroupGuest),
    ..
});
function!(engine::GuestSource::is_group(it: &engine::GuestSource) -> bool);
implements!(engine::GuestSource: Send + Sync + Clone + Debug);

function!(engine::Host::start(
    run: &engine::Run,
    tasks: Vec<engine::Task>,
    post: &engine::Post,
) -> engine::Result<engine::Host>);
implements!(engine::Host: Send + Sync + engine::Link);

struct OwnHosts;
impl engine::Hosts for OwnHosts {
    fn engage(&self, _: &engine::Run, _: Vec<engine::Task>, _: engine::Post, _: &engine::Context) -> engine::Result<Box<dyn engine::Link>> { unreachable!() }
}
fn hosts_object(_: &dyn engine::Hosts) {}

fields!(engine::InputImage { path: PathBuf, own: bool, range: Range<u64>, .. });
implements!(engine::InputImage: Send + Sync + Clone + Debug);

fields!(engine::Inputs {
    boot_files: std::collections::BTreeSet<PathBuf>,
    images: Vec<engine::InputImage>,
    disk_bytes: u64,
    homes: Vec<PathBuf>,
    memory_bytes: u64,
    ..
});
implements!(engine::Inputs: Send + Sync + Clone + Debug);

use engine::Interface as _;

variants!(engine::Interval { Every(value: Duration), Auto, Never, .. });
implements!(engine::Interval: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);

fields!(engine::IntervalReport {
    machine: Option<String>,
    index: u32,
    end: u32,
    instructions: u64,
    verified: bool,
    estimated: bool,
    windows: Vec<analysis::Sample>,
    distance: Option<engine::Distance>,
    attempts: u32,
    resumed: bool,
    worker: u32,
    node: Option<String>,
    start_seconds: f64,
    load_seconds: f64,
    simulate_seconds: f64,
    verify_seconds: f64,
    output_dir: String,
    error: Option<String>,
    results: serde_json::Map<String, Value>,
    ..
});
function!(engine::IntervalReport::is_done(it: &engine::IntervalReport) -> bool);
implements!(engine::IntervalReport: Send + Sync + Clone + Debug + Default + Serialize + DeserializeOwned);

use engine::Ipv4Net as _;

function!(engine::Letter::machine(it: &engine::Letter) -> usize);
function!(engine::Letter::is_bulk(it: &engine::Letter) -> bool);
function!(engine::Letter::is_traffic(it: &engine::Letter) -> bool);
function!(engine::Letter::encode(it: &engine::Letter) -> Vec<u8>);
function!(engine::Letter::decode(bytes: &[u8]) -> io::Result<engine::Letter>);
implements!(engine::Letter: Send + Sync + Serialize + DeserializeOwned);

struct OwnLink;
impl engine::Link for OwnLink {
    fn send(&self, _: engine::Letter) { unreachable!() }
    fn check(&self) -> engine::Result<()> { unreachable!() }
    fn host_of(&self, _: usize) -> Option<String> { unreachable!() }
}
fn link_object(_: &dyn engine::Link) {}

fields!(engine::Listing {
    description: String,
    qemu: String,
    memory_bytes: u64,
    cpus: u32,
    mode: &'static str,
    accelerator: qemu::Accelerator,
    tracker: memory::TrackerKind,
    ending: engine::Ending,
    command_status: Option<i32>,
    guest_failed: bool,
    record_seconds: f64,
    stored_bytes: u64,
    savings: store::Savings,
    machines: Vec<engine::MachineInfo>,
    checkpoints: Vec<engine::CheckpointInfo>,
    ..
});
implements!(engine::Listing: Send + Sync + Clone + Debug + Serialize);

const _: usize = engine::MAX_MACHINES;
use engine::Machine as _;

fields!(engine::MachineInfo {
    name: String,
    description: String,
    addresses: std::collections::BTreeMap<String, Ipv4Addr>,
    host: Option<String>,
    instructions: store::InstructionCount,
    ending: engine::Ending,
    command_status: Option<i32>,
    guest_failed: bool,
    ..
});
implements!(engine::MachineInfo: Send + Sync + Clone + Debug + Serialize);

fields!(engine::MachineResults {
    name: String,
    output_dir: String,
    results: serde_json::Map<String, Value>,
    estimate: Option<analysis::Estimate>,
    cluster: Option<Value>,
    ..
});
implements!(engine::MachineResults: Send + Sync + Clone + Debug + Serialize + DeserializeOwned);

fields!(engine::Member { name: String, background: bool, interfaces: Vec<network::Interface>, .. });
function!(engine::Member::new(name: &str, interfaces: Vec<network::Interface>) -> engine::Member);
implements!(engine::Member: Send + Sync + Clone + Debug + Serialize + DeserializeOwned);

variants!(engine::Mode { Exact, Fast(value: Option<qemu::Accelerator>), .. });
implements!(engine::Mode: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);

variants!(engine::Moment { Checkpoint(value: store::CheckpointId), Instruction(value: u64), .. });
implements!(engine::Moment: Send + Sync + Clone + Copy + Debug);

use engine::Network as _;

fields!(engine::NetworkOptions {
    uplinks: Vec<(Option<String>, qemu::Outside)>,
    pcap: Option<PathBuf>,
    hosts: Option<Arc<dyn engine::Hosts>>,
    ..
});
implements!(engine::NetworkOptions: Send + Sync + Clone + Default + Debug);

use engine::Outside as _;

variants!(engine::Pieces { Intervals, Count(value: u32), Serial, .. });
implements!(engine::Pieces: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);

use engine::Plugin as _;
fn post_alias(it: engine::Post) { let _: Arc<dyn Fn(engine::Letter) + Send + Sync> = it; }

fields!(engine::Problem { file: String, problem: String, checkpoints: Vec<store::CheckpointId>, .. });
function!(engine::Problem::of_opening(error: &engine::Error) -> Option<engine::Problem>);
implements!(engine::Problem: Send + Sync + Clone + Debug + Serialize);

fields!(engine::Pruned {
    dry_run: bool,
    removed: Vec<store::CheckpointId>,
    kept: Vec<store::CheckpointId>,
    in_use: Option<store::CheckpointId>,
    bytes_before: u64,
    bytes_after: u64,
    ..
});
implements!(engine::Pruned: Send + Sync + Clone + Debug + Default + Serialize);

fields!(engine::RecordOptions {
    output: PathBuf,
    guest: engine::GuestSource,
    machine: qemu::Machine,
    mode: engine::Mode,
    region: bool,
    activation: memory::Activation,
    qemu: Option<PathBuf>,
    interval: engine::Interval,
    duration: Option<Duration>,
    tracker: Option<memory::TrackerKind>,
    buffer_bytes: Option<u64>,
    retention: engine::Retention,
    input: Option<File>,
    network: engine::NetworkOptions,
    ..
});
function!(engine::RecordOptions::new(
    guest: engine::GuestSource,
    machine: qemu::Machine,
    output: PathBuf,
) -> engine::RecordOptions);
function!(engine::RecordOptions::continuing(guest: engine::CheckpointGuest, output: PathBuf) -> engine::RecordOptions);
implements!(engine::RecordOptions: Send + Sync + Debug);

fields!(engine::RecorderStatus {
    checkpointing: engine::Checkpointing,
    checkpoint: Option<store::CheckpointId>,
    seconds: f64,
    pid: u32,
    screen: Vec<u8>,
    ..
});
implements!(engine::RecorderStatus: Send + Sync + Clone + Debug + Serialize + DeserializeOwned);

fields!(engine::RegisterChange { cpu: usize, name: String, from: String, to: String, .. });
implements!(engine::RegisterChange: Send + Sync + Clone + Debug + Serialize);

fields!(engine::Remote { packs: Arc<dyn store::PackSource>, base: Arc<dyn store::BaseImage> });
implements!(engine::Remote: Send + Sync + Clone);

use engine::Repair as _;

fields!(engine::Replayed { load_seconds: f64, simulate_seconds: f64, verify_seconds: f64, by: Option<(String, u32)> });
implements!(engine::Replayed: Send + Sync + Clone + Debug + Default + Serialize + DeserializeOwned);

use engine::Replayer as _;
fn replayer_build<'a>() { let _: String = engine::Replayer::build(); }
fn replayer_check<'a>(run: &engine::Run, options: &engine::SimulateOptions, context: &engine::Context) { let _: engine::Result<memory::RestoreKind> = engine::Replayer::check(run, options, context); }
fn replayer_new<'a>(run: &'a engine::Run, options: &'a engine::SimulateOptions, oldest: u32, context: &'a engine::Context) { let _: engine::Result<engine::Replayer<'a>> = engine::Replayer::new(run, options, oldest, context); }
fn replayer_replay<'a>(it: &mut engine::Replayer<'a>, span: &Range<u32>, dir: &Path) { let _: engine::Result<engine::Replayed> = engine::Replayer::replay(it, span, dir); }

variants!(engine::Request { Status, Start, Stop, Checkpoint(value: Option<String>), End, Screenshot, .. });
implements!(engine::Request: Send + Sync + Clone + Debug + Serialize + DeserializeOwned);

use engine::RestoreKind as _;

fields!(engine::RestoreOptions {
    guest: engine::CheckpointGuest,
    qemu: Option<PathBuf>,
    duration: Option<Duration>,
    input: Option<File>,
    network: engine::NetworkOptions,
    ..
});
function!(engine::RestoreOptions::new(guest: engine::CheckpointGuest) -> engine::RestoreOptions);
implements!(engine::RestoreOptions: Send + Sync + Debug);

fields!(engine::Restored {
    load_seconds: f64,
    restore: memory::RestoreKind,
    accelerator: qemu::Accelerator,
    ending: engine::Ending,
    command_status: Option<i32>,
    guest_failed: bool,
    machines: Vec<engine::RestoredMachine>,
    ..
});
implements!(engine::Restored: Send + Sync + Clone + Debug + Serialize);

fields!(engine::RestoredMachine {
    name: String,
    host: Option<String>,
    ending: engine::Ending,
    command_status: Option<i32>,
    ..
});
implements!(engine::RestoredMachine: Send + Sync + Clone + Debug + Serialize);

fn result_alias<T, E>(it: engine::Result<T, E>) { let _: Result<T, E> = it; }

fields!(engine::Retention { keep_last: Option<u32>, keep_within: Option<Duration>, max_bytes: Option<u64>, .. });
implements!(engine::Retention: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq);

function!(engine::Run::base(it: &engine::Run) -> engine::Result<Arc<dyn store::BaseImage>>);
function!(engine::Run::base_extents(it: &engine::Run) -> engine::Result<Option<Vec<Range<u64>>>>);
function!(engine::Run::diff(
    it: &engine::Run,
    from: store::CheckpointId,
    to: store::CheckpointId,
) -> engine::Result<engine::Difference>);
function!(engine::Run::export(
    it: &engine::Run,
    id: store::CheckpointId,
    what: engine::Export,
    path: &Path,
) -> engine::Result<u64>);
function!(engine::Run::list(it: &engine::Run) -> engine::Result<engine::Listing>);
function!(engine::Run::is_group(it: &engine::Run) -> bool);
function!(engine::Run::machine_name(it: &engine::Run) -> Option<&str>);
function!(engine::Run::machines(it: &engine::Run) -> Vec<engine::Run>);
function!(engine::Run::machine(it: &engine::Run, name: &str) -> engine::Result<engine::Run>);
function!(engine::Run::require_one_machine(it: &engine::Run) -> engine::Result<()>);
function!(engine::Run::home(it: &engine::Run) -> PathBuf);
function!(engine::Run::resolve(it: &engine::Run, text: &str) -> engine::Result<store::CheckpointId>);
function!(engine::Run::inputs(it: &engine::Run) -> engine::Inputs);
function!(engine::Run::check_boot_files(it: &engine::Run) -> engine::Result<()>);
function!(engine::Run::without_lease(it: engine::Run) -> engine::Run);
function!(engine::Run::with_remote(it: engine::Run, remote: engine::Remote) -> engine::Run);
function!(engine::Run::with_trust(it: engine::Run, trusted: bool) -> engine::Run);
function!(engine::Run::check_results(it: &engine::Run) -> engine::Result<()>);
function!(engine::Run::verify(it: &engine::Run) -> engine::Result<Vec<engine::Problem>>);
function!(engine::Run::repair(it: &engine::Run) -> engine::Result<store::Repair>);
function!(engine::Run::open(dir: &Path) -> engine::Result<engine::Run>);
function!(engine::Run::with_base_image(it: engine::Run, path: Option<PathBuf>) -> engine::Run);
function!(engine::Run::dir(it: &engine::Run) -> &Path);
function!(engine::Run::is_exact(it: &engine::Run) -> bool);
function!(engine::Run::first(it: &engine::Run) -> engine::Result<store::CheckpointId>);
function!(engine::Run::document(it: &engine::Run) -> engine::Result<Value>);
function!(engine::Run::simulations(it: &engine::Run) -> Vec<(PathBuf, engine::Simulation)>);
implements!(engine::Run: Send + Sync + Clone);

variants!(engine::Sampling {
    Whole,
    Windows { warm: u64, measure: u64 },
    SimPoints { points: Vec<(u64, f64)>, measure: u64, warm: u64 },
    ..
});
function!(engine::Sampling::read_simpoints(path: &Path, measure: u64, warm: u64) -> engine::Result<engine::Sampling>);
implements!(engine::Sampling: Send + Sync + Clone + Debug + PartialEq + Serialize + DeserializeOwned);

fields!(engine::SimulateOptions {
    analyses: analysis::Analyses,
    plugins: Vec<qemu::Plugin>,
    warmup: u32,
    merge: Option<OsString>,
    sampling: Option<engine::Sampling>,
    jobs: u32,
    pieces: engine::Pieces,
    from: u32,
    to: Option<u32>,
    qemu: Option<PathBuf>,
    restore: Option<memory::RestoreKind>,
    fresh: bool,
    trust: bool,
    keep: bool,
    stall_timeout: Duration,
    site: Option<Arc<dyn engine::Site>>,
    ..
});
function!(engine::SimulateOptions::new(analyses: analysis::Analyses) -> engine::SimulateOptions);
implements!(engine::SimulateOptions: Send + Sync + Clone);

fields!(engine::Simulation {
    exact: bool,
    complete: bool,
    interrupted: bool,
    command_status: Option<i32>,
    wall_seconds: f64,
    jobs: u32,
    serial: bool,
    restore: memory::RestoreKind,
    analyses: Vec<String>,
    merge_seconds: f64,
    merge_sequential_seconds: f64,
    cluster: Option<Value>,
    output_dir: String,
    intervals: Vec<engine::IntervalReport>,
    results: serde_json::Map<String, Value>,
    estimate: Option<analysis::Estimate>,
    machines: Vec<engine::MachineResults>,
    ..
});
implements!(engine::Simulation: Send + Sync + Clone + Debug + Serialize + DeserializeOwned);

struct OwnSite;
impl engine::Site for OwnSite {
    fn hire(&self, _: &engine::Run, _: &engine::SimulateOptions, _: u32, _: &engine::Context) -> engine::Result<Box<dyn engine::Crew>> { unreachable!() }
}
fn site_object(_: &dyn engine::Site) {}

fields!(engine::Stretch { offset: u64, address: Option<u64>, bytes: u64, .. });
implements!(engine::Stretch: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize);

function!(engine::Task::machine(it: &engine::Task) -> usize);
function!(engine::Task::name(it: &engine::Task) -> &str);
function!(engine::Task::demand(it: &engine::Task) -> (u32, u64));
function!(engine::Task::checkpoint(it: &engine::Task) -> Option<store::CheckpointId>);
implements!(engine::Task: Send + Sync + Clone + Serialize + DeserializeOwned);

use engine::TrackerKind as _;

fields!(engine::Whereabouts { instructions: u64, checkpoint: store::CheckpointId, .. });
implements!(engine::Whereabouts: Send + Sync + Clone + Copy + Debug + Serialize + Display);

use engine::check_host_name as _;
function!(engine::control(dir: &Path, request: &engine::Request) -> engine::Result<engine::RecorderStatus>);
function!(engine::debug(
    run: engine::Run,
    options: &engine::DebugOptions,
    context: &engine::Context,
) -> engine::Result<engine::Whereabouts>);
use engine::doctor as _;

fields!(engine::doctor::Check { name: String, ok: bool, required: bool, detail: String, .. });
implements!(engine::doctor::Check: Send + Sync + Clone + Debug + Serialize);

fields!(engine::doctor::Diagnosis {
    ok: bool,
    tracker: memory::TrackerKind,
    processors: u32,
    checks: Vec<engine::doctor::Check>,
    ..
});
implements!(engine::doctor::Diagnosis: Send + Sync + Clone + Debug + Serialize);

function!(engine::doctor::diagnose(qemu: Option<&Path>, arch: arch::Arch) -> engine::doctor::Diagnosis);
function!(engine::prune(dir: &Path, retention: &engine::Retention, dry_run: bool) -> engine::Result<engine::Pruned>);
function!(engine::record(options: engine::RecordOptions, context: &engine::Context) -> engine::Result<engine::Run>);
function!(engine::record_and_simulate(
    record: engine::RecordOptions,
    simulate: &engine::SimulateOptions,
    context: &engine::Context,
) -> engine::Result<(engine::Run, engine::Simulation)>);
function!(engine::restore(
    options: engine::RestoreOptions,
    context: &engine::Context,
) -> engine::Result<engine::Restored>);
function!(engine::simulate(
    run: &engine::Run,
    options: &engine::SimulateOptions,
    context: &engine::Context,
) -> engine::Result<engine::Simulation>);
