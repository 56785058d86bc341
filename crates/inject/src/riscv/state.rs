//! Keeps what QEMU leaves out of a RISC-V machine's saved state: when each hart's timer is due, its floating-point
//! flags, and `mseccfg`. Without them a loaded guest never gets another timer interrupt, saves a wrong `fcsr`, and on a
//! CPU with Smepmp is locked out of its devices.
//!
//! They go into a block of the firmware file at every stop, and come from there when the machine first runs.

use super::{Handle, fail, find, power, registers_of};
use libc::{c_int, c_void};

/// The most that the machine can have.
const MOST_HARTS: usize = 512;
/// The size of the block.
pub const BYTES: usize = MOST_HARTS * size_of::<Hart>();

/// All zeros for a hart that has just been reset.
#[repr(C)]
#[derive(Clone, Copy)]
struct Hart {
    /// One more than the time in nanoseconds, or zero.
    timer: u64,
    flags: u64,
    security: u64,
}

struct StateHook {
    block: *mut Hart,
    /// Each hart's timer and registers, from the first start on.
    harts: Vec<(Handle, Handle)>,
    due: unsafe extern "C" fn(Handle) -> u64,
    set_due: unsafe extern "C" fn(Handle, u64),
    flags: unsafe extern "C" fn(Handle) -> u64,
    set_flags: unsafe extern "C" fn(Handle, u64),
    security: unsafe extern "C" fn(Handle) -> u64,
    set_security: unsafe extern "C" fn(Handle, u64),
}

/// Starts keeping the state in `block`, which has [`BYTES`] and stays mapped. Only for use on QEMU's main thread.
pub unsafe fn keep_in(block: *mut c_void) {
    type Handler = unsafe extern "C" fn(*mut StateHook, bool, c_int);
    // SAFETY: the signatures are QEMU's, and the hook is never freed.
    unsafe {
        let hook = Box::new(StateHook {
            block: block.cast(),
            harts: Vec::new(),
            due: find(c"timer_expire_time_ns"),
            set_due: find(c"timer_mod_ns"),
            flags: find(c"riscv_cpu_get_fflags"),
            set_flags: find(c"riscv_cpu_set_fflags"),
            security: find(c"mseccfg_csr_read"),
            set_security: find(c"mseccfg_csr_write"),
        });
        let watch: unsafe extern "C" fn(Handler, *mut StateHook) -> Handle = find(c"qemu_add_vm_change_state_handler");
        watch(starts_or_stops, Box::into_raw(hook));
    }
}

unsafe extern "C" fn starts_or_stops(hook: *mut StateHook, starts: bool, _state: c_int) {
    // SAFETY: QEMU calls this under its big lock with every hart stopped. The block has room for all of them, and the
    // functions take any value.
    unsafe {
        let hook = &mut *hook;
        let is_first_start = starts && hook.harts.is_empty();
        if is_first_start {
            hook.harts = find_harts();
            power::cover();
        }
        for (number, &(timer, registers)) in hook.harts.iter().enumerate() {
            let kept = hook.block.add(number);
            if is_first_start {
                (hook.set_flags)(registers, (*kept).flags);
                (hook.set_security)(registers, (*kept).security);
                (*kept).timer.checked_sub(1).into_iter().for_each(|due| (hook.set_due)(timer, due));
            } else if !starts {
                *kept = Hart {
                    timer: (hook.due)(timer).wrapping_add(1),
                    flags: (hook.flags)(registers),
                    security: (hook.security)(registers),
                };
            }
        }
    }
}

unsafe fn find_harts() -> Vec<(Handle, Handle)> {
    // SAFETY: the signatures are QEMU's. The timer device has its array of timers just before its registers' region,
    // with at most a word of padding, and all harts are of one type.
    unsafe {
        let get_cpu: unsafe extern "C" fn(c_int) -> Handle = find(c"qemu_get_cpu");
        let region = registers_of(c"riscv.aclint.mtimer").cast::<*const Handle>();
        let timers = [1, 2].map(|back| *region.sub(back)).into_iter().find(|timers| !timers.is_null());
        let timers = timers.unwrap_or_else(|| fail("its timers cannot be found"));
        let registers = registers_offset(get_cpu(0));
        let cpus = (0..).take(MOST_HARTS).map(|number| get_cpu(number)).take_while(|cpu| !cpu.is_null());
        cpus.enumerate().map(|(number, cpu)| (*timers.add(number), cpu.byte_add(registers))).collect()
    }
}

/// Where a hart's object has `x0`, with which its registers start. `x1` is marked for a moment to find out.
unsafe fn registers_offset(first_cpu: Handle) -> usize {
    const X1: c_int = 1;
    // SAFETY: the signature is QEMU's, and the first hart starts an aligned allocation.
    unsafe {
        let write: unsafe extern "C" fn(Handle, *const u64, c_int) -> c_int = find(c"riscv_cpu_gdb_write_register");
        let words = || std::slice::from_raw_parts(first_cpu.cast::<u64>(), libc::malloc_usable_size(first_cpu) / 8);
        let before = words().to_vec();
        let mark = (u64::from_le_bytes(*b"simuboos")..).find(|mark| !before.contains(mark)).unwrap_or(0);
        write(first_cpu, &mark, X1);
        let at = words().iter().position(|&word| word == mark).unwrap_or_else(|| fail("its registers cannot be found"));
        write(first_cpu, &before[at], X1);
        (at - 1) * size_of::<u64>()
    }
}
