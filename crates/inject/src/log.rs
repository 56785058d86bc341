//! Finds the `FILE` of the replay log, which QEMU flushes only at exit.

use crate::{original, protocol::LOG_PATH};
use libc::{FILE, c_char, c_void};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::SeqCst};

static LOG: AtomicPtr<FILE> = AtomicPtr::new(std::ptr::null_mut());
static REPLAYING: AtomicBool = AtomicBool::new(false);
static INPUTS: AtomicU64 = AtomicU64::new(0);

pub fn flush() -> std::io::Result<()> {
    let log = LOG.load(SeqCst);
    if log.is_null() {
        return Err(std::io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: QEMU closes the log only at exit, and the supervisor asks for nothing once it has said `quit`.
    if unsafe { libc::fflush(log) } == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}

pub fn replaying() -> bool {
    REPLAYING.load(SeqCst)
}

pub fn inputs() -> u64 {
    INPUTS.load(SeqCst)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen64(path: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: the signature is libc's, and `path` and `mode` are C strings if libc could open the file.
    unsafe {
        let file = original!(c"fopen64" as unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE)(path, mode);
        if !file.is_null() && CStr::from_ptr(path).to_bytes() == LOG_PATH.as_bytes() {
            LOG.store(file, SeqCst);
            REPLAYING.store(CStr::from_ptr(mode).to_bytes().starts_with(b"r"), SeqCst);
        }
        file
    }
}

/// QEMU logs console input with `fwrite` as it delivers it, and everything of fixed size with `putc`.
#[unsafe(no_mangle)]
unsafe extern "C" fn fwrite(data: *const c_void, size: usize, count: usize, file: *mut FILE) -> usize {
    if file == LOG.load(SeqCst) && (size, count) == (1, 1) {
        INPUTS.fetch_add(1, SeqCst);
    }
    // SAFETY: the signature is libc's, and the arguments pass through unchanged.
    unsafe {
        original!(c"fwrite" as unsafe extern "C" fn(*const c_void, usize, usize, *mut FILE) -> usize)(
            data, size, count, file,
        )
    }
}
