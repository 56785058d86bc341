//! Fast mode under multi-threaded TCG.

use crate::*;

#[test]
fn two_vcpus_finish_from_every_checkpoint() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        let script = format!(
            "mkdir a b; (cd a; {CHAIN}) > one & (cd b; {CHAIN}) | tee two; wait; cmp one two && grep -c ^cpu[0-9] /proc/stat"
        );
        let words = "record --mode fast --accel tcg --cpus 2 --memory 128M --interval 400ms -o r --qemu";
        // QEMU 10.0.2 now and then aborts while such a guest boots; docs/fast.md has the assertion.
        let boot = |_| sandbox.simuboost(&format!("--json {words}"), &[&qemu, "--", "sh", "-c", &script]);
        let aborted = |outcome: &Outcome| outcome.stderr.contains("iotlb_to_section") && !sandbox.path("r").exists();
        let run = (0..8).map(boot).find(|outcome| !aborted(outcome)).expect("QEMU always aborts").status(0).json();
        assert_eq!(sandbox.read("r/console.log"), sandbox.sh(CHAIN) + "2\n");
        assert!(run["mode"] == "fast" && items(&run, "checkpoints").len() >= 3, "{run}");
        assert_all_finish(&sandbox, "r", &["--qemu", &qemu]);

        let simulation = sandbox.json("simulate r -a cache --intervals 0..1 --qemu", &[&qemu]);
        let interval = &simulation["intervals"][0];
        assert!(simulation["exact"] == false && interval["verified"] == false && interval["estimated"] == true);
        assert_eq!(interval["windows"][0]["measured"], interval["instructions"]);
        assert!(interval["distance"]["changed_pages"].as_u64() > Some(0), "{interval}");
        assert!(simulation["results"]["cache"]["invalidations"].as_u64() > Some(0), "{}", simulation["results"]);
        sandbox.simuboost("verify r --replay --qemu", &[&qemu]).status(2).says(&["fast mode", "several vCPUs"]);
        sandbox.simuboost("restore r 1 --gdb 0 --qemu", &[&qemu]).status(2).says(&["fast mode", "several vCPUs"]);
    }
}

#[test]
fn what_a_mode_cannot_do_is_named() {
    let sandbox = Sandbox::new();
    for (words, why) in [
        ("--cpus 2", "--mode fast"),
        ("--accel kvm", "--mode fast"),
        ("--tracker kvm", "KVM"),
        ("--mode fast --accel tcg --tracker kvm", "KVM"),
        ("--mode fast --cpus 0", "--cpus"),
        ("--mode fast --cpu host", "TCG"),
    ] {
        sandbox.simuboost(&format!("record -o r {words} -- true"), &[]).status(2).says(&[why]);
        assert!(!sandbox.path("r").exists());
    }
}

#[test]
fn other_architectures_finish_from_a_checkpoint_and_are_estimated() {
    for arch in ["aarch64", "riscv64"] {
        let sandbox = Sandbox::new();
        let words = format!("record --arch {arch} --mode fast --cpus 2 --memory 256M --interval 500ms -o r -- sh -c");
        let run = sandbox.json(&words, &["for i in 1 2 3; do sleep 0.3; seq $i 2000 | md5sum; done; nproc"]);
        assert!(sandbox.read("r/console.log").ends_with("-\n2\n") && items(&run, "checkpoints").len() >= 3);
        let restored = sandbox.simuboost("restore r 1 --duration 100s", &[]).status(0);
        assert_eq!(restored.stdout, output_after(&sandbox, "r", &run["checkpoints"][1]));
        let estimate = &sandbox.json("simulate r -a cache --intervals 0..2 --window 200K", &[])["estimate"];
        assert_eq!(estimate["measured_instructions"], 400_000, "{estimate}");
    }
}
