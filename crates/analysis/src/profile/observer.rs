//! Follows each thread's calls through one interval, and counts the blocks that run under them.
//!
//! A frame is known by the stack pointer before its call, and is gone once a call or a return happens at or above that.
//! So `longjmp`, exceptions and returns that were never called need no rules of their own.

use rustc_hash::FxHashMap;
use simuboost_linux::{Happening, KernelEvent};

use super::Request;
use super::log::{Base, EXTENSION, KERNEL, Node, NodeId, Stack, ThreadState, USER};
use crate::attribution::{OwnerId, Owners, Runs, Spot};
use crate::event::{Batch, Block, BlockId, PAGE_SIZE};
use crate::note::{Deed, Note};
use crate::packed::{FrameWriter, Stream};
use crate::{Arch, Error, Observer, Place, Setting};

/// A chapter ends when it has so many nodes and counts.
const CHAPTER_ENTRIES: usize = 1 << 19;

/// The nodes of one chapter.
#[derive(Default)]
struct Nodes {
    all: Vec<Node>,
    ids: FxHashMap<Node, NodeId>,
    /// The same for the most frequent kind, with a smaller key.
    calls: FxHashMap<(NodeId, Spot), NodeId>,
    /// By node, the [`Node::InUser`] that was last made on top of it, and its owner.
    in_user: Vec<Option<(OwnerId, NodeId)>>,
}

impl Nodes {
    fn next_id(&self) -> NodeId {
        NodeId::try_from(self.all.len()).expect("a chapter ends long before")
    }

    fn keep_if_new(&mut self, id: NodeId, node: Node) -> NodeId {
        if id == self.next_id() {
            self.all.push(node);
            self.in_user.push(None);
        }
        id
    }

    fn id(&mut self, node: Node) -> NodeId {
        let next = self.next_id();
        let id = *self.ids.entry(node).or_insert(next);
        self.keep_if_new(id, node)
    }

    fn call(&mut self, callers: NodeId, spot: Spot) -> NodeId {
        let next = self.next_id();
        let id = *self.calls.entry((callers, spot)).or_insert(next);
        self.keep_if_new(id, Node::Call { callers, spot })
    }

    /// The node at which a thread's instructions are counted now.
    fn position(&mut self, owner: OwnerId, state: &ThreadState, side: usize) -> NodeId {
        let [user, kernel] = state.stacks.each_ref().map(Stack::top);
        if side == KERNEL {
            return self.id(Node::InKernel { owner, user, left_at: state.left_at, callers: kernel });
        }
        let known = self.in_user[user as usize].filter(|&(own, _)| own == owner);
        let id = known.map_or_else(|| self.id(Node::InUser { owner, callers: user }), |(_, id)| id);
        self.in_user[user as usize] = Some((owner, id));
        id
    }

    /// The state of a thread that the chapter has not seen yet.
    fn first_state(&mut self, owner: OwnerId) -> ThreadState {
        let stack = |side| Stack { base: self.id(Node::Base(Base { owner, side, unwound_to: 0 })), frames: Vec::new() };
        ThreadState { stacks: [USER, KERNEL].map(stack), left_at: None }
    }

    /// Removes the frames up to a stack pointer.
    fn unwind(&mut self, stack: &mut Stack, pointer: u64) {
        while stack.frames.pop_if(|&mut (own, _)| own <= pointer).is_some() {}
        if stack.frames.is_empty()
            && let Node::Base(base) = self.all[stack.base as usize]
            && base.unwound_to < pointer
        {
            stack.base = self.id(Node::Base(Base { unwound_to: pointer, ..base }));
        }
    }
}

pub(super) struct Profiler {
    place: Place,
    arch: Arch,
    has_stacks: bool,
    file: FrameWriter,
    owners: Owners,
    /// By block: [`USER`] or [`KERNEL`].
    sides: Vec<u8>,
    runs: Runs,
    nodes: Nodes,
    threads: FxHashMap<OwnerId, ThreadState>,
}

