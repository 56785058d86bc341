//! The callbacks for loads and stores.

use std::ffi::c_uint;

use simuboost_analysis::event::{Access, PAGE_SIZE};
use simuboost_analysis::note::Deed;

use super::{Probe, probe};
use crate::api::{AccessCallback, MemInfo};
use crate::stream::Translation;
use crate::turns::Turns;

/// What QEMU's description of an access says.
#[derive(Clone, Copy)]
struct Shape {
    info: MemInfo,
    size: u8,
    store: bool,
    user: bool,
}

/// Decoded descriptions by hash, which saves two calls into QEMU for each access.
pub struct Shapes([Shape; 256]);

impl Shapes {
    pub fn new() -> Self {
        Self([Shape { info: MemInfo::MAX, size: 0, store: false, user: false }; 256])
    }
}

#[inline(always)]
fn shape_slot(info: MemInfo) -> usize {
    (info.wrapping_mul(0x9e37_79b1) >> 24) as usize
}

/// The bytes of an access that lie in the next page.
#[inline(always)]
fn bytes_beyond_page(vaddr: u64, size: u8) -> u64 {
    (vaddr % PAGE_SIZE as u64 + u64::from(size)).saturating_sub(PAGE_SIZE as u64)
}

/// The callback that does no more than is needed. `several` is for more than one vCPU.
pub fn callback(several: bool, physical: bool, value: bool) -> AccessCallback {
    match (several, physical, value) {
        (false, false, false) => accessed::<false, false, false>,
        (false, false, true) => accessed::<false, false, true>,
        (false, true, false) => accessed_again,
        (false, true, true) => accessed::<false, true, true>,
        (true, false, false) => accessed::<true, false, false>,
        (true, false, true) => accessed::<true, false, true>,
        (true, true, false) => accessed::<true, true, false>,
        (true, true, true) => accessed::<true, true, true>,
    }
}

/// The commonest case by itself. It calls nothing, and so saves no registers.
unsafe extern "C" fn accessed_again(cpu: c_uint, info: MemInfo, vaddr: u64, token: u64) {
    // SAFETY: as for `accessed`, which takes over any other case.
    unsafe {
        let probe = probe();
        let shape = probe.shapes.0[shape_slot(info)];
        if (shape.info == info) & shape.user & (bytes_beyond_page(vaddr, shape.size) == 0)
            && let Some(paddr) = probe.targets.physical(vaddr)
        {
            let access = Access { vaddr, paddr, size: shape.size, store: shape.store, ..Access::default() };
            if probe.stream.try_plain_access(Translation(token), probe.started::<false>(), access) {
                return;
            }
        }
        accessed::<false, true, false>(cpu, info, vaddr, token);
    }
}

#[inline(never)]
unsafe extern "C" fn accessed<const SEVERAL: bool, const PHYSICAL: bool, const VALUE: bool>(
    _: c_uint,
    info: MemInfo,
    vaddr: u64,
    token: u64,
) {
    // SAFETY: this is the running callback of the access that `info` and `vaddr` describe.
    unsafe {
        let probe = probe();
        // A vCPU that has entered no block in this turn is taking an interrupt, or rerunning an instruction.
        if SEVERAL && probe.turns.as_ref().is_some_and(Turns::has_changed) {
            return;
        }
        let shape = probe.shape(info);
        let value = probe.values.as_ref().filter(|_| VALUE).map(|values| values.read(info, shape.size));
        probe.report(shape, vaddr, value, PHYSICAL, Translation(token), probe.started::<SEVERAL>());
    }
}

/// QEMU loads a masked vector whole, in one piece or several. This reports the elements that the mask selects.
pub unsafe extern "C" fn accessed_with_mask(_: c_uint, info: MemInfo, vaddr: u64, token: u64) {
    // SAFETY: this is the running callback of the access, of which each element is a part.
    unsafe {
        let probe = probe();
        let shape = probe.shape(info);
        let piece = probe.values.as_ref().map(|values| values.read(info, shape.size));
        let size = probe.effects.mask.element_bytes;
        for offset in (0..shape.size).step_by(size.into()) {
            if probe.effects.mask.selects_next() {
                let value = piece.map(|piece| piece >> (8 * offset) & ((1 << (8 * size)) - 1));
                let address = vaddr.wrapping_add(offset.into());
                let started = probe.started::<true>();
                probe.report(
                    Shape { size, ..shape },
                    address,
                    value,
                    probe.needs.physical,
                    Translation(token),
                    started,
                );
            }
        }
    }
}

impl Probe {
    #[inline(always)]
    unsafe fn shape(&mut self, info: MemInfo) -> Shape {
        let shape = &mut self.shapes.0[shape_slot(info)];
        if shape.info != info {
            // SAFETY: these only take bits out of `info`.
            let (size, store) = unsafe { (1 << (self.qemu.size_shift)(info), (self.qemu.is_store)(info)) };
            *shape = Shape { info, size, store, user: self.quirks.is_user(info) };
        }
        *shape
    }

    /// Only for use in the callback of an access that holds these bytes.
    #[inline(always)]
    unsafe fn report(
        &mut self,
        shape: Shape,
        vaddr: u64,
        value: Option<u128>,
        physical: bool,
        translation: Translation,
        started: u64,
    ) {
        let mut access = Access { vaddr, size: shape.size, store: shape.store, ..Access::default() };
        if physical {
            // SAFETY: as for this function.
            unsafe { self.locate(shape.info, &mut access) };
            if shape.user && !access.io {
                self.targets.remember(vaddr, access.paddr);
            } else {
                self.targets.forget();
            }
        }
        let position = self.stream.access(translation, started, access, value);
        if let Some(position) = position.filter(|_| physical && bytes_beyond_page(vaddr, shape.size) > 0) {
            // SAFETY: as for this function.
            unsafe { self.report_next_page(shape.info, access, position) };
        }
    }

    /// Fills in where an access leads. QEMU knows that for the pages that the running access has used.
    #[inline(always)]
    unsafe fn locate(&self, info: MemInfo, access: &mut Access) {
        // SAFETY: the caller is the callback of that access.
        unsafe {
            // QEMU forgets the target only when a write to a device has just changed the memory map.
            let target = (self.qemu.target)(info, access.vaddr);
            access.io = target.is_null() || (self.qemu.target_is_io)(target);
            access.paddr = (self.qemu.target_address)(target);
        }
        if self.quirks.gives_ram_offsets && !access.io {
            access.paddr = self.ram.around_hole(access.paddr);
        }
    }

    #[cold]
    unsafe fn report_next_page(&mut self, info: MemInfo, access: Access, position: u32) {
        let size = bytes_beyond_page(access.vaddr, access.size).to_le_bytes()[0];
        let mut part = Access { vaddr: access.vaddr.wrapping_add((access.size - size).into()), size, ..access };
        // SAFETY: the caller is the callback of the access.
        unsafe { self.locate(info, &mut part) };
        if !access.io && !part.io {
            self.stream.note_at(position, Deed::NextPage(part));
        }
    }
}
