//! Copies finished simulations, and the joins of a fast run.
//!
//! Each side numbers its own simulations, so one is known by its report, not by its name.

use super::transfer::Transfer;
use crate::layout;
use crate::source::missing_joins;
use crate::storage::{Listing, ObjectStore};
use crate::threads::in_parallel;
use serde::Deserialize;
use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;

/// A simulation is whole once it has this file, so it is copied last.
const REPORT: &str = "simulation.json";
const REQUEST: &str = "request.json";

#[derive(Deserialize)]
struct Report {
    complete: bool,
}

/// The files of each simulation, by its directory.
fn simulations(store: &dyn ObjectStore, results: &str) -> io::Result<BTreeMap<String, Listing>> {
    let mut found = BTreeMap::<_, Listing>::new();
    for (name, bytes) in store.list(results)? {
        if let Some((dir, file)) = name.strip_prefix(results).and_then(|rest| rest.strip_prefix('/')?.split_once('/')) {
            found.entry(dir.to_owned()).or_default().insert(file.to_owned(), bytes);
        }
    }
    Ok(found)
}

/// Copies the joins and simulations of the machines whose directories are `homes`.
pub(super) fn copy(from: &dyn ObjectStore, homes: &[PathBuf], transfer: &Transfer) -> io::Result<()> {
    for home in homes {
        let joins = missing_joins(from, &*transfer.to, home)?;
        in_parallel(&joins, |(name, bytes)| transfer.send(from, name, *bytes, name))?;
        copy_simulations(from, &layout::at_home(home, layout::RESULTS), transfer)?;
    }
    Ok(())
}

fn copy_simulations(from: &dyn ObjectStore, results: &str, transfer: &Transfer) -> io::Result<()> {
    let to = &*transfer.to;
    let path = |dir: &str, file: &str| format!("{results}/{dir}/{file}");
    let mut theirs = simulations(to, results)?;
    let mut known = HashSet::new();
    for dir in theirs.keys() {
        known.extend(to.get(&path(dir, REPORT))?.map(|report| blake3::hash(&report)));
    }
    for (dir, mut files) in simulations(from, results)? {
        let Some(report) = from.get(&path(&dir, REPORT))? else { continue };
        let complete = serde_json::from_slice::<Report>(&report).is_ok_and(|report| report.complete);
        if !complete || !known.insert(blake3::hash(&report)) {
            continue;
        }
        // An interrupted copy has left the same request, and no report.
        let request = from.get(&path(&dir, REQUEST))?;
        let mut unfinished = None;
        for (other, _) in theirs.iter().filter(|(_, files)| !files.contains_key(REPORT)) {
            if to.get(&path(other, REQUEST))? == request {
                unfinished = Some(other.clone());
            }
        }
        let new_dir = unfinished.unwrap_or_else(|| free_name(&dir, &theirs));
        let present = theirs.entry(new_dir.clone()).or_default();
        files.retain(|file, bytes| file != REPORT && present.get(file) != Some(bytes));
        let (first, rest): (Vec<_>, Vec<_>) = files.into_iter().partition(|(file, _)| file == REQUEST);
        for files in [first, rest] {
            in_parallel(&files, |(file, bytes)| transfer.send(from, &path(&dir, file), *bytes, &path(&new_dir, file)))?;
        }
        transfer.put(&path(&new_dir, REPORT), &report)?;
        present.insert(REPORT.into(), report.len() as u64);
    }
    Ok(())
}

/// Gives `dir`, or if its number is taken, the same name with the next free number.
fn free_name(dir: &str, taken: &BTreeMap<String, Listing>) -> String {
    let number = |dir: &str| dir.split('-').next()?.parse::<u32>().ok();
    let numbers: Vec<_> = taken.keys().map(|dir| number(dir)).collect();
    if !numbers.contains(&number(dir)) {
        return dir.to_owned();
    }
    let next = u64::from(numbers.into_iter().max().flatten().unwrap_or(0)) + 1;
    format!("{next:03}-{}", dir.split_once('-').map_or(dir, |(_, name)| name))
}
