//! Sees each RAM block as QEMU creates it, by the `MADV_DONTFORK` that `ram_block_add` gives every one.
//!
//! The first is guest RAM. The others (BIOS, option ROMs, ACPI tables) are in no saved device state, and QEMU does
//! not load them for an incoming migration, so they are moved into a file that the supervisor checkpoints. Flash
//! chips are not: they are large and empty, and every cut would have to read them.

use crate::guest_ram::GuestRam;
use crate::protocol::{FIRMWARE_FD, FLASH_BYTES_VARIABLE, RAM_BYTES_VARIABLE, RISCV_STATE_VARIABLE};
use crate::{control, die, original, riscv};
use libc::{c_int, c_void};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use std::os::fd::BorrowedFd;
use std::sync::Mutex;

/// Bytes of the firmware file in use; `None` until guest RAM has been seen.
static FIRMWARE_BYTES: Mutex<Option<u64>> = Mutex::new(None);

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(address: *mut c_void, length: usize, advice: c_int) -> c_int {
    if advice == libc::MADV_DONTFORK
        && let Ok(mut firmware_bytes) = FIRMWARE_BYTES.lock()
    {
        let has_size = |variable| std::env::var(variable).is_ok_and(|bytes| bytes.parse() == Ok(length));
        if let Some(used) = firmware_bytes.as_mut() {
            if !has_size(FLASH_BYTES_VARIABLE) {
                // SAFETY: QEMU has just mapped this block and has put nothing in it yet.
                unsafe { share(address, length, used) }.unwrap_or_else(|error| die("share a firmware block", error));
            }
        } else if has_size(RAM_BYTES_VARIABLE) {
            add_own_blocks(firmware_bytes.insert(0)).unwrap_or_else(|error| die("add a firmware block", error));
            // SAFETY: QEMU has mapped this block for reading and writing, and keeps it until it exits.
            let ram = unsafe { GuestRam::new(address, length) };
            control::start(ram).unwrap_or_else(|error| die("reach the supervisor", error));
        }
    }
    // SAFETY: the signature is libc's, and the arguments pass through unchanged.
    unsafe {
        original!(c"madvise" as unsafe extern "C" fn(*mut c_void, usize, c_int) -> c_int)(address, length, advice)
    }
}

/// The file is never left empty, which spares the supervisor a case.
fn add_own_blocks(used: &mut u64) -> rustix::io::Result<()> {
    // SAFETY: the supervisor passed the descriptor and nothing closes it.
    rustix::fs::ftruncate(unsafe { BorrowedFd::borrow_raw(FIRMWARE_FD) }, rustix::param::page_size() as u64)?;
    if std::env::var_os(RISCV_STATE_VARIABLE).is_some() {
        // SAFETY: the block is new and never unmapped, and QEMU creates guest RAM on its main thread.
        unsafe {
            let block = mmap_anonymous(std::ptr::null_mut(), riscv::BYTES, ProtFlags::empty(), MapFlags::PRIVATE)?;
            share(block, riscv::BYTES, used)?;
            riscv::keep_in(block);
        }
    }
    Ok(())
}

/// Replaces an empty anonymous block with the next part of the firmware file.
unsafe fn share(address: *mut c_void, length: usize, used: &mut u64) -> rustix::io::Result<()> {
    let offset = *used;
    *used += length.next_multiple_of(rustix::param::page_size()) as u64;
    // SAFETY: the supervisor passed the descriptor and nothing closes it; the caller vouches for the range.
    unsafe {
        let file = BorrowedFd::borrow_raw(FIRMWARE_FD);
        rustix::fs::ftruncate(file, *used)?;
        mmap(address, length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED, file, offset)?;
    }
    Ok(())
}
