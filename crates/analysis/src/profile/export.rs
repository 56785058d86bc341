//! Writes a profile for pprof, and as folded stacks for speedscope and flame-graph tools.

use std::collections::BTreeMap;
use std::fs;

use simuboost_symbols::Function;

use super::pprof;
use super::tally::{Group, Profile};
use crate::attribution::KnownProcess;
use crate::{Error, Place};

/// A stack with less than this part of the instructions keeps only its innermost function, which bounds the files.
const SMALLEST_PART: u64 = 1_000_000;
const OTHER_CALLERS: &str = "[other callers]";

/// A frame's name, and the name of its file.
pub(super) type Frame<'a> = (&'a str, &'a str);

/// The instructions under one stack of one group.
pub(super) struct Sample<'a> {
    /// From the outermost on. The first is the program, if that is known.
    pub frames: Vec<Frame<'a>>,
    pub kernel: bool,
    pub program: Option<&'a str>,
    /// The number of the process in the results, if the group has only one.
    pub process: Option<u64>,
    pub pid: Option<u64>,
    pub count: u64,
}

/// Writes both files and returns their names.
pub(super) fn write(profile: &Profile, place: &Place) -> Result<Vec<String>, Error> {
    let total =
        profile.groups.iter().flat_map(|group| group.counts.values()).fold(0_u64, |sum, &it| sum.saturating_add(it));
    let samples: Vec<_> =
        profile.groups.iter().flat_map(|group| samples_of(profile, group, total / SMALLEST_PART)).collect();
    let write = |(extension, bytes): (&str, Vec<u8>)| {
        let path = place.file(extension);
        fs::write(&path, bytes).map_err(Error::io(&path))?;
        Ok(format!("{}.{extension}", place.key))
    };
    [("pb", pprof::encode(&samples)), ("folded", folded(&samples).into_bytes())].into_iter().map(write).collect()
}

/// They are in the order of their names, which the cuts have no part in.
fn samples_of<'a>(profile: &Profile<'a>, group: &Group, smallest: u64) -> impl Iterator<Item = Sample<'a>> + use<'a> {
    let program = profile.program(group);
    let frame = |function: &'a Function| (function.name.as_str(), function.object.as_str());
    let mut counts = BTreeMap::<(Vec<Frame>, bool), u64>::new();
    for (&stack, &count) in &group.counts {
        let mut functions = profile.stack(stack).map(|position| &profile.functions[position]).peekable();
        let Some(innermost) = functions.next() else { continue };
        let mut frames = vec![frame(innermost)];
        if !profile.has_stacks {
            frames.push((&innermost.object, "object"));
        } else if count < smallest && functions.peek().is_some() {
            frames.push((OTHER_CALLERS, ""));
        } else {
            frames.extend(functions.map(frame));
        }
        frames.extend(program.map(|program| (program, "program")));
        frames.reverse();
        let sum = counts.entry((frames, innermost.kernel)).or_default();
        *sum = sum.saturating_add(count);
    }
    let only = Some(group.processes[0]).filter(|_| group.processes.len() == 1 && program.is_some());
    let pid = only.and_then(|id| match &profile.processes[id] {
        KnownProcess::Linux(process) => Some(process.key.pid),
        _ => None,
    });
    let process = only.map(|id| id as u64 + 1);
    counts.into_iter().map(move |((frames, kernel), count)| Sample { frames, kernel, program, process, pid, count })
}

fn folded(samples: &[Sample]) -> String {
    let mut totals = BTreeMap::<String, u64>::new();
    for sample in samples {
        let plain = |name: &str| name.replace(';', ":").replace(char::is_control, " ");
        let names: Vec<_> = sample.frames.iter().map(|(name, _)| plain(name)).collect();
        let total = totals.entry(names.join(";")).or_default();
        *total = total.saturating_add(sample.count);
    }
    totals.into_iter().map(|(stack, count)| format!("{stack} {count}\n")).collect()
}
