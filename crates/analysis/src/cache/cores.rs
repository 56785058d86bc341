//! The private levels of several vCPUs, and what keeps them coherent: a store removes its line from all the others.

use super::geometry::{Hierarchy, Level};
use super::sets::{Sets, line_tag};
use crate::event::Access;

const PRIVATE_CACHES: [Level; 3] = [Level::L1i, Level::L1d, Level::L2];
const REMEMBERED_LINES: usize = 1024;

pub struct Cores {
    /// Each vCPU's private levels. The running one's are with the simulator, and its slot holds a spare set.
    waiting: Vec<Vec<(Level, Sets)>>,
    running: usize,
    /// How often the running vCPU has changed, from 1.
    turn: u64,
    /// Lines and the turn in which they were written. The others cannot have fetched them again in that turn.
    written: Box<[(u64, u64); REMEMBERED_LINES]>,
}

impl Cores {
    pub fn new(hierarchy: &Hierarchy, cpus: u32) -> Cores {
        let private = Level::ALL.into_iter().filter(|level| level.is_private());
        let levels = |_| private.clone().map(|level| (level, Sets::new(hierarchy.levels[level as usize]))).collect();
        let written = Box::new([(0, 0); REMEMBERED_LINES]);
        Cores { waiting: (0..cpus).map(levels).collect(), running: 0, turn: 1, written }
    }

    /// Makes the private ones of `levels` those of `cpu`, and says whether they were another's.
    pub fn switch_to(&mut self, cpu: u32, levels: &mut [Sets]) -> bool {
        let cpu = cpu as usize;
        if cpu == self.running {
            return false;
        }
        for slot in [self.running, cpu] {
            self.waiting[slot].iter_mut().for_each(|(level, sets)| std::mem::swap(sets, &mut levels[*level as usize]));
        }
        self.running = cpu;
        self.turn += 1;
        true
    }

    /// Applies the running vCPU's stores to the others, and returns how many lines they lost.
    pub fn invalidate(&mut self, hierarchy: &Hierarchy, accesses: &[Access]) -> u64 {
        let mut lost = 0;
        for store in accesses.iter().filter(|access| access.store && !access.io) {
            let (first, last) = hierarchy.lines(store.paddr, store.size);
            for line in first..last + 1 {
                let slot = &mut self.written[usize::try_from(line % REMEMBERED_LINES as u64).unwrap_or_default()];
                if std::mem::replace(slot, (line, self.turn)) != (line, self.turn) {
                    lost += self.take_from_others(line);
                }
            }
        }
        lost
    }

    /// Returns how many of them held the line.
    pub fn take_from_others(&mut self, line: u64) -> u64 {
        let mut lost = 0;
        for (_, levels) in self.waiting.iter_mut().enumerate().filter(|&(cpu, _)| cpu != self.running) {
            let caches = levels.iter_mut().filter(|(level, _)| PRIVATE_CACHES.contains(level));
            lost += u64::from(caches.fold(false, |held, (_, sets)| sets.invalidate(line_tag(line)) | held));
        }
        lost
    }
}
