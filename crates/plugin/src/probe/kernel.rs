//! The callbacks at which the guest's kernel is watched.

use std::ffi::c_uint;
use std::path::Path;

use simuboost_analysis::Job;
use simuboost_analysis::event::Block;
use simuboost_arch::Arch;
use simuboost_landmark::files;
use simuboost_linux::{Happening, Hook, KernelEvent, ProcessLayout, Tracker};

use super::{Probe, probe, stop};
use crate::api::{self, Handle};
use crate::instruction_count::InstructionCount;
use crate::ram::MappedRam;

/// A callback's user data has a position in this list in its lowest byte. Above that are the instructions that QEMU has
/// counted ahead, since it counts a whole block at its entry.
const HOOKS: [Hook; 8] =
    [Hook::Switch, Hook::Create, Hook::Execute, Hook::Signal, Hook::Crash, Hook::Exit, Hook::Call, Hook::Return];

pub struct KernelHooks {
    tracker: Tracker,
    /// Whether the interval starts exactly where the one before it has ended.
    continues: bool,
    has_announced: bool,
    /// The number of the first instruction that this QEMU runs.
    first_instruction: u64,
    count: Option<InstructionCount>,
}

impl KernelHooks {
    /// `None` if the job needs no hooks, or the supervisor has found no kernel.
    pub fn open(dir: &Path, job: &Job, arch: Arch, cpus: u32, continues: bool) -> Result<Option<Self>, String> {
        let path = dir.join(ProcessLayout::FILE);
        if !job.extras().threads || !path.exists() {
            return Ok(None);
        }
        let layout = files::read(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        Ok(Some(Self {
            tracker: Tracker::new(arch, layout, cpus),
            continues,
            has_announced: false,
            first_instruction: job.first_instruction(),
            count: InstructionCount::find().filter(|_| job.extras().system_calls),
        }))
    }

    /// Whether the hooks get their instruction numbers from QEMU.
    pub fn has_own_count(&self) -> bool {
        self.count.is_some()
    }

    /// Only for use during a translation.
    pub unsafe fn start_counting(&mut self) {
        // SAFETY: as for this function.
        self.count.iter_mut().for_each(|count| unsafe { count.start() });
    }
}

/// Does what has to come before the first instruction. Only for use during a translation, once its code has been located.
pub unsafe fn before_translation(probe: &mut Probe) {
    if let Some(kernel) = probe.kernel.as_mut().filter(|kernel| !kernel.has_announced) {
        kernel.has_announced = true;
        // SAFETY: as for this function.
        unsafe { kernel.start_counting() };
        let first = kernel.first_instruction;
        announce_threads(probe, first);
    }
}

/// Tells the analyses who is running at the start of their interval, which is at this instruction.
pub fn announce_threads(probe: &mut Probe, instruction: u64) {
    let Some(kernel) = &probe.kernel else { return };
    for cpu in 0..probe.cpus {
        let thread = kernel.tracker.running(cpu, &MappedRam);
        let tid = thread.tid;
        let what = if kernel.continues { Happening::Continuing(thread) } else { Happening::Running(thread) };
        let event = KernelEvent { instruction, cpu, tid, is_hidden: false, what };
        if let Err(why) = probe.stream.kernel_event(event, false) {
            // SAFETY: the probe is not used again.
            unsafe { stop(why) }
        }
    }
}

/// Attaches the hooks that lie in a block. Only for use during its translation.
pub unsafe fn attach(probe: &mut Probe, block: Handle, handles: &[Handle], code: &Block) {
    let Some(kernel) = &probe.kernel else { return };
    let facts = probe.arch.code();
    let last = code.instructions[handles.len() - 1].bytes();
    let at_entry = kernel.tracker.hook_at(code.instructions[0].pc);
    let at_end = match code.is_kernel() {
        true => (facts.is_exception_return)(last).then_some(Hook::Return),
        false => (facts.is_system_call)(last).then_some(Hook::Call),
    };
    let places = [
        (at_entry, probe.qemu.on_block, block, handles.len()),
        (at_end, probe.qemu.on_instruction, handles[handles.len() - 1], 1),
    ];
    for (hook, register, handle, ahead) in places {
        let hook = hook.filter(|hook| hook.changes_threads() || probe.extras.system_calls);
        if let Some(position) = HOOKS.iter().position(|&own| Some(own) == hook) {
            // SAFETY: as for this function.
            unsafe {
                probe.find_general_registers();
                register(handle, reached, api::READS_REGISTERS, (ahead << u8::BITS | position) as u64);
            }
        }
    }
}

unsafe extern "C" fn reached(_: c_uint, data: u64) {
    // SAFETY: this is a running callback that may read registers.
    unsafe {
        let probe = probe();
        let hook = HOOKS[usize::from(data.to_le_bytes()[0])];
        let cpu = probe.stream.cpu();
        let started = probe.skipped + probe.started::<true>();
        let Some((kernel, registers)) = probe.kernel.as_mut().zip(probe.general_registers.as_mut()) else { return };
        let Some((tid, what)) = kernel.tracker.reach(hook, cpu, registers.read(cpu as usize), &MappedRam) else {
            return;
        };
        let before = kernel.count.as_ref().map_or(started, |count| count.read().saturating_sub(data >> u8::BITS));
        let event = KernelEvent { instruction: kernel.first_instruction + before, cpu, tid, is_hidden: false, what };
        if let Err(why) = probe.stream.kernel_event(event, hook.changes_threads()) {
            stop(why);
        }
    }
}
