//! What `simuboost-guest` exported.

use super::*;

use guest::Arch as _;

use guest::CommandSpec as _;
fn command_spec_fields(it: &guest::CommandSpec) {
    let guest::CommandSpec { arch, argv, env, copy, copy_out, kernel, stdin, stdin_continues, zero_free_pages, on_host_time, network } = it;
    let _: &arch::Arch = arch;
    let _: &Vec<std::ffi::OsString> = argv;
    let _: &Vec<(std::ffi::OsString, std::ffi::OsString)> = env;
    let _: &Vec<std::path::PathBuf> = copy;
    let _: &Vec<std::path::PathBuf> = copy_out;
    let _: &Option<std::path::PathBuf> = kernel;
    let _: &Option<std::path::PathBuf> = stdin;
    let _: &bool = stdin_continues;
    let _: &bool = zero_free_pages;
    let _: &bool = on_host_time;
    let _: &Option<guest::NetworkSpec> = network;
}
implements!(guest::CommandSpec: Send + Sync + Clone + std::fmt::Debug + Default);

use guest::Error as _;
fn error_variants(it: &guest::Error) {
    match it {
        guest::Error::NeedsKernel(field_0) => { let _: &arch::Arch = field_0; }
        guest::Error::ForeignProgramNotFound { program, arch } => { let _: &String = program; let _: &arch::Arch = arch; }
        guest::Error::NoCommand => {}
        guest::Error::ProgramNotFound(field_0) => { let _: &std::path::PathBuf = field_0; }
        guest::Error::NotRunnable { program, reason } => { let _: &std::path::PathBuf = program; let _: &String = reason; }
        guest::Error::LibraryNotFound { library, needed_by } => { let _: &String = library; let _: &std::path::PathBuf = needed_by; }
        guest::Error::NotCopyable { path, reason } => { let _: &std::path::PathBuf = path; let _: &String = reason; }
        guest::Error::BadKernel { path, reason } => { let _: &std::path::PathBuf = path; let _: &String = reason; }
        guest::Error::Package { what, reason, fix } => { let _: &&'static str = what; let _: &String = reason; let _: &String = fix; }
        guest::Error::ToolNotFound { name, package } => { let _: &&'static str = name; let _: &&'static str = package; }
        guest::Error::ToolFailed { name, message } => { let _: &&'static str = name; let _: &String = message; }
        guest::Error::NoCacheDirectory => {}
        guest::Error::NamelessCopyOut(field_0) => { let _: &std::path::PathBuf = field_0; }
        guest::Error::MissingInGuest { missing, copied } => { let _: &Vec<std::path::PathBuf> = missing; let _: &Vec<std::path::PathBuf> = copied; }
        guest::Error::BadArchive(field_0) => { let _: &String = field_0; }
        guest::Error::Io { action, path, cause } => { let _: &&'static str = action; let _: &std::path::PathBuf = path; let _: &std::io::Error = cause; }
    }
}
implements!(guest::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display);

use guest::Guest as _;
fn guest_fields(it: &guest::Guest) {
    let guest::Guest { kernel, initrd, disk, append, output_on_second_port, .. } = it;
    let _: &std::path::PathBuf = kernel;
    let _: &std::path::PathBuf = initrd;
    let _: &std::path::PathBuf = disk;
    let _: &String = append;
    let _: &bool = output_on_second_port;
}
fn guest_copies_out(it: &guest::Guest) { let _: bool = guest::Guest::copies_out(it); }
fn guest_copy_out(it: &guest::Guest, read_at: &dyn Fn(u64, &mut [u8]) -> std::io::Result<()>, into: &std::path::Path) { let _: guest::Result<Vec<std::path::PathBuf>> = guest::Guest::copy_out(it, read_at, into); }
implements!(guest::Guest: Send + Sync + Clone + std::fmt::Debug);

use guest::NetworkSpec as _;
fn network_spec_fields(it: &guest::NetworkSpec) {
    let guest::NetworkSpec { name, addresses, route, hosts } = it;
    let _: &String = name;
    let _: &Vec<(std::net::Ipv4Addr, u8)> = addresses;
    let _: &Option<[std::net::Ipv4Addr; 2]> = route;
    let _: &Vec<(std::net::Ipv4Addr, String)> = hosts;
}
implements!(guest::NetworkSpec: Send + Sync + Clone + std::fmt::Debug + Default);

const _: &[u8] = guest::PROCEED;

use guest::Prerequisite as _;
fn prerequisite_fields(it: &guest::Prerequisite) {
    let guest::Prerequisite { name, found, fix } = it;
    let _: &String = name;
    let _: &Option<String> = found;
    let _: &String = fix;
}
implements!(guest::Prerequisite: Send + Sync + Clone + std::fmt::Debug);

fn result_alias<T, E>(it: guest::Result<T, E>) { let _: Result<T, E> = it; }

use guest::Signal as _;
fn signal_variants(it: &guest::Signal) {
    match it {
        guest::Signal::Ready => {}
        guest::Signal::Exited(field_0) => { let _: &i32 = field_0; }
        guest::Signal::Finished => {}
        guest::Signal::Failed(field_0) => { let _: &String = field_0; }
    }
}
fn signal_from_line(line: &[u8]) { let _: Option<guest::Signal> = guest::Signal::from_line(line); }
implements!(guest::Signal: Send + Sync + Clone + std::fmt::Debug + PartialEq + Eq);

fn build(spec: &guest::CommandSpec, run_dir: &std::path::Path) { let _: guest::Result<guest::Guest> = guest::build(spec, run_dir); }
fn check(spec: &guest::CommandSpec) { let _: guest::Result<()> = guest::check(spec); }
fn check_boot(arch: arch::Arch, kernel: Option<&std::path::Path>) { let _: guest::Result<()> = guest::check_boot(arch, kernel); }
fn copy_sparse(from: &std::fs::File, to: &std::path::Path) { let _: std::io::Result<std::fs::File> = guest::copy_sparse(from, to); }
fn disk_arguments(arch: arch::Arch, on_host_time: bool) { let _: String = guest::disk_arguments(arch, on_host_time); }
fn frame_input(bytes: &[u8]) { let _: Vec<u8> = guest::frame_input(bytes); }
fn prerequisites(arch: arch::Arch) { let _: Vec<guest::Prerequisite> = guest::prerequisites(arch); }
