//! One interval's trace file: chunks that each decode alone. Its writer and its reader.
//!
//! A chunk is a frame with its header, then a frame for each of its streams. A header of no records ends the file.

use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use simuboost_linux::KernelEvent;

use super::codec::{Decoder, Encoder};
use super::filter::Filter;
use super::flow::Label;
use super::record::{DataAccess, Record};
use super::streams::{STREAMS, Streams};
use super::turns::TurnLogger;
use crate::event::{Access, Batch, Block, BlockId, Instruction, PAGE_SIZE};
use crate::packed::{FrameReader, FrameWriter, Malformed, Stream};
use crate::{Arch, Error, Observer, Place, Setting, figures};

pub(super) const EXTENSION: &str = "chunks";
pub(super) const MOST_CHUNK_RECORDS: u64 = 1 << 26;
const ZSTD_LEVEL: i32 = 3;

/// What a trace, or a piece of one, amounts to.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    /// Instructions that ran, kept or not.
    pub executed: u64,
    pub instructions: u64,
    pub loads: u64,
    pub stores: u64,
    /// Whether accesses come with their values.
    pub values: bool,
    pub arch: Arch,
    pub cpus: u32,
}

struct Header {
    records: u64,
    /// The instructions that the chunk covers, counted from the start of the interval.
    span: Range<u64>,
    values: bool,
}

impl Header {
    fn to_stream(&self) -> Stream {
        let mut stream = Stream::default();
        for number in [self.records, self.span.start, self.span.end, self.values.into()] {
            stream.put(number);
        }
        stream
    }

    fn parse(stream: &mut Stream) -> Result<Self, Malformed> {
        let header =
            Self { records: stream.take()?, span: stream.take()?..stream.take()?, values: stream.take()? != 0 };
        if header.records <= 2 * MOST_CHUNK_RECORDS { Ok(header) } else { Err(Malformed) }
    }
}

/// The observer that writes a piece.
pub(super) struct PieceWriter {
    place: Place,
    file: FrameWriter,
    filter: Filter,
    wants_values: bool,
    chunk_records: u64,
    known: FxHashMap<Instruction, Label>,
    /// By block, the labels of its instructions.
    labels: Vec<Box<[Label]>>,
    /// The open chunk's encoder, and whether it takes values.
    chunk: Option<(Encoder, bool)>,
    /// From the start of the open chunk to just after the last instruction kept.
    span: Range<u64>,
    totals: Totals,
    turns: TurnLogger,
}

impl PieceWriter {
    pub fn create(
        place: Place,
        setting: Setting,
        filter: Filter,
        wants_values: bool,
        chunk_records: u64,
    ) -> Result<Self, Error> {
        let file = FrameWriter::create(place.file(EXTENSION), ZSTD_LEVEL)?;
        Ok(Self {
            place,
            file,
            filter,
            wants_values,
            chunk_records,
            known: FxHashMap::default(),
            labels: Vec::new(),
            chunk: None,
            span: 0..0,
            totals: Totals { arch: setting.arch, cpus: setting.cpus, ..Totals::default() },
            turns: TurnLogger::new(setting),
        })
    }

    fn end_chunk(&mut self) -> Result<(), Error> {
        let Some((encoder, values)) = self.chunk.take().filter(|(encoder, _)| encoder.records() > 0) else {
            return Ok(());
        };
        self.file.write(&mut Header { records: encoder.records(), span: self.span.clone(), values }.to_stream())?;
        self.span.start = self.span.end;
        encoder.finish().all().into_iter().try_for_each(|stream| self.file.write(stream))
    }
}

impl Observer for PieceWriter {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        let labels = block.instructions.iter().map(|&instruction| {
            let next = Label::instruction(self.known.len());
            *self.known.entry(instruction).or_insert(next)
        });
        self.labels.push(labels.collect());
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.turns.note(batch);
        // Only a batch with accesses shows whether the simulator offers values.
        let values = self.wants_values && !batch.values.is_empty();
        if self.chunk.as_ref().is_some_and(|(encoder, has)| encoder.is_full(self.chunk_records) || (values && !has)) {
            self.end_chunk()?;
        }
        let Self { chunk, filter, labels, span, totals, .. } = self;
        let (encoder, _) = chunk.get_or_insert_with(|| (Encoder::new(values), values));
        let (chooses_instructions, chooses_accesses) = (filter.chooses_instructions(), filter.chooses_accesses());
        let mut unannounced = Some(batch.cpu).filter(|_| totals.cpus > 1);
        let mut next_index = batch.first;
        let (mut accesses, mut stores) = (0, 0);
        batch.for_each(|block, position, instruction, made| {
            let index = next_index;
            next_index += 1;
            if chooses_instructions && !filter.keeps_instruction(instruction)
                || chooses_accesses && !batch.accesses[made.clone()].iter().any(|access| filter.keeps_access(access))
            {
                return;
            }
            if let Some(cpu) = unannounced {
                encoder.set_cpu(cpu);
                unannounced = None;
            }
            encoder.instruction(labels[block.index()][position], instruction, index - span.end);
            span.end = index + 1;
            totals.instructions += 1;
            for number in made {
                let access = &batch.accesses[number];
                if !chooses_accesses || filter.keeps_access(access) {
                    let &Access { vaddr, paddr, size, store, io, .. } = access;
                    let value = batch.values.get(number).copied();
                    encoder.access(&DataAccess { vaddr, paddr, size, store, io, value });
                    accesses += 1;
                    stores += u64::from(store);
                }
            }
        });
        totals.executed = next_index;
        totals.loads += accesses - stores;
        totals.stores += stores;
        totals.values |= values;
        Ok(())
    }

    fn kernel_event(&mut self, event: &KernelEvent) -> Result<(), Error> {
        self.turns.owners.kernel_event(event);
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        self.end_chunk()?;
        self.file.write(&mut Header { records: 0, span: 0..0, values: false }.to_stream())?;
        self.file.finish()?;
        self.turns.write(&self.place)?;
        figures::write(&self.place.file("json"), &self.totals)
    }
}

/// Visits the records of the instructions `wanted` in a piece whose first instruction has the index `first`.
pub(super) fn read<E: From<Error>>(
    path: PathBuf,
    first: u64,
    wanted: &Range<u64>,
    visit: &mut impl FnMut(&Record) -> Result<(), E>,
) -> Result<(), E> {
    let mut file = FrameReader::open(path)?;
    loop {
        let header = file.parse(Header::parse)?;
        let (start, end) = (first.saturating_add(header.span.start), first.saturating_add(header.span.end));
        if header.records == 0 || start >= wanted.end {
            return Ok(());
        }
        if end <= wanted.start {
            (0..STREAMS).try_for_each(|_| file.skip())?;
            continue;
        }
        let mut streams = Streams::default();
        for stream in streams.all() {
            *stream = file.read()?;
        }
        let damaged = |malformed: Malformed| malformed.of(file.path());
        let mut decoder = Decoder::new(streams, header.values, start).map_err(damaged)?;
        for _ in 0..header.records {
            let record = decoder.decode().map_err(damaged)?;
            if record.index >= wanted.end {
                return Ok(());
            } else if record.index >= wanted.start {
                visit(record)?;
            }
        }
    }
}
