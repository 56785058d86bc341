//! Predicts which record comes next, from a graph of the steps seen so far.
//!
//! A step that has only ever had one successor costs nothing while it keeps to it. A step with several costs a
//! byte, and a path that repeats is a string that repeats, which zstd removes.

use rustc_hash::FxHashMap;

use super::streams::Streams;
use crate::event::Instruction;
use crate::packed::Malformed;

/// A node of the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct StepId(u32);

/// A record without its addresses and data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Instruction(Instruction),
    Access {
        after: StepId,
        size: u8,
        store: bool,
        io: bool,
    },
    /// Instructions that a filter left out, or a change of vCPU. It also stands for the start of a chunk.
    Gap {
        after: StepId,
    },
}

/// Bounds the memory that coding a chunk takes.
pub(super) const MOST_EDGES: usize = 1 << 20;

const KNOWN: u8 = 0;
const GAP: u8 = 1;
/// The low bits of this tag tell a store and a device access.
const ACCESS: u8 = 4;
/// The low bits of this tag are the length.
const INSTRUCTION: u8 = 16;

/// Stands in until the first instruction is known.
pub(super) const NO_INSTRUCTION: Instruction = Instruction { pc: 0, paddr: 0, len: 0, encoding: [0; 15] };

/// The choice that announces a successor not yet seen after this step.
const NEW_SUCCESSOR: u64 = 0;

/// A word that tells the successors of one step apart, and is quicker to compare than they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Label(u32);

impl Label {
    pub const GAP: Self = Self(1 << 10);
    const NONE: Self = Self(Self::GAP.0 + 1);

    #[inline]
    pub fn access(size: u8, store: bool, io: bool) -> Self {
        Self(u32::from(size) | u32::from(store) << 8 | u32::from(io) << 9)
    }

    /// `number` is the same for equal instructions, and different for others.
    pub fn instruction(number: usize) -> Self {
        Self(u32::try_from(number + Self::NONE.0 as usize + 1).expect("2^32 instructions do not fit in memory"))
    }
}

#[derive(Clone, Copy)]
struct Node {
    successors: u32,
    /// The first two successors; the others are in maps.
    first: [StepId; 2],
    labels: [Label; 2],
    /// Where the step's predictors are, for an access.
    lanes: u32,
}

const LEAF: Node = Node { successors: 0, first: [StepId(0); 2], labels: [Label::NONE; 2], lanes: 0 };

/// The graph and the place in it.
pub(super) struct Flow {
    nodes: Vec<Node>,
    steps: Vec<Step>,
    current: StepId,
    /// The place at which each vCPU was left.
    suspended: FxHashMap<u32, StepId>,
    run: u64,
    edges: usize,
    last_defined: Instruction,
    /// Only the encoder needs these two.
    ids: FxHashMap<Step, StepId>,
    ranks: FxHashMap<(StepId, Label), (u32, StepId)>,
    /// Only the decoder needs this.
    later: FxHashMap<(StepId, u32), StepId>,
}

