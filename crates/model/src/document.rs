//! A run with its simulations: what reports and plans are made from. `docs/report.md` lists the fields.

use crate::{CheckpointInfo, InstructionCount, Listing, Simulation, unbroken_start};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A run as a report or a plan sees it. Other programs may write one too, so the facts of its heading are optional,
/// and are plain words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunDocument {
    /// The name of its directory.
    #[serde(default)]
    pub name: String,
    /// The command, or the image that was booted.
    pub description: Option<String>,
    /// The version of QEMU that recorded it.
    pub qemu: Option<String>,
    /// Guest RAM.
    pub memory_bytes: Option<u64>,
    /// How written pages were found.
    pub tracker: Option<String>,
    /// Why the recording ended.
    pub ending: Option<String>,
    /// In order.
    pub checkpoints: Vec<CheckpointInfo>,
    /// Newest first.
    #[serde(default)]
    pub simulations: Vec<Simulation>,
    /// For a group.
    #[serde(default)]
    pub machines: Vec<MachinePage>,
}

/// One machine's row in the report of a group.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MachinePage {
    /// Its name.
    pub name: String,
    /// The command, or the image that was booted.
    pub description: String,
    /// Up to the last checkpoint.
    pub instructions: InstructionCount,
    /// Why it ended.
    pub ending: String,
    /// The file name of its own page, which lies beside the group's.
    pub page: String,
}

impl RunDocument {
    /// The document of a run that has been listed.
    pub fn new(name: String, listing: Listing, simulations: Vec<Simulation>) -> Self {
        let machines = listing.machines.into_iter().map(|machine| MachinePage {
            name: machine.name,
            description: machine.description,
            instructions: machine.instructions,
            ending: word(machine.ending),
            page: String::new(),
        });
        Self {
            name,
            description: Some(listing.description),
            qemu: Some(listing.qemu),
            memory_bytes: Some(listing.memory_bytes),
            tracker: Some(word(listing.tracker)),
            ending: Some(word(listing.ending)),
            checkpoints: listing.checkpoints,
            simulations,
            machines: machines.collect(),
        }
    }

    /// The checkpoints between which the run's intervals lie. See [`unbroken_start`].
    pub fn unbroken_checkpoints(&self) -> &[CheckpointInfo] {
        let ids: Vec<_> = self.checkpoints.iter().map(|checkpoint| checkpoint.index).collect();
        &self.checkpoints[unbroken_start(&ids, |position| self.checkpoints[position].cut.name.is_some())..]
    }

    /// Reads a document. One that comes from another program may have its counts as floating-point numbers.
    pub fn from_json(json: &Value) -> serde_json::Result<Self> {
        Self::deserialize(json).or_else(|_| {
            let mut json = json.clone();
            floats_to_counts(&mut json);
            Self::deserialize(json)
        })
    }
}

/// What JSON calls a variant of an enum.
fn word(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}

/// Replaces each floating-point number that is whole by the nearest count.
fn floats_to_counts(json: &mut Value) {
    const ROUNDING_ERROR: f64 = 1e-12;
    match json {
        Value::Array(items) => items.iter_mut().for_each(floats_to_counts),
        Value::Object(fields) => fields.values_mut().for_each(floats_to_counts),
        Value::Number(number) if number.is_f64() => {
            let float = number.as_f64().unwrap_or_default();
            #[expect(clippy::cast_possible_truncation, reason = "the cast saturates, as wanted")]
            if (float - float.round()).abs() < ROUNDING_ERROR {
                *json = json!(float.round() as u64);
            }
        }
        _ => {}
    }
}
