//! Runs the `compare` tracker beside another one, and fails a checkpoint in which the two disagree.
//!
//! The other trackers rest on what the kernel, KVM and the processor report. This shows whether that is complete on
//! a given host, at the price of `compare`'s long pauses and its copy of RAM.

use super::compare::Compare;
use super::{CopyCounts, Sink, Source, Tracker};
use crate::{Batch, Error, MemoryFile, failed, slot};
use simuboost_store::PageIndex;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;

pub(super) struct Checked {
    tracker: Box<dyn Tracker>,
    /// It is with the inspection while there is one.
    oracle: Option<Compare>,
    inspection: Option<Inspection>,
}

/// A thread that looks at one checkpoint's pages on their way from the tracker to the store.
struct Inspection {
    sink: Sink,
    thread: JoinHandle<(Compare, Findings)>,
}

#[derive(Default)]
struct Findings {
    /// How many pages `compare` found changed.
    changed: usize,
    /// Those of them that the tracker did not send.
    missed: Vec<usize>,
    /// Pages that it sent with other content than they had at the cut.
    wrong: Vec<usize>,
}

impl Checked {
    pub(super) fn new(tracker: Box<dyn Tracker>, ram: Arc<MemoryFile>) -> Result<Self, Error> {
        // The oracle sends nothing, so it needs no budget for copies.
        let oracle = Compare::start(Source::new(ram, 0)?);
        Ok(Self { tracker, oracle: Some(oracle), inspection: None })
    }
}

fn inspect(oracle: &mut Compare, batches: Receiver<Batch>, sink: &Sink) -> Findings {
    let mut unsent = oracle.take_changed();
    let mut findings = Findings { changed: unsent.count_ones(..), ..Findings::default() };
    for batch in batches {
        for (page, content) in batch.pages() {
            unsent.remove(slot(page));
            if content != oracle.page(slot(page)) {
                findings.wrong.push(slot(page));
            }
        }
        // A receiver that has left reports its own failure.
        let _ = sink.send(batch);
    }
    findings.missed = unsent.ones().collect();
    findings
}

impl Tracker for Checked {
    fn expect_kvm(&mut self) {
        self.tracker.expect_kvm();
    }

    fn prepare(&mut self) -> Result<(), Error> {
        self.tracker.prepare()
    }

    fn cut(&mut self, sink: &Sink) -> Result<(), Error> {
        let mut oracle = self.oracle.take().expect("the previous checkpoint was finished");
        oracle.cut(sink)?;
        let (own_sink, batches) = channel();
        let sink = sink.clone();
        let thread = std::thread::spawn(move || {
            let findings = inspect(&mut oracle, batches, &sink);
            (oracle, findings)
        });
        let inspection = self.inspection.insert(Inspection { sink: own_sink, thread });
        self.tracker.cut(&inspection.sink)
    }

    fn finish(&mut self, _: &Sink) -> Result<CopyCounts, Error> {
        let Inspection { sink, thread } = self.inspection.take().expect("a cut came first");
        let counts = self.tracker.finish(&sink)?;
        drop(sink);
        let (oracle, findings) = thread.join().expect("the inspection does not panic");
        self.oracle = Some(oracle);
        let Findings { changed, missed, wrong } = findings;
        if let Some(first) = missed.iter().chain(&wrong).min() {
            let problem = format!(
                "of {changed} changed pages it missed {}, and it copied {} wrongly; the first is page {first:#x}",
                missed.len(),
                wrong.len()
            );
            return Err(failed("confirm the tracker with compare")(std::io::Error::other(problem)));
        }
        tracing::info!("the tracker agrees with compare on {changed} changed pages");
        Ok(counts)
    }

    fn repeat(&mut self, pages: &[PageIndex]) {
        self.tracker.repeat(pages);
        self.oracle.iter_mut().for_each(|oracle| oracle.repeat(pages));
    }

    fn take_as_stored(&mut self) -> Result<(), Error> {
        self.tracker.take_as_stored()?;
        self.oracle.iter_mut().try_for_each(Tracker::take_as_stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use simuboost_store::PAGE_SIZE;

    /// Checks a `compare` tracker that looks at `seen`, while the guest's RAM is `real`.
    fn check(real: &Arc<MemoryFile>, seen: &Arc<MemoryFile>) -> Result<usize, Error> {
        let tracker = Compare::start(Source::new(Arc::clone(seen), 1 << 20)?);
        let mut checked = Checked::new(Box::new(tracker), Arc::clone(real))?;
        let (sink, batches) = channel();
        checked.cut(&sink)?;
        checked.finish(&sink)?;
        Ok(batches.try_iter().map(|batch| batch.pages().count()).sum())
    }

    #[test]
    fn a_missed_page_and_a_wrong_copy_are_found() {
        let ram_with = |pages: &[(u64, u8)]| {
            let ram = MemoryFile::new(1 << 20).unwrap();
            pages.iter().for_each(|&(page, byte)| ram.write(PageIndex(page), &[byte; PAGE_SIZE]).unwrap());
            Arc::new(ram)
        };
        let real = ram_with(&[(3, 1), (5, 2), (9, 3)]);
        assert_eq!(check(&real, &real).unwrap(), 3);
        let error = check(&real, &ram_with(&[(3, 1), (9, 4)])).unwrap_err().to_string();
        assert!(error.contains("missed 1, and it copied 1 wrongly; the first is page 0x5"), "{error}");
    }
}
