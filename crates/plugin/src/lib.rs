//! The TCG plugin that runs the built-in analyses inside QEMU: `-plugin file=LIBRARY,out=DIR`.
//!
//! It reads the job file in `DIR`, feeds the guest's execution to the analyses, and leaves their files there when QEMU
//! exits, or when the supervisor has the same QEMU go on with the next interval's job. At the end of a job's window, or
//! of a joined interval, it ends QEMU itself with status 0. On any failure it prints the cause and ends QEMU with
//! status 1. Several vCPUs must share one thread, as they do under `-icount` or `-accel tcg,thread=single`.
//!
//! The same library also counts instructions for a recorder ([`counter`]), and finds the landmarks of a fast recording
//! ([`search`]).

mod api;
mod counter;
mod cpu_object;
mod general_registers;
mod instruction_count;
mod probe;
mod program_counter;
mod ram;
mod register_sync;
mod renumber;
mod search;
mod stream;
mod targets;
mod translator;
mod turns;
mod x86;

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering};

use simuboost_landmark::files;

/// The interface version, which QEMU reads between loading the library and installing it.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals, reason = "QEMU chooses the name")]
pub static qemu_plugin_version: AtomicI32 = AtomicI32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn declare_version() {
        qemu_plugin_version.store(api::version_to_declare(), Ordering::Relaxed);
    }
    declare_version
};

/// QEMU's entry point.
///
/// # Safety
///
/// Only QEMU may call this, once, with its description and the plugin's `count` arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    info: &api::Info,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: QEMU passes C strings that outlive this call.
    let (target, arguments) = unsafe {
        let argument = |at| CStr::from_ptr(*arguments.add(at)).to_bytes();
        (CStr::from_ptr(info.target), (0..usize::try_from(count).unwrap_or(0)).map(argument).collect::<Vec<_>>())
    };
    let outcome = match (target.to_string_lossy().parse(), &arguments[..]) {
        (Err(unknown), _) => Err(unknown),
        _ if !info.system_emulation || info.cpus != info.max_cpus => {
            Err("the analyses need a whole machine that starts with all its vCPUs".to_owned())
        }
        (Ok(arch), [argument]) if argument.starts_with(b"out=") => {
            let dir = Path::new(OsStr::from_bytes(&argument[b"out=".len()..]));
            let install = if dir.join(files::PLAN).exists() { search::install } else { probe::install };
            install(id, info, arch, dir)
        }
        (_, [argument]) if argument.starts_with(b"count=") => {
            counter::install(id, info, Path::new(OsStr::from_bytes(&argument[b"count=".len()..])))
        }
        _ => Err("expected the one argument out=DIRECTORY or count=FILE".to_owned()),
    };
    outcome.map_or_else(|cause| probe::fail(&cause), |()| 0)
}
