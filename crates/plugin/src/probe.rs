//! The callbacks that QEMU makes while the guest runs.

use std::ffi::{c_int, c_uint};
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use simuboost_analysis::event::{Access, Block, Instruction, PAGE_SIZE};
use simuboost_analysis::{Job, Needs};

use crate::api::{self, Counter, Encodings, Functions, Handle, Info, MemInfo, Quirks, Register, Values};
use crate::program_counter::ProgramCounter;
use crate::ram::Ram;
use crate::stream::{Stream, Translation};

/// The one probe. QEMU makes the running callbacks from its one CPU thread, none inside another, and the exit callback
/// after it has stopped that thread; so each callback has the probe to itself.
static PROBE: AtomicPtr<Probe> = AtomicPtr::new(null_mut());

const REAL_MODE_END: u64 = 0x11_0000;

struct Probe {
    stream: Stream,
    needs: Needs,
    qemu: Functions,
    quirks: Quirks,
    encodings: Encodings,
    counter: Counter,
    /// The counter's place, from the first translation on.
    count: *const u64,
    values: Option<Values>,
    page_table_root: Option<Register>,
    /// Found at the first translation.
    program_counter: Option<ProgramCounter>,
    ram: Ram,
    /// Decoded access descriptions by hash, which saves two calls into QEMU for each access.
    shapes: [Shape; 256],
}

#[derive(Clone, Copy)]
struct Shape {
    info: MemInfo,
    size: u8,
    store: bool,
}

/// Reports a failure and ends QEMU at once, since its exit handlers would call back into the plugin.
#[cold]
pub fn fail(cause: &dyn Display) -> ! {
    let _ = writeln!(io::stderr(), "simuboost analysis plugin: {cause}");
    // SAFETY: ending the process has no precondition.
    unsafe { libc::_exit(1) }
}

/// Starts the job in `dir` and asks QEMU for callbacks.
pub fn install(id: u64, info: &Info, dir: &Path) -> Result<(), String> {
    let job = Job::open(dir).map_err(|error| error.to_string())?;
    let (needs, quirks) = (job.needs(), Quirks::of(info));
    let probe = Box::new(Probe {
        stream: Stream::new(Box::new(job), quirks.reports_interrupt_delivery),
        needs,
        qemu: Functions::find()?,
        quirks,
        encodings: Encodings::find(info)?,
        counter: Counter::new(info)?,
        count: &0,
        values: needs.values.then(Values::find).flatten(),
        page_table_root: needs.address_space.then(|| Register::find(c"cr3")).flatten(),
        program_counter: None,
        ram: Ram::default(),
        shapes: [Shape { info: MemInfo::MAX, size: 0, store: false }; 256],
    });
    let (on_translation, on_exit) = (probe.qemu.on_translation, probe.qemu.on_exit);
    if !PROBE.swap(Box::into_raw(probe), Ordering::Release).is_null() {
        return Err("it is loaded twice".to_owned());
    }
    // SAFETY: `id` is this plugin's, and the probe that the callbacks use is in place.
    unsafe {
        on_translation(id, translated);
        on_exit(id, exiting, 0);
    }
    Ok(())
}

/// Only for use at the start of a running callback; see [`PROBE`].
#[inline(always)]
unsafe fn probe<'a>() -> &'a mut Probe {
    // SAFETY: callbacks are registered after the probe is stored, and have it to themselves.
    unsafe { &mut *PROBE.load(Ordering::Relaxed) }
}

