//! Long runs and large drafts.

use std::fs;

use serde_json::json;
use simuboost_store::{CheckpointId, Layout, PageIndex, Plane};

use crate::fixture::*;

#[test]
fn checkpoint_1000_is_as_small_as_early_ones_and_needs_few_packs() {
    let mut run = Run::new();
    let mut page = noise(1);
    let mut stored = Vec::new();
    for step in 0..=1000u64 {
        page[..8].copy_from_slice(&step.to_le_bytes());
        let mut draft = run.writer.begin();
        draft.put(Plane::Ram, PageIndex(66_000), &page).unwrap();
        stored.push(draft.commit(json!(null)).unwrap().stored_bytes);
    }
    let [early, late] = [&stored[1..101], &stored[901..]].map(|sizes| sizes.iter().sum::<u64>());
    assert!(late < early * 11 / 10, "{early} then {late}");

    // The first version of the page, and a bounded number of recent deltas, are enough.
    let packs = files_under(&run.dir.path().join("packs"));
    assert_eq!(packs.len(), 1001);
    packs[1..960].iter().for_each(|pack| fs::remove_file(pack).unwrap());
    let mut read = ZERO;
    run.open().checkpoint(CheckpointId(1000)).unwrap().read_page(Plane::Ram, PageIndex(66_000), &mut read).unwrap();
    assert!(read == page);
}

#[test]
fn a_large_draft_in_any_order_spans_packs() {
    const PAGES: u64 = 2 << 20;
    const PUT: u64 = 150_000;
    let content = |index: u64| {
        let mut page = ZERO;
        page[8..16].copy_from_slice(&(index % 40_000 + 1).to_le_bytes());
        page
    };
    let mut run = Run::with_layout(Layout { ram_pages: PAGES, ..LAYOUT });
    let mut indices: Vec<_> = (0..PUT).map(|n| PageIndex((PAGES - 1 + n * 1_000_003) % PAGES)).collect();
    let mut draft = run.writer.begin();
    indices.iter().for_each(|&index| draft.put(Plane::Ram, index, &content(index.0)).unwrap());
    let id = draft.commit(json!(null)).unwrap().id;
    assert!(files_under(&run.dir.path().join("packs")).len() >= 3);

    let checkpoint = run.open().checkpoint(id).unwrap();
    indices.sort();
    assert!(checkpoint.occupied(Plane::Ram).unwrap() == indices);
    let mut delivered = 0;
    let check = |index: PageIndex, page: &_| {
        delivered += u64::from(*page == content(index.0));
        Ok(())
    };
    checkpoint.read_pages(Plane::Ram, &indices[140_000..], check).unwrap();
    assert_eq!(delivered, PUT - 140_000);
}
