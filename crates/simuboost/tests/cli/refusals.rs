//! Wrong requests are refused by name, before anything starts.

use crate::sandbox::*;
use std::fs;

#[test]
fn each_mistake_is_named_and_leaves_nothing() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("typo.toml"), "memory = \"1G\"\r\n\r\nmemroy = 2\r\n").unwrap();
    fs::write(sandbox.path("disk.img"), [0; 512]).unwrap();
    for (words, status, named) in [
        ("--cpus 2 -- true", 2, &["--cpus 2", "one vCPU"][..]),
        ("--cpu host -- true", 2, &["--cpu host"]),
        ("--arch mips -- true", 2, &["mips"]),
        ("--memory 2X -- true", 2, &["2X"]),
        ("--memory 1k -- true", 2, &["--memory"]),
        ("--shift 30 -- true", 2, &["--shift"]),
        ("--interval 0 -- true", 2, &["--interval"]),
        ("--jobs 0 -- true", 2, &["--jobs"]),
        ("--env =1 -- true", 2, &["--env"]),
        ("--warmup 1 -- true", 2, &["--warmup"]),
        ("--analysis cash -- true", 2, &["cash"]),
        ("--analysis cache:colour=red -- true", 2, &["colour"]),
        ("", 2, &["name a guest"]),
        ("--config typo.toml", 2, &["memroy", "line 3"]),
        ("--disk disk.img -- true", 2, &["--disk", "a command"]),
        ("--disk disk.img --append quiet", 2, &["--kernel"]),
        ("--disk disk.img --qemu-arg -smp --qemu-arg 2", 2, &["-smp 2"]),
        ("--disk disk.img --qemu-arg -device --qemu-arg e1000", 2, &["e1000"]),
        ("--disk disk.img --qemu-arg -vga --qemu-arg std", 2, &["-vga"]),
        ("--disk disk.img --qemu-arg -enable-kvm", 2, &["-enable-kvm"]),
        ("--disk absent.img", 1, &["absent.img"]),
        ("--disk disk.img --kernel absent-kernel", 1, &["absent-kernel"]),
        ("--disk disk.img --cpu z80", 1, &["z80"]),
        ("--copy absent.txt -- true", 1, &["absent.txt"]),
        ("--plugin absent.so -- true", 1, &["absent.so"]),
        ("--qemu absent-qemu -- true", 1, &["absent-qemu"]),
        ("--qemu true -- true", 1, &["--version"]),
        ("-- absent-program", 1, &["absent-program"]),
    ] {
        sandbox.simuboost(&format!("run -o r {words}"), &[]).status(status).says(named);
        assert!(!sandbox.path("r").exists(), "{words} left a directory");
    }
}

#[test]
fn nothing_is_overwritten() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir r; echo mine > r/file; echo mine > file; truncate -s 1M disk.img");
    for output in ["r", "file"] {
        let outcome = sandbox.simuboost("record --json --disk disk.img -o", &[output]).status(1);
        assert!(outcome.json()["error"].as_str().unwrap().contains("already exists"));
    }
    assert_eq!(sandbox.sh("ls r; cat r/file file"), "file\nmine\nmine\n");
    sandbox.simuboost("list r", &[]).status(1).says(&["not a run"]);
}

#[test]
fn doctor_says_how_to_get_what_is_missing_on_each_qemu() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    for qemu in qemus() {
        assert_eq!(sandbox.json("doctor --qemu", &[&qemu])["ok"], true);
    }
    sandbox.simuboost("doctor --qemu absent", &[]).status(1).says(&["MISSING", "install qemu-system-x86"]);
}
