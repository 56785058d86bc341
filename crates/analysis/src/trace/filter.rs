//! Which records a trace keeps.

use std::ops::RangeInclusive;

use crate::event::{Access, Instruction};
use crate::{Error, Options};

/// The conditions of one request; a record has to meet all of them.
#[derive(Clone, Debug)]
pub(super) struct Filter {
    /// Whether only kernel code is kept, or only user code.
    kernel: Option<bool>,
    pc: RangeInclusive<u64>,
    vaddr: RangeInclusive<u64>,
    paddr: RangeInclusive<u64>,
}

const EVERYWHERE: RangeInclusive<u64> = 0..=u64::MAX;
const KERNEL_START: u64 = 1 << 63;

impl Filter {
    pub fn parse(options: &mut Options) -> Result<Self, Error> {
        let privileges = [("all", None), ("user", Some(false)), ("kernel", Some(true))];
        let (kernel, pc) = (options.choice("privilege", &privileges)?.flatten(), range(options, "pc")?);
        let has_kernel_code = simuboost_arch::may_hold_kernel(&pc);
        if kernel.is_some_and(|kernel| if kernel { !has_kernel_code } else { *pc.start() >= KERNEL_START }) {
            return Err(options.refuse("pc", "no address in the range has the chosen privilege"));
        }
        Ok(Self { kernel, pc, vaddr: range(options, "vaddr")?, paddr: range(options, "paddr")? })
    }

    /// Whether instructions are chosen by their own address or privilege.
    pub fn chooses_instructions(&self) -> bool {
        self.pc != EVERYWHERE || self.kernel.is_some()
    }

    /// Whether accesses are chosen by address. An instruction is then kept only together with an access.
    pub fn chooses_accesses(&self) -> bool {
        self.vaddr != EVERYWHERE || self.paddr != EVERYWHERE
    }

    #[inline]
    pub fn keeps_instruction(&self, instruction: &Instruction) -> bool {
        self.pc.contains(&instruction.pc) && self.kernel.is_none_or(|kernel| kernel == instruction.is_kernel())
    }

    #[inline]
    pub fn keeps_access(&self, access: &Access) -> bool {
        let overlaps = |range: &RangeInclusive<u64>, first: u64| {
            first <= *range.end() && first.saturating_add(u64::from(access.size.saturating_sub(1))) >= *range.start()
        };
        overlaps(&self.vaddr, access.vaddr) && overlaps(&self.paddr, access.paddr)
    }
}

/// Reads `A..B`, where B is not included and either end may be left out.
fn range(options: &mut Options, key: &str) -> Result<RangeInclusive<u64>, Error> {
    let Some(text) = options.text(key) else { return Ok(EVERYWHERE) };
    let address = |text: &str| match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    };
    let parse = || {
        let (start, end) = text.split_once("..")?;
        let start = if start.is_empty() { 0 } else { address(start)? };
        let last = if end.is_empty() { u64::MAX } else { address(end)?.checked_sub(1)? };
        (start <= last).then_some(start..=last)
    };
    parse().ok_or_else(|| options.refuse(key, format!("`{text}` is not a range such as 0x400000..0x500000")))
}
