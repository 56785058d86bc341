//! What a configuration file says about machines and networks.

use crate::*;

#[test]
fn networks_are_apart_and_any_guest_can_ask_for_its_address() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.compile(&source("boot_sector.s"), "boot.o", "-c");
    sandbox.sh("objcopy -O binary -j .text boot.o boot.img; truncate -s 1M boot.img");
    let config = r#"
        memory = "96M"
        env = { ASK = "timeout 0.3 arping -f -I eth0" }
        [networks.front]
        [networks.back]
        subnet = "192.168.7.0/28"
        [machines.middle]
        addresses = { front = "auto", back = "192.168.7.9/28" }
        copy-out = ["lease"]
        command = '''
            printf '#!/bin/sh\necho $1 $ip/$mask $hostname >lease' >bound; chmod +x bound
            udhcpc -fq -i eth1 -s ./bound >/dev/null 2>&1
            ping -c1 inner >/dev/null && nc -l -p 1'''
        [machines.inner]
        address = "192.168.7.3"
        command = ["sleep", 1000]
        background = true
        [machines.outer]
        command = '''
            $ASK 10.0.2.15 >/dev/null && echo near
            { $ASK 192.168.7.3; } >/dev/null 2>&1 || grep -c inner /etc/hosts
            until hostname | nc middle 1 2>/dev/null; do sleep 0.05; done'''
        [machines.bare]
        disk = "boot.img"
        background = true
    "#;
    std::fs::write(sandbox.path("c.toml"), format!("\u{feff}{}", config.replace('\n', "\r\n"))).unwrap();
    let run = sandbox.json("run --config c.toml --duration 100s -o g", &[]);
    assert_exact(&run, 4);
    assert_eq!(sandbox.read("lease"), "bound 192.168.7.9/28 middle\n");
    assert_eq!(
        ["outer", "middle"].map(|name| sandbox.read(format!("g/machines/{name}/console.log"))),
        ["near\n0\n", "outer\n"]
    );
    assert!(run["ending"] == "exited" && run["machines"][1]["ending"] == "stopped", "{run}");
}

#[test]
fn each_mistake_is_named_with_its_line() {
    let sandbox = Sandbox::new();
    for (rest, line, named) in [
        ("[machine.b]\nmemroy = 1", 4, "memroy"),
        ("[machine.a]\ncommand = 'x'", 3, "duplicate"),
        ("[machine.A]\ncommand = 'x'", 3, "case"),
        ("[machine.'../b']\ncommand = 'x'", 3, "no name"),
        ("[machine.b]", 3, "name a guest"),
        ("[machine.b]\ncommand = 'x'\ndisk = 'y'", 3, "a command"),
        ("[machine.b]\ncommand = 'x'\nduration = '1s'", 3, "whole group"),
        ("memory = 'lots'", 3, "lots"),
        ("address = '10.0.2.300'", 3, "10.0.2.300"),
        ("address = '10.9.9.9'", 3, "10.0.2.0/24"),
        ("address = '10.0.2.9/16'", 3, "prefix"),
        ("address = '10.0.2.9'\n[machine.b]\naddress = '10.0.2.9'", 5, "another machine"),
        ("addresses = { wan = 'auto' }", 3, "wan"),
        ("address = '10.0.2.2'\n[network.n]\nuplink = 'user'", 3, "gateway"),
        ("[network.n]\nsubnet = '10.0.0.0'", 4, "no subnet"),
        ("[network.n]\nuplink = 'tap:a,b'", 4, "no uplink"),
        ("[network.n]\n[network.m]\nsubnet = '10.0.0.0/16'", 5, "overlaps"),
        ("[machine.b]\ncommand = 'x'\n[machine.c]\n[network.n]\nsubnet = '10.0.0.0/30'", 5, "no address left"),
    ] {
        std::fs::write(sandbox.path("c.toml"), format!("[machine.a]\ncommand = 'true'\n{rest}")).unwrap();
        sandbox.simuboost("record --config c.toml -o g", &[]).status(2).says(&[&format!("line {line}"), named]);
    }
    std::fs::write(sandbox.path("c.toml"), "[machine.a]\ncommand = ['absent-program']").unwrap();
    sandbox.simuboost("record --config c.toml -o g", &[]).status(1).says(&["machine a", "absent-program"]);
    sandbox.simuboost("record --config c.toml --network wan=user -o g", &[]).status(2).says(&["lan"]);
    assert!(!sandbox.path("g").exists());
}