unsafe extern "C" fn translated(_id: u64, block: Handle) {
    // SAFETY: QEMU's handles are valid during this callback, which it makes on a running CPU. A page of guest RAM stays
    // mapped, and devices write to it only under the replay lock, which this thread holds.
    unsafe {
        let probe = probe();
        let qemu = &probe.qemu;
        probe.count = probe.counter.address();
        let handles: Vec<_> = (0..(qemu.block_length)(block)).map(|at| (qemu.block_instruction)(block, at)).collect();
        let Some(&first) = handles.first() else { return };
        let (start, host) = ((qemu.instruction_pc)(first), (qemu.instruction_host_address)(first));
        let physical = probe.ram.locate(host as u64).unwrap_or_else(|cause| fail(&format!("/proc/self/maps: {cause}")));
        let page = physical.map(|_| &*host.map_addr(|at| at & !(PAGE_SIZE - 1)).cast::<[u8; PAGE_SIZE]>());

        let instructions = handles.iter().map(|&handle| {
            let pc = (qemu.instruction_pc)(handle);
            let len = u8::try_from((qemu.instruction_size)(handle)).map_or(15, |len| len.min(15));
            let paddr = physical.map_or(pc, |physical| physical.wrapping_add(pc.wrapping_sub(start)));
            let mut instruction = Instruction { pc, paddr, len, encoding: [0; 15] };
            probe.encodings.read(handle, &mut instruction.encoding[..len.into()]);
            instruction
        });
        let Translation(token) = probe.stream.translate(Block { instructions: instructions.collect() }, page);

        if probe.program_counter.is_none() {
            probe.program_counter = ProgramCounter::find();
        }
        // Under a code segment with a base, as in real mode, the instruction pointer is not the address.
        let (is_flat, reads_rip) = match probe.program_counter {
            Some(ProgramCounter::Field(field)) => (*field == start, false),
            Some(ProgramCounter::Register(_)) => (start >= REAL_MODE_END, true),
            None => (false, false),
        };
        let reads_registers = reads_rip || probe.page_table_root.is_some();
        let flags: c_int = if reads_registers { api::READS_REGISTERS } else { api::NO_REGISTERS };
        let entered = if is_flat { entered::<true> } else { entered::<false> };
        (qemu.on_block)(block, entered, flags, token);
        let accessed = match (probe.needs.physical, probe.values.is_some()) {
            (false, false) => accessed::<false, false>,
            (false, true) => accessed::<false, true>,
            (true, false) => accessed::<true, false>,
            (true, true) => accessed::<true, true>,
        };
        for handle in handles {
            probe.counter.attach(handle);
            if probe.needs.accesses {
                (qemu.on_access)(handle, accessed, api::NO_REGISTERS, api::LOADS_AND_STORES, token);
            }
        }
    }
}

unsafe extern "C" fn entered<const FLAT: bool>(_cpu: c_uint, token: u64) {
    // SAFETY: this is a running callback, registered to read registers if there is a register to read.
    unsafe {
        let probe = probe();
        let pc = if FLAT { probe.program_counter.as_mut().and_then(|counter| counter.read()) } else { None };
        let address_space = || probe.page_table_root.as_mut()?.read();
        if let Err(cause) = probe.stream.enter(Translation(token), pc, *probe.count, address_space) {
            fail(&cause);
        }
    }
}

unsafe extern "C" fn accessed<const PHYSICAL: bool, const VALUE: bool>(
    _: c_uint,
    info: MemInfo,
    vaddr: u64,
    token: u64,
) {
    // SAFETY: this is the running callback of the access that `info` and `vaddr` describe.
    unsafe {
        let probe = probe();
        let qemu = &probe.qemu;
        let shape = &mut probe.shapes[(info.wrapping_mul(0x9e37_79b1) >> 24) as usize];
        if shape.info != info {
            *shape = Shape { info, size: 1 << (qemu.size_shift)(info), store: (qemu.is_store)(info) };
        }
        let mut access = Access { vaddr, size: shape.size, store: shape.store, ..Access::default() };
        if PHYSICAL {
            // QEMU forgets the target only when a write to a device has just changed the memory map.
            let target = (qemu.target)(info, vaddr);
            access.io = target.is_null() || (qemu.target_is_io)(target);
            access.paddr = (qemu.target_address)(target);
            if probe.quirks.gives_ram_offsets && !access.io {
                access.paddr = probe.ram.physical(access.paddr);
            }
        }
        let value = probe.values.as_ref().filter(|_| VALUE).map(|values| values.read(info, access.size));
        probe.stream.access(Translation(token), *probe.count, access, value);
    }
}

unsafe extern "C" fn exiting(_id: u64, _: u64) {
    // SAFETY: QEMU makes this callback once and last; the pointer came from a box.
    let (probe, count) = unsafe {
        let probe = Box::from_raw(PROBE.swap(null_mut(), Ordering::Acquire));
        let count = *probe.count;
        (probe, count)
    };
    if let Err(cause) = probe.stream.finish(count) {
        fail(&cause);
    }
}
