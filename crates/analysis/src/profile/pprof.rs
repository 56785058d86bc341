//! Encodes samples in pprof's format.

use prost::Message;
use rustc_hash::FxHashMap;

use super::export::Sample;

/// The part of pprof's `profile.proto` that is written here. Each text is given as its position in `Profile::strings`.
mod proto {
    #[derive(prost::Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = 1)]
        pub sample_types: Vec<ValueType>,
        #[prost(message, repeated, tag = 2)]
        pub samples: Vec<Sample>,
        #[prost(message, repeated, tag = 3)]
        pub mappings: Vec<Mapping>,
        #[prost(message, repeated, tag = 4)]
        pub locations: Vec<Location>,
        #[prost(message, repeated, tag = 5)]
        pub functions: Vec<Function>,
        #[prost(string, repeated, tag = 6)]
        pub strings: Vec<String>,
    }

    #[derive(prost::Message)]
    pub struct ValueType {
        #[prost(uint64, tag = 1)]
        pub name: u64,
        #[prost(uint64, tag = 2)]
        pub unit: u64,
    }

    #[derive(prost::Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = 1)]
        pub location_ids: Vec<u64>,
        #[prost(uint64, repeated, tag = 2)]
        pub values: Vec<u64>,
        #[prost(message, repeated, tag = 3)]
        pub labels: Vec<Label>,
    }

    #[derive(prost::Message)]
    pub struct Label {
        #[prost(uint64, tag = 1)]
        pub key: u64,
        #[prost(uint64, tag = 2)]
        pub text: u64,
        #[prost(uint64, tag = 3)]
        pub number: u64,
    }

    #[derive(prost::Message)]
    pub struct Mapping {
        #[prost(uint64, tag = 1)]
        pub id: u64,
        #[prost(bool, tag = 7)]
        pub has_functions: bool,
    }

    #[derive(prost::Message)]
    pub struct Location {
        #[prost(uint64, tag = 1)]
        pub id: u64,
        #[prost(uint64, tag = 2)]
        pub mapping_id: u64,
        #[prost(message, repeated, tag = 4)]
        pub lines: Vec<Line>,
    }

    #[derive(prost::Message)]
    pub struct Line {
        #[prost(uint64, tag = 1)]
        pub function_id: u64,
    }

    #[derive(prost::Message)]
    pub struct Function {
        #[prost(uint64, tag = 1)]
        pub id: u64,
        #[prost(uint64, tag = 2)]
        pub name: u64,
        #[prost(uint64, tag = 4)]
        pub file: u64,
    }
}

/// The id of the one mapping, whose only purpose is to tell pprof that its functions are named already.
const GUEST_MAPPING: u64 = 1;

/// Adds each text and each frame to a profile when it is first used.
#[derive(Default)]
struct PprofBuilder<'a> {
    profile: proto::Profile,
    strings: FxHashMap<&'a str, u64>,
    frames: FxHashMap<(&'a str, &'a str), u64>,
}

impl<'a> PprofBuilder<'a> {
    fn string(&mut self, text: &'a str) -> u64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.profile.strings.push(text.to_owned());
            self.profile.strings.len() as u64 - 1
        })
    }

    /// The id of a location, which is also that of its function.
    fn frame(&mut self, name: &'a str, file: &'a str) -> u64 {
        let next = self.frames.len() as u64 + 1;
        let id = *self.frames.entry((name, file)).or_insert(next);
        if id == next {
            let function = proto::Function { id, name: self.string(name), file: self.string(file) };
            self.profile.functions.push(function);
            let lines = vec![proto::Line { function_id: id }];
            self.profile.locations.push(proto::Location { id, mapping_id: GUEST_MAPPING, lines });
        }
        id
    }

    fn text_label(&mut self, key: &'a str, text: &'a str) -> proto::Label {
        proto::Label { key: self.string(key), text: self.string(text), number: 0 }
    }
}

pub(super) fn encode(samples: &[Sample]) -> Vec<u8> {
    let mut builder = PprofBuilder::default();
    // The format requires the first text to be empty.
    builder.string("");
    let sample_type = proto::ValueType { name: builder.string("instructions"), unit: builder.string("count") };
    builder.profile.sample_types.push(sample_type);
    builder.profile.mappings.push(proto::Mapping { id: GUEST_MAPPING, has_functions: true });

    for sample in samples {
        // The locations go from the leaf up.
        let location_ids = sample.frames.iter().rev().map(|&(name, file)| builder.frame(name, file)).collect();
        let mut labels = Vec::from_iter(sample.program.map(|program| builder.text_label("program", program)));
        for (key, number) in [("process", sample.process), ("pid", sample.pid)] {
            labels.extend(number.map(|number| proto::Label { key: builder.string(key), text: 0, number }));
        }
        labels.push(builder.text_label("privilege", if sample.kernel { "kernel" } else { "user" }));
        builder.profile.samples.push(proto::Sample { location_ids, values: vec![sample.count], labels });
    }
    builder.profile.encode_to_vec()
}
