//! Which process ran which instructions of a trace.

use std::fs;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::attribution::{KnownProcess, OwnerId, OwnerLog, Owners, Processes, check_choice};
use crate::event::Batch;
use crate::{Error, Place, Setting};

pub(super) const EXTENSION: &str = "turns";

/// What an interval leaves: each turn's first instruction and its owner, and who the owners are.
type Log = (Vec<(u64, OwnerId)>, OwnerLog);

pub(super) struct TurnLogger {
    pub owners: Owners,
    turns: Vec<(u64, OwnerId)>,
}

impl TurnLogger {
    pub fn new(setting: Setting) -> Self {
        Self { owners: Owners::new(setting, true), turns: Vec::new() }
    }

    pub fn note(&mut self, batch: &Batch) {
        let owner =
            self.owners.running(batch.cpu).filter(|&owner| self.turns.last().is_none_or(|&(_, last)| last != owner));
        self.turns.extend(owner.map(|owner| (batch.first, owner)));
    }

    pub fn write(self, place: &Place) -> Result<(), Error> {
        let log: Log = (self.turns, self.owners.finish());
        crate::figures::write(&place.file(EXTENSION), &log)
    }
}

/// Those of a whole trace.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Turns {
    processes: Vec<KnownProcess>,
    /// Each turn's first instruction, and the position of its process.
    starts: Vec<(u64, usize)>,
}

impl Turns {
    /// The turns of the chosen processes in a trace that ends at instruction `end`.
    pub fn of(&self, choice: &str, end: u64) -> Result<Vec<Range<u64>>, Error> {
        check_choice(&self.processes, choice, super::KIND.name)?;
        let ends = self.starts.iter().skip(1).map(|&(start, _)| start).chain([end]);
        let is_chosen = |process: usize| self.processes.get(process).is_some_and(|process| process.is_chosen(choice));
        Ok(self
            .starts
            .iter()
            .zip(ends)
            .filter(|((_, process), _)| is_chosen(*process))
            .map(|(&(start, _), end)| start..end)
            .collect())
    }
}

#[derive(Default)]
pub(super) struct TurnJoiner {
    processes: Processes,
    starts: Vec<(u64, usize)>,
}

impl TurnJoiner {
    /// Takes the next interval, whose first instruction has this number.
    pub fn absorb(&mut self, interval: &Place, first: u64) -> Result<(), Error> {
        let path = interval.file(EXTENSION);
        let bytes = fs::read(&path).map_err(Error::io(&path))?;
        let (turns, owners): Log = serde_json::from_slice(&bytes).map_err(|error| Error::damaged(&path, error))?;
        let identities = self.processes.absorb(owners);
        for (start, owner) in turns {
            let identity =
                identities.get(owner as usize).ok_or_else(|| Error::damaged(&path, "a turn has no owner"))?;
            if self.starts.last().is_none_or(|&(_, last)| last != identity.process) {
                self.starts.push((first.saturating_add(start), identity.process));
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Turns {
        Turns { processes: self.processes.all, starts: self.starts }
    }
}
