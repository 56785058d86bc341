//! Predicts addresses and data values.
//!
//! Each access of each instruction has a lane for its address and one for every 8 bytes of its value. A lane
//! keeps to the rule that last worked, so a well-behaved access costs a zero byte before compression. The encoder
//! and the decoder share `guess` and `learn`, and so hold the same state after every number.

use super::streams::NumberStreams;
use crate::packed::{Malformed, zigzag};

/// A way to arrive at the next number of a lane. Its discriminant is the symbol in the stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Rule {
    /// What memory is known to hold at the address.
    #[default]
    Memory = 1,
    /// The lane's last number.
    Same,
    /// The last number plus the latest stride.
    Stride,
    /// A fixed distance from what another lane last had: a field of the same structure or stack frame.
    Anchor,
    /// A fixed distance from the number that came so many places earlier, in whichever lane.
    Recent,
    /// The last number plus the stride before the latest.
    OtherStride,
    /// The number with which the current stride began: a loop starts again.
    Restart,
    /// An element of an array, indexed by the number just before.
    Indexed,
    /// What followed the lane's last number the time before: a list is walked again.
    Sequence,
    /// Not predicted; the residual is the difference from the last number.
    FromLast,
    /// Not predicted; the residual names a recent number and the difference from it.
    FromRecent,
    /// Not predicted; the residual is the number.
    Literal,
}

use Rule::{
    Anchor, FromLast, FromRecent, Indexed, Literal, Memory, OtherStride, Recent, Restart, Same, Sequence, Stride,
};

/// In the order of their symbols, which is also the order in which they are tried.
const RULES: [Rule; 12] =
    [Memory, Same, Stride, Anchor, Recent, OtherStride, Restart, Indexed, Sequence, FromLast, FromRecent, Literal];
const PREDICTING_RULES: usize = 9;
/// The symbol for "the same rule as last time".
const AS_BEFORE: u8 = 0;
/// A bit of the symbol that is the caller's to use.
const FLAG: u8 = 0x10;

const HISTORY: usize = 16;
const SEQUENCE_BITS: u32 = 18;

#[derive(Clone, Copy, Default)]
struct Lane {
    last: u64,
    strides: [u64; 2],
    restart: u64,
    offset: u64,
    array: u64,
    anchor: u32,
    distance: u8,
    rule: Rule,
}

/// What both sides know about a number before it is coded.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub lane: u32,
    /// The bits that the number can have.
    pub mask: u64,
    /// The size of the access.
    pub size: u8,
    /// The prediction of `Rule::Memory`.
    pub memory: u64,
}

/// The state of all lanes.
pub(super) struct Predictor {
    lanes: Vec<Lane>,
    recent: [u64; HISTORY],
    recent_lanes: [u32; HISTORY],
    newest: usize,
    sequences: Vec<u64>,
}

impl Predictor {
    pub fn new() -> Self {
        Self {
            lanes: vec![Lane::default()],
            recent: [0; HISTORY],
            recent_lanes: [0; HISTORY],
            newest: 0,
            sequences: vec![0; 1 << SEQUENCE_BITS],
        }
    }

    /// Adds consecutive lanes and returns the first, which is never 0.
    #[cold]
    pub fn add_lanes(&mut self, count: usize) -> u32 {
        let first = self.lanes.len();
        self.lanes.resize(first + count, Lane::default());
        u32::try_from(first).expect("the limit on edges bounds the lanes")
    }

    #[inline]
    fn slot(&self, distance: u8) -> usize {
        self.newest.wrapping_sub(distance.into()) % HISTORY
    }

