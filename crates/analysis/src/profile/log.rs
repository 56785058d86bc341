//! What an interval leaves for the merge, in chapters. A chapter knows nothing of the stacks at its start, so that the
//! observer can forget all after each.
//!
//! A chapter is a frame with its nodes, the stacks at its end, and how often each block ran at each node. An empty frame
//! ends the file.

use crate::attribution::{OwnerId, Spot};
use crate::packed::{Malformed, Stream};

pub(super) const EXTENSION: &str = "stacks";
/// The two stacks of a thread, as positions in arrays.
pub(super) const USER: usize = 0;
pub(super) const KERNEL: usize = 1;

/// A position in a chapter's list of nodes.
pub(super) type NodeId = u32;

/// What is left of one of the stacks that an owner had at the start of the chapter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Base {
    pub owner: OwnerId,
    /// [`USER`] or [`KERNEL`].
    pub side: usize,
    /// The frames up to this stack pointer are gone.
    pub unwound_to: u64,
}

/// The callers of some code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Base(Base),
    /// One more call, made at this spot.
    Call {
        callers: NodeId,
        spot: Spot,
    },
    /// Where instructions are counted: user code of this owner.
    InUser {
        owner: OwnerId,
        callers: NodeId,
    },
    /// The same for kernel code. `left_at` is the owner's last instruction in user code, if that is in the chapter.
    InKernel {
        owner: OwnerId,
        user: NodeId,
        left_at: Option<Spot>,
        callers: NodeId,
    },
}

/// One stack of a thread.
#[derive(Clone)]
pub(super) struct Stack {
    /// The node of what lies under the frames. It is a [`Node::Base`].
    pub base: NodeId,
    /// Each with the stack pointer before its call, and its node.
    pub frames: Vec<(u64, NodeId)>,
}

/// All that is known of a thread's place in its program.
#[derive(Clone)]
pub(super) struct ThreadState {
    pub stacks: [Stack; 2],
    /// Its last instruction in user code.
    pub left_at: Option<Spot>,
}

fn spot_to_word(spot: Option<Spot>) -> u64 {
    spot.map_or(0, |spot| spot.to_word() + 1)
}

fn take_spot(stream: &mut Stream) -> Result<Option<Spot>, Malformed> {
    Ok(stream.take()?.checked_sub(1).map(Spot::of_word))
}

fn take_id(stream: &mut Stream, limit: usize) -> Result<u32, Malformed> {
    stream.take_index(limit)?.try_into().map_err(|_| Malformed)
}

impl Node {
    pub fn put(self, stream: &mut Stream) {
        let words: &[u64] = match self {
            Node::Base(Base { owner, side, unwound_to }) => &[0, owner.into(), side as u64, unwound_to],
            Node::Call { callers, spot } => &[1, callers.into(), spot.to_word()],
            Node::InUser { owner, callers } => &[2, owner.into(), callers.into()],
            Node::InKernel { owner, user, left_at, callers } => {
                &[3, owner.into(), user.into(), spot_to_word(left_at), callers.into()]
            }
        };
        words.iter().for_each(|&word| stream.put(word));
    }

    /// Reads a node that follows so many others.
    pub fn take(stream: &mut Stream, owners: usize, earlier: usize) -> Result<Self, Malformed> {
        Ok(match stream.take()? {
            0 => Node::Base(Base {
                owner: take_id(stream, owners)?,
                side: stream.take_index(2)?,
                unwound_to: stream.take()?,
            }),
            1 => Node::Call { callers: take_id(stream, earlier)?, spot: Spot::of_word(stream.take()?) },
            2 => Node::InUser { owner: take_id(stream, owners)?, callers: take_id(stream, earlier)? },
            3 => Node::InKernel {
                owner: take_id(stream, owners)?,
                user: take_id(stream, earlier)?,
                left_at: take_spot(stream)?,
                callers: take_id(stream, earlier)?,
            },
            _ => return Err(Malformed),
        })
    }
}

impl Stack {
    /// The node of the callers of the running function.
    pub fn top(&self) -> NodeId {
        self.frames.last().map_or(self.base, |&(_, node)| node)
    }
}

impl ThreadState {
    pub fn put(&self, stream: &mut Stream) {
        stream.put(spot_to_word(self.left_at));
        for Stack { base, frames } in &self.stacks {
            stream.put((*base).into());
            stream.put(frames.len() as u64);
            frames.iter().flat_map(|&(pointer, node)| [pointer, node.into()]).for_each(|word| stream.put(word));
        }
    }

    pub fn take(stream: &mut Stream, nodes: usize) -> Result<Self, Malformed> {
        let left_at = take_spot(stream)?;
        let mut stack = || {
            let base = take_id(stream, nodes)?;
            let frames = (0..stream.take()?).map(|_| Ok((stream.take()?, take_id(stream, nodes)?)));
            Ok(Stack { base, frames: frames.collect::<Result<_, _>>()? })
        };
        Ok(Self { stacks: [stack()?, stack()?], left_at })
    }
}
