//! The callbacks that QEMU makes while the guest runs.

mod accesses;
mod effects;
mod kernel;

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

use simuboost_analysis::event::{Block, Instruction, PAGE_SIZE};
use simuboost_analysis::{Extras, Job, Needs, Window};
use simuboost_arch::Arch;
use simuboost_landmark::{Selection, files};
use simuboost_linux::TaskAddress;

use self::accesses::Shapes;
use self::effects::Effects;
use self::kernel::KernelHooks;
use crate::api::{self, BlockCallback, Counter, Encodings, Functions, Handle, Info, Quirks, Register, Values};
use crate::general_registers::GeneralRegisters;
use crate::program_counter::ProgramCounter;
use crate::ram::{MappedRam, Ram};
use crate::stream::{Stop, Stream, Translation};
use crate::targets::Targets;
use crate::turns::Turns;

/// The one probe. QEMU makes the running callbacks from its one CPU thread, none inside another, and the exit callback
/// from that thread or after it has stopped it. Jobs change only while the guest is stopped. So each callback has the
/// probe to itself.
static PROBE: AtomicPtr<Probe> = AtomicPtr::new(null_mut());

struct Probe {
    id: u64,
    dir: PathBuf,
    arch: Arch,
    cpus: u32,
    /// The thread that translated the first block.
    thread: Option<libc::pthread_t>,
    /// With several vCPUs, from the first translation on.
    turns: Option<Turns>,
    /// Instructions that ran unobserved, and at how many to ask QEMU for the callbacks that observe.
    skipped: u64,
    skip_until: u64,
    stream: Stream,
    needs: Needs,
    extras: Extras,
    qemu: Functions,
    quirks: Quirks,
    encodings: Encodings,
    counter: Counter,
    /// Which of its counts the running block adds to, where that is, and what the others come to.
    slot: c_uint,
    count: *const u64,
    other_counts: u64,
    values: Option<Values>,
    page_table_root: Option<Register>,
    /// Found at the first translation.
    program_counter: Option<ProgramCounter>,
    /// Found when the first code is translated whose callback needs them.
    general_registers: Option<GeneralRegisters>,
    ram: Ram,
    targets: Targets,
    shapes: Shapes,
    effects: Effects,
    /// If the analyses want to know of the guest's kernel, and it is known.
    kernel: Option<KernelHooks>,
}

const NO_REGISTERS: &str = "this QEMU does not show its registers; use 9.0 or later, or one that is not stripped";

/// Reports a failure and ends QEMU at once, since its exit handlers would call back into the plugin.
#[cold]
pub fn fail(cause: &dyn Display) -> ! {
    let _ = writeln!(io::stderr(), "simuboost analysis plugin: {cause}");
    // SAFETY: ending the process has no precondition.
    unsafe { libc::_exit(1) }
}

