//! What QEMU's RISC-V machine lacks for checkpoints.
//!
//! It calls QEMU's own functions, which a QEMU built with modules exports.

mod power;
mod state;

use crate::die;
use libc::{c_char, c_int, c_void};
use simuboost_lookup as lookup;
use std::ffi::CStr;

pub use state::{BYTES, keep_in};

type Handle = *mut c_void;

fn fail(cause: &str) -> ! {
    let advice = "use a QEMU that is not stripped, or one built with --enable-modules";
    die("checkpoint a RISC-V machine", format!("{cause}; {advice}"))
}

/// `T` must be a pointer of the symbol's real type.
unsafe fn find<T: Copy>(name: &CStr) -> T {
    // SAFETY: the caller vouches for `T`.
    unsafe { lookup::find(name) }
        .unwrap_or_else(|| fail(&format!("this QEMU does not export {}", name.to_string_lossy())))
}

/// The memory region with the registers of the machine's one device of a type. Only for use under QEMU's big lock.
unsafe fn registers_of(kind: &CStr) -> Handle {
    // SAFETY: the signatures are QEMU's, and the board's devices are on its system bus.
    unsafe {
        let resolve: unsafe extern "C" fn(*const c_char, *const c_char, *mut bool) -> Handle =
            find(c"object_resolve_path_type");
        let device = resolve(c"".as_ptr(), kind.as_ptr(), std::ptr::null_mut());
        if device.is_null() {
            fail(&format!("it has no {}", kind.to_string_lossy()));
        }
        find::<unsafe extern "C" fn(Handle, c_int) -> Handle>(c"sysbus_mmio_get_region")(device, 0)
    }
}
