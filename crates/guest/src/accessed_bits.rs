//! Makes an x86-64 kernel flush a page from the TLB when it clears the page's accessed bit.
//!
//! Linux leaves that flush out, so whether the next access sets the bit again depends on what the TLB holds. QEMU's
//! TLB is in no checkpoint, and a guest that reclaims memory would not replay. Page-table isolation prevents that too,
//! but flushes everything twice for each system call, which can halve the speed of recording.

use memchr::memmem;

use crate::Arch;
use crate::elf::Elf;

/// Each takes the page's address as its second argument.
const CLEARERS: [&str; 3] = ["ptep_clear_flush_young", "ptep_test_and_clear_young", "pmdp_test_and_clear_young"];
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// The call for ftrace with which a function starts.
const CALL: u8 = 0xe8;
/// `invlpg (%rsi)` and a `nop`, as long as that call.
const FLUSH: &[u8] = &[0x0f, 0x01, 0x3e, 0x66, 0x90];

/// Changes nothing, and returns false, unless `vmlinux` has every one of those functions in the expected form.
pub fn add_flushes(vmlinux: &mut [u8]) -> bool {
    let Some(sites) = sites(vmlinux) else { return false };
    for (call, listed) in sites {
        vmlinux[call..][..FLUSH.len()].copy_from_slice(FLUSH);
        // ftrace checks each call that it has listed, and skips an empty entry.
        vmlinux[listed..][..size_of::<u64>()].fill(0);
    }
    true
}

/// For each function, where the file has its call, and where ftrace's list has the call's address.
fn sites(vmlinux: &[u8]) -> Option<Vec<(usize, usize)>> {
    let text = Elf::parse(vmlinux)?.code_start()?;
    let site = |start: u64| {
        let at = usize::try_from(start.checked_sub(text.address)? + text.file_offset).ok()?;
        let skipped = if vmlinux.get(at..)?.starts_with(ENDBR64) { ENDBR64.len() } else { 0 };
        let address = (start + skipped as u64).to_le_bytes();
        match (vmlinux.get(at + skipped..)?, &memmem::find_iter(vmlinux, &address).collect::<Vec<_>>()[..]) {
            ([CALL, _, _, _, _, ..], &[listed]) => Some((at + skipped, listed)),
            _ => None,
        }
    };
    simuboost_symbols::kernel_functions(Arch::X86_64, vmlinux, text.address, &CLEARERS)?.into_iter().map(site).collect()
}
