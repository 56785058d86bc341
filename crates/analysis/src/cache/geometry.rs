//! The shape of the simulated hierarchy, and the options that choose it.

use super::traffic;
use crate::attribution;
use crate::event::PAGE_SIZE;
use crate::{Error, Options};

/// Keeps one level's state within 32 MiB.
const MAX_ENTRIES: u64 = 1 << 22;
const MAX_WAYS: u64 = 1024;
const POLICIES: [(&str, Policy); 4] =
    [("lru", Policy::Lru), ("fifo", Policy::Fifo), ("plru", Policy::Plru), ("random", Policy::Random)];

/// One cache or TLB. As a number, it indexes tables in the order of [`Level::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    L1i,
    L1d,
    L2,
    Llc,
    Itlb,
    Dtlb,
}

impl Level {
    pub const ALL: [Level; 6] = [Level::L1i, Level::L1d, Level::L2, Level::Llc, Level::Itlb, Level::Dtlb];

    pub fn name(self) -> &'static str {
        ["l1i", "l1d", "l2", "llc", "itlb", "dtlb"][self as usize]
    }

    pub fn is_tlb(self) -> bool {
        matches!(self, Level::Itlb | Level::Dtlb)
    }

    /// Whether the CPU accesses it directly.
    pub fn is_first(self) -> bool {
        !matches!(self, Level::L2 | Level::Llc)
    }

    /// Whether each vCPU has its own.
    pub fn is_private(self) -> bool {
        self != Level::Llc
    }

    /// Where its misses go.
    pub fn below(self) -> Option<Level> {
        match self {
            Level::L1i | Level::L1d => Some(Level::L2),
            Level::L2 => Some(Level::Llc),
            Level::Llc | Level::Itlb | Level::Dtlb => None,
        }
    }

    /// Bytes (for a TLB, entries) and ways.
    fn defaults(self) -> (u64, u64) {
        [(32 << 10, 8), (32 << 10, 8), (1 << 20, 16), (8 << 20, 16), (128, 8), (64, 4)][self as usize]
    }
}

/// Which line of a full set is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Lru,
    Fifo,
    /// Tree pseudo-LRU.
    Plru,
    Random,
}

impl Policy {
    pub fn name(self) -> &'static str {
        POLICIES[self as usize].0
    }
}

/// The shape of one level.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub sets: usize,
    pub ways: usize,
    pub policy: Policy,
}

/// The shape of all levels.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    pub line_shift: u32,
    /// Whether an access that straddles two lines uses the second one too.
    pub straddle: bool,
    /// Whether an interval that stands alone starts with the LLC that the one before it left.
    pub carry: bool,
    /// Whether prefetches and flushes have their effect.
    pub hints: bool,
    pub levels: Vec<Geometry>,
    /// The format of the trace of what passes the LLC, if one is wanted.
    pub traffic: Option<traffic::Format>,
    pub attribution: Option<attribution::Request>,
}

/// The option `line`, as a power of two.
pub fn line_shift(options: &mut Options) -> Result<u32, Error> {
    let line = options.size("line")?.unwrap_or(64);
    if !line.is_power_of_two() || !(16..=PAGE_SIZE as u64).contains(&line) {
        return Err(options.refuse("line", format!("{line} is not a power of two from 16 to {PAGE_SIZE}")));
    }
    Ok(line.ilog2())
}

impl Hierarchy {
    pub fn parse(options: &mut Options) -> Result<Hierarchy, Error> {
        let line_shift = line_shift(options)?;
        let policy = options.choice("policy", &POLICIES)?.unwrap_or(Policy::Lru);
        let straddle = options.switch("straddle")?.unwrap_or(true);
        let levels = Level::ALL.into_iter().map(|level| Geometry::parse(options, level, 1 << line_shift, policy));
        let levels: Vec<_> = levels.collect::<Result<_, _>>()?;
        let hints = options.switch("hints")?.unwrap_or(true);
        let traffic = options.choice("traffic", &traffic::FORMATS)?;
        let can_carry = levels[Level::Llc as usize].policy == Policy::Lru && traffic.is_none();
        let carry = options.switch("carry")?.unwrap_or(true) && can_carry;
        let attribution = attribution::Request::parse(options)?;
        Ok(Hierarchy { line_shift, straddle, carry, hints, levels, traffic, attribution })
    }

    /// The numbers of the first and last line that `size` bytes use. They end with this page, since the next lies
    /// elsewhere.
    #[inline]
    pub fn lines(&self, paddr: u64, size: u8) -> (u64, u64) {
        let further = if self.straddle { size.saturating_sub(1) } else { 0 };
        let last = paddr.saturating_add(further.into()).min(paddr | (PAGE_SIZE as u64 - 1));
        (paddr >> self.line_shift, last >> self.line_shift)
    }

    /// Whether the merge has to see every access to a level, in order to write the trace.
    pub fn is_traced(&self, level: Level) -> bool {
        level == Level::Llc && self.traffic.is_some()
    }

    /// Whether a level starts cold in each interval, which makes its counts and those below it approximate.
    pub fn starts_cold(&self, level: Level) -> bool {
        level.is_first() && self.levels[level as usize].policy != Policy::Lru
    }
}

impl Geometry {
    fn parse(options: &mut Options, level: Level, line: u64, cache_policy: Policy) -> Result<Geometry, Error> {
        let name = level.name();
        let (ways_key, policy_key) = (format!("{name}.ways"), format!("{name}.policy"));
        let (entry, unit, policy) =
            if level.is_tlb() { (1, "entries", Policy::Lru) } else { (line, "bytes", cache_policy) };
        let size = options.size(name)?.unwrap_or(level.defaults().0);
        let ways = options.count(&ways_key)?.unwrap_or(level.defaults().1);
        let policy = options.choice(&policy_key, &POLICIES)?.unwrap_or(policy);

        if !(1..=MAX_WAYS).contains(&ways) {
            return Err(options.refuse(&ways_key, format!("{ways} is not from 1 to {MAX_WAYS}")));
        }
        if policy == Policy::Plru && !(ways.is_power_of_two() && ways <= 64) {
            return Err(options.refuse(&ways_key, format!("plru needs a power of two up to 64, not {ways}")));
        }
        let set = ways * entry;
        if size == 0 || size % set != 0 {
            let reason = format!("{size} {unit} do not make whole sets; with {ways} ways, use a multiple of {set}");
            return Err(options.refuse(name, reason));
        }
        match (usize::try_from(size / set), usize::try_from(ways)) {
            (Ok(sets), Ok(ways)) if size / entry <= MAX_ENTRIES => Ok(Geometry { sets, ways, policy }),
            _ => Err(options.refuse(name, format!("{size} {unit} are more than the limit of {}", MAX_ENTRIES * entry))),
        }
    }
}
