//! Requests that are refused, and interval files that are damaged.

use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use simuboost_analysis::{Error, Merger};

use crate::program::{config, parse, programs, simulate};

#[test]
fn bad_requests_are_refused_by_name() {
    for (spec, named) in [
        ("cachee", "`cachee`"),
        ("count:fast=on", "`fast`"),
        ("cache:l4=1M", "`l4`"),
        ("cache:l2", "`l2`"),
        ("cache:l2=1M,l2=2M", "`l2`"),
        ("cache:l1d=1000", "`l1d`"),
        ("cache:l1d=0", "`l1d`"),
        ("cache:l1d=big", "`big`"),
        ("cache:llc=1T", "`llc`"),
        ("cache:l2.ways=0", "`l2.ways`"),
        ("cache:l2.ways=3", "3 ways"),
        ("cache:l1d=48K,l1d.ways=12,policy=plru", "`l1d.ways`"),
        ("cache:line=48", "`line`"),
        ("cache:dtlb=6", "`dtlb`"),
        ("cache:policy=oracle", "`oracle`"),
        ("workingset:window=5", "`window`"),
    ] {
        let message = parse(&[spec]).unwrap_err().to_string();
        assert!(message.contains(named), "{spec}: {message}");
    }
}

#[test]
fn canonical_requests_are_sorted_and_distinct() {
    let analyses = parse(&["count", "cache:llc=4M, l2=512K", "count:", "cache:l2=512K,llc=4M", "cache"]).unwrap();
    assert_eq!(analyses.canonical(), ["count", "cache:l2=512K,llc=4M", "cache"]);
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn damaged_files_give_errors_and_no_panics(
        events in programs(8, 512, 5..30),
        damage in vec(any::<(usize, u8)>(), 1..6),
    ) {
        let small_cache = "cache:l1i=512,l1d=512,l2=1K,llc=2K";
        for (spec, file) in [("count", "count.json"), (small_cache, "cache.journal"), ("workingset", "workingset.spells")] {
            let (analyses, dir) = (parse(&[spec]).unwrap(), tempfile::tempdir().unwrap());
            let interval = dir.path().join("0");
            simulate(&analyses, &events, &interval);
            let mut bytes = fs::read(interval.join(file)).unwrap();
            let absorb = |bytes: &[u8]| {
                fs::write(interval.join(file), bytes).unwrap();
                Merger::new(&analyses, dir.path()).unwrap().absorb(&interval)
            };
            let length = bytes.len();
            let truncated = absorb(&bytes[..damage[0].0 % length]);
            prop_assert!(matches!(truncated, Err(Error::Damaged { .. })), "{:?}", truncated);
            damage.iter().for_each(|&(at, byte)| bytes[at % length] = byte);
            let _ = absorb(&bytes);
        }
    }
}