/// Starts the job in `dir` and asks QEMU for callbacks.
pub fn install(id: u64, info: &Info, arch: Arch, dir: &Path) -> Result<(), String> {
    if !ProgramCounter::can_be_read(info) {
        return Err(NO_REGISTERS.to_owned());
    }
    let cpus = info.max_cpus.unsigned_abs();
    let job = Job::open(dir, arch, cpus).map_err(|error| error.to_string())?;
    let (needs, skip_until, quirks) = (job.needs(), job.to_skip(), Quirks::of(info, arch));
    let counter = Counter::new(info)?;
    let shares = dir.join(files::SHARES);
    let continues = !shares.exists() && !job.has_window() && cpus == 1;
    let kernel = KernelHooks::open(dir, &job, arch, cpus, continues)?;
    let mut extras = job.extras();
    // A selection counts the instructions, and so do the hooks unless QEMU tells its own count.
    extras.ignores_batches &= continues && kernel.as_ref().is_none_or(KernelHooks::has_own_count);
    let effects = Effects::new(info, extras);
    let mut stream = Stream::new(Box::new(job), arch, quirks.reports_interrupt_delivery);
    if shares.exists() {
        let shares = files::read(&shares).map_err(|error| format!("cannot read {shares:?}: {error}"))?;
        stream.selection = Some(Selection::new(arch, cpus, shares));
    }
    let probe = Box::new(Probe {
        id,
        dir: dir.to_owned(),
        arch,
        cpus,
        thread: None,
        turns: None,
        skipped: 0,
        skip_until,
        stream,
        needs,
        extras,
        qemu: Functions::find()?,
        quirks,
        encodings: Encodings::find(info)?,
        slot: 0,
        count: counter.address(0),
        counter,
        other_counts: 0,
        values: needs.values.then(Values::find).flatten(),
        page_table_root: needs.address_space.then(|| Register::find(arch.code().page_table_register)).flatten(),
        program_counter: None,
        general_registers: None,
        ram: Ram::new(arch),
        targets: Targets::new(),
        shapes: Shapes::new(),
        effects,
        kernel,
    });
    let (on_translation, on_exit) = (probe.qemu.on_translation, probe.qemu.on_exit);
    if !PROBE.swap(Box::into_raw(probe), Ordering::Release).is_null() {
        return Err("it is loaded twice".to_owned());
    }
    // SAFETY: `id` is this plugin's, and the probe that the callbacks use is in place.
    unsafe {
        on_translation(id, if skip_until > 0 { translated_to_skip } else { translated }, 0);
        on_exit(id, finish_job, 0);
    }
    offer_further_jobs();
    Ok(())
}

/// Tells the library that is preloaded into QEMU, if there is one, how to end a job and start the next.
fn offer_further_jobs() {
    type Register = unsafe extern "C" fn(unsafe extern "C" fn(), unsafe extern "C" fn(*const c_char));
    // SAFETY: the signature is that of the library, which is built together with this plugin.
    unsafe {
        if let Ok(register) = api::find::<Register>(c"simuboost_register_jobs") {
            register(finish_job, start_job);
        }
    }
}

/// Only for use at the start of a callback; see [`PROBE`].
#[inline(always)]
unsafe fn probe<'a>() -> &'a mut Probe {
    // SAFETY: callbacks are registered after the probe is stored, and have it to themselves.
    unsafe { &mut *PROBE.load(Ordering::Relaxed) }
}

impl Probe {
    /// Instructions started since the skip, on all vCPUs.
    #[inline(always)]
    fn started<const SEVERAL: bool>(&self) -> u64 {
        // SAFETY: the counts are never freed.
        unsafe { self.count.read_unaligned() }.wrapping_add(if SEVERAL { self.other_counts } else { 0 })
    }

    /// Takes the CPU number that a block's callback was given.
    #[inline(never)]
    fn change_slot(&mut self, slot: c_uint) {
        self.check_thread();
        let started = self.started::<true>();
        (self.slot, self.count) = (slot, self.counter.address(slot));
        self.other_counts = started.wrapping_sub(self.started::<false>());
    }

    /// Makes sure that callbacks can read the general registers. Only for use during a translation.
    unsafe fn find_general_registers(&mut self) {
        if self.general_registers.is_none() {
            // SAFETY: as for this function.
            self.general_registers = unsafe { GeneralRegisters::find(self.arch, self.cpus) };
        }
        if self.general_registers.is_none() {
            fail(&NO_REGISTERS);
        }
    }

    /// Called where a second thread would soon show, and not so often that it costs time.
    fn check_thread(&mut self) {
        // SAFETY: asking for the current thread has no precondition.
        let current = unsafe { libc::pthread_self() };
        if *self.thread.get_or_insert(current) != current {
            fail(&"the vCPUs run on several threads; start QEMU with -accel tcg,thread=single");
        }
    }
}

/// While skipping, a block only adds its length to a sum.
unsafe extern "C" fn translated_to_skip(first: Handle, second: Handle) {
    let block = api::translated_block(first, second);
    // SAFETY: this is a running callback, and QEMU's handle is valid during it.
    unsafe {
        let probe = probe();
        probe.check_thread();
        probe.kernel.iter_mut().for_each(|kernel| kernel.start_counting());
        (probe.qemu.on_block)(block, skipping, api::NO_REGISTERS, (probe.qemu.block_length)(block) as u64);
    }
}

