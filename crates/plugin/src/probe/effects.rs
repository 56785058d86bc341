//! The callbacks that come before single instructions, to report what QEMU does not: the [`Effect`]s on memory, and the
//! stack pointer at calls and returns. Their user data has the instruction's position in its lower half.

use std::ffi::c_uint;

use rustc_hash::FxHashMap;
use simuboost_analysis::Extras;
use simuboost_analysis::event::{Access, Block, Instruction};
use simuboost_analysis::note::Deed;
use simuboost_decode::{BLOCK_BYTES, Effect, Flow, Shape};

use super::{Probe, accesses, fail, probe};
use crate::api::{self, AccessCallback, BlockCallback, Handle, Info};
use crate::translator::Translator;
use crate::{cpu_object, register_sync};

/// A debugger's number for x86's first vector register.
const FIRST_VECTOR_REGISTER: u8 = 49;
/// QEMU keeps each of them in 64 bytes.
const VECTOR_REGISTER_WORDS: usize = 8;

/// What is left of the mask of the running load.
#[derive(Default)]
pub struct Mask {
    pub element_bytes: u8,
    /// A bit for each element, the next one lowest.
    selected: u32,
}

impl Mask {
    pub fn selects_next(&mut self) -> bool {
        let is_selected = self.selected & 1 == 1;
        self.selected >>= 1;
        is_selected
    }
}

pub struct Effects {
    /// Whether prefetches and flushes are wanted.
    has_hints: bool,
    /// Whether a callback in the middle of a block sees the registers as they are.
    sees_registers: bool,
    /// Each distinct effect that has been translated. The upper half of a callback's user data is a position here.
    all: Vec<Effect>,
    positions: FxHashMap<Effect, u64>,
    translator: Option<Translator>,
    /// Each vCPU's vector registers.
    vectors: Option<Vec<*const u64>>,
    pub mask: Mask,
}

impl Effects {
    pub fn new(info: &Info, extras: Extras) -> Self {
        Self {
            has_hints: extras.hints,
            sees_registers: register_sync::enable(info),
            all: Vec::new(),
            positions: FxHashMap::default(),
            translator: None,
            vectors: None,
            mask: Mask::default(),
        }
    }

    fn position_of(&mut self, effect: Effect) -> u64 {
        *self.positions.entry(effect).or_insert_with(|| {
            self.all.push(effect);
            self.all.len() as u64 - 1
        })
    }
}

/// Attaches the callback for an instruction's effect, if it has one. Returns the callback for its accesses, which is
/// `usual` for most. Only for use during the instruction's translation.
pub unsafe fn attach(
    probe: &mut Probe,
    handle: Handle,
    instruction: &Instruction,
    position: u32,
    usual: AccessCallback,
) -> Option<AccessCallback> {
    let Some(effect) = Effect::of(probe.arch, instruction.bytes()) else { return Some(usual) };
    let effects = &mut probe.effects;
    // SAFETY: as for this function.
    unsafe {
        let accessed: Option<AccessCallback> = match effect {
            Effect::Unreliable => return None,
            Effect::Prefetch(_) | Effect::Flush(_) if !effects.has_hints => return None,
            Effect::MaskedLoad { .. } => {
                effects.vectors = effects
                    .vectors
                    .take()
                    .or_else(|| cpu_object::locate(probe.arch, probe.cpus, FIRST_VECTOR_REGISTER));
                if effects.vectors.is_none() {
                    fail(&"this QEMU does not show the mask of a masked load; use one that is not stripped");
                }
                Some(accesses::accessed_with_mask)
            }
            Effect::Prefetch(_) | Effect::Flush(_) | Effect::ZeroBlock(_) => {
                effects.translator.get_or_insert_with(|| Translator::find(probe.arch, probe.cpus));
                need_registers(probe);
                None
            }
        };
        let data = probe.effects.position_of(effect) << u32::BITS | u64::from(position);
        (probe.qemu.on_instruction)(handle, taking_effect, api::READS_REGISTERS, data);
        accessed
    }
}

/// Ends QEMU unless a callback in the middle of a block can read the general registers. Only for use during a translation.
unsafe fn need_registers(probe: &mut Probe) {
    if !probe.effects.sees_registers {
        fail(&"this QEMU does not show its registers in the middle of a block; use 7.2, or 8.1 or later");
    }
    // SAFETY: as for this function.
    unsafe { probe.find_general_registers() };
}

#[expect(clippy::cast_possible_truncation, reason = "the position is the lower half")]
fn position(data: u64) -> u32 {
    data as u32
}

unsafe extern "C" fn taking_effect(_: c_uint, data: u64) {
    // SAFETY: this is a running callback that may read registers, and `attach` has found what its effect needs.
    unsafe {
        let Probe { effects, stream, general_registers, values, .. } = probe();
        let position = position(data);
        let cpu = stream.cpu() as usize;
        let effect = effects.all[(data >> u32::BITS) as usize];
        let address = match effect {
            Effect::Prefetch(address) | Effect::Flush(address) | Effect::ZeroBlock(address) => address,
            Effect::MaskedLoad { mask, element_bytes } => {
                let Some(vectors) = &effects.vectors else { return };
                let bytes = vectors[cpu].add(mask * VECTOR_REGISTER_WORDS).cast::<[u8; 32]>().read();
                let signs = bytes.chunks(element_bytes.into()).map(|element| element[element.len() - 1] >> 7);
                effects.mask =
                    Mask { element_bytes, selected: signs.rfold(0, |bits, sign| bits << 1 | u32::from(sign)) };
                return;
            }
            Effect::Unreliable => return,
        };
        let Some((registers, translator)) = general_registers.as_mut().zip(effects.translator.as_mut()) else { return };
        let vaddr = address.at(stream.pc_at(position), registers.read(cpu));
        let Some(paddr) = translator.in_ram(cpu, vaddr) else { return };
        match effect {
            Effect::Prefetch(_) => stream.note_at(position, Deed::Prefetch(paddr)),
            Effect::Flush(_) => stream.note_at(position, Deed::Flush(paddr)),
            _ => {
                let [vaddr, paddr] = [vaddr, paddr].map(|address| address & !(u64::from(BLOCK_BYTES) - 1));
                let store = Access { vaddr, paddr, size: BLOCK_BYTES, store: true, ..Access::default() };
                stream.access_at(position, store, values.as_ref().map(|_| 0));
            }
        }
    }
}

/// Attaches the callback for the call or the return that ends a block, if one does. Only for use during the block's
/// translation.
pub unsafe fn attach_to_call(probe: &mut Probe, handles: &[Handle], code: &Block) {
    let last = handles.len() - 1;
    let callback: BlockCallback = match Shape::of(probe.arch, code.instructions[last].bytes()).flow {
        Flow::Call | Flow::IndirectCall => passing::<true>,
        Flow::Return => passing::<false>,
        _ => return,
    };
    // SAFETY: as for this function.
    unsafe {
        need_registers(probe);
        (probe.qemu.on_instruction)(handles[last], callback, api::READS_REGISTERS, last as u64);
    }
}

unsafe extern "C" fn passing<const IS_CALL: bool>(_: c_uint, data: u64) {
    // SAFETY: this is a running callback that may read registers.
    unsafe {
        let Probe { arch, stream, general_registers: Some(registers), .. } = probe() else { return };
        let pointer = registers.read_one(stream.cpu() as usize, arch.threads().stack_pointer);
        let deed =
            if IS_CALL { Deed::Call(pointer) } else { Deed::Return(pointer.wrapping_add(arch.code().pushed_by_call)) };
        stream.note_at(position(data), deed);
    }
}
