//! The first pass over an interval of a fast recording, which finds its landmarks. It takes the place of the analyses
//! if the directory holds a plan for it.
//!
//! It has to cost little more than QEMU itself. So instructions are only counted, and the plugin is called just at the
//! landmarks' instructions and at three functions of the kernel.

use std::ffi::{c_int, c_uint};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use rustc_hash::FxHashSet;
use simuboost_analysis::event::PAGE_SIZE;
use simuboost_arch::Arch;
use simuboost_landmark::{Plan, Search, files};
use simuboost_linux::TaskAddress;

use crate::api::{self, BlockCallback, Counter, Functions, Handle, Info};
use crate::general_registers::GeneralRegisters;
use crate::probe::fail;
use crate::program_counter::ProgramCounter;
use crate::ram::{MappedRam, Ram};
use crate::turns::Turns;

const WITHIN_PAGE: u64 = PAGE_SIZE as u64 - 1;
/// Positions in the arrays of counts.
const USER: usize = 0;
const KERNEL: usize = 1;
/// A QEMU that writes a log answers its monitor only when the vCPU leaves its loop, which without a timer happens only
/// every two seconds of the guest's time. So the vCPU is made to leave it after this many instructions.
const INSTRUCTIONS_PER_KICK: u64 = 1 << 20;

/// The one searcher. As with the analyses' probe, each callback has it to itself.
static SEARCHER: AtomicPtr<Searcher> = AtomicPtr::new(null_mut());

struct Searcher {
    arch: Arch,
    cpus: u32,
    dir: PathBuf,
    qemu: Functions,
    ram: Ram,
    /// The search reads the guest's RAM as it starts, so it waits for the first translation.
    plan: Option<Plan>,
    search: Option<Search<MappedRam>>,
    has_said_it_is_over: bool,
    /// Where in their pages the landmarks' instructions are. QEMU shares a translation between all the addresses at
    /// which its page is mapped, so no more than that can be compared while it translates.
    offsets: FxHashSet<u64>,
    registers: Option<GeneralRegisters>,
    program_counter: Option<ProgramCounter>,
    /// With several vCPUs.
    turns: Option<Turns>,
    cpu: u32,
    /// With one vCPU, code that QEMU inlines counts most instructions.
    counters: [Counter; 2],
    /// The instructions that callbacks have counted instead.
    counted_by_callbacks: [u64; 2],
    /// The instructions that the search has been told of.
    reported: [u64; 2],
    next_kick: u64,
}

