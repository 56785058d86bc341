//! The results of `count`.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::figures::{grouped, percent};

/// What some code did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// Instructions that started.
    pub instructions: u64,
    /// Those that hardware would count: a `rep` once, and a start that faults not at all.
    pub retired: u64,
    /// Reads of memory.
    pub loads: u64,
    /// Writes to memory.
    pub stores: u64,
}

/// The results of `count`, for an interval or a whole simulation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CountResult {
    /// The sum of `user` and `kernel`.
    #[serde(flatten)]
    pub all: Counts,
    /// In user code.
    pub user: Counts,
    /// In kernel code.
    pub kernel: Counts,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, Self { instructions, retired, loads, stores }: Self) {
        self.instructions = self.instructions.saturating_add(instructions);
        self.retired = self.retired.saturating_add(retired);
        self.loads = self.loads.saturating_add(loads);
        self.stores = self.stores.saturating_add(stores);
    }
}

impl AddAssign for CountResult {
    fn add_assign(&mut self, Self { all, user, kernel }: Self) {
        self.all += all;
        self.user += user;
        self.kernel += kernel;
    }
}

impl fmt::Display for CountResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = [
            ("instructions", self.all.instructions, self.kernel.instructions),
            ("retired", self.all.retired, self.kernel.retired),
            ("loads", self.all.loads, self.kernel.loads),
            ("stores", self.all.stores, self.kernel.stores),
        ];
        for (name, all, kernel) in rows {
            writeln!(f, "{name:<13}{:>18}  {:5.1}% kernel", grouped(all), percent(kernel, all))?;
        }
        Ok(())
    }
}
