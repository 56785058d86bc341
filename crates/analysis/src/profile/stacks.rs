//! The merge's true stacks: it puts each chapter's calls on top of those that its threads were in before.

use rustc_hash::FxHashMap;
use simuboost_symbols::FunctionId;

use super::log::{Base, KERNEL, Node, Stack, ThreadState, USER};
use crate::attribution::{Code, Identity, ProcessId, Spot};
use crate::packed::{Malformed, Stream};

/// A stack is followed no deeper than this.
const MOST_FRAMES: usize = 1 << 20;

/// A chain of functions from the outermost to the innermost, as a position in [`Chains`].
pub(super) type ChainId = u32;
pub(super) const NO_CHAIN: ChainId = 0;

/// All chains, as a tree. No chain has a function twice: a recursive call leads back to the outer one, so the tree does
/// not grow with the depth or the variety of a recursion.
#[derive(Default)]
pub(super) struct Chains {
    /// For each chain but the empty one: the chain without its innermost function, and that function.
    links: Vec<(ChainId, FunctionId)>,
    extensions: FxHashMap<(ChainId, FunctionId), ChainId>,
}

impl Chains {
    /// Each function of a chain from the innermost on, with the chain that ends in it.
    pub fn walk(&self, mut chain: ChainId) -> impl Iterator<Item = (ChainId, FunctionId)> {
        std::iter::from_fn(move || {
            let (outer, function) = self.links[chain.checked_sub(1)? as usize];
            Some((std::mem::replace(&mut chain, outer), function))
        })
    }

    pub fn extend(&mut self, chain: ChainId, function: FunctionId) -> ChainId {
        if let Some(&known) = self.extensions.get(&(chain, function)) {
            return known;
        }
        let outer_call = self.walk(chain).find(|&(_, own)| own == function).map(|(outer, _)| outer);
        let extended = outer_call.unwrap_or_else(|| {
            self.links.push((chain, function));
            ChainId::try_from(self.links.len()).expect("2^32 chains exceed any memory")
        });
        self.extensions.insert((chain, function), extended);
        extended
    }
}

/// A thread between two chapters.
#[derive(Clone, Default)]
struct KnownThread {
    /// Each frame's stack pointer, and the chain up to the function that has made its call.
    stacks: [Vec<(u64, ChainId)>; 2],
    left_in: Option<FunctionId>,
}

/// What a node stands for.
#[derive(Clone, Copy, Default)]
pub(super) struct Context {
    pub process: ProcessId,
    /// For kernel code, the chain of the user code that has entered the kernel.
    pub entered_from: ChainId,
    pub callers: ChainId,
}

/// What the numbers in one interval's chapters refer to.
pub(super) struct Names<'a> {
    pub code: &'a Code,
    /// By position in the code.
    pub functions: &'a [FunctionId],
    /// By owner.
    pub identities: &'a [Identity],
}

impl Names<'_> {
    fn function(&self, spot: Spot) -> Result<FunctionId, Malformed> {
        Ok(self.functions[self.code.position(spot)?])
    }
}

#[derive(Default)]
pub(super) struct Stacks {
    pub chains: Chains,
    threads: FxHashMap<Identity, KnownThread>,
}

impl Stacks {
    /// Reads the nodes and the threads of the next chapter, and returns what each node stands for.
    pub fn take_chapter(&mut self, stream: &mut Stream, names: &Names) -> Result<Vec<Context>, Malformed> {
        let mut nodes = Vec::new();
        let mut contexts = Vec::new();
        for _ in 0..stream.take()? {
            let node = Node::take(stream, names.identities.len(), nodes.len())?;
            contexts.push(self.resolve(node, &nodes, &contexts, names)?);
            nodes.push(node);
        }
        // A child builds on what its parent had at the start of the chapter, so no thread changes before all are read.
        let mut threads = Vec::new();
        for _ in 0..stream.take()? {
            let identity = names.identities[stream.take_index(names.identities.len())?];
            let ThreadState { stacks, left_at } = ThreadState::take(stream, nodes.len())?;
            let frames = |stack: &Stack| {
                let Node::Base(base) = nodes[stack.base as usize] else { return Err(Malformed) };
                let own = stack.frames.iter().map(|&(pointer, node)| (pointer, contexts[node as usize].callers));
                Ok(self.frames_left(base, names).iter().copied().chain(own).take(MOST_FRAMES).collect())
            };
            let left_in = self.left_in(left_at, nodes[stacks[USER].base as usize], names)?;
            threads
                .push((identity, KnownThread { stacks: [frames(&stacks[USER])?, frames(&stacks[KERNEL])?], left_in }));
        }
        self.threads.extend(threads);
        Ok(contexts)
    }

    fn frames_left(&self, base: Base, names: &Names) -> &[(u64, ChainId)] {
        let Some(thread) = self.threads.get(&names.identities[base.owner as usize]) else { return &[] };
        let frames = &thread.stacks[base.side];
        &frames[..frames.partition_point(|&(pointer, _)| pointer > base.unwound_to)]
    }

    /// The function in which a thread has left user code. If that was before the chapter, its user stack is a bare base,
    /// which names the thread that knows: itself, or the parent that it has been forked from.
    fn left_in(&self, left_at: Option<Spot>, user: Node, names: &Names) -> Result<Option<FunctionId>, Malformed> {
        match (left_at, user) {
            (Some(spot), _) => names.function(spot).map(Some),
            (None, Node::Base(base)) => {
                Ok(self.threads.get(&names.identities[base.owner as usize]).and_then(|it| it.left_in))
            }
            (None, _) => Ok(None),
        }
    }

    fn resolve(
        &mut self,
        node: Node,
        nodes: &[Node],
        earlier: &[Context],
        names: &Names,
    ) -> Result<Context, Malformed> {
        let chain = |node: u32| earlier[node as usize].callers;
        let process = |owner: u32| names.identities[owner as usize].process;
        let only = |callers| Context { callers, ..Context::default() };
        Ok(match node {
            Node::Base(base) => only(self.frames_left(base, names).last().map_or(NO_CHAIN, |&(_, chain)| chain)),
            Node::Call { callers, spot } => only(self.chains.extend(chain(callers), names.function(spot)?)),
            Node::InUser { owner, callers } => Context { process: process(owner), ..only(chain(callers)) },
            Node::InKernel { owner, user, left_at, callers } => {
                let left_in = self.left_in(left_at, nodes[user as usize], names)?;
                let entered_from = left_in.map_or(NO_CHAIN, |function| self.chains.extend(chain(user), function));
                Context { process: process(owner), entered_from, callers: chain(callers) }
            }
        })
    }
}
