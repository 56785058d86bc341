//! Stands between QEMU and KVM, to take KVM's dirty log and to save the APIC timer as it is.
//!
//! QEMU uses the dirty log only while it migrates. If the supervisor wants it, each memory slot in guest RAM gets
//! logging, and is pointed at a second mapping of that RAM. The supervisor can then write-protect the first mapping,
//! to see the writes of QEMU's devices, without making the guest fault.

use crate::guest_ram::GuestRam;
use crate::original;
use crate::protocol::KVM_LOG_VARIABLE;
use libc::{c_int, c_ulong, c_void};
use std::collections::BTreeMap;
use std::io;
use std::sync::{Mutex, PoisonError};

const CHECK_EXTENSION: u32 = 0xae03;
const GET_DIRTY_LOG: u32 = 0x4010_ae42;
const GET_LOCAL_APIC: u32 = 0x8400_ae8e;
const SET_REGION: u32 = 0x4020_ae46;
const SET_REGION_2: u32 = 0x40a0_ae49;
/// With this, reading the log would not clear it.
const CAP_MANUAL_DIRTY_LOG_PROTECT: usize = 168;
const LOG_DIRTY_PAGES: u32 = 1;
const PAGE_BYTES: u64 = 4096;

/// The start of `kvm_userspace_memory_region` and of its successor.
#[repr(C)]
#[derive(Clone, Copy)]
struct Region {
    slot: u32,
    flags: u32,
    guest_address: u64,
    bytes: u64,
    host_address: u64,
}

#[repr(C)]
struct DirtyLog {
    slot: u32,
    padding: u32,
    bitmap: *mut u64,
}

struct Slot {
    machine: c_int,
    first_page: u64,
    pages: u64,
}

struct Ram {
    address: u64,
    alias: u64,
    bytes: u64,
    slots: BTreeMap<u32, Slot>,
    /// One bit for each page of RAM.
    written: Vec<u8>,
}

static RAM: Mutex<Option<Ram>> = Mutex::new(None);

fn with_ram<T>(work: impl FnOnce(&mut Ram) -> T) -> Option<T> {
    RAM.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(work)
}

fn wanted() -> bool {
    std::env::var_os(KVM_LOG_VARIABLE).is_some()
}

/// Maps guest RAM a second time, if the supervisor wants the log.
pub fn start(guest_ram: GuestRam) -> io::Result<()> {
    if !wanted() {
        return Ok(());
    }
    let address = guest_ram.address();
    let bytes = guest_ram.bytes();
    // SAFETY: with an old size of zero, the call adds a mapping of the same shared pages and changes none.
    let alias = unsafe { libc::mremap(address as *mut c_void, 0, bytes, libc::MREMAP_MAYMOVE) };
    if alias == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let written = vec![0; bytes.div_ceil(8 * 4096)];
    let ram = Ram { address, alias: alias as u64, bytes: bytes as u64, slots: BTreeMap::new(), written };
    *RAM.lock().unwrap_or_else(PoisonError::into_inner) = Some(ram);
    Ok(())
}

/// Where the second mapping starts, or zero if there is none.
pub fn alias() -> u64 {
    with_ram(|ram| ram.alias).unwrap_or(0)
}

/// The pages that the guest has written since the last call.
pub fn take_log() -> io::Result<Vec<u8>> {
    let take = |ram: &mut Ram| {
        ram.slots.iter().try_for_each(|(&number, slot)| slot.collect(number, &mut ram.written))?;
        let empty = vec![0; ram.written.len()];
        Ok(std::mem::replace(&mut ram.written, empty))
    };
    with_ram(take).unwrap_or_else(|| Err(io::ErrorKind::Unsupported.into()))
}

impl Slot {
    #[expect(clippy::cast_possible_truncation, reason = "hosts are 64-bit")]
    fn collect(&self, number: u32, written: &mut [u8]) -> io::Result<()> {
        let mut words = vec![0_u64; self.pages.div_ceil(64) as usize];
        let mut log = DirtyLog { slot: number, padding: 0, bitmap: words.as_mut_ptr() };
        // SAFETY: the bitmap has a bit for each page of the slot, in whole words, as the request needs.
        if unsafe { real(self.machine, GET_DIRTY_LOG.into(), (&raw mut log).cast()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        for (at, mut word) in words.into_iter().enumerate() {
            while word != 0 {
                let page = self.first_page as usize + at * 64 + word.trailing_zeros() as usize;
                written[page / 8] |= 1 << (page % 8);
                word &= word - 1;
            }
        }
        Ok(())
    }
}

impl Ram {
    /// A slot's log ends with the slot, so it is read before any change.
    fn adopt(&mut self, machine: c_int, region: &mut Region) -> io::Result<()> {
        if let Some(old) = self.slots.remove(&region.slot) {
            old.collect(region.slot, &mut self.written)?;
        }
        let offset = region.host_address.wrapping_sub(self.address);
        if offset < self.bytes && region.bytes > 0 {
            region.host_address = self.alias + offset;
            region.flags |= LOG_DIRTY_PAGES;
            let slot = Slot { machine, first_page: offset / PAGE_BYTES, pages: region.bytes / PAGE_BYTES };
            self.slots.insert(region.slot, slot);
        }
        Ok(())
    }
}

/// The registers of a local APIC, each in the first word of its 16 bytes.
type ApicRegisters = [[u32; 4]; 64];

/// QEMU saves a timer's initial count and drops its current one, so after a load the timer would start all over, and
/// a guest that was about to wake would sleep as long again. For a one-shot timer, what is left becomes the initial
/// count. QEMU gives these registers back to KVM only when it loads them, so the running guest sees no change.
fn shorten_one_shot_timer(registers: &mut ApicRegisters) {
    const TIMER_ENTRY: usize = 0x32;
    const INITIAL_COUNT: usize = 0x38;
    const CURRENT_COUNT: usize = 0x39;
    const MODE: u32 = 3 << 17;
    let is_one_shot = registers[TIMER_ENTRY][0] & MODE == 0;
    if is_one_shot && registers[INITIAL_COUNT][0] != 0 {
        // The interrupt of a timer that expired during the pause is in no register, so such a timer fires again.
        registers[INITIAL_COUNT][0] = registers[CURRENT_COUNT][0].max(1);
    }
}

unsafe fn real(file: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the signature is libc's, and the caller vouches for the argument.
    unsafe { original!(c"ioctl" as unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int)(file, request, argument) }
}

/// On x86-64 and AArch64 Linux, a variadic argument is passed like a fixed one.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(file: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: both requests to set a region point to a writable structure that starts as `Region` does, and the
    // request for an APIC to its registers. All else passes through unchanged.
    unsafe {
        match u32::try_from(request) {
            Ok(CHECK_EXTENSION) if argument.addr() & 0xffff_ffff == CAP_MANUAL_DIRTY_LOG_PROTECT && wanted() => 0,
            Ok(SET_REGION | SET_REGION_2) => {
                let region = argument.cast::<Region>();
                let asked = *region;
                if let Some(Err(error)) = with_ram(|ram| ram.adopt(file, &mut *region)) {
                    crate::die("read KVM's dirty log", error);
                }
                let result = real(file, request, argument);
                *region = asked;
                result
            }
            Ok(GET_LOCAL_APIC) => {
                let result = real(file, request, argument);
                if result == 0 {
                    let registers = argument.cast::<ApicRegisters>();
                    let mut copy = registers.read_unaligned();
                    shorten_one_shot_timer(&mut copy);
                    registers.write_unaligned(copy);
                }
                result
            }
            _ => real(file, request, argument),
        }
    }
}
