//! What `simuboost-qemu` exported.

use super::*;

use qemu::Accelerator as _;
fn accelerator_variants(it: &qemu::Accelerator) {
    match it {
        qemu::Accelerator::Logging => {}
        qemu::Accelerator::Kvm => {}
        qemu::Accelerator::Threads => {}
        qemu::Accelerator::Counting => {}
    }
}
implements!(qemu::Accelerator: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display);

use qemu::Arch as _;

use qemu::Card as _;
fn card_fields(it: &qemu::Card) {
    let qemu::Card { socket, ring } = it;
    let _: &std::os::unix::net::UnixStream = socket;
    let _: &network::Ring = ring;
}
implements!(qemu::Card: Send);

use qemu::DeviceState as _;
fn device_state_parse(bytes: Vec<u8>) { let _: Result<qemu::DeviceState, qemu::Error> = qemu::DeviceState::parse(bytes); }
fn device_state_processors(stream: &[u8]) { let _: Result<Vec<(u32, Vec<u8>)>, qemu::Error> = qemu::DeviceState::processors(stream); }
fn device_state_bytes(it: &qemu::DeviceState) { let _: &[u8] = qemu::DeviceState::bytes(it); }
fn device_state_log_position(it: &qemu::DeviceState) { let _: qemu::LogPosition = qemu::DeviceState::log_position(it); }
fn device_state_set_log_position(it: &mut qemu::DeviceState, position: qemu::LogPosition) { qemu::DeviceState::set_log_position(it, position); }
implements!(qemu::DeviceState: Send + Sync);

