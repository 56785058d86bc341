//! The KVM paths, with a guest that any KVM runs.

use crate::*;

#[test]
fn each_tracker_gives_pmemsave_and_tcg_reaches_the_same_checksum() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    if !sandbox.has("KVM") {
        return;
    }
    sandbox.compile(&source("bare_metal.s"), "guest.o", "-c -Wa,--defsym,ROUNDS=8000,--defsym,WRITES=2");
    sandbox.sh("objcopy -O binary -j .text guest.o guest; truncate -s 1M empty.img");
    let guest = "--memory 64M --disk empty.img --kernel guest --qemu-arg -bios --qemu-arg qboot.rom";
    sandbox.json(&format!("record {guest} -o exact"), &[]);
    let checksum = sandbox.read("exact/console.log");
    assert_eq!(checksum.len(), 17, "{checksum}");

    let alone = sandbox.json(&format!("record --mode fast --accel kvm --interval never {guest} -o alone"), &[]);
    let interval = alone["record_seconds"].as_f64().unwrap() / 4.0;

    let tap = source("tap.py");
    for (number, qemu) in qemus().iter().enumerate() {
        for tracker in ["kvm --activation early", "kvm --activation late", "log", "cow", "compare"] {
            let needs = if tracker == "log" { "log tracker" } else { "cow tracker" };
            if tracker != "compare" && !sandbox.has(needs) || number > 0 && !tracker.ends_with("early") {
                continue;
            }
            let words = format!(
                "record --json --mode fast --accel kvm --interval {interval} --tracker {tracker} {guest} -o r --qemu"
            );
            let mut command = sandbox.command(&words, &[tap.to_str().unwrap()]);
            command.env("TAP_QEMU", qemu).env("TAP_DIR", sandbox.path("")).env("TAP_DISK", "empty.img");
            let run = Outcome::of(&mut command).status(0).json();
            let count = items(&run, "checkpoints").len();
            assert!(run["accelerator"] == "kvm" && count >= 3, "{run}");
            assert_eq!(sandbox.read("r/console.log"), checksum);
            if tracker.starts_with("kvm") {
                let [dirty, logged] = ["dirty_pages", "pages_logged"].map(|field| total(&run, "checkpoints", field));
                assert!(
                    logged > 6000 && dirty > logged + 1000,
                    "KVM logged {logged} of {dirty} pages, and the device wrote the rest"
                );
            }
            for index in 0..count {
                sandbox.json(&format!("export r {index} --ram ram"), &[]);
                // Below 1 MiB, pmemsave shows the BIOS where it covers RAM.
                sandbox.sh(&format!("cmp -n 768K ram.{index} ram; cmp -i 1M ram.{index} ram"));
            }
            assert_all_finish(&sandbox, "r", &["--trust", "--accel", "tcg", "--qemu", qemu]);
            if tracker.ends_with("early") {
                sandbox.json("restore r 1 --trust --accel kvm --tracker kvm -o child --qemu", &[qemu]);
                assert_eq!(sandbox.read("child/console.log"), checksum);
                assert_all_finish(&sandbox, "child", &["--trust", "--accel", "kvm", "--qemu", qemu]);
                let estimate =
                    sandbox.json("simulate r --trust -a count --intervals 1..3 --window 100K --qemu", &[qemu]);
                assert!(estimate["results"]["count"]["stores"].as_u64() > Some(0), "{estimate}");
            }
            sandbox.sh("rm -rf r child");
        }
    }
}
