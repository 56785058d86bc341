//! One interval's analyses as they run inside the simulator, and the file that tells the plugin what they are.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use simuboost_arch::Arch;
use simuboost_linux::{KernelEvent, ProcessLayout};

use crate::event::{Batch, Block, BlockId, PAGE_SIZE};
use crate::note::Note;
use crate::window::Part;
use crate::{Analyses, Error, Extras, Needs, Observer, Phases, Place, Setting, Window, figures};

const FILE: &str = "job.json";

#[derive(Serialize, Deserialize)]
struct JobFile {
    analyses: Vec<String>,
    first_instruction: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    window: Option<Window>,
}

pub(crate) fn write(analyses: &Analyses, dir: &Path, first_instruction: u64, window: Option<Window>) -> io::Result<()> {
    let file = JobFile { analyses: analyses.canonical(), first_instruction, window };
    fs::write(dir.join(FILE), serde_json::to_vec(&file)?)
}

/// The observers of one interval, driven together. They see only its window, if it has one.
pub struct Job {
    needs: Needs,
    extras: Extras,
    first_instruction: u64,
    observers: Vec<Box<dyn Observer>>,
    dir: PathBuf,
    window: Option<Window>,
    phases: Phases,
}

impl Job {
    /// Starts the analyses that [`Analyses::prepare`] named in `dir`, for a machine with `cpus` vCPUs.
    pub fn open(dir: &Path, arch: Arch, cpus: u32) -> Result<Job, Error> {
        let JobFile { analyses, window, first_instruction } = figures::read(&dir.join(FILE))?;
        let analyses = Analyses::parse(&analyses)?;
        let extras = analyses.extras();
        let setting = Setting { arch, cpus, stands_alone: window.is_some() || cpus > 1 };
        let (mut needs, mut observers) = (Needs::default(), Vec::new());
        if extras.address_spaces && !dir.join(ProcessLayout::FILE).exists() {
            // Stores show when a page table passes to another process.
            needs = Needs { accesses: true, physical: true, address_space: true, values: false };
        }
        for chosen in analyses.chosen {
            needs = needs.union(chosen.analysis.needs());
            observers.push(chosen.analysis.observer(Place::new(dir, &chosen.key), setting)?);
        }
        Ok(Job { needs, extras, first_instruction, observers, dir: dir.to_owned(), window, phases: Phases::default() })
    }

    /// What the observers need between them.
    pub fn needs(&self) -> Needs {
        self.needs
    }

    /// What else they need. A window has to count instructions for them.
    pub fn extras(&self) -> Extras {
        Extras { ignores_batches: self.extras.ignores_batches && self.window.is_none(), ..self.extras }
    }

    /// The simulator's own count at the interval's start.
    pub fn first_instruction(&self) -> u64 {
        self.first_instruction
    }

    /// Whether only a window of the interval is analysed.
    pub fn has_window(&self) -> bool {
        self.window.is_some()
    }

    /// How many instructions the simulator is to run before it reports any.
    pub fn to_skip(&self) -> u64 {
        self.window.map_or(0, |window| window.skip)
    }

    fn measure(&mut self, batch: &Batch, notes: &[Note]) -> Result<(), Error> {
        let batch = Batch { first: self.phases.measured, ..*batch };
        self.phases.measured += u64::from(batch.instructions);
        self.observers.iter_mut().try_for_each(|observer| observer.batch_with_notes(&batch, notes))
    }

    fn warm_up(&mut self, batch: &Batch) {
        self.phases.warmed += u64::from(batch.instructions);
        self.observers.iter_mut().for_each(|observer| observer.warm(batch));
    }

    /// Takes a batch in which a phase ends.
    #[cold]
    fn divide(&mut self, batch: &Batch, notes: &[Note], to_warm: u64, to_measure: u64) -> Result<(), Error> {
        let (mut steps, mut instructions) = (0, 0);
        while instructions < to_warm {
            instructions += u64::from(batch.steps[steps].executed);
            steps += 1;
        }
        if instructions > 0 {
            self.warm_up(&Part::of(batch, 0, instructions).batch());
        }
        let measured = Part::of(batch, steps, to_measure);
        if measured.batch().instructions > 0 {
            self.measure(&measured.batch(), &measured.notes(notes))?;
        }
        self.phases.complete = u64::from(measured.batch().instructions) == to_measure;
        Ok(())
    }
}

impl Observer for Job {
    fn skipped(&mut self, instructions: u64) {
        self.phases.skipped = instructions;
    }

    fn block(&mut self, id: BlockId, block: &Block, page: Option<&[u8; PAGE_SIZE]>) {
        self.observers.iter_mut().for_each(|observer| observer.block(id, block, page));
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.batch_with_notes(batch, &[])
    }

    fn batch_with_notes(&mut self, batch: &Batch, notes: &[Note]) -> Result<(), Error> {
        let Some(window) = self.window else { return self.measure(batch, notes) };
        let (to_warm, to_measure) =
            (window.warm.saturating_sub(self.phases.warmed), window.measure - self.phases.measured);
        let instructions = u64::from(batch.instructions);
        if instructions < to_warm {
            self.warm_up(batch);
            Ok(())
        } else if to_warm == 0 && instructions < to_measure {
            self.measure(batch, notes)
        } else {
            self.divide(batch, notes, to_warm, to_measure)
        }
    }

    fn kernel_event(&mut self, event: &KernelEvent) -> Result<(), Error> {
        self.observers.iter_mut().try_for_each(|observer| observer.kernel_event(event))
    }

    fn has_seen_enough(&self) -> bool {
        self.phases.complete
    }

    fn finish(self: Box<Self>, blocks: &[Block]) -> Result<(), Error> {
        self.observers.into_iter().try_for_each(|observer| observer.finish(blocks))?;
        self.window.map_or(Ok(()), |_| self.phases.write(&self.dir))
    }
}
