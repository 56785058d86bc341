//! Moves through a whole recording in both directions, with one player at a time.

use super::player::{Breakpoints, Player, Stop, StopCheck};
use super::{Moment, Whereabouts};
use crate::follower::Follower;
use crate::recording::Recording;
use simuboost_run::{Error, Result, Unusable};
use simuboost_store::CheckpointId;
use std::ops::Range;

/// Instructions that are stepped through to learn what came before a position.
const HISTORY: u64 = 32;
/// After this many hits, a search for the last one skips ahead.
const HITS_BEFORE_HALVING: u32 = 8;

/// Interrupts and faults move the guest without counting an instruction, so its registers are needed too.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Position {
    pub count: u64,
    registers: Option<Vec<u8>>,
}

impl From<u64> for Position {
    fn from(count: u64) -> Self {
        Self { count, registers: None }
    }
}

/// Why a move ended.
pub(super) enum StopReason {
    Stepped,
    Breakpoint,
    Watchpoint(String),
    Interrupted,
    /// At the instruction that gets this fatal signal.
    Signal(u64),
    /// At the count that the caller gave.
    Limit,
    Beginning,
    End,
}

pub(super) struct Timeline<'a> {
    recording: &'a Recording,
    /// Each checkpoint, with its instruction count.
    cuts: Vec<(CheckpointId, u64)>,
    pub player: Player,
    pub points: Breakpoints,
    /// If there is one, it decides which of their hits count.
    pub follower: Option<Follower>,
    /// Positions that follow each other by single steps.
    history: Vec<Position>,
}

/// The player that starts at `cuts[index]`.
fn open(recording: &Recording, cuts: &[(CheckpointId, u64)], index: usize) -> Result<Player> {
    let (checkpoint, start) = cuts[index];
    Player::open(recording, checkpoint, start..cuts.get(index + 1).map_or(start, |next| next.1))
}

/// The position in `cuts` of the last checkpoint that is not after `count`, and from which a replay can start. None
/// starts from the last checkpoint of a fast recording.
fn last_start_before(recording: &Recording, cuts: &[(CheckpointId, u64)], count: u64) -> usize {
    let starts = if recording.run.is_exact() { cuts } else { &cuts[..cuts.len() - 1] };
    starts.partition_point(|cut| cut.1 <= count).saturating_sub(1)
}

impl<'a> Timeline<'a> {
    pub(super) fn new(recording: &'a Recording, start: Moment) -> Result<Self> {
        let cuts = recording.cuts()?;
        if !cuts.is_sorted_by_key(|cut| cut.1) {
            return Err(Unusable::CountsGoBackwards { dir: recording.run.dir.clone() }.into());
        }
        let target = match start {
            Moment::Checkpoint(id) => match cuts.iter().find(|cut| cut.0 == id) {
                Some(cut) => cut.1,
                None => recording.run.cut(id)?.instructions.0,
            },
            Moment::Instruction(count) => count,
        };
        let index = last_start_before(recording, &cuts, target);
        let player = open(recording, &cuts, index)?;
        let mut timeline =
            Self { recording, cuts, player, points: Breakpoints::new(), follower: None, history: Vec::new() };
        timeline.go_to(target)?;
        Ok(timeline)
    }

    pub(super) fn whereabouts(&self) -> Whereabouts {
        Whereabouts { instructions: self.player.now, checkpoint: self.cuts[self.index_at(self.player.now)].0 }
    }

    /// Goes to an instruction count that the user named.
    pub(super) fn go_to(&mut self, count: u64) -> Result<()> {
        let first = self.cuts[0].1;
        let last = self.cuts[self.cuts.len() - 1].1;
        if !(first..=last).contains(&count) {
            return Err(Error::Usage(format!("instruction {count} is outside the run, which has {first} to {last}")));
        }
        if count == self.player.now { Ok(()) } else { self.seek(&count.into()) }
    }

    /// The last checkpoint that is not after `count`.
    fn index_at(&self, count: u64) -> usize {
        last_start_before(self.recording, &self.cuts, count)
    }

