//! `workingset`: the distinct pages read, written and executed in each window of a fixed number of instructions.
//!
//! An interval does not know where the windows fall in it. It reports *spells* instead: stretches in which a page is
//! never left alone for more than a window's length. Wherever the windows fall, a spell touches its page in exactly
//! those that it overlaps.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::event::{Batch, Block, BlockId, PAGE_SHIFT, PAGE_SIZE};
use crate::note::{self, Note};
use crate::registry::Kind;
use crate::results::{ByUse, WorkingSetResult};
use crate::words::{WordReader, WordWriter};
use crate::{Analysis, Error, GuestImage, Merge, Needs, Observer, Options, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "workingset",
    help: "Distinct physical pages read, written and executed over time\n  \
           window=10M                     instructions in a window",
    repeatable: true,
    parse,
};

const USES: [&str; 4] = ["read", "written", "executed", "touched"];
const READ: usize = 0;
const WRITTEN: usize = 1;
const EXECUTED: usize = 2;
const TOUCHED: usize = 3;

/// Longer than any block, so that a block's first and last instruction stand for all between them.
const MIN_WINDOW: u64 = 1000;
const MAX_WINDOWS: u64 = 1 << 26;
/// Page numbers wrap at 1 TiB.
const PAGES: u64 = 1 << 28;
/// The most values in each series of the results; the CSV file has every window.
const MAX_POINTS: usize = 1000;

/// The file holds four words for each spell (use, page, first instruction, length), then `END` and the instructions.
const EXTENSION: &str = "spells";
const END: u64 = USES.len() as u64;

struct WorkingSet {
    window: u64,
}

fn parse(options: &mut Options) -> Result<Arc<dyn Analysis>, Error> {
    match options.count("window")?.unwrap_or(10_000_000) {
        window @ MIN_WINDOW.. => Ok(Arc::new(WorkingSet { window })),
        window => Err(options.refuse("window", format!("{window} is less than {MIN_WINDOW} instructions"))),
    }
}

impl Analysis for WorkingSet {
    fn needs(&self) -> Needs {
        Needs { accesses: true, physical: true, ..Needs::default() }
    }

    fn observer(&self, place: Place, _: Setting) -> Result<Box<dyn Observer>, Error> {
        let (window, file) = (self.window, WordWriter::create(place.file(EXTENSION))?);
        Ok(Box::new(Watcher { window, code: Vec::new(), spells: ByPage(Vec::new()), instructions: 0, file }))
    }

    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        let (window, counted) = (self.window, ByPage(Vec::new()));
        Ok(Box::new(Windows { window, place, instructions: 0, counted, windows: Vec::new(), distinct: [0; 4] }))
    }
}

/// A value for each use of each page, allocated in chunks as pages turn up.
struct ByPage<T>(Vec<Option<Box<[[T; USES.len()]; CHUNK]>>>);

const CHUNK: usize = 64;

impl<T: Copy + Default> ByPage<T> {
    #[inline]
    fn at(&mut self, page: u64) -> &mut [T; USES.len()] {
        let page = usize::try_from(page % PAGES).unwrap_or_default();
        if page / CHUNK >= self.0.len() {
            self.0.resize(page / CHUNK + 1, None);
        }
        &mut self.0[page / CHUNK].get_or_insert_with(Self::chunk)[page % CHUNK]
    }

    #[cold]
    fn chunk() -> Box<[[T; USES.len()]; CHUNK]> {
        Box::new([Default::default(); CHUNK])
    }
}

/// The instructions from a spell's first touch up to and including its last. Empty for an untouched page.
#[derive(Clone, Copy, Default)]
struct Spell {
    start: u64,
    end: u64,
}

impl Spell {
    #[cold]
    fn write(self, file: &mut WordWriter, usage: usize, page: u64) {
        if self.end != 0 {
            [usage as u64, page, self.start, self.end - self.start].into_iter().for_each(|word| file.put(word));
        }
    }
}

struct Watcher {
    window: u64,
    /// Each block's page.
    code: Vec<u64>,
    spells: ByPage<Spell>,
    instructions: u64,
    file: WordWriter,
}

impl Watcher {
    #[inline(always)]
    fn touch(&mut self, page: u64, usage: usize, instruction: u64) {
        let spells = self.spells.at(page);
        for usage in [usage, TOUCHED] {
            let spell = &mut spells[usage];
            if spell.end == 0 || instruction + 1 - spell.end > self.window {
                spell.write(&mut self.file, usage, page);
                spell.start = instruction;
            }
            spell.end = instruction + 1;
        }
    }
}

