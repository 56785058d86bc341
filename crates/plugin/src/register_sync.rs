//! Makes an old QEMU store the guest's registers before a callback in the middle of a block.
//!
//! Before 9.0, a plugin cannot ask for that, so a register may still be only in one of the host's. QEMU goes by a flag
//! in its description of the helper function that makes callbacks, which says that they read no register. This changes
//! that flag in memory.

use std::ffi::{CStr, c_void};

use simuboost_lookup::segments;

use crate::api::{self, Info};

const HELPER: &[u8] = b"plugin_vcpu_udata_cb\0";
/// From 8.1 on, the description is a variable. Its flags follow three pointers and a 32-bit mask of types.
const DESCRIPTION: &CStr = c"helper_info_plugin_vcpu_udata_cb";
const FLAGS_IN_DESCRIPTION: usize = 28;
const READS_NO_REGISTER: u8 = 1;
const WRITES_NO_REGISTER: u8 = 2;

/// Says whether a callback before any instruction sees the registers as they are.
pub fn enable(info: &Info) -> bool {
    // SAFETY: the layouts are those of these releases, and no code has been translated yet.
    unsafe {
        match api::release() {
            _ if info.version >= 2 => true,
            Some((7, _)) => change_table().is_some(),
            _ => api::find::<*mut u8>(DESCRIPTION).is_ok_and(|it| change_flags(it.add(FLAGS_IN_DESCRIPTION))),
        }
    }
}

/// Changes nothing, and returns false, if the flags are not as expected.
unsafe fn change_flags(flags: *mut u8) -> bool {
    // SAFETY: the caller vouches that the byte can be written.
    let flags = unsafe { &mut *flags };
    let is_expected = *flags & (READS_NO_REGISTER | WRITES_NO_REGISTER) == READS_NO_REGISTER;
    if is_expected {
        *flags = *flags & !READS_NO_REGISTER | WRITES_NO_REGISTER;
    }
    is_expected
}

/// QEMU 7 has the description in a constant table without a symbol. The flags follow the pointer to the helper's name.
unsafe fn change_table() -> Option<()> {
    let loaded = segments(libc::PT_LOAD);
    // SAFETY: only the program's loaded segments are read. The table is among the data that is protected after
    // relocation, and its page is protected again.
    unsafe {
        let is_name = |address: usize| {
            loaded.iter().any(|range| range.start <= address && address.saturating_add(HELPER.len()) <= range.end)
                && std::slice::from_raw_parts(address as *const u8, HELPER.len()) == HELPER
        };
        let table = segments(libc::PT_GNU_RELRO).pop()?;
        let mut words = (table.start.next_multiple_of(size_of::<usize>())..table.end - size_of::<[usize; 2]>())
            .step_by(size_of::<usize>());
        let flags = words.find(|&at| is_name((at as *const usize).read()))? + size_of::<usize>();
        let page = (flags - flags % usize::try_from(libc::sysconf(libc::_SC_PAGESIZE)).ok()?) as *mut c_void;
        (libc::mprotect(page, 1, libc::PROT_READ | libc::PROT_WRITE) == 0).then_some(())?;
        let is_changed = change_flags(flags as *mut u8);
        libc::mprotect(page, 1, libc::PROT_READ);
        is_changed.then_some(())
    }
}