    fn load(&mut self, index: usize) -> Result<()> {
        self.player = open(self.recording, &self.cuts, index)?;
        Ok(())
    }

    /// Changes to the next interval if this one has ended. False at the end of the recording.
    fn can_go_on(&mut self) -> Result<bool> {
        let next = self.index_at(self.player.now);
        if self.player.ended() && self.cuts[next].0 != self.player.checkpoint {
            self.load(next)?;
        }
        Ok(!self.player.ended())
    }

    pub(super) fn position(&mut self) -> Result<Position> {
        Ok(Position { count: self.player.now, registers: Some(self.player.ask(b"g")?) })
    }

    /// The smallest move forwards, which may be the change to the next interval. False if there is none.
    pub(super) fn advance(&mut self) -> Result<bool> {
        let before = self.player.checkpoint;
        if self.player.ended() {
            return self.can_go_on().map(|_| self.player.checkpoint != before);
        }
        self.player.set_points(&Breakpoints::new())?;
        self.player.step().map(|_| true)
    }

    pub(super) fn seek(&mut self, target: &Position) -> Result<()> {
        // At a checkpoint's own count there may be positions before the checkpoint.
        let index = self.index_at(target.count.saturating_sub(target.registers.is_some().into()));
        if self.player.checkpoint != self.cuts[index].0 || self.player.now >= target.count {
            self.load(index)?;
        }
        self.player.set_points(&Breakpoints::new())?;
        if let Some(near) = self.player.quiet_before(target.count).filter(|&near| near > self.player.now) {
            self.player.run(Some(near), &mut || false)?;
        }
        while self.player.now < target.count && self.advance()? {}
        while self.player.now == target.count
            && target.registers.is_some()
            && self.position()? != *target
            && self.advance()?
        {}
        if self.player.now > target.count {
            // QEMU does not end a step after every kind of instruction.
            self.load(index)?;
            if self.player.now < target.count {
                self.player.run(Some(target.count), &mut || false)?;
            }
        }
        Ok(())
    }

    pub(super) fn step(&mut self) -> Result<StopReason> {
        if !self.can_go_on()? {
            return Ok(StopReason::End);
        }
        self.player.set_points(&self.points)?;
        Ok(match self.player.step()? {
            Stop::Watch(watch) => StopReason::Watchpoint(watch),
            _ => StopReason::Stepped,
        })
    }

    /// Whether the guest has stopped at a breakpoint or a watchpoint of the followed process, if one is followed.
    fn counts(&mut self, stop: &Stop) -> Result<bool> {
        self.follower.as_mut().map_or(Ok(true), |follower| follower.accepts(&mut self.player, stop))
    }

    /// Runs up to a breakpoint or a watchpoint, or to a little after the count `limit`.
    pub(super) fn run(&mut self, limit: Option<u64>, should_stop: StopCheck<'_>) -> Result<StopReason> {
        while self.can_go_on()? {
            if limit.is_some_and(|limit| self.player.now >= limit) {
                return Ok(StopReason::Limit);
            }
            self.player.set_points(&self.points)?;
            let limit = limit.and_then(|limit| self.player.quiet_from(limit));
            match self.player.run(limit, should_stop) {
                Ok(stop @ (Stop::Trap | Stop::Watch(_))) if !self.counts(&stop)? => {
                    if should_stop() {
                        return Ok(StopReason::Interrupted);
                    }
                    // After an access, a step could pass over a breakpoint that counts.
                    if stop == Stop::Trap || self.stops_before_access() {
                        self.advance()?;
                    }
                }
                Ok(Stop::Trap) => return Ok(StopReason::Breakpoint),
                Ok(Stop::Watch(watch)) => return Ok(StopReason::Watchpoint(watch)),
                Ok(Stop::Limit) if should_stop() => return Ok(StopReason::Interrupted),
                Ok(Stop::Limit) => {}
                Err(Error::Interrupted) => return self.recover(&self.player.now.into()),
                Err(error) => return Err(error),
            }
        }
        Ok(if limit.is_some_and(|limit| self.player.now >= limit) { StopReason::Limit } else { StopReason::End })
    }

