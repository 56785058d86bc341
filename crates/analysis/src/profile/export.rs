//! Writes a profile for pprof, and as folded stacks for speedscope and flame-graph tools.
//!
//! There are no call stacks. In their place each function sits under its object, and that under its program.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;

use rustc_hash::FxHashMap;

use super::tally::Profile;
use crate::packed::Stream;
use crate::{Error, Place};

/// Writes both files and returns their names.
pub(super) fn write(profile: &Profile, place: &Place) -> Result<Vec<String>, Error> {
    let write = |(extension, bytes): (&str, Vec<u8>)| {
        let path = place.file(extension);
        fs::write(&path, bytes).map_err(Error::io(&path))?;
        Ok(format!("{}.{extension}", place.key))
    };
    [("pb", pprof(profile)), ("folded", folded(profile).into_bytes())].into_iter().map(write).collect()
}

fn folded(profile: &Profile) -> String {
    let mut totals = BTreeMap::<(Option<&str>, usize), u64>::new();
    for process in &profile.processes {
        let program = profile.program(process);
        for &(function, count) in &process.counts {
            let total = totals.entry((program, function)).or_default();
            *total = total.saturating_add(count);
        }
    }
    let mut text = String::new();
    for ((program, function), count) in totals {
        let function = profile.functions[function];
        let frames = program.into_iter().chain([function.object.as_str(), &function.name]);
        let _ = writeln!(text, "{} {count}", frames.map(|frame| frame.replace(';', ":")).collect::<Vec<_>>().join(";"));
    }
    text
}

/// A protocol buffer. The format needs only numbers and nested bytes, which is too little to generate code for.
#[derive(Default)]
struct Message(Stream);

impl Message {
    fn number(mut self, field: u64, number: u64) -> Self {
        self.0.put(field << 3);
        self.0.put(number);
        self
    }

    fn bytes(mut self, field: u64, bytes: &[u8]) -> Self {
        self.0.put(field << 3 | 2);
        self.0.put(bytes.len() as u64);
        self.0.bytes.extend_from_slice(bytes);
        self
    }

    fn message(self, field: u64, message: Message) -> Self {
        self.bytes(field, &message.0.bytes)
    }
}

/// Builds a `perftools.profiles.Profile`. Its repeated fields may interleave, so each is appended when first needed.
#[derive(Default)]
struct Pprof<'a> {
    profile: Message,
    strings: FxHashMap<&'a str, u64>,
    frames: FxHashMap<(&'a str, &'a str), u64>,
}

impl<'a> Pprof<'a> {
    const SAMPLE_TYPE: u64 = 1;
    const SAMPLE: u64 = 2;
    const MAPPING: u64 = 3;
    const LOCATION: u64 = 4;
    const FUNCTION: u64 = 5;
    const STRING: u64 = 6;
    /// The one mapping, whose only purpose is to say that its functions are named already.
    const GUEST: u64 = 1;

    fn append(&mut self, field: u64, bytes: &[u8]) {
        self.profile = std::mem::take(&mut self.profile).bytes(field, bytes);
    }

    fn string(&mut self, text: &'a str) -> u64 {
        let next = self.strings.len() as u64;
        let number = *self.strings.entry(text).or_insert(next);
        if number == next {
            self.append(Self::STRING, text.as_bytes());
        }
        number
    }

    /// The id of a location and of its function.
    fn frame(&mut self, name: &'a str, file: &'a str) -> u64 {
        let next = self.frames.len() as u64 + 1;
        let id = *self.frames.entry((name, file)).or_insert(next);
        if id == next {
            // A function is its id, name and file; a location is its id, mapping and line.
            let function = Message::default().number(1, id).number(2, self.string(name)).number(4, self.string(file));
            self.append(Self::FUNCTION, &function.0.bytes);
            let line = Message::default().number(1, id);
            self.append(
                Self::LOCATION,
                &Message::default().number(1, id).number(2, Self::GUEST).message(4, line).0.bytes,
            );
        }
        id
    }
}

fn pprof(profile: &Profile) -> Vec<u8> {
    let mut out = Pprof::default();
    out.string("");
    let unit = Message::default().number(1, out.string("instructions")).number(2, out.string("count"));
    out.append(Pprof::SAMPLE_TYPE, &unit.0.bytes);
    let has_functions = 7;
    out.append(Pprof::MAPPING, &Message::default().number(1, Pprof::GUEST).number(has_functions, 1).0.bytes);

    for (number, process) in (1..).zip(&profile.processes) {
        let program = profile.program(process);
        for &(function, count) in &process.counts {
            let function = profile.functions[function];
            // A sample is its locations from the leaf up, its value, and labels of a key and a string or a number.
            let mut sample = Message::default().number(1, out.frame(&function.name, &function.object));
            sample = sample.number(1, out.frame(&function.object, "object"));
            if let Some(program) = program {
                sample = sample.number(1, out.frame(program, "program"));
                sample = sample
                    .message(3, Message::default().number(1, out.string("program")).number(2, out.string(program)));
                sample = sample.message(3, Message::default().number(1, out.string("process")).number(3, number));
            }
            let privilege = out.string(if function.kernel { "kernel" } else { "user" });
            sample = sample.message(3, Message::default().number(1, out.string("privilege")).number(2, privilege));
            out.append(Pprof::SAMPLE, &sample.number(2, count).0.bytes);
        }
    }
    out.profile.0.bytes
}
