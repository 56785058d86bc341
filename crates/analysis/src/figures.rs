//! Small sets of figures: their JSON files, and their look in a terminal.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Writes figures as a JSON file.
pub fn write(path: &Path, figures: &impl Serialize) -> Result<(), Error> {
    let bytes = serde_json::to_vec(figures).map_err(|error| Error::io(path)(error.into()))?;
    fs::write(path, bytes).map_err(Error::io(path))
}

/// Reads a JSON file of at most 1 MiB.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let file = File::open(path).map_err(Error::io(path))?;
    serde_json::from_reader(BufReader::new(file.take(MAX_FILE_BYTES))).map_err(|error| Error::damaged(path, error))
}

/// A number with commas between its thousands.
pub fn grouped(number: u64) -> String {
    let mut text = number.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// `part` as a percentage of `whole`, or zero if there is no whole.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

/// A cache's size, such as `32K` or `8M`.
pub fn capacity(bytes: u64) -> String {
    let unit = [(30, "G"), (20, "M"), (10, "K")].into_iter().find(|(shift, _)| bytes.is_multiple_of(1 << shift));
    unit.map_or_else(|| bytes.to_string(), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}

/// A name for a table in a terminal. It comes from the guest, and must not steer the terminal.
pub fn printable(name: &str) -> String {
    const MOST_CHARACTERS: usize = 60;
    name.chars().filter(|c| !c.is_control()).take(MOST_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_grouped() {
        assert_eq!(
            [0, 999, 1000, 123_456, 1_234_567].map(super::grouped),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
    }
}