impl Profiler {
    pub fn new(request: &Request, place: Place, setting: Setting) -> Result<Self, Error> {
        Ok(Self {
            file: FrameWriter::create(place.file(EXTENSION), 1)?,
            place,
            arch: setting.arch,
            has_stacks: request.stacks,
            owners: Owners::new(setting, request.by_process),
            sides: Vec::new(),
            runs: Runs::default(),
            nodes: Nodes::default(),
            threads: FxHashMap::default(),
        })
    }

    fn end_chapter(&mut self) -> Result<(), Error> {
        let mut stream = Stream::default();
        let nodes = std::mem::take(&mut self.nodes).all;
        stream.put(nodes.len() as u64);
        nodes.into_iter().for_each(|node| node.put(&mut stream));
        stream.put(self.threads.len() as u64);
        for (owner, state) in self.threads.drain() {
            stream.put(owner.into());
            state.put(&mut stream);
        }
        self.runs.drain_into(&mut stream);
        self.file.write(&mut stream)
    }

    /// A new process starts with the calls of the thread that has forked it.
    fn inherit(&mut self, parent: OwnerId, child: OwnerId) {
        let ThreadState { stacks: [user, _], left_at } =
            self.threads.entry(parent).or_insert_with(|| self.nodes.first_state(parent)).clone();
        let [_, kernel] = self.nodes.first_state(child).stacks;
        self.threads.insert(child, ThreadState { stacks: [user, kernel], left_at });
    }
}

impl Observer for Profiler {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        self.sides.push(block.is_kernel().into());
        self.runs.announce();
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.batch_with_notes(batch, &[])
    }

    fn batch_with_notes(&mut self, batch: &Batch, notes: &[Note]) -> Result<(), Error> {
        if batch.steps.is_empty() {
            return Ok(());
        }
        let owner = self.owners.of(batch);
        let nodes = &mut self.nodes;
        let state = self.threads.entry(owner).or_insert_with(|| nodes.first_state(owner));
        let mut notes = if self.has_stacks { notes } else { &[] };
        let mut position = None;
        let mut end = 0;
        for &step in batch.steps {
            let side = usize::from(self.sides[step.block.index()]);
            let node =
                position.filter(|&(own, _)| own == side).map_or_else(|| nodes.position(owner, state, side), |it| it.1);
            position = Some((side, node));
            self.runs.add(node, step);
            if side == USER && self.has_stacks {
                state.left_at = Some(Spot::last_of(step));
            }
            end += step.executed;
            // A call or a return is the last instruction of its step.
            while let Some((note, rest)) = notes.split_first().filter(|(note, _)| note.instruction < end) {
                notes = rest;
                let (Deed::Call(pointer) | Deed::Return(pointer)) = note.deed else { continue };
                let stack = &mut state.stacks[side];
                nodes.unwind(stack, pointer);
                if matches!(note.deed, Deed::Call(_)) {
                    stack.frames.push((pointer, nodes.call(stack.top(), Spot::last_of(step))));
                }
                position = None;
            }
        }
        if self.nodes.all.len() + self.runs.len() >= CHAPTER_ENTRIES { self.end_chapter() } else { Ok(()) }
    }

    fn kernel_event(&mut self, event: &KernelEvent) -> Result<(), Error> {
        let before = self.owners.running(event.cpu);
        match (before, self.owners.kernel_event(event), &event.what) {
            (Some(parent), Some(child), Happening::Created(thread)) => {
                if thread.tid == thread.process.key.pid {
                    self.inherit(parent, child);
                }
                Ok(())
            }
            // The same thread may come back as another owner, who has to start with the stacks that this one leaves.
            (Some(owner), Some(_), _) if self.owners.is_continuing(owner) => self.end_chapter(),
            _ => Ok(()),
        }
    }

    fn finish(mut self: Box<Self>, blocks: &[Block]) -> Result<(), Error> {
        self.end_chapter()?;
        self.file.write(&mut Stream::default())?;
        self.file.finish()?;
        self.runs.write_code(&self.place, self.arch, blocks, &self.owners.finish())
    }
}
