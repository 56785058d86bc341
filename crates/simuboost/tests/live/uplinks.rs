//! A lone guest's way to the outside.

use crate::*;
use std::io::Write;
use std::net::TcpListener;

#[test]
fn what_comes_from_outside_is_recorded_and_a_replay_sends_nothing() {
    needs_x86_64!();
    for qemu in qemus() {
        let (sandbox, server) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let port = server.local_addr().unwrap().port();
        let script = format!("sleep 0.2; nc 10.0.2.2 {port} -e sh -c 'cat >got'; md5sum <got");
        let words = "record --memory 128M --interval 50ms --network user -o r --qemu";
        let mut recorder = sandbox.spawn(sandbox.command(words, &[&qemu, "--", "sh", "-c", &script]));
        server.set_nonblocking(true).unwrap();
        let (mut caller, _) = wait_for("the guest to call", || server.accept().ok());
        recorder.await_checkpoint("r", 3);
        caller.write_all(sandbox.sh("seq 200000").as_bytes()).unwrap();
        drop(caller);
        recorder.finish().status(0).says(&[&sandbox.sh("seq 200000 | md5sum")]);

        assert_exact(&sandbox.json("verify r --replay --qemu", &[&qemu]), 4);
        assert_exact(&sandbox.json("simulate r --serial --qemu", &[&qemu]), 1);
        let _restored = sandbox.spawn(sandbox.command("restore r 0 --pcap tried --qemu", &[&qemu]));
        let sent = || sandbox.sh("PATH=$PATH:/usr/sbin tcpdump -nr - <tried 2>/dev/null || true");
        wait_for("the guest to ask in vain", || (sent().matches("who-has 10.0.2.2").count() > 1).then_some(()));
        assert!(server.accept().is_err(), "a replay, or a restore without --network, reached the host");
    }
}

#[test]
fn a_tap_joins_the_guest_to_its_host() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let tap =
        "PATH=$PATH:/usr/sbin; ip tuntap add out mode tap; ip address add 10.0.2.2/24 dev out; ip link set out up";
    let in_namespace =
        |script: &str| Outcome::of(sandbox.program("unshare").args(["--net", "sh", "-ec", script, BINARY]));
    if in_namespace(tap).code != Some(0) {
        return skip("cannot make a TAP interface in a network namespace");
    }
    // The guest's kernel is fetched while there is still a way to the package mirror.
    sandbox.json("record --memory 128M -o plain -- ls /sys/class/net", &[]);
    assert!(!sandbox.read("plain/console.log").contains("eth0"), "a guest has no network by default");
    let run = in_namespace(&format!(
        "{tap}; \"$0\" run --json --memory 128M --network tap:out -o r -- busybox ping -c1 10.0.2.2"
    ));
    assert_exact(&run.status(0).says(&["1 packets received"]).json(), 1);
    in_namespace("\"$0\" record --network tap:lo -o x -- true").status(1).says(&["lo"]);
}
