//! Turns the records of one chunk into streams, and back. A chunk depends on no other.

use super::flow::{Flow, Label, MOST_EDGES, NO_INSTRUCTION, Step};
use super::predict::{Context, Predictor};
use super::record::{DataAccess, Record};
use super::streams::Streams;
use crate::event::Instruction;
use crate::packed::Malformed;

const PAGE_BITS: u32 = 12;
const PAGE_MAP_BITS: u32 = 16;
const SHADOW_BITS: u32 = 23;

/// What encoder and decoder both learn from the records.
struct Model {
    flow: Flow,
    predictor: Predictor,
    /// Physical minus virtual address, by a hash of the virtual page.
    page_map: Vec<u64>,
    /// The physical address at the last change to the page map, as pages are often handed out in a row.
    last_mapped: u64,
    /// The data last seen at each physical address, modulo its size. Empty in a trace without values.
    shadow: Vec<u8>,
}

impl Model {
    fn new(values: bool) -> Self {
        Self {
            flow: Flow::new(),
            predictor: Predictor::new(),
            page_map: vec![0; 1 << PAGE_MAP_BITS],
            last_mapped: 0,
            shadow: vec![0; if values { (1 << SHADOW_BITS) + 8 } else { 0 }],
        }
    }

    /// How many 8-byte words of value an access has.
    #[inline]
    fn words(&self, size: u8) -> u8 {
        if self.shadow.is_empty() { 0 } else { size.div_ceil(8).min(2) }
    }

    #[inline]
    fn address_context(&mut self, size: u8) -> Context {
        if *self.flow.lanes() == 0 {
            *self.flow.lanes() = self.predictor.add_lanes(1 + usize::from(self.words(size)));
        }
        Context { lane: *self.flow.lanes(), mask: u64::MAX, size, memory: 0 }
    }

    #[inline]
    fn page_slot(address: u64) -> usize {
        let page = address >> PAGE_BITS;
        low_bits(page ^ (page >> PAGE_MAP_BITS).wrapping_mul(0x9e37_79b9), PAGE_MAP_BITS)
    }

    /// The page number against which a change to the page map is written, plus the offset in the page.
    fn mapping_base(&self, address: u64) -> u64 {
        (self.last_mapped >> PAGE_BITS << PAGE_BITS) | (address % (1 << PAGE_BITS))
    }

    fn map(&mut self, address: u64, physical: u64) {
        self.page_map[Self::page_slot(address)] = physical.wrapping_sub(address);
        self.last_mapped = physical;
    }

    #[inline]
    fn shadow_word(&mut self, physical: u64, word: u8) -> &mut [u8; 8] {
        let start = low_bits(physical.wrapping_add(8 * u64::from(word)), SHADOW_BITS);
        self.shadow[start..].first_chunk_mut().expect("the shadow has a word to spare")
    }

    #[inline]
    fn value_context(&mut self, address: Context, physical: u64, word: u8) -> Context {
        Context {
            lane: address.lane + 1 + u32::from(word),
            mask: u64::MAX >> (64 - 8 * address.size.min(8)),
            size: 1,
            memory: u64::from_le_bytes(*self.shadow_word(physical, word)),
        }
    }

    #[inline]
    fn note_value(&mut self, context: Context, physical: u64, word: u8, value: u64) {
        *self.shadow_word(physical, word) = (context.memory & !context.mask | value).to_le_bytes();
    }
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "only low bits are kept")]
fn low_bits(number: u64, bits: u32) -> usize {
    number as usize & ((1 << bits) - 1)
}

/// Encodes one chunk.
pub(super) struct Encoder {
    model: Model,
    streams: Streams,
    records: u64,
    cpu: u32,
}

