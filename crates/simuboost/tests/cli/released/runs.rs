//! Runs that the released binary recorded and simulated open whole with today's.
//!
//! `scripts/released.sh` builds that binary from git, unless `SIMUBOOST_TEST_RELEASED` names a ready one.

use crate::sandbox::*;
use serde_json::Value;
use std::process::Command;

/// Its output depends on all that it has written to RAM and disk so far.
const SCRIPT: &str = "for i in 1 2 3 4 5 6; do seq $i 300 >> f; sync; md5sum f; sleep 0.2; done";

/// The released binary, and a directory in which both binaries run.
struct Released {
    binary: String,
    sandbox: Sandbox,
}

impl Released {
    /// Gives `None` if the test is skipped.
    fn build() -> Option<Self> {
        let built = Outcome::of(&mut Command::new(repository().join("scripts/released.sh")));
        if built.code == Some(STATUS_SKIPPED) {
            skip(built.stderr.trim());
            return None;
        }
        Some(Self { binary: built.status(0).stdout.trim_end().to_owned(), sandbox: Sandbox::new() })
    }

    /// Runs the released binary, which must succeed.
    fn run(&self, words: &str, more: &[&str]) -> Outcome {
        Outcome::of(self.sandbox.program(&self.binary).args(words.split(' ')).args(more)).status(0)
    }

    /// Today's binary lists the run `r` as the released one does, and finds it intact.
    fn assert_lists_and_verifies(&self) -> Value {
        let listing = self.run("list --json r", &[]).json();
        assert!(items(&listing, "checkpoints").len() >= 3, "{listing}");
        assert_contains(&self.sandbox.json("list r", &[]), &listing, "list");
        assert_eq!(self.sandbox.json("verify r", &[])["ok"], true);
        listing
    }

    /// Both binaries export the same records from a stored trace.
    fn assert_exports_trace(&self, run: &str) {
        for format in ["csv", "raw"] {
            let words = format!("trace {run} --range 1000..30000 --format {format} -o");
            self.run(&words, &["released.trace"]);
            assert!(number(&self.sandbox.json(&words, &["today.trace"])["records"]) >= 29_000);
            self.sandbox.sh("cmp released.trace today.trace");
        }
    }

    /// Today's report shows the verdict and the count of instructions that the released binary stored.
    fn assert_reports(&self, page: &str, simulation: &Value, verdict: &str) {
        self.sandbox.json("report r", &[]);
        let page = self.sandbox.read(page);
        let instructions = number(&simulation["results"]["count"]["instructions"]);
        assert!(page.contains(verdict), "the report lacks {verdict:?}");
        assert!(page.replace(',', "").contains(&format!(">{instructions}<")), "the report lacks {instructions}");
    }

    /// A prune leaves the last interval's two checkpoints, which are intact.
    fn assert_prunes(&self) {
        let pruned = self.sandbox.json("prune r --keep-last 2", &[]);
        assert!(pruned["removed"][0] == 0 && items(&pruned, "kept").len() == 2, "{pruned}");
        assert_eq!(self.sandbox.json("verify r", &[])["ok"], true);
    }

    /// A lone machine that is restored from checkpoint 1 prints the rest of its output.
    fn assert_restores(&self, listing: &Value) {
        let printed = usize::try_from(number(&listing["checkpoints"][1]["console_bytes"])).unwrap();
        let rest = &self.sandbox.sh(SCRIPT)[printed..];
        assert!(!rest.is_empty());
        assert_eq!(self.sandbox.simuboost("restore r 1", &[]).status(0).stdout, rest);
    }
}

/// Asserts that `today` has every value of `released` at the same place. It may have more fields.
fn assert_contains(today: &Value, released: &Value, path: &str) {
    match (today, released) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, field) in fields {
                assert_contains(&today[name], field, &format!("{path}.{name}"));
            }
        }
        (Value::Array(todays_items), Value::Array(items)) if todays_items.len() == items.len() => {
            for (position, item) in items.iter().enumerate() {
                assert_contains(&todays_items[position], item, &format!("{path}[{position}]"));
            }
        }
        _ => assert_eq!(today, released, "at {path}"),
    }
}

#[test]
fn a_single_machine() {
    needs_x86_64!();
    let Some(released) = Released::build() else { return };
    let sandbox = &released.sandbox;
    let analyses = "-a count -a cache -a workingset -a trace -a bbv:window=500k -a profile";
    let stored =
        released.run(&format!("run --json --memory 128M --interval 300ms {analyses} -o r -- sh -c"), &[SCRIPT]);
    let stored = stored.json();

    let listing = released.assert_lists_and_verifies();
    released.assert_reports("r/report.html", &stored, "Verified.");
    released.assert_exports_trace("r");
    assert_contains(&sandbox.json("plan r", &[]), &released.run("plan --json r", &[]).json(), "plan");
    released.assert_restores(&listing);

    let replayed = sandbox.json("simulate r -a count", &[]);
    assert_exact(&replayed, items(&listing, "checkpoints").len() - 1);
    assert_contains(&replayed["results"]["count"], &stored["results"]["count"], "count");
    sandbox.json("restore r 1 -o child", &[]);
    released.assert_prunes();
    assert_exact(&sandbox.json("verify r --replay", &[]), 1);
    assert_exact(&sandbox.json("verify child --replay", &[]), 1);
}

#[test]
fn a_group() {
    needs_x86_64!();
    let Some(released) = Released::build() else { return };
    let sandbox = &released.sandbox;
    let config = format!(
        "memory = '128M'
         [machine.client]
         command = '''({SCRIPT}) >sums; until nc server 7 <sums 2>/dev/null; do sleep 0.1; done'''
         [machine.server]
         command = '''nc -l -p 7 -e sh -c 'cat >sums'; tail -n 1 sums'''"
    );
    std::fs::write(sandbox.path("pair.toml"), config).unwrap();
    let stored = released.run("run --json --config pair.toml --interval 300ms -a count -a trace -o r", &[]).json();

    let intervals = 2 * (items(&released.assert_lists_and_verifies(), "checkpoints").len() - 1);
    released.assert_reports("r/report-client.html", &stored["machines"][0], "Verified.");
    released.assert_exports_trace("r/machines/client");
    let last_sum = format!("[server] {}", sandbox.sh(SCRIPT).lines().last().unwrap());
    sandbox.simuboost("restore r 1", &[]).status(0).says(&[&last_sum]);

    let replayed = sandbox.json("simulate r -a count", &[]);
    assert_exact(&replayed, intervals);
    assert_contains(&replayed["results"]["count"], &stored["results"]["count"], "count");
    released.assert_prunes();
    assert_exact(&sandbox.json("verify r --replay", &[]), 2);
}

#[test]
fn a_fast_run() {
    needs_x86_64!();
    let Some(released) = Released::build() else { return };
    let sandbox = &released.sandbox;
    let windows = "-a count -a cache -a trace --window 100K";
    let words = format!("run --json --mode fast --accel tcg --memory 128M --interval 300ms {windows} -o r -- sh -c");
    let stored = released.run(&words, &[SCRIPT]).json();

    let listing = released.assert_lists_and_verifies();
    released.assert_reports("r/report.html", &stored, "Estimates.");
    released.assert_exports_trace("r");
    released.assert_restores(&listing);

    let estimated = sandbox.json("simulate r -a count --window 100K", &[]);
    assert!(estimated["complete"] == true && estimated["exact"] == false, "{estimated}");
    assert_eq!(estimated["estimate"]["instructions"], stored["estimate"]["instructions"]);
    released.assert_prunes();
}
