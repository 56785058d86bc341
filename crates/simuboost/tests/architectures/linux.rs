//! Linux guests replay exactly, and the analyses are right about them.

use crate::machines::{KNOWN_MARK, KNOWN_ROUNDS, KNOWN_START, known_code, qemus, write_known};
use crate::sandbox::{Sandbox, assert_exact, items, number, skip, total, wait_for};
use serde_json::Value;
use simuboost_engine::Arch;
use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;

const ANALYSES: &str = "-a count -a cache -a workingset:window=1M -a bbv:window=1M -a profile:top=9999";

/// Disk requests, idle time, and inexact arithmetic whose flags reach memory only when the kernel switches tasks.
const SCRIPT: &str = "./known; ./known; seq 900 | sort -r | gzip > f; sync
    dd if=/dev/urandom of=g bs=16k count=20 oflag=direct 2>/dev/null & sleep 0.2; wait
    awk 'BEGIN { x = 1 / 3; for (i = 0; i < 8000; i++) s += i; print s }'; zcat f | head -n 1";

fn intervals_verify_and_add_up(arch: Arch) {
    for qemu in qemus(arch) {
        let sandbox = Sandbox::new();
        write_known(&sandbox, arch);
        // Smepmp, which came with the `max` CPU, has more state that QEMU does not save.
        let has_max = arch == Arch::Riscv64 && sandbox.sh(&format!("'{qemu}' -cpu help")).contains("max");
        let cpu = if has_max { "--cpu rv64,smepmp=on" } else { "" };
        let words = format!("record --arch {arch} {cpu} --memory 192M --interval 50ms --copy known -o r --qemu");
        let run = sandbox.json(&words, &[&qemu, "--", "sh", "-c", SCRIPT]);
        assert_eq!(sandbox.read("r/console.log"), "31996000\n99\n");
        assert!(total(&run, "checkpoints", "dirty_disk_bytes") > 320 << 10);

        let trace = format!("-a trace:pc={KNOWN_START}..{}", KNOWN_START + 100);
        let simulate = |how: &str| sandbox.json(&format!("simulate r {how} {ANALYSES} {trace} --qemu"), &[&qemu]);
        let (serial, parallel) = (simulate("--serial"), simulate(""));
        assert_exact(&serial, 1);
        assert_exact(&parallel, 8);
        let results = &parallel["results"];
        for (analysis, expected) in serial["results"].as_object().unwrap() {
            assert!(results[analysis] == *expected, "{analysis} differs on {qemu}");
        }
        let (counted, ran) = (number(&results["count"]["instructions"]), total(&parallel, "intervals", "instructions"));
        assert!(counted.abs_diff(ran) < ran / 200, "{counted} of {ran}");
        check_profile(arch, &results["profile"], results["trace"]["values"] == true);
        check_trace(&sandbox, arch, items(&run, "checkpoints").len() - 1);
    }
}

/// A QEMU that is new enough to offer values also offers registers.
fn check_profile(arch: Arch, profile: &Value, knows_processes: bool) {
    let find = |list: &str, key: &str, end: &str| {
        let found = items(profile, list).iter().find(|entry| entry[key].as_str().unwrap().ends_with(end));
        found.unwrap_or_else(|| panic!("the profile's {list} lack {end}: {}", profile["objects"]))
    };
    assert_eq!(find("objects", "name", "/known")["instructions"], 2 * (2 * KNOWN_ROUNDS + 5));
    assert_eq!(find("objects", "name", "/busybox")["kernel"], false);
    assert_eq!(find("functions", "name", "handle_mm_fault")["object"], "[kernel]");
    assert_eq!(find("functions", "name", "virtio_queue_rq")["object"], "[virtio_blk]");
    if arch == Arch::Riscv64 {
        assert_eq!(find("objects", "name", "[firmware]")["kernel"], true);
    }
    let unknown = items(profile, "objects").iter().filter(|object| object["name"] == "[unknown]");
    let unknown: u64 = unknown.map(|object| number(&object["instructions"])).sum();
    assert!(unknown < number(&profile["instructions"]) / 50, "{}", profile["objects"]);
    if knows_processes {
        assert_eq!(find("programs", "program", "/known")["processes"], 2);
    }
}

fn check_trace(sandbox: &Sandbox, arch: Arch, last_checkpoint: usize) {
    let csv = sandbox.simuboost("trace r --format csv", &[]).status(0).stdout;
    let rows: Vec<Vec<&str>> = csv.lines().skip(1).map(|row| row.split(',').collect()).collect();
    let offset = |row: &[&str]| arch.ram(192 << 20).offset(u64::from_str_radix(&row[6][2..], 16).unwrap()).unwrap();
    sandbox.json(&format!("export r {last_checkpoint} --ram ram"), &[]);
    let mut code = known_code(arch);
    fs::File::open(sandbox.path("ram")).unwrap().read_exact_at(&mut code, offset(&rows[0])).unwrap();
    assert_eq!((rows[0][2], code), ("user", known_code(arch)), "the physical address does not hold the code");
    let stores: Vec<_> = rows.iter().filter(|row| row[4] == "store").collect();
    assert!(stores.len() == 2 && stores.iter().all(|row| offset(row) > 0 && ["", KNOWN_MARK].contains(&row[9])));

    sandbox.json("trace r --format champsim -o champsim", &[]);
    let records = fs::read(sandbox.path("champsim")).unwrap();
    let with = |branch_and_taken: [u8; 2]| records.chunks(64).filter(|it| it[8..10] == branch_and_taken).count() as u64;
    assert_eq!([with([1, 0]), with([1, 1])], [2, 2 * KNOWN_ROUNDS]);
}