    #[inline]
    fn sequence_slot(lane: u32, last: u64) -> usize {
        let mixed = (last ^ (u64::from(lane) << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        usize::try_from(mixed >> (64 - SEQUENCE_BITS)).expect("fits in SEQUENCE_BITS")
    }

    #[inline]
    fn index_offset(&self, context: Context) -> u64 {
        self.recent[self.slot(0)].wrapping_mul(context.size.into())
    }

    #[inline(always)]
    fn guess(&self, rule: Rule, context: Context) -> u64 {
        let lane = &self.lanes[context.lane as usize];
        context.mask
            & match rule {
                Memory => context.memory,
                Same | FromLast | FromRecent | Literal => lane.last,
                Stride => lane.last.wrapping_add(lane.strides[0]),
                OtherStride => lane.last.wrapping_add(lane.strides[1]),
                Anchor => self.lanes[lane.anchor as usize].last.wrapping_add(lane.offset),
                Recent => self.recent[self.slot(lane.distance)].wrapping_add(lane.offset),
                Restart => lane.restart,
                Indexed => lane.array.wrapping_add(self.index_offset(context)),
                Sequence => self.sequences[Self::sequence_slot(context.lane, lane.last)],
            }
    }

    /// Adapts the lane after its usual rule failed and `rule` was used instead.
    fn learn(&mut self, rule: Rule, context: Context, number: u64) {
        let array = number.wrapping_sub(self.index_offset(context));
        let lane = &mut self.lanes[context.lane as usize];
        let stride = number.wrapping_sub(lane.last);
        match rule {
            FromLast | FromRecent | Literal => {
                self.sequences[Self::sequence_slot(context.lane, lane.last)] = number;
                lane.strides = [stride, lane.strides[0]];
                lane.restart = if lane.rule == Stride { number } else { lane.last };
                lane.array = array;
            }
            OtherStride => {
                lane.strides.swap(0, 1);
                lane.rule = Stride;
            }
            Restart if lane.rule == Stride => {}
            Restart => lane.restart = lane.last,
            _ => lane.rule = rule,
        }
    }

    /// Ties a lane to a recent number, and returns that number.
    fn tie(&mut self, context: Context, distance: u8, offset: u64) -> u64 {
        let slot = self.slot(distance);
        let lane = &mut self.lanes[context.lane as usize];
        (lane.anchor, lane.distance, lane.offset) = (self.recent_lanes[slot], distance, offset);
        self.recent[slot]
    }

    #[inline]
    fn remember(&mut self, context: Context, number: u64) {
        self.lanes[context.lane as usize].last = number;
        self.newest = (self.newest + 1) % HISTORY;
        self.recent[self.newest] = number;
        self.recent_lanes[self.newest] = context.lane;
    }

    /// Writes a number, and with it one bit of the caller's.
    #[inline(always)]
    pub fn encode(&mut self, context: Context, number: u64, flag: bool, out: &mut NumberStreams) {
        let usual = self.lanes[context.lane as usize].rule;
        let symbol = if self.guess(usual, context) == number { AS_BEFORE } else { self.search(context, number, out) };
        out.rules.put_byte(if flag { symbol | FLAG } else { symbol });
        self.remember(context, number);
    }

    #[inline(never)]
    fn search(&mut self, context: Context, number: u64, out: &mut NumberStreams) -> u8 {
        let predicting = RULES[..PREDICTING_RULES].iter().copied().find(|&rule| self.guess(rule, context) == number);
        let rule = predicting.unwrap_or_else(|| self.put_residual(context, number, out));
        self.learn(rule, context, number);
        rule as u8
    }

    fn put_residual(&mut self, context: Context, number: u64, out: &mut NumberStreams) -> Rule {
        let from_last = number.wrapping_sub(self.lanes[context.lane as usize].last);
        let (mut distance, mut nearest) = (0, u64::MAX);
        for candidate in (0..).take(HISTORY) {
            let gap = zigzag(number.wrapping_sub(self.recent[self.slot(candidate)]));
            if gap < nearest {
                (distance, nearest) = (candidate, gap);
            }
        }
        // Naming a recent number costs some bits, so it has to be clearly the nearer.
        if nearest < zigzag(from_last).min(number) / 16 && (nearest == 0 || context.mask > 0xff) {
            let offset = number.wrapping_sub(self.recent[self.slot(distance)]);
            self.tie(context, distance, offset);
            out.residuals.put_byte(distance);
            out.residuals.put_difference(offset);
            FromRecent
        } else if number <= zigzag(from_last) || context.mask == 0xff {
            out.residuals.put(number);
            Literal
        } else {
            out.residuals.put_difference(from_last);
            FromLast
        }
    }

    /// Reads a number and the caller's bit.
    #[inline]
    pub fn decode(&mut self, context: Context, input: &mut NumberStreams) -> Result<(u64, bool), Malformed> {
        let symbol = input.rules.take_byte()?;
        let lane = &self.lanes[context.lane as usize];
        let number = if symbol & !FLAG == AS_BEFORE {
            self.guess(lane.rule, context)
        } else {
            let rule = *RULES.get(usize::from((symbol & !FLAG) - 1)).ok_or(Malformed)?;
            let number = match rule {
                FromLast => lane.last.wrapping_add(input.residuals.take_difference()?),
                FromRecent => {
                    let (distance, offset) = (input.residuals.take_byte()?, input.residuals.take_difference()?);
                    self.tie(context, distance, offset).wrapping_add(offset)
                }
                Literal => input.residuals.take()?,
                _ => self.guess(rule, context),
            };
            self.learn(rule, context, number);
            number
        };
        self.remember(context, number);
        Ok((number, symbol & FLAG != 0))
    }
}
