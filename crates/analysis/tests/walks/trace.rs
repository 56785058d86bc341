use std::fs;
use std::ops::Range;
use std::path::Path;

use proptest::prelude::*;
use simuboost_analysis::Error;
use simuboost_analysis::event::{Access, Instruction};
use simuboost_analysis::trace::{DataAccess, Record, Trace};

use crate::walk::{Event, Simulated, config, cuts, shared_walks, walks};

pub fn read(dir: &Path, range: Range<u64>) -> Result<Vec<Record>, Error> {
    let mut records = Vec::new();
    Trace::open(dir)?.read(range, |record| {
        records.push(*record);
        Ok::<_, Error>(())
    })?;
    Ok(records)
}

type KeepsAccess = fn(&Access) -> bool;

fn expected(events: &[Event], values: bool, code: fn(&Instruction) -> bool, data: Option<KeepsAccess>) -> Vec<Record> {
    let mut records = Vec::new();
    for (index, event) in (0..).zip(events).filter(|(_, event)| code(&event.instruction)) {
        let kept = event.accesses.iter().filter(|(access, _)| data.is_none_or(|keeps| keeps(access)));
        let kept = kept.map(|&(Access { vaddr, paddr, size, store, io, .. }, value)| {
            Some(DataAccess { vaddr, paddr, size, store, io, value: values.then_some(value) })
        });
        let accesses: Vec<_> = [None].into_iter().chain(kept).collect();
        if data.is_none() || accesses.len() > 1 {
            records.extend(accesses.into_iter().map(|access| Record {
                index,
                cpu: event.cpu,
                instruction: event.instruction,
                access,
            }));
        }
    }
    records
}

proptest! {
    #![proptest_config(config(12))]

    #[test]
    fn any_range_reads_back_as_it_ran(events in walks(), cuts in cuts(), start in 0..3000u64, length in 0..3000u64) {
        for (spec, values) in [("trace", true), ("trace:chunk=1000", true), ("trace:chunk=2k,values=off", false)] {
            let simulated = Simulated::new(spec, &events, &cuts);
            let (results, all) = (simulated.merge().unwrap(), expected(&events, values, |_| true, None));
            prop_assert!(all.len() > 3000, "the walk is too short for several chunks");
            prop_assert!(read(simulated.dir.path(), 0..u64::MAX).unwrap() == all);
            prop_assert_eq!((&results["records"], &results["values"]), (&all.len().into(), &values.into()));

            let part: Vec<_> = all.into_iter().filter(|record| (start..start + length).contains(&record.index)).collect();
            prop_assert!(read(simulated.dir.path(), start..start + length).unwrap() == part);
        }
    }

    #[test]
    fn records_keep_their_vcpu(events in shared_walks(), cuts in cuts()) {
        for (spec, code) in [("trace:chunk=1k", (|_| true) as fn(&Instruction) -> bool), ("trace:privilege=kernel", Instruction::is_kernel)] {
            let simulated = Simulated::new(spec, &events, &cuts);
            simulated.merge().unwrap();
            prop_assert!(read(simulated.dir.path(), 0..u64::MAX).unwrap() == expected(&events, true, code, None));
        }
    }

    #[test]
    fn filters_keep_what_they_name(events in walks(), cuts in cuts()) {
        type Case = (&'static str, fn(&Instruction) -> bool, Option<KeepsAccess>);
        let cases: [Case; 5] = [
            ("privilege=kernel", |code| code.is_kernel(), None),
            ("privilege=user,pc=0x400010..", |code| !code.is_kernel() && code.pc >= 0x40_0010, None),
            ("pc=..0x400020", |code| code.pc < 0x40_0020, None),
            ("vaddr=0x9002..0xa000", |_| true, Some(|it| it.vaddr < 0xa000 && it.vaddr + u64::from(it.size) > 0x9002)),
            ("paddr=0..0x100000,privilege=user", |code| !code.is_kernel(), Some(|it| it.paddr < 0x10_0000)),
        ];
        for (options, code, data) in cases {
            let simulated = Simulated::new(&format!("trace:chunk=1k,{options}"), &events, &cuts);
            let (results, kept) = (simulated.merge().unwrap(), expected(&events, true, code, data));
            prop_assert!(!kept.is_empty() && results["instructions"] != events.len(), "{options}");
            prop_assert!(read(simulated.dir.path(), 0..u64::MAX).unwrap() == kept, "{options}");
            prop_assert_eq!((&results["records"], &results["executed"]), (&kept.len().into(), &events.len().into()));
        }
    }

    #[test]
    fn a_seek_decodes_only_its_own_chunk_even_after_a_move(events in walks()) {
        let simulated = Simulated::new("trace:chunk=1000", &events, &[]);
        simulated.merge().unwrap();
        let elsewhere = tempfile::tempdir().unwrap();
        let moved = elsewhere.path().join("a b,é");
        fs::rename(simulated.dir.path(), &moved).unwrap();

        // This lands in the data of the first chunk's first stream: two lengths, the header, two lengths.
        let mut bytes = fs::read(moved.join("0/trace.chunks")).unwrap();
        let first_stream = 8 + usize::from(bytes[0]) + 8;
        bytes[first_stream] ^= 0xff;
        fs::write(moved.join("0/trace.chunks"), bytes).unwrap();

        let last = events.len() as u64 - 1;
        prop_assert_eq!(read(&moved, last..last + 1).unwrap()[0].instruction, events.last().unwrap().instruction);
        prop_assert!(read(&moved, 0..1).unwrap_err().to_string().contains("trace.chunks is damaged"));
    }
}

#[test]
fn an_index_cannot_name_files_outside_its_directory() {
    let dir = tempfile::tempdir().unwrap();
    let index = r#"{"format": 1, "pieces": [{"file": "../x", "instructions": {"start": 0, "end": 9}}]}"#;
    fs::write(dir.path().join("trace.index.json"), index).unwrap();
    assert!(read(dir.path(), 0..1).unwrap_err().to_string().contains("outside"));
}
