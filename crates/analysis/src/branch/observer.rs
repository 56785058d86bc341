//! Predicts the branches of one interval.

use simuboost_linux::KernelEvent;

use super::gshare::Gshare;
use super::journal::{Counts, Record, Writer};
use super::outcome::{Branch, Outcome};
use super::tage::Tage;
use super::{Predictor, Request};
use crate::attribution::{Site, SiteCounter, Spot};
use crate::curve::Slicer;
use crate::event::{Batch, Block, BlockId, PAGE_SIZE};
use crate::{Error, Observer, Place, Setting};

enum State {
    Gshare(Gshare),
    Tage(Box<Tage>),
}

struct Cpu {
    predictor: State,
    /// Its latest instruction, if that is a branch.
    unfinished: Option<(Branch, Site)>,
}

/// What is looked up about a block each time that it runs.
struct Outline {
    pc: u64,
    length: usize,
    branch: Option<Branch>,
}

pub struct Simulator {
    setting: Setting,
    starts_cold: bool,
    outlines: Vec<Outline>,
    cpus: Vec<Cpu>,
    instructions: u64,
    /// Since the last slice.
    counts: Counts,
    slicer: Slicer,
    journal: Writer,
    sites: Option<SiteCounter>,
}

impl Simulator {
    pub fn new(request: &Request, place: &Place, setting: Setting) -> Result<Self, Error> {
        let predictor = || match request.predictor {
            Predictor::Tage => State::Tage(Tage::cold().into()),
            Predictor::Gshare if setting.stands_alone => State::Gshare(Gshare::cold()),
            Predictor::Gshare => State::Gshare(Gshare::unknown()),
        };
        Ok(Self {
            setting,
            starts_cold: setting.stands_alone || request.predictor == Predictor::Tage,
            outlines: Vec::new(),
            cpus: (0..setting.cpus).map(|_| Cpu { predictor: predictor(), unfinished: None }).collect(),
            instructions: 0,
            counts: Counts::default(),
            slicer: Slicer::default(),
            journal: Writer::create(place)?,
            sites: request.attribution.as_ref().map(|request| SiteCounter::new(request, place, setting)),
        })
    }

    /// Without `sites`, the branches are attributed to nothing.
    fn simulate(&mut self, batch: &Batch, mut sites: Option<&mut SiteCounter>) {
        let Cpu { predictor, unfinished } = &mut self.cpus[batch.cpu as usize];
        for &step in batch.steps {
            let outline = &self.outlines[step.block.index()];
            if let Some((branch, site)) = unfinished.take()
                && let Some(outcome) = branch.outcome(outline.pc)
                && predictor.has_failed(outcome, site, &mut self.journal)
            {
                self.counts.mispredicted[outcome.kind as usize] += 1;
                sites.iter_mut().for_each(|sites| sites.count(site, outcome.kind as u8));
            }
            if let Some(branch) = outline.branch.filter(|_| step.executed as usize == outline.length) {
                self.counts.executed[branch.kind as usize] += 1;
                *unfinished = Some((
                    branch,
                    sites.as_ref().map_or_else(Site::default, |sites| sites.site_at(Spot::last_of(step))),
                ));
            }
        }
    }

    /// Tells the merge what the next interval starts with.
    fn hand_over(&mut self) {
        let Cpu { predictor: State::Gshare(gshare), unfinished } = &self.cpus[0] else { return };
        for (position, &[lowest, highest]) in gshare.counters.iter().enumerate() {
            if lowest == highest {
                self.journal.put(Record::Counter(position, lowest));
            }
        }
        let targets =
            gshare.targets.iter().enumerate().filter_map(|(position, it)| Some(Record::Target(position, (*it)?)));
        let history = gshare.known_history().map(Record::History);
        let unfinished = unfinished.map(|(branch, site)| Record::Unfinished(branch, site));
        targets.chain(history).chain(unfinished).for_each(|record| self.journal.put(record));
    }
}

impl State {
    /// Whether a branch is certainly mispredicted. One that cannot be judged is left to the merge.
    #[inline]
    fn has_failed(&mut self, outcome: Outcome, site: Site, journal: &mut Writer) -> bool {
        match self {
            Self::Tage(tage) => !tage.predicts(outcome),
            Self::Gshare(gshare) => {
                let history = gshare.known_history();
                let verdict = gshare.predicts(outcome);
                if verdict.is_none() {
                    journal.put(Record::Undecided(outcome, history, site));
                }
                verdict == Some(false)
            }
        }
    }
}

impl Observer for Simulator {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        let length = block.instructions.len();
        let branch = Branch::of(self.setting.arch, &block.instructions[length - 1]);
        self.outlines.push(Outline { pc: block.instructions[0].pc, length, branch });
        self.sites.iter_mut().for_each(SiteCounter::announce);
    }

    fn warm(&mut self, batch: &Batch) {
        let counts = self.counts;
        self.simulate(batch, None);
        self.counts = counts;
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        if let Some(first) = batch.steps.first().filter(|_| self.instructions == 0) {
            // The last branch of a warm-up counts for nothing.
            self.cpus.iter_mut().for_each(|cpu| cpu.unfinished = None);
            self.journal.put(Record::Start(self.outlines[first.block.index()].pc));
        }
        let mut sites = self.sites.take();
        sites.iter_mut().for_each(|sites| sites.begin(batch));
        self.simulate(batch, sites.as_mut());
        self.sites = sites;
        self.instructions += u64::from(batch.instructions);
        self.counts.instructions += u64::from(batch.instructions);
        if self.slicer.ends_at(self.instructions) {
            self.journal.put(Record::Slice(std::mem::take(&mut self.counts)));
        }
        self.journal.0.spill()
    }

    fn kernel_event(&mut self, event: &KernelEvent) -> Result<(), Error> {
        self.sites.iter_mut().for_each(|sites| sites.kernel_event(event));
        Ok(())
    }

    fn finish(mut self: Box<Self>, blocks: &[Block]) -> Result<(), Error> {
        self.journal.put(Record::Slice(self.counts));
        if !self.starts_cold {
            self.hand_over();
        }
        self.journal.put(Record::End(self.starts_cold));
        self.journal.0.flush()?;
        self.sites.map_or(Ok(()), |sites| sites.finish(blocks))
    }
}
