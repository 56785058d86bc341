//! The merged trace: a list of the intervals' pieces, which stay where they are. Its writer and its reader.

use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::piece::{self, Totals};
use super::record::Record;
use super::turns::{self, TurnJoiner, Turns};
use crate::results::TraceResult;
use crate::{Arch, Error, GuestImage, Merge, Place, figures};

const FORMAT: u32 = 1;
const FILE: &str = "trace.index.json";
const MOST_INDEX_BYTES: u64 = 1 << 28;

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    #[serde(default)]
    arch: Arch,
    #[serde(default)]
    cpus: u32,
    pieces: Vec<Piece>,
    #[serde(default)]
    turns: Turns,
}

#[derive(Serialize, Deserialize)]
struct Piece {
    /// Relative to the index.
    file: PathBuf,
    instructions: Range<u64>,
}

pub(super) struct Joiner {
    dir: PathBuf,
    pieces: Vec<Piece>,
    totals: Totals,
    turns: TurnJoiner,
}

impl Joiner {
    pub fn new(place: Place) -> Self {
        Self { dir: place.dir, pieces: Vec::new(), totals: Totals::default(), turns: TurnJoiner::default() }
    }
}

fn result(totals: &Totals) -> TraceResult {
    let &Totals { executed, instructions, loads, stores, values, .. } = totals;
    let records = instructions.saturating_add(loads).saturating_add(stores);
    TraceResult { records, instructions, loads, stores, executed, values, ..TraceResult::default() }
}

impl Merge for Joiner {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let own: Totals = figures::read(&interval.file("json"))?;
        let path = interval.file(piece::EXTENSION);
        let bytes = path.metadata().map_err(Error::io(&path))?.len();
        let file = path.strip_prefix(&self.dir).map_err(|_| Error::damaged(&path, "it lies outside the results"))?;

        let (all, first) = (&mut self.totals, self.pieces.last().map_or(0, |piece| piece.instructions.end));
        all.executed = first.saturating_add(own.executed);
        all.instructions = all.instructions.saturating_add(own.instructions);
        all.loads = all.loads.saturating_add(own.loads);
        all.stores = all.stores.saturating_add(own.stores);
        all.values |= own.values;
        (all.arch, all.cpus) = (own.arch, own.cpus);
        self.turns.absorb(interval, first)?;
        self.pieces.push(Piece { file: file.to_owned(), instructions: first..all.executed });

        Ok(json!(TraceResult { first: Some(first), bytes: Some(bytes), ..result(&own) }))
    }

    fn finish(self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        let Totals { arch, cpus, .. } = self.totals;
        figures::write(
            &self.dir.join(FILE),
            &Index { format: FORMAT, arch, cpus, pieces: self.pieces, turns: self.turns.finish() },
        )?;
        Ok(json!(TraceResult { index: Some(FILE.into()), ..result(&self.totals) }))
    }
}

/// A merged trace, open for reading.
pub struct Trace {
    dir: PathBuf,
    arch: Arch,
    cpus: u32,
    pieces: Vec<Piece>,
    turns: Turns,
}

impl Trace {
    /// Whether a directory of merged results has a trace.
    pub fn is_in(results_dir: &Path) -> bool {
        results_dir.join(FILE).is_file()
    }

    /// Opens the trace in a directory of merged results.
    pub fn open(results_dir: &Path) -> Result<Self, Error> {
        let path = results_dir.join(FILE);
        let file = BufReader::new(File::open(&path).map_err(Error::io(&path))?.take(MOST_INDEX_BYTES));
        let Index { format, arch, cpus, pieces, turns } =
            serde_json::from_reader(file).map_err(|error| Error::damaged(&path, error))?;
        if format != FORMAT {
            return Err(Error::damaged(&path, format!("it has format {format}, and this version reads {FORMAT}")));
        }
        if !pieces.iter().flat_map(|piece| piece.file.components()).all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::damaged(&path, "it names a file outside the results"));
        }
        Ok(Self { dir: results_dir.to_owned(), arch, cpus: cpus.max(1), pieces, turns })
    }

    /// Opens what one interval or window has traced, before any merge.
    pub fn of_interval(dir: &Path) -> Result<Self, Error> {
        let place = Place::new(dir, super::KIND.name);
        let Totals { executed, arch, cpus, .. } = figures::read(&place.file("json"))?;
        let piece =
            Piece { file: Place::new(Path::new(""), &place.key).file(piece::EXTENSION), instructions: 0..executed };
        Ok(Self { dir: dir.to_owned(), arch, cpus, pieces: vec![piece], turns: Turns::default() })
    }

    /// Removes the files of a trace from [`Trace::of_interval`].
    pub fn remove(self) -> Result<(), Error> {
        let files =
            [piece::EXTENSION, turns::EXTENSION, "json"].map(|it| Place::new(&self.dir, super::KIND.name).file(it));
        files.iter().try_for_each(|path| std::fs::remove_file(path).map_err(Error::io(path)))
    }

    /// The ranges of instructions in which the processes with this name or pid ran, kernel code included, in order.
    pub fn turns_of(&self, choice: &str) -> Result<Vec<Range<u64>>, Error> {
        self.turns.of(choice, self.executed())
    }

    /// The architecture of its machine code.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// How many vCPUs the guest had.
    pub fn cpus(&self) -> u32 {
        self.cpus
    }

    /// How many instructions ran, kept or not. Every [`Record::index`] is below it.
    pub fn executed(&self) -> u64 {
        self.pieces.last().map_or(0, |piece| piece.instructions.end)
    }

    /// Visits, in order, the records of a range of instructions. Only the chunks that hold them are decoded.
    pub fn read<E: From<Error>>(
        &self,
        instructions: Range<u64>,
        mut visit: impl FnMut(&Record) -> Result<(), E>,
    ) -> Result<(), E> {
        for Piece { file, instructions: held } in &self.pieces {
            if held.start < instructions.end && instructions.start < held.end {
                piece::read(self.dir.join(file), held.start, &instructions, &mut visit)?;
            }
        }
        Ok(())
    }
}
