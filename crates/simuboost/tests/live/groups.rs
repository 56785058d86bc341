//! Several machines with one cut.

use crate::trio::{self, assert_traffic_right, build_traffic};
use crate::*;
use rustix::process::Signal;

/// Two machines that talk for a while. With a `start` that waits for an uplink, they talk until there is one.
fn pair(sandbox: &Sandbox, start: &str) {
    build_traffic(sandbox, &sandbox.path(""));
    let config = format!(
        r#"memory = "128M"
           copy = ["traffic"]
           [machine.a]
           command = "./traffic udp-send b 0 & ./traffic tcp-receive & {start}; wait"
           [machine.b]
           command = "./traffic udp-receive a & ./traffic tcp-send a & {start}; wait""#
    );
    std::fs::write(sandbox.path("pair.toml"), config).unwrap();
}

#[test]
fn three_guests_under_load_restart_from_each_of_20_cuts_and_verify() {
    needs_x86_64!();
    let (sandbox, qemu) = (Sandbox::new(), qemus().pop().unwrap());
    if trio::prepare(&sandbox, &sandbox.path("")) {
        let recorder = sandbox.spawn(sandbox.command(&format!("record --json {} --qemu", trio::RECORDING), &[&qemu]));
        let cuts = trio::kill_under_load(&sandbox, recorder, "g");
        trio::assert_all_restart_and_verify(&sandbox, "g", &cuts, &qemu);
    }
}

#[test]
fn the_usual_verbs_work_on_a_group_and_on_its_machines() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    pair(&sandbox, "sleep 1; touch /stop");
    let outcome =
        sandbox.simuboost("run --json -a count --config pair.toml --interval 150ms --pcap all.pcap -o g", &[]);
    let (run, output) = (outcome.json(), outcome.status(0).stderr);
    assert_traffic_right(&output, ["a", "b"], ["b", "a"]);
    assert_exact(&run, 6);
    let count = |of: &Value| of["results"]["count"]["instructions"].as_u64().unwrap();
    let [a, b] = items(&run, "machines") else { panic!("{run}") };
    assert!(count(&run) == count(a) + count(b) && a["addresses"]["lan"] == "10.0.2.15" && b["command_status"] == 0);
    assert_eq!(count(&sandbox.json("simulate g/machines/b -a count --serial", &[])), count(b));
    assert!(sandbox.read("g/machines/a/console.log").contains("udp sent"));
    assert_eq!(sandbox.sh("find g -name kernel -o -name root.img | wc -l"), "2\n", "equal files are kept once");

    let datagrams = sandbox.sh("PATH=$PATH:/usr/sbin tcpdump -nr - udp dst port 7001 <all.pcap 2>/dev/null | wc -l");
    assert_eq!(datagrams.trim(), trio::said(&output, "[a] udp sent "));
    let frames = &items(&run, "checkpoints").last().unwrap()["frames"];
    assert!(frames["sent"].as_u64() > Some(500) && frames["dropped"] == 0, "{frames}");

    sandbox.json("report g", &[]);
    assert!(sandbox.read("g/report.html").contains("Machines") && sandbox.read("g/report-b.html").contains("tcp-send"));
    assert_eq!(sandbox.json("export g/machines/b 1 --ram ram --disk disk", &[])["ram"]["bytes"], 128 << 20);
    assert!(sandbox.json("diff g/machines/b 1 2", &[])["ram"]["pages"].as_u64() > Some(0));
    for words in ["export g 1 --ram ram", "diff g 1 2", "plan g", "trace g", "restore g 1 --gdb 0"] {
        sandbox.simuboost(words, &[]).status(2).says(&["g/machines/a"]);
    }
    sandbox.simuboost("list g/machines/c", &[]).status(2).says(&["a, b"]);
    sandbox.simuboost("prune g/machines/a --keep-last 1", &[]).status(2).says(&["share"]);

    sandbox.json("copy g copied", &[]);
    sandbox.sh("diff -r -x '*.last' -x 'report*' -x console.log g copied; rm -r g");
    assert_eq!(sandbox.json("prune copied --keep-last 3", &[])["removed"][0], 0);
    assert_exact(&sandbox.json("verify copied --replay", &[]), 4);
}

#[test]
fn a_restarted_group_is_recorded_again_in_both_modes() {
    needs_x86_64!();
    for mode in ["exact", "fast --accel tcg"] {
        let sandbox = Sandbox::new();
        pair(&sandbox, "./traffic gate 10.0.2.2");
        sandbox.json(&format!("record --config pair.toml --mode {mode} --interval 100ms --duration 600ms -o g"), &[]);
        let again = sandbox.json("restore g last --interval 100ms --duration 200ms -o again", &[]);
        assert_eq!(again["checkpoints"][0]["frames"]["sent"], 0);
        sandbox.sh("rm -r g");
        for checkpoint in ["0", "last"] {
            let restored = sandbox.simuboost("restore --network user --duration 200s again", &[checkpoint]);
            assert_traffic_right(&restored.status(0).stdout, ["a", "b"], ["b", "a"]);
        }
        let simulation = sandbox.json("simulate again -a count", &[]);
        assert!(simulation["complete"] == true && simulation["exact"] == (mode == "exact"), "{simulation}");
    }
}

#[test]
fn a_machine_that_dies_in_a_cut_is_named_and_leaves_the_last_checkpoint_whole() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    pair(&sandbox, "./traffic gate 10.0.2.2 & until [ -e /stop ]; do echo tick; done");
    let recorder = sandbox.spawn(sandbox.command("record --config pair.toml --interval never -o g", &[]));
    wait_for("traffic", || sandbox.read("stdout").contains("tcp running").then_some(()));
    assert_eq!(sandbox.json("control g checkpoint whole", &[])["checkpoint"], 1);

    let is_b =
        |pid: &_| sandbox.read(format!("/proc/{}/cmdline", rustix::process::Pid::as_raw(Some(*pid)))).contains("02:10");
    let b = recorder.qemus("record").into_iter().find(is_b).unwrap();
    rustix::process::kill_process(b, Signal::STOP).unwrap();
    let mut control = sandbox.command("control g checkpoint", &[]).spawn().unwrap();
    await_standstill(&sandbox.path("g/machines/a/console.log"));
    rustix::process::kill_process(b, Signal::KILL).unwrap();
    recorder.finish().status(1).says(&["after 2 checkpoints", "machine b", "SIGKILL"]);
    assert!(!control.wait().unwrap().success() && sandbox.checkpoints("g") == 2);

    assert_exact(&sandbox.json("verify g --replay", &[]), 2);
    let restored = sandbox.simuboost("restore g whole --network user --duration 200s", &[]);
    assert_traffic_right(&restored.status(0).stdout, ["a", "b"], ["b", "a"]);
}

#[test]
fn a_failure_ends_the_group() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let config = "memory = '96M'\n[machine.bad]\ncommand = 'exit 7'\n[machine.patient]\ncommand = ['sleep', 1000]";
    std::fs::write(sandbox.path("c.toml"), config).unwrap();
    let run = sandbox.simuboost("record --json --config c.toml -o g", &[]).status(3).json();
    assert!(run["command_status"] == 7 && run["machines"][1]["ending"] == "stopped", "{run}");
}