use qemu::DiskBus as _;
fn disk_bus_variants(it: &qemu::DiskBus) {
    match it {
        qemu::DiskBus::Virtio => {}
        qemu::DiskBus::Ahci => {}
        _ => {}
    }
}
implements!(qemu::DiskBus: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use qemu::DiskProbe as _;
fn disk_probe_variants(it: &qemu::DiskProbe) {
    match it {
        qemu::DiskProbe::Virtio => {}
        qemu::DiskProbe::Ahci(field_0) => { let _: &u64 = field_0; }
    }
}
fn disk_probe_command(it: &qemu::DiskProbe) { let _: (&'static str, serde_json::Value) = qemu::DiskProbe::command(it); }
fn disk_probe_is_idle(it: &qemu::DiskProbe, reply: &serde_json::Value) { let _: bool = qemu::DiskProbe::is_idle(it, reply); }
implements!(qemu::DiskProbe: Send + Sync);

use qemu::Error as _;
fn error_variants(it: &qemu::Error) {
    match it {
        qemu::Error::Program { program, problem, package } => { let _: &std::path::PathBuf = program; let _: &String = problem; let _: &&'static str = package; }
        qemu::Error::Refused(field_0) => { let _: &String = field_0; }
        qemu::Error::System { action, cause } => { let _: &&'static str = action; let _: &std::io::Error = cause; }
        qemu::Error::Command(field_0) => { let _: &String = field_0; }
        qemu::Error::Silent(field_0) => { let _: &u64 = field_0; }
        qemu::Error::Gone => {}
        qemu::Error::Failed { summary, log } => { let _: &String = summary; let _: &String = log; }
        qemu::Error::Malformed { what, problem } => { let _: &&'static str = what; let _: &String = problem; }
    }
}
implements!(qemu::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display);

use qemu::Firmware as _;
fn firmware_variants(it: &qemu::Firmware) {
    match it {
        qemu::Firmware::Bios => {}
        qemu::Firmware::Uefi => {}
        _ => {}
    }
}
implements!(qemu::Firmware: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use qemu::GdbLink as _;
fn gdb_link_new<S: std::io::Read + std::io::Write + std::os::fd::AsFd>(stream: S) { let _: qemu::GdbLink<S> = qemu::GdbLink::new(stream); }
fn gdb_link_send<S: std::io::Read + std::io::Write + std::os::fd::AsFd>(it: &mut qemu::GdbLink<S>, data: &[u8]) { let _: std::io::Result<()> = qemu::GdbLink::send(it, data); }
fn gdb_link_interrupt<S: std::io::Read + std::io::Write + std::os::fd::AsFd>(it: &mut qemu::GdbLink<S>) { let _: std::io::Result<()> = qemu::GdbLink::interrupt(it); }
fn gdb_link_receive<S: std::io::Read + std::io::Write + std::os::fd::AsFd>(it: &mut qemu::GdbLink<S>, timeout: std::time::Duration) { let _: std::io::Result<Option<qemu::Packet>> = qemu::GdbLink::receive(it, timeout); }

use qemu::KvmAbilities as _;
fn kvm_abilities_fields(it: &qemu::KvmAbilities) {
    let qemu::KvmAbilities { runs, boots_linux, hardware_log } = it;
    let _: &Result<(), String> = runs;
    let _: &Result<(), String> = boots_linux;
    let _: &Result<(), String> = hardware_log;
}
fn kvm_abilities_probe(arch: arch::Arch) { let _: qemu::KvmAbilities = qemu::KvmAbilities::probe(arch); }
implements!(qemu::KvmAbilities: Send + Sync + Clone + std::fmt::Debug);

use qemu::Launch as _;
fn launch_fields<'a>(it: &qemu::Launch<'a>) {
    let qemu::Launch { program, machine, kernel, initrd, preload, ram, log, disk, role } = it;
    let _: &&'a qemu::Program = program;
    let _: &&'a qemu::Machine = machine;
    let _: &Option<&'a std::path::Path> = kernel;
    let _: &Option<&'a std::path::Path> = initrd;
    let _: &&'a std::fs::File = preload;
    let _: &&'a std::fs::File = ram;
    let _: &&'a std::fs::File = log;
    let _: &std::os::unix::net::UnixStream = disk;
    let _: &qemu::Role<'a> = role;
}

use qemu::Library as _;
fn library_flush_log(it: &qemu::Library) { let _: Result<(), qemu::Error> = qemu::Library::flush_log(it); }
fn library_hold_clock(it: &qemu::Library, held: bool) { let _: Result<(), qemu::Error> = qemu::Library::hold_clock(it, held); }
fn library_inputs_delivered(it: &qemu::Library) { let _: Result<u64, qemu::Error> = qemu::Library::inputs_delivered(it); }
fn library_kvm_log(it: &qemu::Library, activation: memory::Activation) { let _: Result<memory::KvmLog, qemu::Error> = qemu::Library::kvm_log(it, activation); }
implements!(qemu::Library: Send + Sync + Clone);

use qemu::LogPiece as _;
fn log_piece_cut(written: &[u8], unlogged_before: u64, instructions: u64) { let _: Result<qemu::LogPiece, qemu::Error> = qemu::LogPiece::cut(written, unlogged_before, instructions); }
fn log_piece_parse(bytes: Vec<u8>, instructions: u64) { let _: Result<qemu::LogPiece, qemu::Error> = qemu::LogPiece::parse(bytes, instructions); }
fn log_piece_bytes(it: &qemu::LogPiece) { let _: &[u8] = qemu::LogPiece::bytes(it); }
fn log_piece_quiet_counts(it: &qemu::LogPiece, first: u64) { let _: Vec<std::ops::Range<u64>> = qemu::LogPiece::quiet_counts(it, first); }
fn log_piece_append(it: &mut qemu::LogPiece, next: qemu::LogPiece) { qemu::LogPiece::append(it, next); }
implements!(qemu::LogPiece: Send + Sync + std::fmt::Debug + Default + PartialEq + Eq);

use qemu::LogPosition as _;
fn log_position_fields(it: &qemu::LogPosition) {
    let qemu::LogPosition { offset, instructions } = it;
    let _: &u64 = offset;
    let _: &u64 = instructions;
}
implements!(qemu::LogPosition: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq);

use qemu::Machine as _;
fn machine_fields(it: &qemu::Machine) {
    let qemu::Machine { arch, memory_bytes, cpu, shift, append, console_on_second_port, qemu_args, accelerator, cpus, disk_bus, firmware, vga, cards, .. } = it;
    let _: &arch::Arch = arch;
    let _: &u64 = memory_bytes;
    let _: &String = cpu;
    let _: &u8 = shift;
    let _: &Option<String> = append;
    let _: &bool = console_on_second_port;
    let _: &Vec<String> = qemu_args;
    let _: &qemu::Accelerator = accelerator;
    let _: &u32 = cpus;
    let _: &qemu::DiskBus = disk_bus;
    let _: &qemu::Firmware = firmware;
    let _: &bool = vga;
    let _: &Vec<network::Mac> = cards;
}
fn machine_new(arch: arch::Arch) { let _: qemu::Machine = qemu::Machine::new(arch); }
fn machine_is_exact(it: &qemu::Machine) { let _: bool = qemu::Machine::is_exact(it); }
fn machine_check(it: &qemu::Machine) { let _: Result<(), qemu::Error> = qemu::Machine::check(it); }
implements!(qemu::Machine: Send + Sync + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned);

use qemu::Message as _;
fn message_variants(it: &qemu::Message) {
    match it {
        qemu::Message::Reply(field_0) => { let _: &serde_json::Value = field_0; }
        qemu::Message::Event(field_0) => { let _: &serde_json::Value = field_0; }
    }
}
implements!(qemu::Message: Send + Sync + std::fmt::Debug);

use qemu::Outside as _;
fn outside_variants(it: &qemu::Outside) {
    match it {
        qemu::Outside::User => {}
        qemu::Outside::Tap(field_0) => { let _: &String = field_0; }
        _ => {}
    }
}
implements!(qemu::Outside: Send + Sync + Clone + std::fmt::Debug + PartialEq + Eq + std::str::FromStr);

use qemu::Packet as _;
fn packet_variants(it: &qemu::Packet) {
    match it {
        qemu::Packet::Data(field_0) => { let _: &Vec<u8> = field_0; }
        qemu::Packet::Interrupt => {}
    }
}
implements!(qemu::Packet: Send + Sync + std::fmt::Debug + PartialEq + Eq);

use qemu::Plugin as _;
fn plugin_fields(it: &qemu::Plugin) {
    let qemu::Plugin { library, args } = it;
    let _: &std::path::PathBuf = library;
    let _: &Vec<std::ffi::OsString> = args;
}
fn plugin_writing_to(library: std::path::PathBuf, dir: &std::path::Path) { let _: qemu::Plugin = qemu::Plugin::writing_to(library, dir); }
fn plugin_option(it: &qemu::Plugin) { let _: std::ffi::OsString = qemu::Plugin::option(it); }
fn plugin_try_out(it: &qemu::Plugin, program: &qemu::Program) { let _: Result<(), qemu::Error> = qemu::Plugin::try_out(it, program); }
implements!(qemu::Plugin: Send + Sync + Clone + std::fmt::Debug);

use qemu::Program as _;
fn program_fields(it: &qemu::Program) {
    let qemu::Program { path, version, arch, .. } = it;
    let _: &std::path::PathBuf = path;
    let _: &qemu::Version = version;
    let _: &arch::Arch = arch;
}
fn program_find(path: Option<&std::path::Path>, arch: arch::Arch) { let _: Result<qemu::Program, qemu::Error> = qemu::Program::find(path, arch); }
implements!(qemu::Program: Send + Sync + Clone + std::fmt::Debug);

use qemu::Qemu as _;
fn qemu_fields(it: &qemu::Qemu) {
    let qemu::Qemu { qmp, library, firmware, .. } = it;
    let _: &qemu::Qmp = qmp;
    let _: &qemu::Library = library;
    let _: &std::fs::File = firmware;
}
fn qemu_spawn(launch: qemu::Launch<'_>) { let _: Result<qemu::Qemu, qemu::Error> = qemu::Qemu::spawn(launch); }
fn qemu_ready(it: &mut qemu::Qemu) { let _: Result<Option<memory::RemoteRam>, qemu::Error> = qemu::Qemu::ready(it); }
fn qemu_take_cards(it: &mut qemu::Qemu) { let _: Result<Vec<qemu::Card>, qemu::Error> = qemu::Qemu::take_cards(it); }
fn qemu_resume_after_shutdown(it: &mut qemu::Qemu) { let _: Result<bool, qemu::Error> = qemu::Qemu::resume_after_shutdown(it); }
fn qemu_yield_processor(it: &qemu::Qemu, niceness: i32) { qemu::Qemu::yield_processor(it, niceness); }
fn qemu_disk_probe(it: &mut qemu::Qemu) { let _: Result<qemu::DiskProbe, qemu::Error> = qemu::Qemu::disk_probe(it); }
fn qemu_request_devices(it: &mut qemu::Qemu) { let _: Result<(), qemu::Error> = qemu::Qemu::request_devices(it); }
fn qemu_await_devices(it: &mut qemu::Qemu) { let _: Result<u64, qemu::Error> = qemu::Qemu::await_devices(it); }
fn qemu_screenshot(it: &mut qemu::Qemu) { let _: Result<Vec<u8>, qemu::Error> = qemu::Qemu::screenshot(it); }
fn qemu_saved_devices(it: &qemu::Qemu) { let _: Result<Vec<u8>, qemu::Error> = qemu::Qemu::saved_devices(it); }
fn qemu_load_devices(it: &mut qemu::Qemu, state: &[u8]) { let _: Result<(), qemu::Error> = qemu::Qemu::load_devices(it, state); }
fn qemu_quit(it: &mut qemu::Qemu) { let _: Result<(), qemu::Error> = qemu::Qemu::quit(it); }
fn qemu_wait(it: &mut qemu::Qemu, timeout: std::time::Duration) { let _: Option<std::process::ExitStatus> = qemu::Qemu::wait(it, timeout); }
fn qemu_output(it: &qemu::Qemu) { let _: Vec<u8> = qemu::Qemu::output(it); }
fn qemu_explain(it: &mut qemu::Qemu, error: &qemu::Error) { let _: qemu::Error = qemu::Qemu::explain(it, error); }
implements!(qemu::Qemu: Send + Sync);

use qemu::Qmp as _;
fn qmp_shutdown(it: &qemu::Qmp) { let _: Option<qemu::Shutdown> = qemu::Qmp::shutdown(it); }
fn qmp_send(it: &mut qemu::Qmp, commands: &[(&str, serde_json::Value)]) { let _: Result<(), qemu::Error> = qemu::Qmp::send(it, commands); }
fn qmp_reply(it: &mut qemu::Qmp) { let _: Result<serde_json::Value, qemu::Error> = qemu::Qmp::reply(it); }
fn qmp_call<const N: usize>(it: &mut qemu::Qmp, commands: [(&str, serde_json::Value); N]) { let _: Result<[serde_json::Value; N], qemu::Error> = qemu::Qmp::call(it, commands); }
fn qmp_poll(it: &mut qemu::Qmp, timeout: std::time::Duration) { let _: Result<Option<qemu::Message>, qemu::Error> = qemu::Qmp::poll(it, timeout); }
implements!(qemu::Qmp: Send + Sync);

use qemu::ReplayLog as _;
const _: u64 = qemu::ReplayLog::FIRST_EVENT;
fn replay_log_new(file: std::fs::File, reader: &qemu::Program) { let _: Result<qemu::ReplayLog, qemu::Error> = qemu::ReplayLog::new(file, reader); }
fn replay_log_push(it: &mut qemu::ReplayLog, piece: &qemu::LogPiece) { let _: Result<(), qemu::Error> = qemu::ReplayLog::push(it, piece); }
fn replay_log_finish(it: qemu::ReplayLog) { let _: Result<std::fs::File, qemu::Error> = qemu::ReplayLog::finish(it); }
implements!(qemu::ReplayLog: Send + Sync);

use qemu::Role as _;
fn role_variants<'a>(it: &qemu::Role<'a>) {
    match it {
        qemu::Role::Record { ports, restored, counter, kvm_log } => { let _: &&'a [qemu::SerialPort; 2] = ports; let _: &bool = restored; let _: &Option<&'a std::fs::File> = counter; let _: &bool = kvm_log; }
        qemu::Role::Replay { analyses, plugins, plugin_log } => { let _: &Option<(&'a std::fs::File, &'a std::path::Path)> = analyses; let _: &&'a [qemu::Plugin] = plugins; let _: &Option<&'a std::fs::File> = plugin_log; }
        qemu::Role::Debug { stub } => { let _: &std::os::unix::net::UnixStream = stub; }
        qemu::Role::Estimate { ports, analyses, plugins, plugin_log } => { let _: &&'a [qemu::SerialPort; 2] = ports; let _: &(&'a std::fs::File, &'a std::path::Path) = analyses; let _: &&'a [qemu::Plugin] = plugins; let _: &Option<&'a std::fs::File> = plugin_log; }
    }
}

use qemu::SerialPort as _;
fn serial_port_fields(it: &qemu::SerialPort) {
    let qemu::SerialPort { input, output } = it;
    let _: &std::io::PipeReader = input;
    let _: &std::fs::File = output;
}
implements!(qemu::SerialPort: Send + Sync);

use qemu::Shutdown as _;
fn shutdown_variants(it: &qemu::Shutdown) {
    match it {
        qemu::Shutdown::PowerOff => {}
        qemu::Shutdown::Reset => {}
        qemu::Shutdown::Panic => {}
    }
}
implements!(qemu::Shutdown: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq);

use qemu::Uplink as _;
fn uplink_start(program: &qemu::Program, preload: &std::fs::File, outside: &qemu::Outside, network: &network::Network) { let _: Result<(qemu::Uplink, std::os::unix::net::UnixStream), qemu::Error> = qemu::Uplink::start(program, preload, outside, network); }
fn uplink_check(it: &mut qemu::Uplink) { let _: Result<(), qemu::Error> = qemu::Uplink::check(it); }
implements!(qemu::Uplink: Send + Sync);

use qemu::Version as _;
fn version_fields(it: &qemu::Version) {
    let qemu::Version { major, minor, micro } = it;
    let _: &u32 = major;
    let _: &u32 = minor;
    let _: &u32 = micro;
}
fn version_replays(it: qemu::Version, recorded: qemu::Version) { let _: bool = qemu::Version::replays(it, recorded); }
fn version_is_tested(it: qemu::Version) { let _: bool = qemu::Version::is_tested(it); }
fn version_tested() { let _: String = qemu::Version::tested(); }
implements!(qemu::Version: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display);

fn find_uefi() { let _: Result<&'static str, qemu::Error> = qemu::find_uefi(); }
fn idle_nanoseconds(state: &[u8]) { let _: Result<u64, qemu::Error> = qemu::idle_nanoseconds(state); }
fn memory_file(purpose: &str) { let _: Result<std::fs::File, qemu::Error> = qemu::memory_file(purpose); }
fn translate(state: Vec<u8>, arch: arch::Arch, from: qemu::Accelerator, to: qemu::Accelerator) { let _: Result<Vec<u8>, qemu::Error> = qemu::translate(state, arch, from, to); }
