//! One interval's analyses as they run inside the simulator, and the file that tells the plugin what they are.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::event::{Batch, Block, BlockId, PAGE_SIZE};
use crate::{Analyses, Error, Needs, Observer, Place, figures};

const FILE: &str = "job.json";

#[derive(Serialize, Deserialize)]
struct JobFile {
    analyses: Vec<String>,
    first_instruction: u64,
}

pub(crate) fn write(analyses: &Analyses, dir: &Path, first_instruction: u64) -> io::Result<()> {
    fs::write(dir.join(FILE), serde_json::to_vec(&JobFile { analyses: analyses.canonical(), first_instruction })?)
}

/// The observers of one interval, driven together.
pub struct Job {
    needs: Needs,
    observers: Vec<Box<dyn Observer>>,
}

impl Job {
    /// Starts the analyses that [`Analyses::prepare`] named in `dir`.
    pub fn open(dir: &Path) -> Result<Job, Error> {
        let file: JobFile = figures::read(&dir.join(FILE))?;
        let mut job = Job { needs: Needs::default(), observers: Vec::new() };
        for chosen in Analyses::parse(&file.analyses)?.chosen {
            job.needs = job.needs.union(chosen.analysis.needs());
            job.observers.push(chosen.analysis.observer(Place::new(dir, &chosen.key))?);
        }
        Ok(job)
    }

    /// What the observers need between them.
    pub fn needs(&self) -> Needs {
        self.needs
    }
}

impl Observer for Job {
    fn block(&mut self, id: BlockId, block: &Block, page: Option<&[u8; PAGE_SIZE]>) {
        self.observers.iter_mut().for_each(|observer| observer.block(id, block, page));
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.observers.iter_mut().try_for_each(|observer| observer.batch(batch))
    }

    fn finish(self: Box<Self>, blocks: &[Block]) -> Result<(), Error> {
        self.observers.into_iter().try_for_each(|observer| observer.finish(blocks))
    }
}
