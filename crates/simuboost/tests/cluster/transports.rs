//! Multicast and pull give the local results, also on a poor network.

use crate::fields::assert_released_fields;
use crate::lab::*;
use crate::sandbox::*;

fn simulate(lab: &Lab, how: &str) -> serde_json::Value {
    let simulation = lab.json(&format!("simulate r --on slurm {how} {ANALYSES}"), &[]);
    lab.assert_local(&simulation);
    simulation
}

#[test]
fn multicast_sends_each_pack_once_in_jumbo_frames() {
    let lab = needs_cluster!();
    // Otherwise a node that starts late may find nothing left to do.
    lab.hold(&NODES);
    let simulation = lab.spawn("simulate r --on slurm", &[]);
    lab.await_held(&NODES);
    lab.release(&NODES);
    let simulation = simulation.finish().status(0).json();
    lab.assert_local(&simulation);
    assert_released_fields("cluster", &simulation);
    let (cluster, stored) = (&simulation["cluster"], number(&lab.json("list r", &[])["stored_bytes"]));
    assert_eq!((&cluster["transport"], &cluster["mtu"]), (&"multicast".into(), &9000.into()));
    let inputs: u64 =
        lab.sh("producer", "du -cB1 r/kernel r/initrd r/root.img | tail -1 | cut -f1").trim().parse().unwrap();
    assert!((stored..stored + inputs / 2).contains(&number(&cluster["pushed_bytes"])), "{cluster}");
    assert!(number(&cluster["served_bytes"]) < stored / 20, "{cluster}");
    for node in NODES {
        assert!(number(of_node(&simulation, node, "received_bytes")) > stored, "{cluster}");
        assert!(items(&simulation, "intervals").iter().any(|interval| interval["node"] == node));
    }
    lab.await_cleanup();
}

#[test]
fn a_node_pulls_only_what_it_needs() {
    let lab = needs_cluster!();
    let all = simulate(&lab, "--transport pull --restore eager --node-cache 16M");
    assert_eq!((&all["cluster"]["pushed_bytes"], &all["restore"]), (&0.into(), &"eager".into()));
    assert_eq!(number(&all["cluster"]["served_bytes"]), sum_of_nodes(&all, "fetched_bytes"));
    let one = lab.json("simulate r --on slurm --transport pull --restore eager --intervals 0", &[]);
    let fetched = number(&one["cluster"]["served_bytes"]);
    assert!(NODES.iter().all(|node| number(of_node(&all, node, "fetched_bytes")) > fetched), "{}", all["cluster"]);
}

#[test]
fn lost_batches_and_datagrams_are_repaired() {
    let lab = needs_cluster!();
    // A batch is dropped whole, unless the sender's interface splits it first.
    for (loss, segments) in [("inc mod 100 == 50", 65535), ("random mod 100 < 10", 1)] {
        lab.sh("producer", &format!("ip link set eth0 gso_max_segs {segments}"));
        for node in NODES {
            lab.stop_dropping_packets(node);
            lab.drop_packets(node, &format!("ip saddr {PRODUCER} numgen {loss}"));
        }
        let simulation = simulate(&lab, "--mtu 1500");
        let cluster = &simulation["cluster"];
        assert!(NODES.iter().all(|node| lab.dropped_packets(node) > 0));
        assert!(NODES.iter().all(|node| number(of_node(&simulation, node, "lost_datagrams")) > 0), "{cluster}");
        let lost_bytes = sum_of_nodes(&simulation, "lost_datagrams") * 1500;
        assert!((1..lost_bytes + 200_000).contains(&number(&cluster["served_bytes"])), "{cluster}");
    }
}

#[test]
fn a_deaf_node_pulls_and_a_late_one_catches_up() {
    let lab = needs_cluster!();
    lab.drop_packets("n2", "ip daddr 224.0.0.0/4");
    lab.sh("producer", "scontrol update nodename=n3 state=drain reason=late");
    lab.hold(&["n1", "n2"]);
    let simulation = lab.spawn("simulate r --on slurm --jobs 3", &[]);
    lab.await_held(&["n1", "n2"]);
    lab.hold(&["n3"]);
    lab.sh("producer", "scontrol update nodename=n3 state=resume");
    lab.await_held(&["n3"]);
    lab.release(&NODES);
    let simulation = simulation.finish().status(0).says(&["multicast does not reach n2, which pulls instead"]).json();
    lab.assert_local(&simulation);
    assert_eq!(NODES.map(|node| of_node(&simulation, node, "multicast") == true), [true, false, true]);
    let fetched = |node| number(of_node(&simulation, node, "fetched_bytes"));
    assert!(fetched("n2").min(fetched("n3")) > 10 * fetched("n1"), "{}", simulation["cluster"]);
}