impl Encoder {
    pub fn new(values: bool) -> Self {
        Self { model: Model::new(values), streams: Streams::default(), records: 0, cpu: 0 }
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// Whether the chunk should end, given that it is to have about `records` records.
    pub fn is_full(&self, records: u64) -> bool {
        self.records >= records || self.model.flow.edges() >= MOST_EDGES
    }

    /// Says which vCPU the next instructions are from. It must not change twice without one between.
    #[inline]
    pub fn set_cpu(&mut self, cpu: u32) {
        if cpu != self.cpu {
            self.gap(0);
            self.streams.gaps.put(cpu.into());
            self.model.flow.switch(std::mem::replace(&mut self.cpu, cpu), cpu);
        }
    }

    /// Adds an instruction that comes after `skipped` others which are not in the trace.
    #[inline(always)]
    pub fn instruction(&mut self, label: Label, code: &Instruction, skipped: u64) {
        if skipped > 0 {
            self.gap(skipped);
        }
        self.model.flow.encode(label, |_| Step::Instruction(*code), &mut self.streams);
        self.records += 1;
    }

    #[inline(never)]
    fn gap(&mut self, skipped: u64) {
        self.model.flow.encode(Label::GAP, |after| Step::Gap { after }, &mut self.streams);
        self.streams.gaps.put(skipped);
    }

    #[inline]
    pub fn access(&mut self, access: &DataAccess) {
        let Self { model, streams, .. } = self;
        let &DataAccess { vaddr: address, paddr: physical, size, store, io, value } = access;
        model.flow.encode(Label::access(size, store, io), |after| Step::Access { after, size, store, io }, streams);

        let context = model.address_context(size);
        let remapped = model.page_map[Model::page_slot(address)] != physical.wrapping_sub(address);
        model.predictor.encode(context, address, remapped, &mut streams.addresses);
        if remapped {
            let difference = physical.wrapping_sub(model.mapping_base(address));
            streams.pages.put_difference(difference.cast_signed().wrapping_shr(PAGE_BITS).cast_unsigned());
            streams.pages.put(difference % (1 << PAGE_BITS));
            model.map(address, physical);
        }

        for word in 0..model.words(size) {
            let context = model.value_context(context, physical, word);
            #[expect(clippy::cast_possible_truncation, reason = "takes one word of the value")]
            let number = (value.unwrap_or(0) >> (64 * word)) as u64 & context.mask;
            model.predictor.encode(context, number, false, &mut streams.values);
            model.note_value(context, physical, word, number);
        }
        self.records += 1;
    }

    pub fn finish(mut self) -> Streams {
        self.model.flow.end_run(&mut self.streams);
        self.streams
    }
}

/// Decodes one chunk.
pub(super) struct Decoder {
    model: Model,
    streams: Streams,
    next_instruction: u64,
    record: Record,
}

impl Decoder {
    pub fn new(mut streams: Streams, values: bool, first_instruction: u64) -> Result<Self, Malformed> {
        let mut model = Model::new(values);
        model.flow.begin_run(&mut streams)?;
        Ok(Self {
            model,
            streams,
            next_instruction: first_instruction,
            record: Record { index: first_instruction, cpu: 0, instruction: NO_INSTRUCTION, access: None },
        })
    }

    /// The next record. The caller knows how many there are.
    #[inline]
    pub fn decode(&mut self) -> Result<&Record, Malformed> {
        // A record follows at most a change of vCPU and a gap.
        for _ in 0..3 {
            match *self.model.flow.decode(&mut self.streams)? {
                Step::Gap { .. } => self.gap()?,
                Step::Instruction(code) => {
                    self.record =
                        Record { index: self.next_instruction, instruction: code, access: None, ..self.record };
                    self.next_instruction = self.next_instruction.checked_add(1).ok_or(Malformed)?;
                    return Ok(&self.record);
                }
                Step::Access { size, store, io, .. } => {
                    self.record.access = Some(self.access(size, store, io)?);
                    return Ok(&self.record);
                }
            }
        }
        Err(Malformed)
    }

    fn gap(&mut self) -> Result<(), Malformed> {
        match self.streams.gaps.take()? {
            0 => {
                let cpu = u16::try_from(self.streams.gaps.take()?).map_err(|_| Malformed)?.into();
                self.model.flow.switch(std::mem::replace(&mut self.record.cpu, cpu), cpu);
            }
            skipped => self.next_instruction = self.next_instruction.checked_add(skipped).ok_or(Malformed)?,
        }
        Ok(())
    }

    #[inline]
    fn access(&mut self, size: u8, store: bool, io: bool) -> Result<DataAccess, Malformed> {
        let Self { model, streams, .. } = self;
        let context = model.address_context(size);
        let (address, remapped) = model.predictor.decode(context, &mut streams.addresses)?;
        if remapped {
            let difference = (streams.pages.take_difference()? << PAGE_BITS) | streams.pages.take()?;
            model.map(address, model.mapping_base(address).wrapping_add(difference));
        }
        let physical = address.wrapping_add(model.page_map[Model::page_slot(address)]);

        let mut value = 0;
        for word in 0..model.words(size) {
            let context = model.value_context(context, physical, word);
            let (number, _) = model.predictor.decode(context, &mut streams.values)?;
            model.note_value(context, physical, word, number);
            value |= u128::from(number) << (64 * word);
        }
        Ok(DataAccess {
            vaddr: address,
            paddr: physical,
            size,
            store,
            io,
            value: (!model.shadow.is_empty()).then_some(value),
        })
    }
}
