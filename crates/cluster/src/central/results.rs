//! Copies finished simulations. Each side numbers its own, so a simulation is known by its report, not by its name.

use super::copy::{Transfer, in_parallel};
use super::shelf::Listing;
use super::{Shelf, layout};
use serde::Deserialize;
use std::collections::{BTreeMap, HashSet};
use std::io;

/// Written last.
const REPORT: &str = "simulation.json";
const REQUEST: &str = "request.json";

#[derive(Deserialize)]
struct Report {
    complete: bool,
}

/// The files of each simulation, by its directory.
fn simulations(shelf: &dyn Shelf) -> io::Result<BTreeMap<String, Listing>> {
    let mut found = BTreeMap::<_, Listing>::new();
    for (name, bytes) in shelf.list(layout::RESULTS)? {
        if let [_, dir, file] = name.splitn(3, '/').collect::<Vec<_>>()[..] {
            found.entry(dir.to_owned()).or_default().insert(file.to_owned(), bytes);
        }
    }
    Ok(found)
}

fn path(dir: &str, file: &str) -> String {
    format!("{}/{dir}/{file}", layout::RESULTS)
}

pub(super) fn copy(from: &dyn Shelf, transfer: &Transfer) -> io::Result<()> {
    let to = &*transfer.to;
    let mut theirs = simulations(to)?;
    let mut known = HashSet::new();
    for dir in theirs.keys() {
        known.extend(to.get(&path(dir, REPORT))?.map(|report| blake3::hash(&report)));
    }
    for (dir, mut files) in simulations(from)? {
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
        let held = theirs.entry(new_dir.clone()).or_default();
        files.retain(|file, bytes| file != REPORT && held.get(file) != Some(bytes));
        let (first, rest): (Vec<_>, Vec<_>) = files.into_iter().partition(|(file, _)| file == REQUEST);
        for files in [first, rest] {
            in_parallel(&files, |(file, bytes)| transfer.send(from, &path(&dir, file), *bytes, &path(&new_dir, file)))?;
        }
        transfer.put(&path(&new_dir, REPORT), &report)?;
        held.insert(REPORT.into(), report.len() as u64);
    }
    Ok(())
}

/// `dir`, or if its number is taken, the same with the next.
fn free_name(dir: &str, taken: &BTreeMap<String, Listing>) -> String {
    let number = |dir: &str| dir.split('-').next()?.parse::<u32>().ok();
    let numbers: Vec<_> = taken.keys().map(|dir| number(dir)).collect();
    if !numbers.contains(&number(dir)) {
        return dir.to_owned();
    }
    let next = u64::from(numbers.into_iter().max().flatten().unwrap_or(0)) + 1;
    format!("{next:03}-{}", dir.split_once('-').map_or(dir, |(_, name)| name))
}
