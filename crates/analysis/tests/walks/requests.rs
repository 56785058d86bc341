//! Requests that are refused, and interval files that are damaged.

use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use simuboost_analysis::{Analyses, Error};

use crate::walk::{Simulated, config, walks};

#[test]
fn bad_requests_are_refused_by_name() {
    for (spec, named) in [
        ("trace:privilege=root", "`root`"),
        ("trace:pc=9..9", "`pc`"),
        ("trace:pc=0..16,privilege=kernel", "`pc`"),
        ("trace:vaddr=0x10", "`vaddr`"),
        ("trace:chunk=1", "`chunk`"),
        ("trace:level=9", "`level`"),
        ("bbv:window=0", "`window`"),
        ("bbv:clusters=0", "`clusters`"),
        ("bbv:threshold=NaN", "`threshold`"),
        ("profile:top=many", "`top`"),
    ] {
        let message = Analyses::parse(&[spec.to_owned()]).unwrap_err().to_string();
        assert!(message.contains(named), "{spec}: {message}");
    }
}

/// Changes bytes inside the frames of a file and compresses them again, so that no checksum catches it.
fn forge(mut file: &[u8], changes: &[(usize, usize, u8)]) -> Vec<u8> {
    let mut frames = Vec::new();
    while let Some((lengths, rest)) = file.split_first_chunk::<8>() {
        let (data, rest) = rest.split_at(u32::from_le_bytes(*lengths.first_chunk().unwrap()) as usize);
        frames.push(zstd::decode_all(data).unwrap());
        file = rest;
    }
    for &(frame, at, byte) in changes {
        let count = frames.len();
        let frame = &mut frames[frame % count];
        let at = at % frame.len().max(1);
        frame.get_mut(at).into_iter().for_each(|old| *old = byte);
    }
    let pack = |frame: &Vec<u8>| {
        let data = zstd::encode_all(&frame[..], 1).unwrap();
        [[data.len(), frame.len()].map(|length| u32::try_from(length).unwrap().to_le_bytes()).concat(), data].concat()
    };
    frames.iter().flat_map(pack).collect()
}

proptest! {
    #![proptest_config(config(25))]

    #[test]
    fn damaged_files_give_errors_and_no_panics(events in walks(), changes in vec(any::<(usize, usize, u8)>(), 1..5)) {
        let bbv = "bbv:window=2k,clusters=2";
        for (spec, file) in [("trace", "trace.chunks"), (bbv, "bbv.slices"), (bbv, "bbv.leaders"), ("profile", "profile.stacks")] {
            let simulated = Simulated::new(spec, &events, &[]);
            let sound = simulated.file(&format!("0/{file}"));
            let with = |bytes: &[u8]| {
                fs::write(simulated.dir.path().join("0").join(file), bytes).unwrap();
                simulated.merge()?;
                if spec == "trace" { crate::trace::read(simulated.dir.path(), 0..u64::MAX).map(drop) } else { Ok(()) }
            };
            let truncated = with(&sound[..changes[0].0 % (sound.len() / 2)]);
            prop_assert!(matches!(truncated, Err(Error::Damaged { .. })), "{file}: {truncated:?}");
            let forged = with(&forge(&sound, &changes));
            prop_assert!(matches!(forged, Ok(()) | Err(Error::Damaged { .. })), "{file}: {forged:?}");
        }
    }
}
