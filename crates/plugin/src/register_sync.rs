//! Makes an old QEMU store the guest's registers before a callback in the middle of a block.
//!
//! Before 9.0, a plugin cannot ask for that, so a register may still be only in one of the host's. QEMU 7 goes by a flag
//! in its table of helper functions, which says that a callback reads no register. This changes that flag in memory.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use crate::api::{self, Info};

const HELPER: &[u8] = b"plugin_vcpu_udata_cb\0";
// The flags follow the pointer to the helper's name.
const READS_NO_REGISTER: u32 = 1;
const WRITES_NO_REGISTER: u32 = 2;

/// Says whether a callback before any instruction sees the registers as they are.
pub fn enable(info: &Info) -> bool {
    // SAFETY: the table has this layout in QEMU 7, and no code has been translated yet.
    info.version >= 2 || api::release().is_some_and(|(major, _)| major == 7) && unsafe { change_flag() }.is_some()
}

/// The main program's segments, each with its type.
fn segments() -> Vec<(u32, Range<usize>)> {
    unsafe extern "C" fn take_first(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid description, and the pointer that it was given.
        let (info, found) = unsafe { (&*info, &mut *found.cast::<Vec<(u32, Range<usize>)>>()) };
        // SAFETY: as above.
        for header in unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) } {
            let [start, bytes] =
                [info.dlpi_addr + header.p_vaddr, header.p_memsz].map(|it| usize::try_from(it).unwrap_or(0));
            found.push((header.p_type, start..start + bytes));
        }
        1
    }
    let mut found = Vec::<(u32, Range<usize>)>::new();
    // SAFETY: the callback uses the pointer only during this call.
    unsafe { libc::dl_iterate_phdr(Some(take_first), (&raw mut found).cast()) };
    found
}

unsafe fn change_flag() -> Option<()> {
    let segments = segments();
    let of_type = |wanted| segments.iter().filter(move |(own, _)| *own == wanted).map(|(_, range)| range);
    // SAFETY: only the program's loaded segments are read. The table is among the data that is protected after
    // relocation, and its page is protected again.
    unsafe {
        let is_name = |address: usize| {
            of_type(libc::PT_LOAD)
                .any(|range| range.start <= address && address.saturating_add(HELPER.len()) <= range.end)
                && std::slice::from_raw_parts(address as *const u8, HELPER.len()) == HELPER
        };
        let table = of_type(libc::PT_GNU_RELRO).next()?;
        let words = (table.start.next_multiple_of(size_of::<usize>())..table.end - size_of::<[usize; 2]>())
            .step_by(size_of::<usize>());
        let flags = words.into_iter().find(|&at| is_name((at as *const usize).read()))? + size_of::<usize>();
        let page = (flags - flags % usize::try_from(libc::sysconf(libc::_SC_PAGESIZE)).ok()?) as *mut c_void;
        let flags = flags as *mut u32;
        (libc::mprotect(page, 1, libc::PROT_READ | libc::PROT_WRITE) == 0).then_some(())?;
        flags.write(flags.read() & !READS_NO_REGISTER | WRITES_NO_REGISTER);
        libc::mprotect(page, 1, libc::PROT_READ);
    }
    Some(())
}