unsafe extern "C" fn skipping(_cpu: c_uint, length: u64) {
    // SAFETY: this is a running callback.
    unsafe {
        let probe = probe();
        probe.skipped += length;
        if probe.skipped >= probe.skip_until {
            probe.skip_until = u64::MAX;
            (probe.qemu.reset)(probe.id, skipped, 0);
        }
    }
}

/// QEMU has thrown away its translations and this plugin's callbacks.
unsafe extern "C" fn skipped() {
    // SAFETY: QEMU makes this callback between blocks on the CPU thread.
    unsafe {
        let Probe { qemu, id, dir, .. } = probe();
        pause_if_asked(dir);
        (qemu.on_translation)(*id, translated, 0);
        (qemu.on_exit)(*id, finish_job, 0);
    }
}

/// Lets the supervisor look at RAM as it is between the skip and the window.
fn pause_if_asked(dir: &Path) {
    let paused = dir.join(Window::PAUSED);
    // This fails if no pause was asked for.
    let _ = std::fs::rename(dir.join(Window::PAUSE), &paused);
    while paused.exists() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

unsafe extern "C" fn translated(first: Handle, second: Handle) {
    let block = api::translated_block(first, second);
    // SAFETY: QEMU's handles are valid during this callback, which it makes on a running CPU. A page of guest RAM stays
    // mapped, and in a replay devices write to it only under the replay lock, which this thread holds.
    unsafe {
        let probe = probe();
        probe.check_thread();
        let qemu = &probe.qemu;
        if probe.cpus > 1 && probe.turns.is_none() {
            probe.turns = Some(Turns::find(probe.cpus).unwrap_or_else(|cause| fail(&cause)));
        }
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
        let code = Block { instructions: instructions.collect() };
        kernel::before_translation(probe);
        if !probe.extras.ignores_batches {
            observe(probe, block, &handles, &code, page);
        }
        kernel::attach(probe, block, &handles, &code);
    }
}

/// Attaches the callbacks that feed the stream to a block that is being translated.
unsafe fn observe(probe: &mut Probe, block: Handle, handles: &[Handle], code: &Block, page: Option<&[u8; PAGE_SIZE]>) {
    let Translation(token) = probe.stream.translate(code.clone(), page);
    let start = code.instructions[0].pc;
    // SAFETY: the caller is QEMU's callback for this translation.
    unsafe {
        if probe.program_counter.is_none() {
            probe.program_counter = ProgramCounter::find(probe.arch, probe.cpus, probe.stream.cpu());
        }
        let is_flat = probe.program_counter.as_ref().is_some_and(|counter| counter.is_flat(probe.arch, start));
        let reads_pc = matches!(probe.program_counter, Some(ProgramCounter::Register(_)));
        let reads_registers = reads_pc || probe.page_table_root.is_some();
        let flags: c_int = if reads_registers { api::READS_REGISTERS } else { api::NO_REGISTERS };
        let (physical, value) = (probe.needs.physical, probe.values.is_some());
        let accessed = accesses::callback(probe.cpus > 1, physical, value);
        let entered: BlockCallback = match (probe.cpus > 1, is_flat) {
            (false, false) => entered::<false, false>,
            (false, true) => entered::<false, true>,
            (true, false) => entered::<true, false>,
            (true, true) => entered::<true, true>,
        };
        (probe.qemu.on_block)(block, entered, flags, token);
        let hook: Option<BlockCallback> = match probe.stream.selection.as_ref().and_then(Selection::hooks) {
            Some(hooks) if start == hooks.switch => Some(switching),
            Some(hooks) if start == hooks.birth => Some(giving_birth),
            _ => None,
        };
        if let Some(hook) = hook {
            probe.find_general_registers();
            (probe.qemu.on_block)(block, hook, api::READS_REGISTERS, 0);
        }
        for ((&handle, instruction), position) in handles.iter().zip(&code.instructions).zip(0..) {
            probe.counter.attach(handle);
            if probe.needs.accesses
                && let Some(accessed) = effects::attach(probe, handle, instruction, position, accessed)
            {
                (probe.qemu.on_access)(handle, accessed, api::NO_REGISTERS, api::LOADS_AND_STORES, token);
            }
        }
        if probe.extras.calls {
            effects::attach_to_call(probe, handles, code);
        }
    }
}

unsafe extern "C" fn entered<const SEVERAL: bool, const FLAT: bool>(slot: c_uint, token: u64) {
    // SAFETY: this is a running callback, registered to read registers if there is a register to read.
    unsafe {
        let probe = probe();
        if SEVERAL && slot != probe.slot {
            probe.change_slot(slot);
        }
        if SEVERAL && let Some(cpu) = probe.turns.as_mut().filter(|turns| turns.has_changed()).map(Turns::follow) {
            probe.program_counter.iter_mut().for_each(|counter| counter.switch_to(cpu));
            if let Err(why) = probe.stream.switch_cpu(cpu, probe.started::<true>()) {
                stop(why);
            }
        }
        let started = probe.started::<SEVERAL>();
        let pc = if FLAT { probe.program_counter.as_mut().and_then(|counter| counter.read()) } else { None };
        let address_space = || {
            probe.targets.forget();
            probe.page_table_root.as_mut()?.read().map(probe.arch.code().page_table_root)
        };
        if let Err(why) = probe.stream.enter(Translation(token), pc, started, address_space) {
            stop(why);
        }
    }
}

unsafe extern "C" fn switching(_: c_uint, _: u64) {
    // SAFETY: this is a running callback that may read registers.
    unsafe { tell_selection(|selection, cpu, [previous, next]| selection.switch(cpu, previous, next, &MappedRam)) }
}

unsafe extern "C" fn giving_birth(_: c_uint, _: u64) {
    // SAFETY: this is a running callback that may read registers.
    unsafe { tell_selection(|selection, cpu, [task, _]| selection.birth(cpu, task, &MappedRam)) }
}

/// Tells the selection of the kernel's function that has just been entered, with its first two arguments.
unsafe fn tell_selection(tell: impl FnOnce(&mut Selection, usize, [TaskAddress; 2])) {
    // SAFETY: the caller is a running callback that may read registers.
    unsafe {
        let probe = probe();
        let Some(registers) = &mut probe.general_registers else { fail(&NO_REGISTERS) };
        let arguments = registers.arguments(probe.arch, probe.stream.cpu() as usize).map(TaskAddress);
        if let Err(why) = probe.stream.tell_selection(|selection, cpu| tell(selection, cpu, arguments)) {
            stop(why);
        }
    }
}

/// Ends QEMU from a running callback, which must make no further use of the probe.
#[cold]
unsafe fn stop(why: Stop) -> ! {
    match why {
        Stop::Failed(cause) => fail(&cause),
        // SAFETY: the caller is done with the probe. QEMU's own devices call `exit` on this thread too; it runs the
        // plugins' exit callbacks.
        Stop::SeenEnough => unsafe { libc::exit(0) },
    }
}

/// Starts on the interval that follows the finished one. Its job has the same analyses, and no window.
unsafe extern "C" fn start_job(dir: *const c_char) {
    // SAFETY: the guest is stopped, and the caller passes a C string.
    let (probe, dir) = unsafe { (probe(), CStr::from_ptr(dir)) };
    probe.dir = OsStr::from_bytes(dir.to_bytes()).into();
    let job = Job::open(&probe.dir, probe.arch, probe.cpus).unwrap_or_else(|cause| fail(&cause));
    let first = job.first_instruction();
    probe.stream.start_next(job);
    kernel::announce_threads(probe, first);
}

unsafe extern "C" fn finish_job() {
    // SAFETY: the guest is stopped, or QEMU is exiting.
    let probe = unsafe { probe() };
    let count = probe.started::<true>();
    let progress = probe.stream.finish(count, probe.skipped).unwrap_or_else(|cause| fail(&cause));
    let path = probe.dir.join(files::PROGRESS);
    if let Some(Err(error)) = progress.map(|progress| files::write(&path, &progress)) {
        fail(&format!("cannot write {path:?}: {error}"));
    }
}