    fn stops_before_access(&self) -> bool {
        self.recording.run.description.machine.arch.code().stops_before_access
    }

    /// The count at which the recording starts.
    pub(super) fn beginning(&self) -> u64 {
        self.cuts[0].1
    }

    /// Replaces a player that was left running.
    fn recover(&mut self, position: &Position) -> Result<StopReason> {
        self.load(self.index_at(position.count))?;
        if self.position()? != *position {
            self.seek(position)?;
        }
        Ok(StopReason::Interrupted)
    }

    pub(super) fn step_back(&mut self) -> Result<StopReason> {
        let here = self.position()?;
        if !self.history.iter().skip(1).any(|position| *position == here) {
            self.seek(&here.count.saturating_sub(HISTORY).max(self.cuts[0].1).into())?;
            self.history = vec![self.position()?];
            while self.history.last() != Some(&here) && self.player.now <= here.count && self.advance()? {
                let position = self.position()?;
                self.history.push(position);
            }
            self.history.dedup();
        }
        let index = self.history.iter().position(|position| *position == here);
        let index = index.unwrap_or_else(|| self.history.partition_point(|position| position.count < here.count));
        match index.checked_sub(1) {
            Some(previous) => self.seek(&self.history[previous].clone()).map(|()| StopReason::Stepped),
            None => self.load(0).map(|()| StopReason::Beginning),
        }
    }

    pub(super) fn run_back(&mut self, should_stop: StopCheck<'_>) -> Result<StopReason> {
        let here = self.position()?;
        let mut end = if self.points.is_empty() { 0 } else { here.count };
        while end > self.cuts[0].1 {
            let start = self.cuts[self.index_at(end - 1)].1;
            match self.last_hit(start..end, should_stop) {
                Ok(Some((position, reason))) => return self.seek(&position).map(|()| reason),
                Ok(None) if should_stop() => return self.recover(&here),
                Ok(None) => end = start,
                Err(Error::Interrupted) => return self.recover(&here),
                Err(error) => return Err(error),
            }
        }
        self.load(0).map(|()| StopReason::Beginning)
    }

    /// Where a backward run through `counts`, which lie in one interval, would stop first.
    fn last_hit(&mut self, counts: Range<u64>, should_stop: StopCheck<'_>) -> Result<Option<(Position, StopReason)>> {
        self.seek(&counts.start.into())?;
        // A little later, or the limit would race with a watchpoint on the last instruction.
        let limit = self.player.quiet_from(counts.end + 2);
        let stops_before_access = self.stops_before_access();
        let mut last = None;
        let mut hits = 0;
        let mut stepping = false;
        while self.player.now < counts.end && !self.player.ended() {
            let blocked = stepping && stops_before_access;
            self.player.set_points(&if blocked { Breakpoints::new() } else { self.points.clone() })?;
            let stop = if stepping { self.player.step()? } else { self.player.run(limit, should_stop)? };
            let now = self.player.now;
            let is_hit = matches!((&stop, stepping), (Stop::Watch(_), _) | (Stop::Trap, false));
            if is_hit && !self.counts(&stop)? {
                stepping = stop == Stop::Trap || stops_before_access;
                continue;
            }
            // Going backwards, gdb expects to find the guest on the other side of the access.
            (last, stepping) = match stop {
                Stop::Watch(watch) if !stops_before_access && now <= counts.end => {
                    (Some(((now - 1).into(), StopReason::Watchpoint(watch))), false)
                }
                _ if now >= counts.end => break,
                Stop::Watch(watch) => (Some(((now + 1).into(), StopReason::Watchpoint(watch))), true),
                Stop::Trap if !stepping => (Some((self.position()?, StopReason::Breakpoint)), true),
                _ => {
                    stepping = false;
                    continue;
                }
            };
            hits += 1;
            if hits >= HITS_BEFORE_HALVING && counts.end - now > HISTORY {
                let middle = now.midpoint(counts.end);
                return match self.last_hit(middle..counts.end, should_stop)? {
                    None => Ok(self.last_hit(now..middle, should_stop)?.or(last)),
                    later => Ok(later),
                };
            }
        }
        Ok(last)
    }
}