/// Reads the plan in `dir` and asks QEMU for callbacks.
pub fn install(id: u64, info: &Info, arch: Arch, dir: &Path) -> Result<(), String> {
    let path = dir.join(files::PLAN);
    let searcher = Box::new(Searcher {
        arch,
        cpus: info.max_cpus.unsigned_abs(),
        dir: dir.to_owned(),
        qemu: Functions::find()?,
        ram: Ram::new(arch),
        plan: Some(files::read(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?),
        search: None,
        has_said_it_is_over: false,
        offsets: FxHashSet::default(),
        registers: None,
        program_counter: None,
        turns: None,
        cpu: 0,
        counters: [Counter::new(info)?, Counter::new(info)?],
        counted_by_callbacks: [0; 2],
        reported: [0; 2],
        next_kick: 0,
    });
    let Functions { on_translation, on_exit, .. } = searcher.qemu;
    SEARCHER.store(Box::into_raw(searcher), Ordering::Release);
    // SAFETY: `id` is this plugin's, and the searcher that the callbacks use is in place.
    unsafe {
        on_translation(id, translated, 0);
        on_exit(id, exiting, 0);
    }
    Ok(())
}

/// Only for use at the start of a callback; see [`SEARCHER`].
#[inline(always)]
unsafe fn searcher<'a>() -> &'a mut Searcher {
    // SAFETY: callbacks are registered after the searcher is stored, and have it to themselves.
    unsafe { &mut *SEARCHER.load(Ordering::Relaxed) }
}

impl Searcher {
    fn start_search(&mut self) {
        if let Some(plan) = self.plan.take() {
            let search = Search::new(self.arch, plan, MappedRam);
            self.offsets = search.addresses().map(|pc| pc & WITHIN_PAGE).collect();
            self.search = Some(search);
            self.say_if_over();
        }
    }

    /// Tells the search of the instructions since the last time.
    #[inline(always)]
    fn report(&mut self) {
        let [user, kernel] = [USER, KERNEL].map(|kind| {
            // SAFETY: the counts are never freed.
            let count = unsafe { self.counters[kind].address(0).read_unaligned() } + self.counted_by_callbacks[kind];
            count - std::mem::replace(&mut self.reported[kind], count)
        });
        if let Some(search) = &mut self.search {
            search.advance(self.cpu as usize, user, kernel);
        }
    }

    #[inline(always)]
    fn follow_turns(&mut self) {
        if let Some(cpu) = self.turns.as_mut().filter(|turns| turns.has_changed()).map(Turns::follow) {
            self.report();
            self.cpu = cpu;
            self.program_counter.iter_mut().for_each(|counter| counter.switch_to(cpu));
        }
    }

    /// Lets `tell` tell the search of an instruction that is about to run, and then counts that.
    #[inline(always)]
    fn before_instruction(
        &mut self,
        kind: usize,
        tell: impl FnOnce(&mut Search<MappedRam>, &mut GeneralRegisters, usize),
    ) {
        self.follow_turns();
        self.report();
        if !self.has_said_it_is_over
            && let (Some(search), Some(registers)) = (&mut self.search, &mut self.registers)
        {
            tell(search, registers, self.cpu as usize);
            self.say_if_over();
        }
        self.counted_by_callbacks[kind] += 1;
    }

    #[inline(always)]
    fn say_if_over(&mut self) {
        if self.search.as_ref().is_some_and(Search::is_over) {
            self.has_said_it_is_over = true;
            let path = self.dir.join(files::SEARCH_OVER);
            std::fs::write(&path, []).unwrap_or_else(|error| fail(&format!("cannot write {path:?}: {error}")));
        }
    }
}

unsafe extern "C" fn translated(first: Handle, second: Handle) {
    let block = api::translated_block(first, second);
    // SAFETY: QEMU's handles are valid during this callback, which it makes on a running CPU.
    unsafe {
        let searcher = searcher();
        let length = (searcher.qemu.block_length)(block);
        if length == 0 {
            return;
        }
        let first = (searcher.qemu.block_instruction)(block, 0);
        let start = (searcher.qemu.instruction_pc)(first);
        let physical = searcher.ram.locate((searcher.qemu.instruction_host_address)(first) as u64);
        let physical = physical.unwrap_or_else(|cause| fail(&format!("/proc/self/maps: {cause}")));
        searcher.start_search();
        if searcher.cpus > 1 && searcher.turns.is_none() {
            searcher.turns = Some(Turns::find(searcher.cpus).unwrap_or_else(|cause| fail(&cause)));
        }
        if searcher.program_counter.is_none() {
            searcher.program_counter = ProgramCounter::find(searcher.arch, searcher.cpus, searcher.cpu);
        }
        if !matches!(searcher.registers, Some(GeneralRegisters::Arrays { .. })) {
            let found = GeneralRegisters::find(searcher.arch, searcher.cpus);
            if searcher.registers.is_none() || matches!(found, Some(GeneralRegisters::Arrays { .. })) {
                searcher.registers = found;
            }
        }

        let hooks = searcher.search.as_ref().and_then(Search::hooks);
        let is_kernel = hooks.is_some() && simuboost_arch::is_kernel(start, physical.unwrap_or(start));
        let kind = if is_kernel { KERNEL } else { USER };
        for position in 0..length {
            let instruction = (searcher.qemu.block_instruction)(block, position);
            let pc = (searcher.qemu.instruction_pc)(instruction);
            let call = |callback: BlockCallback, data| {
                (searcher.qemu.on_instruction)(instruction, callback, api::READS_REGISTERS, data);
            };
            match hooks {
                Some(hooks) if pc == hooks.switch => call(switching, 0),
                Some(hooks) if pc == hooks.birth => call(giving_birth, 0),
                Some(hooks) if pc == hooks.tick => call(ticking, 0),
                _ if !is_kernel && searcher.offsets.contains(&(pc & WITHIN_PAGE)) => call(visiting, pc),
                // QEMU's inlined counts cannot be told apart by vCPU.
                _ if searcher.cpus > 1 => {
                    (searcher.qemu.on_instruction)(instruction, counting, api::NO_REGISTERS, kind as u64);
                }
                _ => searcher.counters[kind].attach(instruction),
            }
        }
    }
}

unsafe extern "C" fn counting(_: c_uint, kind: u64) {
    // SAFETY: this is a running callback.
    let searcher = unsafe { searcher() };
    searcher.follow_turns();
    searcher.counted_by_callbacks[usize::from(kind != 0)] += 1;
}

unsafe extern "C" fn visiting(_: c_uint, translated_pc: u64) {
    // SAFETY: this is a running callback that may read registers.
    unsafe {
        let searcher = searcher();
        searcher.follow_turns();
        // Within a block, only the page of QEMU's program counter is up to date.
        let page = searcher.program_counter.as_mut().and_then(|counter| counter.read()).unwrap_or(translated_pc);
        let pc = page & !WITHIN_PAGE | translated_pc & WITHIN_PAGE;
        searcher.before_instruction(USER, |search, registers, cpu| search.visit(cpu, pc, registers.read(cpu)));
        if searcher.reported[USER] >= searcher.next_kick && searcher.cpus == 1 {
            searcher.next_kick = searcher.reported[USER] + INSTRUCTIONS_PER_KICK;
            kick_first_cpu();
        }
    }
}

/// Makes the first vCPU leave its loop after the running block, if this QEMU exports what that takes.
#[cold]
unsafe fn kick_first_cpu() {
    // SAFETY: the signatures are QEMU's, and any thread may ask a vCPU to exit.
    unsafe {
        let get_cpu = api::find::<unsafe extern "C" fn(c_int) -> Handle>(c"qemu_get_cpu");
        let exit = api::find::<unsafe extern "C" fn(Handle)>(c"cpu_exit");
        if let (Ok(get_cpu), Ok(exit)) = (get_cpu, exit) {
            exit(get_cpu(0));
        }
    }
}

unsafe extern "C" fn switching(_: c_uint, _: u64) {
    // SAFETY: this is a running callback that may read registers.
    unsafe {
        let searcher = searcher();
        let arch = searcher.arch;
        searcher.before_instruction(KERNEL, |search, registers, cpu| {
            let [previous, next] = registers.arguments(arch, cpu).map(TaskAddress);
            search.switch(cpu, previous, next);
        });
    }
}

unsafe extern "C" fn giving_birth(_: c_uint, _: u64) {
    // SAFETY: this is a running callback that may read registers.
    unsafe {
        let searcher = searcher();
        let arch = searcher.arch;
        searcher.before_instruction(KERNEL, |search, registers, cpu| {
            search.birth(cpu, TaskAddress(registers.arguments(arch, cpu)[0]));
        });
    }
}

unsafe extern "C" fn ticking(_: c_uint, _: u64) {
    // SAFETY: this is a running callback.
    unsafe { searcher() }.before_instruction(KERNEL, |search, _, cpu| search.tick(cpu));
}

unsafe extern "C" fn exiting() {
    // SAFETY: QEMU makes this callback once and last; the pointer came from a box.
    let mut searcher = unsafe { Box::from_raw(SEARCHER.swap(null_mut(), Ordering::Acquire)) };
    searcher.start_search();
    searcher.report();
    let path = searcher.dir.join(files::FINDINGS);
    if let Some(Err(error)) = searcher.search.map(|search| files::write(&path, &search.finish())) {
        fail(&format!("cannot write {path:?}: {error}"));
    }
}
