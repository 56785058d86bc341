//! The merge: numbers the blocks of all intervals, cuts the run into windows, and writes SimPoint's files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::cluster::{self, Point, Settings};
use super::log::{Leader, Leaders, NOWHERE, SliceReader};
use super::vector::Vector;
use crate::results::{BbvResult, SimulationPoint};
use crate::{Error, GuestImage, Merge, Place};

pub(super) struct Windows {
    place: Place,
    window: u64,
    settings: Settings,
    vectors_file: BufWriter<File>,
    /// Block numbers count from 1, in order of first execution.
    numbers: FxHashMap<Leader, u32>,
    /// The virtual and physical address of each numbered block.
    addresses: Vec<(u64, u64)>,
    /// The block that the last interval ended in, and the address at which it would go on.
    open: (u32, u64),
    vector: Vector,
    points: Vec<Point>,
    instructions: u64,
}

impl Windows {
    pub fn create(place: Place, window: u64, settings: Settings) -> Result<Self, Error> {
        let path = place.file("bb");
        Ok(Self {
            vectors_file: BufWriter::new(File::create(&path).map_err(Error::io(&path))?),
            place,
            window,
            settings,
            numbers: FxHashMap::default(),
            addresses: Vec::new(),
            open: (0, NOWHERE),
            vector: Vector::default(),
            points: Vec::new(),
            instructions: 0,
        })
    }

    fn number(&mut self, leader: Leader, pc: u64) -> u32 {
        *self.numbers.entry(leader).or_insert_with(|| {
            self.addresses.push((pc, leader.paddr));
            u32::try_from(self.addresses.len()).expect("2^32 blocks do not fit in memory")
        })
    }

    fn add(&mut self, block: u32, mut count: u64) -> Result<(), Error> {
        self.instructions += count;
        while count > 0 {
            let part = count.min(self.window - self.vector.total());
            self.vector.add(block, part);
            count -= part;
            if self.vector.total() == self.window {
                self.end_window()?;
            }
        }
        Ok(())
    }

    fn end_window(&mut self) -> Result<(), Error> {
        let vector = self.vector.take();
        self.points.push(Point::project(&vector, &self.settings));
        let mut write = || -> io::Result<()> {
            self.vectors_file.write_all(b"T")?;
            vector.iter().try_for_each(|(block, count)| write!(self.vectors_file, ":{block}:{count} "))?;
            self.vectors_file.write_all(b"\n")
        };
        write().map_err(Error::io(&self.place.file("bb")))
    }

    fn write_lines(&self, extension: &str, lines: impl Iterator<Item = String>) -> Result<(), Error> {
        let path = self.place.file(extension);
        fs::write(&path, lines.map(|line| line + "\n").collect::<String>()).map_err(Error::io(&path))
    }
}

impl Merge for Windows {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let leaders = Leaders::read(interval)?;
        let (known, before) = (self.addresses.len(), self.instructions);
        let mut numbers = Vec::with_capacity(leaders.blocks.len());
        for &(leader, pc) in &leaders.blocks {
            let continues = numbers.is_empty() && self.open.0 != 0 && pc == self.open.1;
            numbers.push(if continues { self.open.0 } else { self.number(leader, pc) });
        }
        if let Some(&open) = numbers.get(leaders.open as usize) {
            self.open = (open, leaders.continuation);
        }
        let mut slices = SliceReader::open(interval)?;
        for _ in 0..leaders.slices {
            for (block, count) in slices.read(numbers.len(), self.window - self.vector.total())? {
                self.add(numbers[block], count)?;
            }
        }
        Ok(json!({"instructions": self.instructions - before, "new_blocks": self.addresses.len() - known}))
    }

    fn finish(mut self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        if self.vector.total() > 0 {
            self.end_window()?;
        }
        self.vectors_file.flush().map_err(Error::io(&self.place.file("bb")))?;

        let cluster::Clustering { simpoints, labels } = cluster::cluster(&self.points, &self.settings);
        let numbered = || simpoints.iter().enumerate();
        self.write_lines("simpoints", numbered().map(|(cluster, point)| format!("{} {cluster}", point.window)))?;
        self.write_lines("weights", numbered().map(|(cluster, point)| format!("{} {cluster}", point.weight)))?;
        self.write_lines("labels", labels.iter().map(usize::to_string))?;
        let blocks = self.addresses.iter().zip(1..).map(|((pc, paddr), number)| format!("{number} {pc:#x} {paddr:#x}"));
        self.write_lines("blocks", blocks)?;

        let simpoints = numbered().map(|(cluster, point)| {
            let start = point.window as u64 * self.window;
            let end = start.saturating_add(self.window).min(self.instructions);
            SimulationPoint { cluster: cluster as u64, window: point.window as u64, start, end, weight: point.weight }
        });
        let files = ["bb", "simpoints", "weights", "labels", "blocks"].map(|kind| format!("{}.{kind}", self.place.key));
        Ok(json!(BbvResult {
            instructions: self.instructions,
            window: self.window,
            windows: self.points.len() as u64,
            blocks: self.addresses.len() as u64,
            simpoints: simpoints.collect(),
            files: files.into(),
        }))
    }
}
