//! A resumed simulation trusts no file that an earlier one has left.

use crate::keeping::{churn, recorded};
use crate::sandbox::*;

#[test]
fn only_the_intervals_with_a_damaged_file_are_simulated_again() {
    needs_x86_64!();
    let sandbox = churn();
    let last = recorded(&sandbox, 8);
    sandbox.compile(&repository().join("examples/plugin/opcodes.c"), "opcodes.so", "-shared -fPIC");
    let first = last - 7;
    let words =
        format!("simulate r --json --intervals {first}.. -a count -a trace --plugin opcodes.so,out={{out}} --merge");
    let merge = "all() { for dir; do cat \"$dir/opcodes.txt\"; done | cksum; }; all";
    let whole = sandbox.simuboost(&words, &[merge]).status(0).json();

    let damages = [
        ("count.json", "truncate -s 0"),
        ("trace.chunks", "truncate -s 0"),
        ("opcodes.txt", "truncate -s 0"),
        ("opcodes.txt", "rm"),
        ("interval.json", "sed -i 's/\"instructions\": /&1/'"),
        ("checksums.json", "truncate -s 0"),
    ];
    for (interval, (file, damage)) in items(&whole, "intervals").iter().zip(damages) {
        let path = format!("{}/{file}", interval["output_dir"].as_str().unwrap());
        sandbox.sh(&format!("test -s {path}; {damage} {path}"));
    }
    // A power loss during the merge leaves the simulation unfinished.
    sandbox.sh("truncate -s 0 r/results/*/simulation.json");

    let outcome = sandbox.simuboost(&words, &[merge]).status(0);
    let resumed = outcome.says(&damages.map(|(file, _)| file)).says(&["is simulated again"]).json();
    let reused: Vec<_> = items(&resumed, "intervals").iter().map(|interval| interval["resumed"] == true).collect();
    assert_eq!(reused, [false, false, false, false, false, false, true]);
    assert_eq!(resumed["output_dir"], whole["output_dir"]);
    assert_eq!(resumed["results"], whole["results"]);
}