impl Flow {
    pub fn new() -> Self {
        let start = StepId(0);
        Self {
            nodes: vec![LEAF],
            steps: vec![Step::Gap { after: start }],
            current: start,
            suspended: FxHashMap::default(),
            run: 0,
            edges: 0,
            last_defined: NO_INSTRUCTION,
            ids: FxHashMap::default(),
            ranks: FxHashMap::default(),
            later: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn edges(&self) -> usize {
        self.edges
    }

    /// After the gap that announces a change of vCPU, goes back to where the next one was.
    pub fn switch(&mut self, from: u32, to: u32) {
        if let Step::Gap { after } = self.steps[self.current.0 as usize] {
            self.suspended.insert(from, after);
        }
        self.current = self.suspended.get(&to).copied().unwrap_or(StepId(0));
    }

    /// A word that the caller keeps with the current step, 0 at first.
    #[inline]
    pub fn lanes(&mut self) -> &mut u32 {
        &mut self.nodes[self.current.0 as usize].lanes
    }

    #[inline]
    fn node(&self, id: StepId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    /// Writes the next step. `step` is asked for it only the first time that it follows the current one.
    #[inline(always)]
    pub fn encode(&mut self, label: Label, step: impl FnOnce(StepId) -> Step, streams: &mut Streams) {
        let &Node { successors, first, labels, .. } = self.node(self.current);
        if successors == 1 && label == labels[0] {
            self.run += 1;
            self.current = first[0];
            return;
        }
        // Chosen without a jump, since the guest's branches are as hard to predict for the host.
        let rank = u8::from(label != labels[0]);
        if label == labels[usize::from(rank)] {
            streams.choices.put_byte(rank + 1);
            self.current = first[usize::from(rank)];
        } else if let Some(&(rank, id)) = self.ranks.get(&(self.current, label)) {
            streams.choices.put(u64::from(rank) + 1);
            self.current = id;
        } else {
            self.encode_new_edge(label, &step(self.current), streams);
        }
    }

    #[cold]
    fn encode_new_edge(&mut self, label: Label, step: &Step, streams: &mut Streams) {
        let node = &mut self.nodes[self.current.0 as usize];
        let successors = node.successors;
        if let Some(slot) = node.labels.get_mut(successors as usize) {
            *slot = label;
        }
        match successors {
            0 => {}
            1 => self.end_run(streams),
            _ => streams.choices.put(NEW_SUCCESSOR),
        }
        let id = if let Some(&id) = self.ids.get(step) {
            streams.steps.put_byte(KNOWN);
            streams.steps.put_difference(u64::from(id.0).wrapping_sub(self.current.0.into()));
            id
        } else {
            self.put_definition(step, streams);
            let id = self.add(*step);
            self.ids.insert(*step, id);
            id
        };
        if successors >= 2 {
            self.ranks.insert((self.current, label), (successors, id));
        }
        self.follow_new_edge(id);
    }

    /// Writes the length of the current run. The encoder calls it once more after the last record.
    pub fn end_run(&mut self, streams: &mut Streams) {
        streams.runs.put(std::mem::take(&mut self.run));
    }

    /// Reads the length of the next run. The decoder calls it once before the first record.
    pub fn begin_run(&mut self, streams: &mut Streams) -> Result<(), Malformed> {
        self.run = streams.runs.take()?;
        Ok(())
    }

    #[inline]
    pub fn decode(&mut self, streams: &mut Streams) -> Result<&Step, Malformed> {
        let &Node { successors, first, .. } = self.node(self.current);
        match successors {
            0 => self.decode_new_edge(streams)?,
            1 if self.run > 0 => {
                self.run -= 1;
                self.current = first[0];
            }
            1 => {
                self.begin_run(streams)?;
                self.decode_new_edge(streams)?;
            }
            _ => match streams.choices.take()? {
                NEW_SUCCESSOR => self.decode_new_edge(streams)?,
                1 => self.current = first[0],
                2 => self.current = first[1],
                choice => {
                    let rank = u32::try_from(choice - 1).map_err(|_| Malformed)?;
                    self.current = *self.later.get(&(self.current, rank)).ok_or(Malformed)?;
                }
            },
        }
        Ok(&self.steps[self.current.0 as usize])
    }

    fn decode_new_edge(&mut self, streams: &mut Streams) -> Result<(), Malformed> {
        // The encoder ends a chunk soon after the limit, so it never gets this far.
        if self.edges > 2 * MOST_EDGES {
            return Err(Malformed);
        }
        let id = match streams.steps.take_byte()? {
            KNOWN => {
                let id = streams.steps.take_difference()?.wrapping_add(self.current.0.into());
                u32::try_from(id).ok().filter(|&id| (id as usize) < self.nodes.len()).map(StepId).ok_or(Malformed)?
            }
            tag => {
                let step = self.take_definition(tag, streams)?;
                self.add(step)
            }
        };
        if let rank @ 2.. = self.node(self.current).successors {
            self.later.insert((self.current, rank), id);
        }
        self.follow_new_edge(id);
        Ok(())
    }

    /// A new instruction is described by its difference from the one before, which it usually just follows.
    fn neighbour(&self) -> Instruction {
        let mut id = self.current;
        loop {
            match self.steps[id.0 as usize] {
                Step::Instruction(code) => return code,
                Step::Access { after, .. } if self.current.0 - after.0 < 4 => id = after,
                _ => return self.last_defined,
            }
        }
    }

    fn put_definition(&self, step: &Step, streams: &mut Streams) {
        let out = &mut streams.steps;
        match step {
            Step::Instruction(code) => {
                let near = self.neighbour();
                out.put_byte(INSTRUCTION | code.len);
                out.put_difference(code.pc.wrapping_sub(near.pc.wrapping_add(near.len.into())));
                out.put_difference(code.paddr.wrapping_sub(code.pc).wrapping_sub(near.paddr.wrapping_sub(near.pc)));
                out.bytes.extend_from_slice(code.bytes());
            }
            &Step::Access { size, store, io, .. } => {
                out.bytes.extend([ACCESS | u8::from(io) << 1 | u8::from(store), size])
            }
            Step::Gap { .. } => out.put_byte(GAP),
        }
    }

    fn take_definition(&self, tag: u8, streams: &mut Streams) -> Result<Step, Malformed> {
        let input = &mut streams.steps;
        Ok(match tag {
            INSTRUCTION..32 => {
                let near = self.neighbour();
                let pc = input.take_difference()?.wrapping_add(near.pc.wrapping_add(near.len.into()));
                let paddr = input.take_difference()?.wrapping_add(near.paddr.wrapping_sub(near.pc)).wrapping_add(pc);
                let (len, mut encoding) = (tag - INSTRUCTION, [0; 15]);
                encoding[..len.into()].copy_from_slice(input.take_bytes(len.into())?);
                Step::Instruction(Instruction { pc, paddr, len, encoding })
            }
            ACCESS..8 => {
                Step::Access { after: self.current, size: input.take_byte()?, store: tag & 1 != 0, io: tag & 2 != 0 }
            }
            GAP => Step::Gap { after: self.current },
            _ => return Err(Malformed),
        })
    }

    fn add(&mut self, step: Step) -> StepId {
        let id = StepId(u32::try_from(self.nodes.len()).expect("the limit on edges bounds the steps"));
        if let Step::Instruction(code) = step {
            self.last_defined = code;
        }
        self.nodes.push(LEAF);
        self.steps.push(step);
        id
    }

    fn follow_new_edge(&mut self, to: StepId) {
        let node = &mut self.nodes[self.current.0 as usize];
        if let Some(slot) = node.first.get_mut(node.successors as usize) {
            *slot = to;
        }
        node.successors += 1;
        self.edges += 1;
        self.current = to;
    }
}
