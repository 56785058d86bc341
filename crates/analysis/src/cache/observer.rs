//! Simulates one interval without knowing the caches' initial contents.

use simuboost_linux::KernelEvent;

use super::cores::Cores;
use super::first_levels::FirstLevels;
use super::geometry::{Hierarchy, Level};
use super::journal::{Record, Role};
use super::lower_levels::{Caches, Cause};
use super::sets::line_tag;
use crate::curve::Slicer;
use crate::event::{Access, Batch, Block, BlockId, PAGE_SIZE};
use crate::note::{Deed, Note, take_before, with_next_pages};
use crate::{Error, Observer, Place, Setting};

pub struct Simulator {
    first_levels: FirstLevels,
    caches: Caches,
    /// With several vCPUs, the levels of `caches` are those of the one that is running.
    cores: Option<Cores>,
    slicer: Slicer,
}

/// What is left of a batch's accesses.
struct Remaining<'a> {
    /// Those that the L1D has not seen.
    unseen: &'a [Access],
    /// Those whose stores have not made their lines dirty.
    unmarked: &'a [Access],
}

impl Simulator {
    pub fn new(hierarchy: &Hierarchy, place: &Place, setting: Setting) -> Result<Simulator, Error> {
        Ok(Simulator {
            first_levels: FirstLevels::new(hierarchy),
            caches: Caches::new(hierarchy, place, setting)?,
            cores: (setting.cpus > 1).then(|| Cores::new(hierarchy, setting.cpus)),
            slicer: Slicer::default(),
        })
    }

    /// Takes the batch in stretches of one privilege. `roles` has that of user code, then that of kernel code.
    fn simulate(&mut self, batch: &Batch, mut notes: &[Note], roles: [Role; 2]) {
        let accesses = with_next_pages(batch.accesses, if self.caches.hierarchy.straddle { notes } else { &[] });
        if let Some(cores) = &mut self.cores {
            if cores.switch_to(batch.cpu, &mut self.caches.levels) {
                self.first_levels.forget();
            }
            self.caches.counts.invalidations += cores.invalidate(&self.caches.hierarchy, &accesses);
        }
        let mut remaining = Remaining { unseen: &accesses, unmarked: &accesses };
        let mut steps = batch.steps;
        let mut first = 0;
        while let Some(kernel) = steps.first().map(|step| self.first_levels.is_kernel(step)) {
            let length = steps.iter().take_while(|step| self.first_levels.is_kernel(step) == kernel).count();
            let end = self.first_levels.fetch(&mut self.caches.levels, &steps[..length], first);
            let share = usize::from(kernel);
            self.caches.counts.shares[share].fetches += u64::from(end - first);
            let mut further_parts = 0;
            for note in take_before(&mut notes, end, |note| note.instruction) {
                match note.deed {
                    Deed::NextPage(_) => further_parts += u64::from(self.caches.hierarchy.straddle),
                    Deed::Prefetch(_) | Deed::Flush(_) if self.caches.hierarchy.hints => {
                        self.run_data_side(&mut remaining, note.instruction + 1, share, roles[share]);
                        self.take_hint(note, &mut remaining);
                    }
                    _ => {}
                }
            }
            self.run_data_side(&mut remaining, end, share, roles[share]);
            // An access that reaches into the next page is still one access.
            self.caches.counts.shares[share].data_accesses -= further_parts;
            steps = &steps[length..];
            first = end;
        }
        self.caches.mark_stores(&mut remaining.unmarked, u32::MAX);
    }

    /// Makes the accesses of the instructions before `end`, and follows all that has not hit so far.
    fn run_data_side(&mut self, remaining: &mut Remaining, end: u32, share: usize, role: Role) {
        let caches = &mut self.caches;
        let accesses = take_before(&mut remaining.unseen, end, |access| access.instruction);
        caches.counts.shares[share].data_accesses +=
            self.first_levels.load_and_store(&mut caches.levels, accesses, &caches.hierarchy);
        self.first_levels.drain(end, |no_hit| {
            let cause = Cause { role, instruction: no_hit.instruction() };
            caches.descend(no_hit.level, no_hit.tag, no_hit.outcome, cause, &mut remaining.unmarked);
        });
    }

    fn take_hint(&mut self, note: &Note, remaining: &mut Remaining) {
        let (Deed::Prefetch(paddr) | Deed::Flush(paddr)) = note.deed else { return };
        let caches = &mut self.caches;
        let line = paddr >> caches.hierarchy.line_shift;
        let tag = line_tag(line);
        let cause = Cause { role: Role::Hint, instruction: note.instruction };
        self.first_levels.forget_data_set_of(tag);
        if matches!(note.deed, Deed::Prefetch(_)) {
            caches.counts.prefetches += 1;
            let outcome = caches.levels[Level::L1d as usize].access(tag);
            caches.descend(Level::L1d, tag, outcome, cause, &mut remaining.unmarked);
        } else {
            caches.counts.flushes += 1;
            caches.flush(tag, cause, &mut remaining.unmarked);
            if let Some(cores) = &mut self.cores {
                cores.take_from_others(line);
            }
        }
    }
}

impl Observer for Simulator {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        self.first_levels.announce(block, &self.caches.hierarchy);
        self.caches.sites.iter_mut().for_each(|sites| sites.announce());
    }

    fn warm(&mut self, batch: &Batch) {
        let counts = self.caches.counts;
        self.simulate(batch, &[], [Role::WarmUp; 2]);
        self.caches.counts = counts;
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.batch_with_notes(batch, &[])
    }

    fn batch_with_notes(&mut self, batch: &Batch, notes: &[Note]) -> Result<(), Error> {
        self.caches.sites.iter_mut().for_each(|sites| sites.begin(batch));
        self.simulate(batch, notes, [Role::User, Role::Kernel]);
        let caches = &mut self.caches;
        caches.before_batch += u64::from(batch.instructions);
        if self.slicer.ends_at(caches.before_batch) {
            caches.journal.put(Record::Slice(std::mem::take(&mut caches.counts)));
        }
        caches.journal.spill()
    }

    fn kernel_event(&mut self, event: &KernelEvent) -> Result<(), Error> {
        self.caches.sites.iter_mut().for_each(|sites| sites.kernel_event(event));
        Ok(())
    }

    fn finish(self: Box<Self>, blocks: &[Block]) -> Result<(), Error> {
        let mut caches = self.caches;
        caches.counts.cold_starts = caches.stands_alone.into();
        caches.counts.shared = self.cores.is_some().into();
        caches.hand_over_all()?;
        caches.journal.put(Record::End(caches.counts));
        caches.journal.finish()?;
        caches.sites.map_or(Ok(()), |sites| sites.finish(blocks))
    }
}
