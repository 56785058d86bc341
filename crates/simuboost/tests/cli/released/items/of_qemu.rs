//! What `simuboost-qemu` exported.

use super::*;

variants!(qemu::Accelerator { Logging, Kvm, Threads, Counting });
implements!(qemu::Accelerator: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned + Display);

use qemu::Arch as _;

fields!(qemu::Card { socket: std::os::unix::net::UnixStream, ring: network::Ring });
implements!(qemu::Card: Send);

function!(qemu::DeviceState::parse(bytes: Vec<u8>) -> Result<qemu::DeviceState, qemu::Error>);
function!(qemu::DeviceState::processors(stream: &[u8]) -> Result<Vec<(u32, Vec<u8>)>, qemu::Error>);
function!(qemu::DeviceState::bytes(it: &qemu::DeviceState) -> &[u8]);
function!(qemu::DeviceState::log_position(it: &qemu::DeviceState) -> qemu::LogPosition);
function!(qemu::DeviceState::set_log_position(it: &mut qemu::DeviceState, position: qemu::LogPosition));
implements!(qemu::DeviceState: Send + Sync);

variants!(qemu::DiskBus { Virtio, Ahci, .. });
implements!(qemu::DiskBus: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned);

variants!(qemu::DiskProbe { Virtio, Ahci(value: u64) });
function!(qemu::DiskProbe::command(it: &qemu::DiskProbe) -> (&'static str, Value));
function!(qemu::DiskProbe::is_idle(it: &qemu::DiskProbe, reply: &Value) -> bool);
implements!(qemu::DiskProbe: Send + Sync);

variants!(qemu::Error {
    Program { program: PathBuf, problem: String, package: &'static str },
    Refused(value: String),
    System { action: &'static str, cause: io::Error },
    Command(value: String),
    Silent(value: u64),
    Gone,
    Failed { summary: String, log: String },
    Malformed { what: &'static str, problem: String },
});
implements!(qemu::Error: Send + Sync + Debug + std::error::Error + Display);

variants!(qemu::Firmware { Bios, Uefi, .. });
implements!(qemu::Firmware: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned);

use qemu::GdbLink as _;
fn gdb_link_new<S: io::Read + io::Write + std::os::fd::AsFd>(stream: S) { let _: qemu::GdbLink<S> = qemu::GdbLink::new(stream); }
fn gdb_link_send<S: io::Read + io::Write + std::os::fd::AsFd>(it: &mut qemu::GdbLink<S>, data: &[u8]) { let _: io::Result<()> = qemu::GdbLink::send(it, data); }
fn gdb_link_interrupt<S: io::Read + io::Write + std::os::fd::AsFd>(it: &mut qemu::GdbLink<S>) { let _: io::Result<()> = qemu::GdbLink::interrupt(it); }
fn gdb_link_receive<S: io::Read + io::Write + std::os::fd::AsFd>(it: &mut qemu::GdbLink<S>, timeout: Duration) { let _: io::Result<Option<qemu::Packet>> = qemu::GdbLink::receive(it, timeout); }

fields!(qemu::KvmAbilities {
    runs: Result<(), String>,
    boots_linux: Result<(), String>,
    hardware_log: Result<(), String>,
});
function!(qemu::KvmAbilities::probe(arch: arch::Arch) -> qemu::KvmAbilities);
implements!(qemu::KvmAbilities: Send + Sync + Clone + Debug);

use qemu::Launch as _;
fn launch_fields<'a>(it: &qemu::Launch<'a>) {
    let qemu::Launch { program, machine, kernel, initrd, preload, ram, log, disk, role } = it;
    let _: &&'a qemu::Program = program;
    let _: &&'a qemu::Machine = machine;
    let _: &Option<&'a Path> = kernel;
    let _: &Option<&'a Path> = initrd;
    let _: &&'a File = preload;
    let _: &&'a File = ram;
    let _: &&'a File = log;
    let _: &std::os::unix::net::UnixStream = disk;
    let _: &qemu::Role<'a> = role;
}

function!(qemu::Library::flush_log(it: &qemu::Library) -> Result<(), qemu::Error>);
function!(qemu::Library::hold_clock(it: &qemu::Library, held: bool) -> Result<(), qemu::Error>);
function!(qemu::Library::inputs_delivered(it: &qemu::Library) -> Result<u64, qemu::Error>);
function!(qemu::Library::kvm_log(
    it: &qemu::Library,
    activation: memory::Activation,
) -> Result<memory::KvmLog, qemu::Error>);
implements!(qemu::Library: Send + Sync + Clone);

function!(qemu::LogPiece::cut(
    written: &[u8],
    unlogged_before: u64,
    instructions: u64,
) -> Result<qemu::LogPiece, qemu::Error>);
function!(qemu::LogPiece::parse(bytes: Vec<u8>, instructions: u64) -> Result<qemu::LogPiece, qemu::Error>);
function!(qemu::LogPiece::bytes(it: &qemu::LogPiece) -> &[u8]);
function!(qemu::LogPiece::quiet_counts(it: &qemu::LogPiece, first: u64) -> Vec<Range<u64>>);
function!(qemu::LogPiece::append(it: &mut qemu::LogPiece, next: qemu::LogPiece));
implements!(qemu::LogPiece: Send + Sync + Debug + Default + PartialEq + Eq);

fields!(qemu::LogPosition { offset: u64, instructions: u64 });
implements!(qemu::LogPosition: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);

fields!(qemu::Machine {
    arch: arch::Arch,
    memory_bytes: u64,
    cpu: String,
    shift: u8,
    append: Option<String>,
    console_on_second_port: bool,
    qemu_args: Vec<String>,
    accelerator: qemu::Accelerator,
    cpus: u32,
    disk_bus: qemu::DiskBus,
    firmware: qemu::Firmware,
    vga: bool,
    cards: Vec<network::Mac>,
    ..
});
function!(qemu::Machine::new(arch: arch::Arch) -> qemu::Machine);
function!(qemu::Machine::is_exact(it: &qemu::Machine) -> bool);
function!(qemu::Machine::check(it: &qemu::Machine) -> Result<(), qemu::Error>);
implements!(qemu::Machine: Send + Sync + Clone + Debug + Serialize + DeserializeOwned);

variants!(qemu::Message { Reply(value: Value), Event(value: Value) });
implements!(qemu::Message: Send + Sync + Debug);

variants!(qemu::Outside { User, Tap(value: String), .. });
implements!(qemu::Outside: Send + Sync + Clone + Debug + PartialEq + Eq + std::str::FromStr);

variants!(qemu::Packet { Data(value: Vec<u8>), Interrupt });
implements!(qemu::Packet: Send + Sync + Debug + PartialEq + Eq);

fields!(qemu::Plugin { library: PathBuf, args: Vec<OsString> });
function!(qemu::Plugin::writing_to(library: PathBuf, dir: &Path) -> qemu::Plugin);
function!(qemu::Plugin::option(it: &qemu::Plugin) -> OsString);
function!(qemu::Plugin::try_out(it: &qemu::Plugin, program: &qemu::Program) -> Result<(), qemu::Error>);
implements!(qemu::Plugin: Send + Sync + Clone + Debug);

fields!(qemu::Program { path: PathBuf, version: qemu::Version, arch: arch::Arch, .. });
function!(qemu::Program::find(path: Option<&Path>, arch: arch::Arch) -> Result<qemu::Program, qemu::Error>);
implements!(qemu::Program: Send + Sync + Clone + Debug);

fields!(qemu::Qemu { qmp: qemu::Qmp, library: qemu::Library, firmware: File, .. });
function!(qemu::Qemu::spawn(launch: qemu::Launch<'_>) -> Result<qemu::Qemu, qemu::Error>);
function!(qemu::Qemu::ready(it: &mut qemu::Qemu) -> Result<Option<memory::RemoteRam>, qemu::Error>);
function!(qemu::Qemu::take_cards(it: &mut qemu::Qemu) -> Result<Vec<qemu::Card>, qemu::Error>);
function!(qemu::Qemu::resume_after_shutdown(it: &mut qemu::Qemu) -> Result<bool, qemu::Error>);
function!(qemu::Qemu::yield_processor(it: &qemu::Qemu, niceness: i32));
function!(qemu::Qemu::disk_probe(it: &mut qemu::Qemu) -> Result<qemu::DiskProbe, qemu::Error>);
function!(qemu::Qemu::request_devices(it: &mut qemu::Qemu) -> Result<(), qemu::Error>);
function!(qemu::Qemu::await_devices(it: &mut qemu::Qemu) -> Result<u64, qemu::Error>);
function!(qemu::Qemu::screenshot(it: &mut qemu::Qemu) -> Result<Vec<u8>, qemu::Error>);
function!(qemu::Qemu::saved_devices(it: &qemu::Qemu) -> Result<Vec<u8>, qemu::Error>);
function!(qemu::Qemu::load_devices(it: &mut qemu::Qemu, state: &[u8]) -> Result<(), qemu::Error>);
function!(qemu::Qemu::quit(it: &mut qemu::Qemu) -> Result<(), qemu::Error>);
function!(qemu::Qemu::wait(it: &mut qemu::Qemu, timeout: Duration) -> Option<std::process::ExitStatus>);
function!(qemu::Qemu::output(it: &qemu::Qemu) -> Vec<u8>);
function!(qemu::Qemu::explain(it: &mut qemu::Qemu, error: &qemu::Error) -> qemu::Error);
implements!(qemu::Qemu: Send + Sync);

function!(qemu::Qmp::shutdown(it: &qemu::Qmp) -> Option<qemu::Shutdown>);
function!(qemu::Qmp::send(it: &mut qemu::Qmp, commands: &[(&str, Value)]) -> Result<(), qemu::Error>);
function!(qemu::Qmp::reply(it: &mut qemu::Qmp) -> Result<Value, qemu::Error>);
fn qmp_call<const N: usize>(it: &mut qemu::Qmp, commands: [(&str, Value); N]) { let _: Result<[Value; N], qemu::Error> = qemu::Qmp::call(it, commands); }
function!(qemu::Qmp::poll(it: &mut qemu::Qmp, timeout: Duration) -> Result<Option<qemu::Message>, qemu::Error>);
implements!(qemu::Qmp: Send + Sync);

use qemu::ReplayLog as _;
const _: u64 = qemu::ReplayLog::FIRST_EVENT;
function!(qemu::ReplayLog::new(file: File, reader: &qemu::Program) -> Result<qemu::ReplayLog, qemu::Error>);
function!(qemu::ReplayLog::push(it: &mut qemu::ReplayLog, piece: &qemu::LogPiece) -> Result<(), qemu::Error>);
function!(qemu::ReplayLog::finish(it: qemu::ReplayLog) -> Result<File, qemu::Error>);
implements!(qemu::ReplayLog: Send + Sync);

use qemu::Role as _;
fn role_variants<'a>(it: &qemu::Role<'a>) {
    match it {
        qemu::Role::Record { ports, restored, counter, kvm_log } => { let _: &&'a [qemu::SerialPort; 2] = ports; let _: &bool = restored; let _: &Option<&'a File> = counter; let _: &bool = kvm_log; }
        qemu::Role::Replay { analyses, plugins, plugin_log } => { let _: &Option<(&'a File, &'a Path)> = analyses; let _: &&'a [qemu::Plugin] = plugins; let _: &Option<&'a File> = plugin_log; }
        qemu::Role::Debug { stub } => { let _: &std::os::unix::net::UnixStream = stub; }
        qemu::Role::Estimate { ports, analyses, plugins, plugin_log } => { let _: &&'a [qemu::SerialPort; 2] = ports; let _: &(&'a File, &'a Path) = analyses; let _: &&'a [qemu::Plugin] = plugins; let _: &Option<&'a File> = plugin_log; }
    }
}

fields!(qemu::SerialPort { input: io::PipeReader, output: File });
implements!(qemu::SerialPort: Send + Sync);

variants!(qemu::Shutdown { PowerOff, Reset, Panic });
implements!(qemu::Shutdown: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);

function!(qemu::Uplink::start(
    program: &qemu::Program,
    preload: &File,
    outside: &qemu::Outside,
    network: &network::Network,
) -> Result<(qemu::Uplink, std::os::unix::net::UnixStream), qemu::Error>);
function!(qemu::Uplink::check(it: &mut qemu::Uplink) -> Result<(), qemu::Error>);
implements!(qemu::Uplink: Send + Sync);

fields!(qemu::Version { major: u32, minor: u32, micro: u32 });
function!(qemu::Version::replays(it: qemu::Version, recorded: qemu::Version) -> bool);
function!(qemu::Version::is_tested(it: qemu::Version) -> bool);
function!(qemu::Version::tested() -> String);
implements!(qemu::Version: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned + Display);

function!(qemu::find_uefi() -> Result<&'static str, qemu::Error>);
function!(qemu::idle_nanoseconds(state: &[u8]) -> Result<u64, qemu::Error>);
function!(qemu::memory_file(purpose: &str) -> Result<File, qemu::Error>);
function!(qemu::translate(
    state: Vec<u8>,
    arch: arch::Arch,
    from: qemu::Accelerator,
    to: qemu::Accelerator,
) -> Result<Vec<u8>, qemu::Error>);
