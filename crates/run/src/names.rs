//! Checkpoints as users refer to them.

use super::Run;
use crate::{Error, Result};
use simuboost_store::CheckpointId;

const MAX_NAME_CHARS: usize = 200;
const LAST: &str = "last";

/// Refuses a name that could not be told from a number, or shown on one line.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = name.trim() == name && !name.contains(char::is_control) && name.chars().count() <= MAX_NAME_CHARS;
    if plain && name != LAST && name.contains(|c: char| !c.is_ascii_digit()) && name.parse::<u32>().is_err() {
        return Ok(());
    }
    Err(format!(
        "{name:?} cannot name a checkpoint: a name is one line of up to {MAX_NAME_CHARS} characters, and neither a number nor `{LAST}`"
    ))
}

impl Run {
    /// The checkpoint with this number or name; `last` is the newest.
    pub fn resolve(&self, text: &str) -> Result<CheckpointId> {
        let named = |&id: &CheckpointId| self.cut(id).is_ok_and(|cut| cut.name.as_deref() == Some(text));
        match text.parse().map(CheckpointId) {
            Ok(id) => self.require(id).map(|()| id),
            Err(_) if text == LAST => self.last(),
            Err(_) => self.index.checkpoints()?.into_iter().find(named).ok_or_else(|| {
                Error::Usage(format!("no checkpoint is named {text:?}; `simuboost list` shows the names"))
            }),
        }
    }
}
