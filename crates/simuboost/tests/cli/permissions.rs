//! A run that is closed to the user is said to be so.

use crate::keeping::{churn, recorded};
use crate::sandbox::*;
use std::os::unix::process::CommandExt;

#[test]
fn every_verb_says_that_permission_is_denied_and_where() {
    needs_x86_64!();
    let sandbox = churn();
    recorded(&sandbox, 1);
    // Root may read any directory, so then another user tries. Anyone else is locked out of their own run.
    let is_root = rustix::process::geteuid().is_root();
    sandbox.sh(&format!("chmod 755 .; cp '{BINARY}' simuboost; chmod {} r", if is_root { "700" } else { "000" }));
    let verbs = ["list r", "verify r", "simulate r", "restore r 0", "prune r --keep-last 1", "export r 0 --ram x"];
    let others = ["diff r 0 1", "report r", "plan r", "repair r", "trace r", "copy r elsewhere", "list r/machines/a"];
    let outcomes = [&verbs[..], &others].concat().into_iter().map(|words| {
        let mut command = sandbox.program(sandbox.path("simuboost"));
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        Outcome::of(command.args(words.split(' ')))
    });
    let outcomes: Vec<_> = outcomes.collect();
    sandbox.sh("chmod 700 r");
    for outcome in outcomes {
        assert!(!outcome.stderr.contains("not a run"), "{outcome:?}");
        outcome.status(1).says(&["Permission denied", "r/"]);
    }
}
