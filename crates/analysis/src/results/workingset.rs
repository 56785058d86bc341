//! The results of `workingset`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::figures::grouped;

/// A figure for each way in which a page can be used. An interval's results are its distinct pages in this form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByUse<T> {
    /// By a load.
    pub read: T,
    /// By a store.
    pub written: T,
    /// As code.
    pub executed: T,
    /// In any of those ways.
    pub touched: T,
}

impl<T> ByUse<T> {
    /// Each figure with its name.
    pub fn named(&self) -> [(&'static str, &T); 4] {
        [("read", &self.read), ("written", &self.written), ("executed", &self.executed), ("touched", &self.touched)]
    }
}

/// The results of `workingset` for a whole simulation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkingSetResult {
    /// Bytes in a page.
    pub page_size: u64,
    /// Instructions in a window.
    pub window: u64,
    /// How many windows there are.
    pub windows: u64,
    /// Distinct pages in the whole simulation.
    pub total: ByUse<u64>,
    /// The most in one window.
    pub peak: ByUse<u64>,
    /// The mean over all windows.
    pub mean: ByUse<u64>,
    /// The windows that each value of `series` stands for.
    pub stride: u64,
    /// The peak of each `stride` windows.
    pub series: ByUse<Vec<u64>>,
    /// The CSV file that has every window.
    pub file: String,
}

impl fmt::Display for WorkingSetResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let window = grouped(self.window);
        writeln!(f, "{:<13}{:>12}{:>12}{:>12}  per {window} instructions", "4 KiB pages", "in all", "peak", "mean")?;
        for (row, (name, _)) in self.total.named().into_iter().enumerate() {
            let [total, peak, mean] = [self.total, self.peak, self.mean].map(|pages| grouped(*pages.named()[row].1));
            writeln!(f, "{name:<13}{total:>12}{peak:>12}{mean:>12}")?;
        }
        Ok(())
    }
}
