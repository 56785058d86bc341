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

#[test]
fn a_cpu_model_loses_what_tcg_lacks_or_is_refused() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    if !sandbox.has("KVM") {
        return;
    }
    sandbox.compile(&source("cpuid.s"), "guest.o", "-c");
    sandbox.sh("objcopy -O binary -j .text guest.o guest; truncate -s 1M empty.img");
    let record = "record --mode fast --accel kvm --memory 16M --disk empty.img --kernel guest -o r \
                  --qemu-arg -bios --qemu-arg qboot.rom";
    for qemu in qemus() {
        for model in ["Skylake-Server", "EPYC-Milan"] {
            sandbox.simuboost(record, &["--cpu", model, "--qemu", &qemu]).status(0).says(&["pcid", "xsavec"]);
            let description = sandbox.read("r/run.json");
            assert!(description.contains(",-pcid") && description.contains(",-xsavec"), "{description}");
            sandbox.simuboost("restore r 0 --trust --accel tcg --qemu", &[&qemu]).status(0);
            sandbox.sh("rm -r r");
        }
    }
    sandbox.simuboost(record, &["--cpu", "qemu64,hv-time"]).status(2).says(&["hv-time", "TCG"]);
    sandbox.simuboost(record, &["--cpu", "Hasbeen"]).status(1).says(&["--cpu Hasbeen", "unable to find CPU model"]);
    assert!(!sandbox.path("r").exists());
}
