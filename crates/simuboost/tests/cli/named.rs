//! A name keeps a checkpoint from every prune, and so does a restore.

use crate::keeping::{CHURN, churn, indices, recorded};
use crate::sandbox::*;
use serde_json::json;

/// Records `r`, in which one early checkpoint is called `early`, and gives that checkpoint.
fn record_with_a_name(sandbox: &Sandbox, options: &str) -> u64 {
    let mut recorder = sandbox.spawn(sandbox.command(&format!("record --json {CHURN} {options}"), &[]));
    recorder.await_checkpoint("r", 2);
    let named = number(&sandbox.json("control r checkpoint early", &[])["checkpoint"]);
    recorder.end_after("r", named + 8).status(0);
    named
}

#[test]
fn prune_keeps_a_named_checkpoint_unless_it_is_told_not_to() {
    needs_x86_64!();
    let sandbox = churn();
    let named = record_with_a_name(&sandbox, "");
    let last = *indices(&sandbox.json("list r", &[])).last().unwrap();
    sandbox.json(&format!("export r {named} --ram before"), &[]);

    for words in ["prune r --keep-last 3 --dry-run", "prune r --keep-last 3"] {
        let pruned = sandbox.json(words, &[]);
        assert_eq!(pruned["kept"], json!([named, last - 2, last - 1, last]));
        assert_eq!(pruned["kept_for_name"], json!([named]));
        assert_eq!(pruned["in_use"], json!(null));
    }
    assert_exact(&sandbox.json("verify r --replay", &[]), 2);
    sandbox.json("simulate r -a count", &[]);
    sandbox.json("report r", &[]);
    assert!(sandbox.read("r/report.html").contains("2 of 2 intervals ended with"));
    sandbox.simuboost(&format!("export r {} --ram x", named + 1), &[]).status(2).says(&["has been removed"]);

    sandbox.simuboost("prune r --max-size 1B", &[]).status(0).says(&["--prune-named"]);
    assert_eq!(indices(&sandbox.json("list r", &[])), [named, last]);
    sandbox.json(&format!("export r {named} --ram after"), &[]);
    sandbox.sh("cmp before after");
    sandbox.json("restore r early --duration 100ms", &[]);
    sandbox.json("copy r copied", &[]);
    assert_eq!(indices(&sandbox.json("list copied", &[])), [named, last]);
    sandbox.json("verify copied", &[]);

    assert_eq!(sandbox.json("prune r --keep-last 1 --prune-named", &[])["kept"], json!([last]));
    sandbox.json("verify r", &[]);
}

#[test]
fn a_rolling_policy_prunes_around_a_named_checkpoint() {
    needs_x86_64!();
    let sandbox = churn();
    let named = record_with_a_name(&sandbox, "--keep-last 2");
    let kept = indices(&sandbox.json("list r", &[]));
    assert!(kept.len() == 3 && kept[0] == named && kept[1] > named + 1, "{kept:?}");
    assert_exact(&sandbox.json("verify r --replay", &[]), 1);
}

#[test]
fn prune_removes_nothing_from_under_a_restore() {
    needs_x86_64!();
    let sandbox = churn();
    let start = recorded(&sandbox, 4) - 2;
    let mut restore = sandbox.spawn(sandbox.command(&format!("restore r {start} --json --interval 30ms -o fork"), &[]));
    restore.await_checkpoint("fork", 1);
    let pruned = sandbox.json("prune r --keep-last 1", &[]);
    assert!(pruned["in_use"].is_u64() && items(&pruned, "kept").contains(&json!(start)), "{pruned}");
    restore.end_after("fork", 3).status(0);
    assert_eq!(items(&sandbox.json("prune r --keep-last 1", &[]), "kept").len(), 1);
    assert_exact(&sandbox.json("verify fork --replay", &[]), 3);
}
