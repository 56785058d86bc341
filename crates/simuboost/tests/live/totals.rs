//! The results of a group are the sums over its machines.

use crate::*;

#[test]
fn every_cache_count_of_a_group_adds_up() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let group = "memory = '128M'\ncpus = 2\ncommand = 'seq 3000 | gzip | md5sum'\n[machine.a]\n[machine.b]\n";
    std::fs::write(sandbox.path("group.toml"), group).unwrap();
    sandbox.json("record --mode fast --accel tcg --config group.toml --interval 500ms -o r", &[]);
    let simulation = sandbox.json("simulate r -a cache", &[]);
    for figure in ["/results/cache/invalidations", "/results/cache/l1d/misses", "/results/cache/llc/accesses"] {
        let count = |document: &Value| number(document.pointer(figure).unwrap());
        let parts: Vec<_> = items(&simulation, "machines").iter().map(count).collect();
        assert!(parts.len() == 2 && !parts.contains(&0), "{figure}: {parts:?}");
        assert_eq!(count(&simulation), parts.iter().sum::<u64>(), "{figure}");
    }
}
