//! The library that is preloaded into QEMU, so that the supervisor can do what QMP cannot.
//!
//! It hooks a few libc functions, so one build serves every QEMU. What needs [`symbols`] of QEMU's is left undone where
//! those are missing. Nothing happens until QEMU allocates guest RAM, which keeps it harmless in wrapper scripts.

mod clock;
mod control;
mod counter;
#[path = "../../memory/src/create.rs"]
mod create;
mod guest_ram;
mod idle;
mod kvm;
mod log;
mod next_interval;
mod protocol;
mod ram;
mod riscv;
mod shutdown;
mod tlb;

use std::io::Write;

/// The libc function that a hook of ours hides.
macro_rules! original {
    ($name:literal as $signature:ty) => {{
        static ADDRESS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let mut address = ADDRESS.load(std::sync::atomic::Ordering::Relaxed);
        if address == 0 {
            address = libc::dlsym(libc::RTLD_NEXT, $name.as_ptr()) as usize;
            ADDRESS.store(address, std::sync::atomic::Ordering::Relaxed);
        }
        std::mem::transmute::<usize, $signature>(address)
    }};
}
pub(crate) use original;

/// Ends QEMU with a message that the supervisor quotes.
fn die(what: &str, cause: impl std::fmt::Display) -> ! {
    let _ = writeln!(std::io::stderr(), "the preloaded library cannot {what}: {cause}");
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(1) }
}
