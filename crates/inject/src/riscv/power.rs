//! Makes a power-off pause the machine. Before 8.2, the board's device for that ends QEMU on the spot, which leaves no
//! last checkpoint. Its register is covered with one that does what later versions do.

use super::{Handle, find, registers_of};
use libc::{c_char, c_int, c_uint};
use simuboost_lookup as lookup;
use std::ptr::null_mut;

/// Room for one of QEMU's memory regions, which take under 300 bytes.
type Region = [u128; 64];

/// QEMU's description of how a region is accessed. Zeros are the defaults for all that follows the two functions.
#[repr(C)]
struct Operations {
    read: extern "C" fn(Handle, u64, c_uint) -> u64,
    write: extern "C" fn(Handle, u64, u64, c_uint),
    rest: [u64; 16],
}

static OPERATIONS: Operations = Operations { read, write, rest: [0; 16] };

extern "C" fn read(_: Handle, _offset: u64, _size: c_uint) -> u64 {
    0
}

extern "C" fn write(_: Handle, _offset: u64, value: u64, _size: c_uint) {
    const GUEST_SHUTDOWN: c_int = 6;
    const GUEST_RESET: c_int = 7;
    const GUEST_PANIC: c_int = 8;
    let (request, cause) = match value & 0xffff {
        0x5555 => (c"qemu_system_shutdown_request", GUEST_SHUTDOWN),
        0x7777 => (c"qemu_system_reset_request", GUEST_RESET),
        0x3333 => (c"qemu_system_shutdown_request", GUEST_PANIC),
        _ => return,
    };
    // SAFETY: both have this signature, and are meant to be called by devices.
    unsafe { find::<unsafe extern "C" fn(c_int)>(request)(cause) }
}

/// Only for use once, under QEMU's big lock.
pub(super) unsafe fn cover() {
    // SAFETY: the pointer is only tested for presence.
    if unsafe { lookup::find::<Handle>(c"qemu_system_shutdown_request_with_code") }.is_some() {
        return;
    }
    // SAFETY: the signatures are those of the versions that get here. The region and its operations are never freed.
    unsafe {
        let create: unsafe extern "C" fn(*mut Region, Handle, &Operations, Handle, *const c_char, u64) =
            find(c"memory_region_init_io");
        let add: unsafe extern "C" fn(Handle, u64, *mut Region) = find(c"memory_region_add_subregion");
        let region = Box::into_raw(Box::new([0; _]));
        create(region, null_mut(), &OPERATIONS, null_mut(), c"power".as_ptr(), 4);
        add(registers_of(c"riscv.sifive.test"), 0, region);
    }
}
