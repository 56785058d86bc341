//! `count=FILE`: only counts instructions, for a recorder whose vCPUs each have a thread.
//!
//! Each vCPU adds to the first word of its own 128 bytes of the file, which the supervisor reads. A block counts in
//! full even if a fault cuts it short.

use crate::api::{Functions, Handle, Info, NO_REGISTERS, translated_block};
use std::ffi::c_uint;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

/// Apart, so that the vCPUs share no cache line.
#[repr(align(128))]
struct Counter(AtomicU64);

static COUNTERS: AtomicPtr<Counter> = AtomicPtr::new(std::ptr::null_mut());
static QEMU: OnceLock<Functions> = OnceLock::new();

pub fn install(id: u64, info: &Info, path: &Path) -> Result<(), String> {
    let bytes = usize::try_from(info.max_cpus).unwrap_or(1) * size_of::<Counter>();
    let file =
        File::options().read(true).write(true).open(path).and_then(|file| file.set_len(bytes as u64).map(|()| file));
    let file = file.map_err(|error| format!("cannot open {path:?}: {error}"))?;
    let functions = Functions::find()?;
    // SAFETY: the kernel chooses the address, and the callback has the signature that QEMU expects.
    unsafe {
        let counters = libc::mmap(
            std::ptr::null_mut(),
            bytes,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        if counters == libc::MAP_FAILED {
            return Err(format!("cannot map {path:?}: {}", std::io::Error::last_os_error()));
        }
        COUNTERS.store(counters.cast(), Relaxed);
        (QEMU.get_or_init(|| functions).on_translation)(id, translated, 0);
    }
    Ok(())
}

unsafe extern "C" fn translated(first: Handle, second: Handle) {
    let block = translated_block(first, second);
    let Some(qemu) = QEMU.get() else { return };
    // SAFETY: the handle is valid during this call.
    unsafe { (qemu.on_block)(block, entered, NO_REGISTERS, (qemu.block_length)(block) as u64) }
}

unsafe extern "C" fn entered(cpu: c_uint, instructions: u64) {
    // SAFETY: the mapping has a counter for each vCPU that the machine can have, and is never removed.
    let Counter(count) = unsafe { &*COUNTERS.load(Relaxed).add(cpu as usize) };
    count.store(count.load(Relaxed) + instructions, Relaxed);
}