#[test]
fn aarch64_intervals_verify_and_add_up() {
    intervals_verify_and_add_up(Arch::Aarch64);
}

#[test]
fn riscv64_intervals_verify_and_add_up() {
    intervals_verify_and_add_up(Arch::Riscv64);
}

/// The C library is a program too, and needs its loader.
fn cross_library(arch: Arch) -> Option<String> {
    let library = format!("/usr/{}/lib/libc.so.6", arch.linux().triplet);
    if !Path::new(&library).exists() {
        skip(&format!("cross-compiled libraries: libc6-{}-cross is not installed", arch.linux().debian_name));
        return None;
    }
    Some(library)
}

#[test]
fn a_foreign_script_gets_its_arguments_and_input_and_hands_files_back() {
    let Some(qemu) = qemus(Arch::Aarch64).pop() else { return };
    let sandbox = Sandbox::new();
    let script = r#"#!/bin/sh
        printf '%s|' "$(uname -m)" "$1" "$2" "$ODD" "${3:+$($3 | head -c 13)}"; echo asking
        mkdir -p out/deep; cat > "out/deep/it's"; cp /usr/bin/busybox out/.large; sleep 1000 & kill -9 $$"#;
    fs::write(sandbox.path("script"), script).unwrap();
    sandbox.sh("chmod +x script");
    let library = cross_library(Arch::Aarch64);
    let words = "run --json --arch arm64 --memory 192M --env ODD=a=$b --copy-out out --copy-out /proc/cmdline -o r";
    let mut command = sandbox.command(words, &["--qemu", &qemu]);
    command.args(library.iter().flat_map(|library| ["--copy", library]));
    command.args(["--", "./script", "a 'b'\n$c", ""]).args(&library).stdin(Stdio::piped());
    let mut run = sandbox.spawn(command);
    let (mut input, bytes) = (run.child.stdin.take().unwrap(), Vec::from_iter(0..=u8::MAX));
    input.write_all(b"early").unwrap();
    wait_for("the script", || sandbox.read("r/console.log").contains("asking").then_some(()));
    input.write_all(&bytes).unwrap();
    drop(input);

    let run = run.finish().status(3).json();
    assert_eq!(run["command_status"], 137);
    assert_exact(&run, 1);
    let greeting = if library.is_some() { "GNU C Library" } else { "" };
    assert_eq!(sandbox.read("r/console.log"), format!("aarch64|a 'b'\n$c||a=$b|{greeting}|asking\n"));
    assert_eq!(fs::read(sandbox.path("out/deep/it's")).unwrap(), [b"early", &bytes[..]].concat());
    assert!(sandbox.read("out/.large").contains("BusyBox v") && sandbox.read("cmdline").contains("console=ttyAMA0"));
}

/// Its first interval starts at power-on, and its last ends with the machine.
fn a_disk_guest_verifies_from_boot_to_power_off(arch: Arch) {
    let Some(qemu) = qemus(arch).into_iter().next() else { return };
    let sandbox = Sandbox::new();
    let parts = format!("record --arch {arch} --memory 192M --interval never -o parts --qemu");
    sandbox.json(&parts, &[&qemu, "--", "true"]);
    let first = "#!/busybox sh\n/busybox --install -s /; export PATH=/; mount -t devtmpfs dev /dev
        for module in /modules/*; do insmod $module; done; mount -t ext4 /dev/vda /disk; echo booted
        read line; echo $line | tee /disk/typed; umount /disk; poweroff -f";
    fs::write(sandbox.path("shell"), first).unwrap();
    sandbox.sh(
        "chmod +x shell; cp parts/initrd .; truncate -s %512 initrd; echo shell | busybox cpio -o -H newc >> initrd
         PATH=$PATH:/usr/sbin mke2fs -q -t ext4 disk.img 16M",
    );
    let description: Value = serde_json::from_str(&sandbox.read("parts/run.json")).unwrap();
    let append = format!("{} init_on_free=0 rdinit=/shell", description["machine"]["append"].as_str().unwrap());
    let words =
        format!("run --json --arch {arch} --memory 192M --disk disk.img --kernel parts/kernel --initrd initrd -o r");
    let mut command = sandbox.command(&words, &["--qemu", &qemu, "--append", &append]);
    command.stdin(Stdio::piped());
    let mut run = sandbox.spawn(command);
    wait_for("the guest", || sandbox.read("r/console.log").contains("booted").then_some(()));
    run.child.stdin.as_mut().unwrap().write_all(b"typed-by-the-test\n").unwrap();
    let run = run.finish().status(0).json();
    assert_eq!(run["ending"], "poweroff");
    assert_exact(&run, 2);
    sandbox.json(&format!("export r {} --disk out.raw", items(&run, "checkpoints").len() - 1), &[]);
    sandbox.sh("grep -q typed-by-the-test out.raw");
}

#[test]
fn an_aarch64_disk_guest_verifies_from_boot_to_power_off() {
    a_disk_guest_verifies_from_boot_to_power_off(Arch::Aarch64);
}

#[test]
fn a_riscv64_disk_guest_verifies_from_boot_to_power_off() {
    a_disk_guest_verifies_from_boot_to_power_off(Arch::Riscv64);
}