impl Observer for Watcher {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        self.code.push(block.instructions[0].paddr >> PAGE_SHIFT);
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        let mut accesses = batch.accesses.iter().filter(|access| !access.io).peekable();
        let mut done = 0;
        for step in batch.steps {
            let code = self.code[step.block.index()];
            self.touch(code, EXECUTED, batch.first + u64::from(done));
            done += step.executed;
            while let Some(access) = accesses.next_if(|access| access.instruction < done) {
                let usage = if access.store { WRITTEN } else { READ };
                self.touch(access.paddr >> PAGE_SHIFT, usage, batch.first + u64::from(access.instruction));
            }
            self.touch(code, EXECUTED, batch.first + u64::from(done) - 1);
        }
        self.instructions += u64::from(done);
        self.file.spill()
    }

    fn batch_with_notes(&mut self, batch: &Batch, notes: &[Note]) -> Result<(), Error> {
        self.batch(&Batch { accesses: &note::with_next_pages(batch.accesses, notes), ..*batch })
    }

    fn finish(mut self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        for (chunk, first_page) in self.spells.0.iter().zip((0..).step_by(CHUNK)) {
            for (spells, page) in chunk.iter().flat_map(|chunk| chunk.iter()).zip(first_page..) {
                spells.iter().enumerate().for_each(|(usage, spell)| spell.write(&mut self.file, usage, page));
            }
            self.file.spill()?;
        }
        self.file.put(END);
        self.file.put(self.instructions);
        self.file.flush()
    }
}

struct Windows {
    window: u64,
    place: Place,
    instructions: u64,
    /// The first window that a page has not been counted in yet.
    counted: ByPage<u32>,
    windows: Vec<[u32; USES.len()]>,
    distinct: [u64; USES.len()],
}

impl Windows {
    /// Makes room for the windows before instruction `end`, and returns their number.
    fn reach(&mut self, end: u64) -> Result<u32, Error> {
        let count = u32::try_from(end.div_ceil(self.window)).ok().filter(|&count| u64::from(count) <= MAX_WINDOWS);
        let count = count.ok_or_else(|| Error::BadOption {
            analysis: KIND.name.to_owned(),
            option: "window".to_owned(),
            reason: format!("this run has more than {MAX_WINDOWS} windows; choose longer ones"),
        })?;
        self.windows.resize(self.windows.len().max(count as usize), [0; USES.len()]);
        Ok(count)
    }

    fn write_csv(&self, file: File) -> io::Result<()> {
        let mut file = BufWriter::new(file);
        writeln!(file, "instruction,{}", USES.join(","))?;
        for ([read, written, executed, touched], number) in self.windows.iter().zip(0..) {
            writeln!(file, "{},{read},{written},{executed},{touched}", number * self.window)?;
        }
        file.flush()
    }
}

fn by_use<T>(figure: impl Fn(usize) -> T) -> ByUse<T> {
    ByUse { read: figure(READ), written: figure(WRITTEN), executed: figure(EXECUTED), touched: figure(TOUCHED) }
}

impl Merge for Windows {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let mut file = WordReader::open(interval.file(EXTENSION))?;
        let (mut seen, mut distinct) = (ByPage::<bool>(Vec::new()), [0u64; USES.len()]);
        loop {
            let usage = match file.take()? {
                END => break,
                usage => usize::try_from(usage).ok().filter(|&usage| usage < USES.len()),
            };
            let usage = usage.ok_or_else(|| file.damaged("unknown record"))?;
            let (page, start) = (file.take()?, self.instructions.saturating_add(file.take()?));
            let end = self.reach(start.saturating_add(file.take()?))?;
            distinct[usage] += u64::from(!std::mem::replace(&mut seen.at(page)[usage], true));

            let counted = &mut self.counted.at(page)[usage];
            self.distinct[usage] += u64::from(*counted == 0);
            let first = u32::try_from(start / self.window).unwrap_or(end).max(*counted);
            (first..end).for_each(|window| self.windows[window as usize][usage] += 1);
            *counted = end.max(*counted);
        }
        self.instructions = self.instructions.saturating_add(file.take()?);
        Ok(json!(by_use(|usage| distinct[usage])))
    }

    fn finish(self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        let path = self.place.file("csv");
        File::create(&path).and_then(|file| self.write_csv(file)).map_err(Error::io(&path))?;
        let peak = |windows: &[[u32; 4]], usage: usize| windows.iter().map(|window| window[usage]).max().unwrap_or(0);
        let sum = |usage: usize| self.windows.iter().map(|window| u64::from(window[usage])).sum::<u64>();
        let stride = self.windows.len().div_ceil(MAX_POINTS).max(1);
        Ok(json!(WorkingSetResult {
            page_size: PAGE_SIZE as u64,
            window: self.window,
            windows: self.windows.len() as u64,
            total: by_use(|usage| self.distinct[usage]),
            peak: by_use(|usage| peak(&self.windows, usage).into()),
            mean: by_use(|usage| sum(usage) / self.windows.len().max(1) as u64),
            stride: stride as u64,
            series: by_use(|usage| self.windows.chunks(stride).map(|group| peak(group, usage).into()).collect()),
            file: format!("{}.csv", self.place.key),
        }))
    }
}
