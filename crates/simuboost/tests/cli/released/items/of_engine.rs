//! What `simuboost-engine` exported.

use super::*;

const _: &[u8] = engine::ANALYSIS_PLUGIN;
use engine::Accelerator as _;
use engine::Activation as _;
use engine::Analyses as _;
use engine::Arch as _;

use engine::Changes as _;
fn changes_fields(it: &engine::Changes) {
    let engine::Changes { pages, ranges, .. } = it;
    let _: &usize = pages;
    let _: &Vec<engine::Stretch> = ranges;
}
implements!(engine::Changes: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

use engine::CheckpointGuest as _;
fn checkpoint_guest_fields(it: &engine::CheckpointGuest) {
    let engine::CheckpointGuest { run, checkpoint, restore, accelerator, .. } = it;
    let _: &engine::Run = run;
    let _: &store::CheckpointId = checkpoint;
    let _: &Option<memory::RestoreKind> = restore;
    let _: &Option<qemu::Accelerator> = accelerator;
}
fn checkpoint_guest_new(run: engine::Run, checkpoint: store::CheckpointId) { let _: engine::CheckpointGuest = engine::CheckpointGuest::new(run, checkpoint); }
fn checkpoint_guest_runs_command(it: &engine::CheckpointGuest) { let _: bool = engine::CheckpointGuest::runs_command(it); }
implements!(engine::CheckpointGuest: Send + Sync + Clone + std::fmt::Debug);

use engine::CheckpointId as _;

use engine::CheckpointInfo as _;
fn checkpoint_info_fields(it: &engine::CheckpointInfo) {
    let engine::CheckpointInfo { index, cut, stored_bytes, savings, .. } = it;
    let _: &store::CheckpointId = index;
    let _: &engine::Cut = cut;
    let _: &u64 = stored_bytes;
    let _: &store::Savings = savings;
}
implements!(engine::CheckpointInfo: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

use engine::Checkpointing as _;
fn checkpointing_variants(it: &engine::Checkpointing) {
    match it {
        engine::Checkpointing::Waiting => {}
        engine::Checkpointing::Started => {}
        engine::Checkpointing::Stopped => {}
        engine::Checkpointing::Ended => {}
        _ => {}
    }
}
implements!(engine::Checkpointing: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use engine::CommandGuest as _;
fn command_guest_fields(it: &engine::CommandGuest) {
    let engine::CommandGuest { argv, env, copy, copy_out, kernel, keep_free_pages, .. } = it;
    let _: &Vec<std::ffi::OsString> = argv;
    let _: &Vec<(std::ffi::OsString, std::ffi::OsString)> = env;
    let _: &Vec<std::path::PathBuf> = copy;
    let _: &Vec<std::path::PathBuf> = copy_out;
    let _: &Option<std::path::PathBuf> = kernel;
    let _: &bool = keep_free_pages;
}
implements!(engine::CommandGuest: Send + Sync + Clone + std::fmt::Debug + Default);

use engine::Context as _;
fn context_fields(it: &engine::Context) {
    let engine::Context { interrupt, needs, .. } = it;
    let _: &std::sync::Arc<std::sync::atomic::AtomicBool> = interrupt;
    let _: &std::sync::Arc<std::sync::atomic::AtomicU32> = needs;
}
fn context_new(listener: impl Fn(engine::Event<'_>) + Send + Sync + 'static) { let _: engine::Context = engine::Context::new(listener); }
fn context_report(it: &engine::Context, event: engine::Event<'_>) { engine::Context::report(it, event); }
fn context_note(it: &engine::Context, text: impl AsRef<str>) { engine::Context::note(it, text); }
fn context_interrupted(it: &engine::Context) { let _: bool = engine::Context::interrupted(it); }
implements!(engine::Context: Send + Sync + Clone);

struct OwnCrew;
impl engine::Crew for OwnCrew {
    fn replay(&self, _: &std::ops::Range<u32>, _: &std::path::Path, _: &dyn Fn() -> bool) -> engine::Result<engine::Replayed> { unreachable!() }
    fn dismiss(&self) -> (Option<memory::RestoreKind>, serde_json::Value) { unreachable!() }
}
fn crew_object(_: &dyn engine::Crew) {}

use engine::Cut as _;
fn cut_fields(it: &engine::Cut) {
    let engine::Cut { instructions, seconds, pause_ms, stop_ms, memory_ms, devices_ms, background_ms, rejected_stops, pages, dirty_disk_bytes, save_seconds, supervisor_bytes, console_bytes, frames, host, name, ending, command_status, .. } = it;
    let _: &store::InstructionCount = instructions;
    let _: &f64 = seconds;
    let _: &f64 = pause_ms;
    let _: &f64 = stop_ms;
    let _: &f64 = memory_ms;
    let _: &f64 = devices_ms;
    let _: &f64 = background_ms;
    let _: &u32 = rejected_stops;
    let _: &memory::CopyCounts = pages;
    let _: &u64 = dirty_disk_bytes;
    let _: &f64 = save_seconds;
    let _: &u64 = supervisor_bytes;
    let _: &u64 = console_bytes;
    let _: &Option<network::FrameCounts> = frames;
    let _: &Option<String> = host;
    let _: &Option<String> = name;
    let _: &Option<engine::Ending> = ending;
    let _: &Option<i32> = command_status;
}
implements!(engine::Cut: Send + Sync + Clone + std::fmt::Debug + Default + serde::Serialize + serde::de::DeserializeOwned);

use engine::DebugOptions as _;
fn debug_options_fields(it: &engine::DebugOptions) {
    let engine::DebugOptions { start, port, qemu, restore, .. } = it;
    let _: &engine::Moment = start;
    let _: &u16 = port;
    let _: &Option<std::path::PathBuf> = qemu;
    let _: &Option<memory::RestoreKind> = restore;
}
fn debug_options_new(start: engine::Moment, port: u16) { let _: engine::DebugOptions = engine::DebugOptions::new(start, port); }
implements!(engine::DebugOptions: Send + Sync + Clone + std::fmt::Debug);

use engine::Difference as _;
fn difference_fields(it: &engine::Difference) {
    let engine::Difference { from, to, instructions, ram, firmware, disk, registers, .. } = it;
    let _: &store::CheckpointId = from;
    let _: &store::CheckpointId = to;
    let _: &u64 = instructions;
    let _: &engine::Changes = ram;
    let _: &engine::Changes = firmware;
    let _: &engine::Changes = disk;
    let _: &Option<Vec<engine::RegisterChange>> = registers;
}
implements!(engine::Difference: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

use engine::DiskBus as _;

use engine::DiskGuest as _;
fn disk_guest_fields(it: &engine::DiskGuest) {
    let engine::DiskGuest { image, kernel, initrd, .. } = it;
    let _: &std::path::PathBuf = image;
    let _: &Option<std::path::PathBuf> = kernel;
    let _: &Option<std::path::PathBuf> = initrd;
}
implements!(engine::DiskGuest: Send + Sync + Clone + std::fmt::Debug + Default);

use engine::Distance as _;
fn distance_fields(it: &engine::Distance) {
    let engine::Distance { differing_pages, changed_pages, differing_blocks, changed_blocks, .. } = it;
    let _: &u64 = differing_pages;
    let _: &u64 = changed_pages;
    let _: &u64 = differing_blocks;
    let _: &u64 = changed_blocks;
}
implements!(engine::Distance: Send + Sync + Clone + Copy + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned);

use engine::Ending as _;
fn ending_variants(it: &engine::Ending) {
    match it {
        engine::Ending::Exited => {}
        engine::Ending::PowerOff => {}
        engine::Ending::Reboot => {}
        engine::Ending::Panic => {}
        engine::Ending::Duration => {}
        engine::Ending::Marked => {}
        engine::Ending::Detached => {}
        engine::Ending::Stopped => {}
        engine::Ending::Interrupted => {}
        engine::Ending::Unfinished => {}
        _ => {}
    }
}
implements!(engine::Ending: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display);

use engine::Error as _;
fn error_variants(it: &engine::Error) {
    match it {
        engine::Error::Usage(field_0) => { let _: &String = field_0; }
        engine::Error::Interrupted => {}
        engine::Error::File { action, path, cause } => { let _: &&'static str = action; let _: &std::path::PathBuf = path; let _: &std::io::Error = cause; }
        engine::Error::Run(field_0) => { let _: &String = field_0; }
        engine::Error::Untrusted(field_0) => { let _: &String = field_0; }
        engine::Error::Boot { reason, log } => { let _: &String = reason; let _: &String = log; }
        engine::Error::Recording { stored, cause } => { let _: &u32 = stored; let _: &Box<engine::Error> = cause; }
        engine::Error::Replay(field_0) => { let _: &String = field_0; }
        engine::Error::MergeCommand(field_0) => { let _: &String = field_0; }
        engine::Error::Qemu(field_0) => { let _: &qemu::Error = field_0; }
        engine::Error::Memory(field_0) => { let _: &memory::Error = field_0; }
        engine::Error::Store(field_0) => { let _: &store::Error = field_0; }
        engine::Error::Guest(field_0) => { let _: &guest::Error = field_0; }
        engine::Error::Analysis(field_0) => { let _: &analysis::Error = field_0; }
        _ => {}
    }
}
implements!(engine::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display + From<qemu::Error> + From<memory::Error> + From<store::Error> + From<guest::Error> + From<analysis::Error>);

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

use engine::Export as _;
fn export_variants(it: &engine::Export) {
    match it {
        engine::Export::Ram => {}
        engine::Export::Core { paging } => { let _: &bool = paging; }
        engine::Export::Disk => {}
        engine::Export::Qcow2 => {}
        engine::Export::Dirty => {}
        _ => {}
    }
}
implements!(engine::Export: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq);

use engine::Firmware as _;
use engine::FrameCounts as _;

use engine::GroupGuest as _;
fn group_guest_fields(it: &engine::GroupGuest) {
    let engine::GroupGuest { networks, machines, .. } = it;
    let _: &Vec<network::Network> = networks;
    let _: &Vec<engine::GroupMachine> = machines;
}
implements!(engine::GroupGuest: Send + Sync + Clone + std::fmt::Debug + Default);

use engine::GroupMachine as _;
fn group_machine_fields(it: &engine::GroupMachine) {
    let engine::GroupMachine { member, guest, machine, .. } = it;
    let _: &engine::Member = member;
    let _: &engine::GuestSource = guest;
    let _: &qemu::Machine = machine;
}
fn group_machine_new(member: engine::Member, guest: engine::GuestSource, machine: qemu::Machine) { let _: engine::GroupMachine = engine::GroupMachine::new(member, guest, machine); }
implements!(engine::GroupMachine: Send + Sync + Clone + std::fmt::Debug);

use engine::GuestSource as _;
fn guest_source_variants(it: &engine::GuestSource) {
    match it {
        engine::GuestSource::Command(field_0) => { let _: &engine::CommandGuest = field_0; }
        engine::GuestSource::Disk(field_0) => { let _: &engine::DiskGuest = field_0; }
        engine::GuestSource::Checkpoint(field_0) => { let _: &Box<engine::CheckpointGuest> = field_0; }
        engine::GuestSource::Group(field_0) => { let _: &engine::GroupGuest = field_0; }
        _ => {}
    }
}
fn guest_source_is_group(it: &engine::GuestSource) { let _: bool = engine::GuestSource::is_group(it); }
implements!(engine::GuestSource: Send + Sync + Clone + std::fmt::Debug);

use engine::Host as _;
fn host_start(run: &engine::Run, tasks: Vec<engine::Task>, post: &engine::Post) { let _: engine::Result<engine::Host> = engine::Host::start(run, tasks, post); }
implements!(engine::Host: Send + Sync + engine::Link);

struct OwnHosts;
impl engine::Hosts for OwnHosts {
    fn engage(&self, _: &engine::Run, _: Vec<engine::Task>, _: engine::Post, _: &engine::Context) -> engine::Result<Box<dyn engine::Link>> { unreachable!() }
}
fn hosts_object(_: &dyn engine::Hosts) {}

use engine::InputImage as _;
fn input_image_fields(it: &engine::InputImage) {
    let engine::InputImage { path, own, range, .. } = it;
    let _: &std::path::PathBuf = path;
    let _: &bool = own;
    let _: &std::ops::Range<u64> = range;
}
implements!(engine::InputImage: Send + Sync + Clone + std::fmt::Debug);

use engine::Inputs as _;
fn inputs_fields(it: &engine::Inputs) {
    let engine::Inputs { boot_files, images, disk_bytes, homes, memory_bytes, .. } = it;
    let _: &std::collections::BTreeSet<std::path::PathBuf> = boot_files;
    let _: &Vec<engine::InputImage> = images;
    let _: &u64 = disk_bytes;
    let _: &Vec<std::path::PathBuf> = homes;
    let _: &u64 = memory_bytes;
}
implements!(engine::Inputs: Send + Sync + Clone + std::fmt::Debug);

use engine::Interface as _;

use engine::Interval as _;
fn interval_variants(it: &engine::Interval) {
    match it {
        engine::Interval::Every(field_0) => { let _: &std::time::Duration = field_0; }
        engine::Interval::Auto => {}
        engine::Interval::Never => {}
        _ => {}
    }
}
implements!(engine::Interval: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq);

use engine::IntervalReport as _;
fn interval_report_fields(it: &engine::IntervalReport) {
    let engine::IntervalReport { machine, index, end, instructions, verified, estimated, windows, distance, attempts, resumed, worker, node, start_seconds, load_seconds, simulate_seconds, verify_seconds, output_dir, error, results, .. } = it;
    let _: &Option<String> = machine;
    let _: &u32 = index;
    let _: &u32 = end;
    let _: &u64 = instructions;
    let _: &bool = verified;
    let _: &bool = estimated;
    let _: &Vec<analysis::Sample> = windows;
    let _: &Option<engine::Distance> = distance;
    let _: &u32 = attempts;
    let _: &bool = resumed;
    let _: &u32 = worker;
    let _: &Option<String> = node;
    let _: &f64 = start_seconds;
    let _: &f64 = load_seconds;
    let _: &f64 = simulate_seconds;
    let _: &f64 = verify_seconds;
    let _: &String = output_dir;
    let _: &Option<String> = error;
    let _: &serde_json::Map<String, serde_json::Value> = results;
}
fn interval_report_is_done(it: &engine::IntervalReport) { let _: bool = engine::IntervalReport::is_done(it); }
implements!(engine::IntervalReport: Send + Sync + Clone + std::fmt::Debug + Default + serde::Serialize + serde::de::DeserializeOwned);

use engine::Ipv4Net as _;

use engine::Letter as _;
fn letter_machine(it: &engine::Letter) { let _: usize = engine::Letter::machine(it); }
fn letter_is_bulk(it: &engine::Letter) { let _: bool = engine::Letter::is_bulk(it); }
fn letter_is_traffic(it: &engine::Letter) { let _: bool = engine::Letter::is_traffic(it); }
fn letter_encode(it: &engine::Letter) { let _: Vec<u8> = engine::Letter::encode(it); }
fn letter_decode(bytes: &[u8]) { let _: std::io::Result<engine::Letter> = engine::Letter::decode(bytes); }
implements!(engine::Letter: Send + Sync + serde::Serialize + serde::de::DeserializeOwned);

struct OwnLink;
impl engine::Link for OwnLink {
    fn send(&self, _: engine::Letter) { unreachable!() }
    fn check(&self) -> engine::Result<()> { unreachable!() }
    fn host_of(&self, _: usize) -> Option<String> { unreachable!() }
}
fn link_object(_: &dyn engine::Link) {}

use engine::Listing as _;
fn listing_fields(it: &engine::Listing) {
    let engine::Listing { description, qemu, memory_bytes, cpus, mode, accelerator, tracker, ending, command_status, guest_failed, record_seconds, stored_bytes, savings, machines, checkpoints, .. } = it;
    let _: &String = description;
    let _: &String = qemu;
    let _: &u64 = memory_bytes;
    let _: &u32 = cpus;
    let _: &&'static str = mode;
    let _: &qemu::Accelerator = accelerator;
    let _: &memory::TrackerKind = tracker;
    let _: &engine::Ending = ending;
    let _: &Option<i32> = command_status;
    let _: &bool = guest_failed;
    let _: &f64 = record_seconds;
    let _: &u64 = stored_bytes;
    let _: &store::Savings = savings;
    let _: &Vec<engine::MachineInfo> = machines;
    let _: &Vec<engine::CheckpointInfo> = checkpoints;
}
implements!(engine::Listing: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

const _: usize = engine::MAX_MACHINES;
use engine::Machine as _;

use engine::MachineInfo as _;
fn machine_info_fields(it: &engine::MachineInfo) {
    let engine::MachineInfo { name, description, addresses, host, instructions, ending, command_status, guest_failed, .. } = it;
    let _: &String = name;
    let _: &String = description;
    let _: &std::collections::BTreeMap<String, std::net::Ipv4Addr> = addresses;
    let _: &Option<String> = host;
    let _: &store::InstructionCount = instructions;
    let _: &engine::Ending = ending;
    let _: &Option<i32> = command_status;
    let _: &bool = guest_failed;
}
implements!(engine::MachineInfo: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

use engine::MachineResults as _;
fn machine_results_fields(it: &engine::MachineResults) {
    let engine::MachineResults { name, output_dir, results, estimate, cluster, .. } = it;
    let _: &String = name;
    let _: &String = output_dir;
    let _: &serde_json::Map<String, serde_json::Value> = results;
    let _: &Option<analysis::Estimate> = estimate;
    let _: &Option<serde_json::Value> = cluster;
}
implements!(engine::MachineResults: Send + Sync + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned);

use engine::Member as _;
fn member_fields(it: &engine::Member) {
    let engine::Member { name, background, interfaces, .. } = it;
    let _: &String = name;
    let _: &bool = background;
    let _: &Vec<network::Interface> = interfaces;
}
fn member_new(name: &str, interfaces: Vec<network::Interface>) { let _: engine::Member = engine::Member::new(name, interfaces); }
implements!(engine::Member: Send + Sync + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned);

use engine::Mode as _;
fn mode_variants(it: &engine::Mode) {
    match it {
        engine::Mode::Exact => {}
        engine::Mode::Fast(field_0) => { let _: &Option<qemu::Accelerator> = field_0; }
        _ => {}
    }
}
implements!(engine::Mode: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq);

use engine::Moment as _;
fn moment_variants(it: &engine::Moment) {
    match it {
        engine::Moment::Checkpoint(field_0) => { let _: &store::CheckpointId = field_0; }
        engine::Moment::Instruction(field_0) => { let _: &u64 = field_0; }
        _ => {}
    }
}
implements!(engine::Moment: Send + Sync + Clone + Copy + std::fmt::Debug);

use engine::Network as _;

use engine::NetworkOptions as _;
fn network_options_fields(it: &engine::NetworkOptions) {
    let engine::NetworkOptions { uplinks, pcap, hosts, .. } = it;
    let _: &Vec<(Option<String>, qemu::Outside)> = uplinks;
    let _: &Option<std::path::PathBuf> = pcap;
    let _: &Option<std::sync::Arc<dyn engine::Hosts>> = hosts;
}
implements!(engine::NetworkOptions: Send + Sync + Clone + Default + std::fmt::Debug);

use engine::Outside as _;

use engine::Pieces as _;
fn pieces_variants(it: &engine::Pieces) {
    match it {
        engine::Pieces::Intervals => {}
        engine::Pieces::Count(field_0) => { let _: &u32 = field_0; }
        engine::Pieces::Serial => {}
        _ => {}
    }
}
implements!(engine::Pieces: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq);

use engine::Plugin as _;
fn post_alias(it: engine::Post) { let _: std::sync::Arc<dyn Fn(engine::Letter) + Send + Sync> = it; }

use engine::Problem as _;
fn problem_fields(it: &engine::Problem) {
    let engine::Problem { file, problem, checkpoints, .. } = it;
    let _: &String = file;
    let _: &String = problem;
    let _: &Vec<store::CheckpointId> = checkpoints;
}
fn problem_of_opening(error: &engine::Error) { let _: Option<engine::Problem> = engine::Problem::of_opening(error); }
implements!(engine::Problem: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

use engine::Pruned as _;
fn pruned_fields(it: &engine::Pruned) {
    let engine::Pruned { dry_run, removed, kept, in_use, bytes_before, bytes_after, .. } = it;
    let _: &bool = dry_run;
    let _: &Vec<store::CheckpointId> = removed;
    let _: &Vec<store::CheckpointId> = kept;
    let _: &Option<store::CheckpointId> = in_use;
    let _: &u64 = bytes_before;
    let _: &u64 = bytes_after;
}
implements!(engine::Pruned: Send + Sync + Clone + std::fmt::Debug + Default + serde::Serialize);

use engine::RecordOptions as _;
fn record_options_fields(it: &engine::RecordOptions) {
    let engine::RecordOptions { output, guest, machine, mode, region, activation, qemu, interval, duration, tracker, buffer_bytes, retention, input, network, .. } = it;
    let _: &std::path::PathBuf = output;
    let _: &engine::GuestSource = guest;
    let _: &qemu::Machine = machine;
    let _: &engine::Mode = mode;
    let _: &bool = region;
    let _: &memory::Activation = activation;
    let _: &Option<std::path::PathBuf> = qemu;
    let _: &engine::Interval = interval;
    let _: &Option<std::time::Duration> = duration;
    let _: &Option<memory::TrackerKind> = tracker;
    let _: &Option<u64> = buffer_bytes;
    let _: &engine::Retention = retention;
    let _: &Option<std::fs::File> = input;
    let _: &engine::NetworkOptions = network;
}
fn record_options_new(guest: engine::GuestSource, machine: qemu::Machine, output: std::path::PathBuf) { let _: engine::RecordOptions = engine::RecordOptions::new(guest, machine, output); }
fn record_options_continuing(guest: engine::CheckpointGuest, output: std::path::PathBuf) { let _: engine::RecordOptions = engine::RecordOptions::continuing(guest, output); }
implements!(engine::RecordOptions: Send + Sync + std::fmt::Debug);

use engine::RecorderStatus as _;
fn recorder_status_fields(it: &engine::RecorderStatus) {
    let engine::RecorderStatus { checkpointing, checkpoint, seconds, pid, screen, .. } = it;
    let _: &engine::Checkpointing = checkpointing;
    let _: &Option<store::CheckpointId> = checkpoint;
    let _: &f64 = seconds;
    let _: &u32 = pid;
    let _: &Vec<u8> = screen;
}
implements!(engine::RecorderStatus: Send + Sync + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned);

use engine::RegisterChange as _;
fn register_change_fields(it: &engine::RegisterChange) {
    let engine::RegisterChange { cpu, name, from, to, .. } = it;
    let _: &usize = cpu;
    let _: &String = name;
    let _: &String = from;
    let _: &String = to;
}
implements!(engine::RegisterChange: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

use engine::Remote as _;
fn remote_fields(it: &engine::Remote) {
    let engine::Remote { packs, base } = it;
    let _: &std::sync::Arc<dyn store::PackSource> = packs;
    let _: &std::sync::Arc<dyn store::BaseImage> = base;
}
implements!(engine::Remote: Send + Sync + Clone);

use engine::Repair as _;

use engine::Replayed as _;
fn replayed_fields(it: &engine::Replayed) {
    let engine::Replayed { load_seconds, simulate_seconds, verify_seconds, by } = it;
    let _: &f64 = load_seconds;
    let _: &f64 = simulate_seconds;
    let _: &f64 = verify_seconds;
    let _: &Option<(String, u32)> = by;
}
implements!(engine::Replayed: Send + Sync + Clone + std::fmt::Debug + Default + serde::Serialize + serde::de::DeserializeOwned);

use engine::Replayer as _;
fn replayer_build<'a>() { let _: String = engine::Replayer::build(); }
fn replayer_check<'a>(run: &engine::Run, options: &engine::SimulateOptions, context: &engine::Context) { let _: engine::Result<memory::RestoreKind> = engine::Replayer::check(run, options, context); }
fn replayer_new<'a>(run: &'a engine::Run, options: &'a engine::SimulateOptions, oldest: u32, context: &'a engine::Context) { let _: engine::Result<engine::Replayer<'a>> = engine::Replayer::new(run, options, oldest, context); }
fn replayer_replay<'a>(it: &mut engine::Replayer<'a>, span: &std::ops::Range<u32>, dir: &std::path::Path) { let _: engine::Result<engine::Replayed> = engine::Replayer::replay(it, span, dir); }

use engine::Request as _;
fn request_variants(it: &engine::Request) {
    match it {
        engine::Request::Status => {}
        engine::Request::Start => {}
        engine::Request::Stop => {}
        engine::Request::Checkpoint(field_0) => { let _: &Option<String> = field_0; }
        engine::Request::End => {}
        engine::Request::Screenshot => {}
        _ => {}
    }
}
implements!(engine::Request: Send + Sync + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned);

use engine::RestoreKind as _;

use engine::RestoreOptions as _;
fn restore_options_fields(it: &engine::RestoreOptions) {
    let engine::RestoreOptions { guest, qemu, duration, input, network, .. } = it;
    let _: &engine::CheckpointGuest = guest;
    let _: &Option<std::path::PathBuf> = qemu;
    let _: &Option<std::time::Duration> = duration;
    let _: &Option<std::fs::File> = input;
    let _: &engine::NetworkOptions = network;
}
fn restore_options_new(guest: engine::CheckpointGuest) { let _: engine::RestoreOptions = engine::RestoreOptions::new(guest); }
implements!(engine::RestoreOptions: Send + Sync + std::fmt::Debug);

use engine::Restored as _;
fn restored_fields(it: &engine::Restored) {
    let engine::Restored { load_seconds, restore, accelerator, ending, command_status, guest_failed, machines, .. } = it;
    let _: &f64 = load_seconds;
    let _: &memory::RestoreKind = restore;
    let _: &qemu::Accelerator = accelerator;
    let _: &engine::Ending = ending;
    let _: &Option<i32> = command_status;
    let _: &bool = guest_failed;
    let _: &Vec<engine::RestoredMachine> = machines;
}
implements!(engine::Restored: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

use engine::RestoredMachine as _;
fn restored_machine_fields(it: &engine::RestoredMachine) {
    let engine::RestoredMachine { name, host, ending, command_status, .. } = it;
    let _: &String = name;
    let _: &Option<String> = host;
    let _: &engine::Ending = ending;
    let _: &Option<i32> = command_status;
}
implements!(engine::RestoredMachine: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

fn result_alias<T, E>(it: engine::Result<T, E>) { let _: Result<T, E> = it; }

use engine::Retention as _;
fn retention_fields(it: &engine::Retention) {
    let engine::Retention { keep_last, keep_within, max_bytes, .. } = it;
    let _: &Option<u32> = keep_last;
    let _: &Option<std::time::Duration> = keep_within;
    let _: &Option<u64> = max_bytes;
}
implements!(engine::Retention: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq);

use engine::Run as _;
fn run_base(it: &engine::Run) { let _: engine::Result<std::sync::Arc<dyn store::BaseImage>> = engine::Run::base(it); }
fn run_base_extents(it: &engine::Run) { let _: engine::Result<Option<Vec<std::ops::Range<u64>>>> = engine::Run::base_extents(it); }
fn run_diff(it: &engine::Run, from: store::CheckpointId, to: store::CheckpointId) { let _: engine::Result<engine::Difference> = engine::Run::diff(it, from, to); }
fn run_export(it: &engine::Run, id: store::CheckpointId, what: engine::Export, path: &std::path::Path) { let _: engine::Result<u64> = engine::Run::export(it, id, what, path); }
fn run_list(it: &engine::Run) { let _: engine::Result<engine::Listing> = engine::Run::list(it); }
fn run_is_group(it: &engine::Run) { let _: bool = engine::Run::is_group(it); }
fn run_machine_name(it: &engine::Run) { let _: Option<&str> = engine::Run::machine_name(it); }
fn run_machines(it: &engine::Run) { let _: Vec<engine::Run> = engine::Run::machines(it); }
fn run_machine(it: &engine::Run, name: &str) { let _: engine::Result<engine::Run> = engine::Run::machine(it, name); }
fn run_require_one_machine(it: &engine::Run) { let _: engine::Result<()> = engine::Run::require_one_machine(it); }
fn run_home(it: &engine::Run) { let _: std::path::PathBuf = engine::Run::home(it); }
fn run_resolve(it: &engine::Run, text: &str) { let _: engine::Result<store::CheckpointId> = engine::Run::resolve(it, text); }
fn run_inputs(it: &engine::Run) { let _: engine::Inputs = engine::Run::inputs(it); }
fn run_check_boot_files(it: &engine::Run) { let _: engine::Result<()> = engine::Run::check_boot_files(it); }
fn run_without_lease(it: engine::Run) { let _: engine::Run = engine::Run::without_lease(it); }
fn run_with_remote(it: engine::Run, remote: engine::Remote) { let _: engine::Run = engine::Run::with_remote(it, remote); }
fn run_with_trust(it: engine::Run, trusted: bool) { let _: engine::Run = engine::Run::with_trust(it, trusted); }
fn run_check_results(it: &engine::Run) { let _: engine::Result<()> = engine::Run::check_results(it); }
fn run_verify(it: &engine::Run) { let _: engine::Result<Vec<engine::Problem>> = engine::Run::verify(it); }
fn run_repair(it: &engine::Run) { let _: engine::Result<store::Repair> = engine::Run::repair(it); }
fn run_open(dir: &std::path::Path) { let _: engine::Result<engine::Run> = engine::Run::open(dir); }
fn run_with_base_image(it: engine::Run, path: Option<std::path::PathBuf>) { let _: engine::Run = engine::Run::with_base_image(it, path); }
fn run_dir(it: &engine::Run) { let _: &std::path::Path = engine::Run::dir(it); }
fn run_is_exact(it: &engine::Run) { let _: bool = engine::Run::is_exact(it); }
fn run_first(it: &engine::Run) { let _: engine::Result<store::CheckpointId> = engine::Run::first(it); }
fn run_document(it: &engine::Run) { let _: engine::Result<serde_json::Value> = engine::Run::document(it); }
fn run_simulations(it: &engine::Run) { let _: Vec<(std::path::PathBuf, engine::Simulation)> = engine::Run::simulations(it); }
implements!(engine::Run: Send + Sync + Clone);

use engine::Sampling as _;
fn sampling_variants(it: &engine::Sampling) {
    match it {
        engine::Sampling::Whole => {}
        engine::Sampling::Windows { warm, measure } => { let _: &u64 = warm; let _: &u64 = measure; }
        engine::Sampling::SimPoints { points, measure, warm } => { let _: &Vec<(u64, f64)> = points; let _: &u64 = measure; let _: &u64 = warm; }
        _ => {}
    }
}
fn sampling_read_simpoints(path: &std::path::Path, measure: u64, warm: u64) { let _: engine::Result<engine::Sampling> = engine::Sampling::read_simpoints(path, measure, warm); }
implements!(engine::Sampling: Send + Sync + Clone + std::fmt::Debug + PartialEq + serde::Serialize + serde::de::DeserializeOwned);

use engine::SimulateOptions as _;
fn simulate_options_fields(it: &engine::SimulateOptions) {
    let engine::SimulateOptions { analyses, plugins, warmup, merge, sampling, jobs, pieces, from, to, qemu, restore, fresh, trust, keep, stall_timeout, site, .. } = it;
    let _: &analysis::Analyses = analyses;
    let _: &Vec<qemu::Plugin> = plugins;
    let _: &u32 = warmup;
    let _: &Option<std::ffi::OsString> = merge;
    let _: &Option<engine::Sampling> = sampling;
    let _: &u32 = jobs;
    let _: &engine::Pieces = pieces;
    let _: &u32 = from;
    let _: &Option<u32> = to;
    let _: &Option<std::path::PathBuf> = qemu;
    let _: &Option<memory::RestoreKind> = restore;
    let _: &bool = fresh;
    let _: &bool = trust;
    let _: &bool = keep;
    let _: &std::time::Duration = stall_timeout;
    let _: &Option<std::sync::Arc<dyn engine::Site>> = site;
}
fn simulate_options_new(analyses: analysis::Analyses) { let _: engine::SimulateOptions = engine::SimulateOptions::new(analyses); }
implements!(engine::SimulateOptions: Send + Sync + Clone);

use engine::Simulation as _;
fn simulation_fields(it: &engine::Simulation) {
    let engine::Simulation { exact, complete, interrupted, command_status, wall_seconds, jobs, serial, restore, analyses, merge_seconds, merge_sequential_seconds, cluster, output_dir, intervals, results, estimate, machines, .. } = it;
    let _: &bool = exact;
    let _: &bool = complete;
    let _: &bool = interrupted;
    let _: &Option<i32> = command_status;
    let _: &f64 = wall_seconds;
    let _: &u32 = jobs;
    let _: &bool = serial;
    let _: &memory::RestoreKind = restore;
    let _: &Vec<String> = analyses;
    let _: &f64 = merge_seconds;
    let _: &f64 = merge_sequential_seconds;
    let _: &Option<serde_json::Value> = cluster;
    let _: &String = output_dir;
    let _: &Vec<engine::IntervalReport> = intervals;
    let _: &serde_json::Map<String, serde_json::Value> = results;
    let _: &Option<analysis::Estimate> = estimate;
    let _: &Vec<engine::MachineResults> = machines;
}
implements!(engine::Simulation: Send + Sync + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned);

struct OwnSite;
impl engine::Site for OwnSite {
    fn hire(&self, _: &engine::Run, _: &engine::SimulateOptions, _: u32, _: &engine::Context) -> engine::Result<Box<dyn engine::Crew>> { unreachable!() }
}
fn site_object(_: &dyn engine::Site) {}

use engine::Stretch as _;
fn stretch_fields(it: &engine::Stretch) {
    let engine::Stretch { offset, address, bytes, .. } = it;
    let _: &u64 = offset;
    let _: &Option<u64> = address;
    let _: &u64 = bytes;
}
implements!(engine::Stretch: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + serde::Serialize);

use engine::Task as _;
fn task_machine(it: &engine::Task) { let _: usize = engine::Task::machine(it); }
fn task_name(it: &engine::Task) { let _: &str = engine::Task::name(it); }
fn task_demand(it: &engine::Task) { let _: (u32, u64) = engine::Task::demand(it); }
fn task_checkpoint(it: &engine::Task) { let _: Option<store::CheckpointId> = engine::Task::checkpoint(it); }
implements!(engine::Task: Send + Sync + Clone + serde::Serialize + serde::de::DeserializeOwned);

use engine::TrackerKind as _;

use engine::Whereabouts as _;
fn whereabouts_fields(it: &engine::Whereabouts) {
    let engine::Whereabouts { instructions, checkpoint, .. } = it;
    let _: &u64 = instructions;
    let _: &store::CheckpointId = checkpoint;
}
implements!(engine::Whereabouts: Send + Sync + Clone + Copy + std::fmt::Debug + serde::Serialize + std::fmt::Display);

use engine::check_host_name as _;
fn control(dir: &std::path::Path, request: &engine::Request) { let _: engine::Result<engine::RecorderStatus> = engine::control(dir, request); }
fn debug(run: engine::Run, options: &engine::DebugOptions, context: &engine::Context) { let _: engine::Result<engine::Whereabouts> = engine::debug(run, options, context); }
use engine::doctor as _;

use engine::doctor::Check as _;
fn doctor_check_fields(it: &engine::doctor::Check) {
    let engine::doctor::Check { name, ok, required, detail, .. } = it;
    let _: &String = name;
    let _: &bool = ok;
    let _: &bool = required;
    let _: &String = detail;
}
implements!(engine::doctor::Check: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

use engine::doctor::Diagnosis as _;
fn doctor_diagnosis_fields(it: &engine::doctor::Diagnosis) {
    let engine::doctor::Diagnosis { ok, tracker, processors, checks, .. } = it;
    let _: &bool = ok;
    let _: &memory::TrackerKind = tracker;
    let _: &u32 = processors;
    let _: &Vec<engine::doctor::Check> = checks;
}
implements!(engine::doctor::Diagnosis: Send + Sync + Clone + std::fmt::Debug + serde::Serialize);

fn doctor_diagnose(qemu: Option<&std::path::Path>, arch: arch::Arch) { let _: engine::doctor::Diagnosis = engine::doctor::diagnose(qemu, arch); }
fn prune(dir: &std::path::Path, retention: &engine::Retention, dry_run: bool) { let _: engine::Result<engine::Pruned> = engine::prune(dir, retention, dry_run); }
fn record(options: engine::RecordOptions, context: &engine::Context) { let _: engine::Result<engine::Run> = engine::record(options, context); }
fn record_and_simulate(record: engine::RecordOptions, simulate: &engine::SimulateOptions, context: &engine::Context) { let _: engine::Result<(engine::Run, engine::Simulation)> = engine::record_and_simulate(record, simulate, context); }
fn restore(options: engine::RestoreOptions, context: &engine::Context) { let _: engine::Result<engine::Restored> = engine::restore(options, context); }
fn simulate(run: &engine::Run, options: &engine::SimulateOptions, context: &engine::Context) { let _: engine::Result<engine::Simulation> = engine::simulate(run, options, context); }
