//! Recordings under Linux's real KVM modules, in emulated machines that have the hardware which this host may lack.

use crate::joined::{assert_joined_like_one_process, assert_joined_like_several_processes};
use crate::*;

/// Makes every checkpoint fail unless `compare` confirms it, and logs the number of pages that it confirmed.
const CHECK_TRACKER: &str = "SIMUBOOST_CHECK_TRACKER=1 SIMUBOOST_LOG=simuboost_memory=info";

/// Runs a shell script in one of the emulated machines. Gives `false` if the test is skipped.
fn run_in(machine: &str, sandbox: &Sandbox, script: &str) -> bool {
    let mut command = sandbox.program(repository().join("scripts").join(machine));
    let outcome = Outcome::of(command.env("SIMUBOOST", BINARY).args([".", "sh", "-exc", script]));
    if outcome.code == Some(STATUS_SKIPPED) {
        skip(outcome.stderr.trim());
        return false;
    }
    assert_eq!(outcome.code, Some(0), "{}\n{}\n{}", outcome.stdout, outcome.stderr, sandbox.sh("tail *.log || true"));
    true
}

/// For each checkpoint that [`CHECK_TRACKER`] logged: how many pages had changed.
fn confirmed_pages(log: &str) -> Vec<u64> {
    let counts = log.lines().filter_map(|line| line.split_once("agrees with compare on ")?.1.split(' ').next());
    counts.map(|count| count.parse().unwrap()).collect()
}

fn document(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(name)).unwrap()
}

/// The run `clock` goes on under TCG, where its program fails if the guest's clock jumps or has another pace.
fn assert_keeps_time_and_avx2(sandbox: &Sandbox, qemu: &str) {
    let recorded = sandbox.read("clock/console.log");
    let sum = recorded.lines().next().unwrap();
    assert!(sum.starts_with("kvm-clock, sum"), "{recorded}");
    let mut measured_paces = 0;
    let listing = sandbox.json("list clock", &[]);
    for checkpoint in items(&listing, "checkpoints").iter().filter(|checkpoint| checkpoint["console_bytes"] == 0) {
        let words = format!("restore clock {} --accel tcg --duration 100s --qemu", checkpoint["index"]);
        let restored = sandbox.simuboost(&words, &[qemu]).status(0).says(&[sum]);
        measured_paces += usize::from(restored.stdout.contains("pace"));
    }
    assert!(measured_paces >= 4, "only {measured_paces} checkpoints had enough of the program left");

    // The same with a clock that counts instructions. Another exit status than the recorded one fails a simulation.
    assert_eq!(sandbox.json("simulate clock -a count --serial --qemu", &[qemu])["complete"], true);
}

#[test]
fn linux_is_recorded_under_svm_and_goes_on_under_tcg() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let qemu = qemus().pop().unwrap();
    sandbox.compile(&source("keeps_time.c"), "keeps_time", "-mavx2");
    sandbox.sh("seq 400000 > numbers");
    let pipeline = "gzip -9 < numbers | gunzip | md5sum";
    // The emulated machine has no network, so this fetches the guests' kernel for it.
    sandbox.json("record --memory 128M -o cached -- true", &[]);
    let script = format!(
        "record() {{
             name=$1; shift
             '{BINARY}' record --json --mode fast --memory 128M --qemu '{qemu}' -o $TMPDIR/$name \"$@\" >$name.json 2>$name.log
             mv $TMPDIR/$name .
         }}
         record one --interval 50ms -- gzip -9 -k numbers
         record clock --interval 100ms --cpu Haswell-noTSX -- ./keeps_time
         export {CHECK_TRACKER}
         record two --interval 50ms --cpus 2 --cpu Haswell-noTSX --tracker kvm -- sh -c '{pipeline}'"
    );
    if !run_in("nested-kvm.sh", &sandbox, &script) {
        return;
    }
    for name in ["one", "two", "clock"] {
        let run = document(&sandbox, &format!("{name}.json"));
        assert!(run["accelerator"] == "kvm" && run["command_status"] == 0, "{run}");
    }
    assert_eq!(document(&sandbox, "one.json")["tracker"], "log");
    assert_eq!(sandbox.read("two/console.log"), sandbox.sh(pipeline));
    // The cached boot has a checkpoint too.
    assert_eq!(confirmed_pages(&sandbox.read("two.log")).len(), 1 + sandbox.checkpoints("two"));
    assert_keeps_time_and_avx2(&sandbox, &qemu);

    let simulate = |words| sandbox.json(&format!("simulate {words} -a count -a cache --qemu"), &[&qemu]);
    assert_joined_like_one_process(&simulate("one"), &simulate("one --serial"));
    assert_joined_like_several_processes(&simulate("two"), &simulate("two --serial"));
}

#[test]
fn under_pml_the_tracker_agrees_with_compare_and_a_guest_sees_no_feature_that_tcg_lacks() {
    /// The processor's log holds this many pages, and KVM must empty it whenever it is full.
    const LOG_ENTRIES: u64 = 512;
    const GUEST: &str = "--memory 16M --disk empty.img --qemu-arg -bios --qemu-arg qboot.rom";
    needs_x86_64!();
    let sandbox = Sandbox::new();
    // The guest does not end. Its pages are alike, because storing each of them would take this machine seconds.
    let sizes = "-c -Wa,--defsym,SWEEPS=1,--defsym,ROUNDS=1000000,--defsym,WRITES=64,--defsym,AREA_BYTES=4194304";
    sandbox.compile(&source("bare_metal.s"), "writer.o", sizes);
    sandbox.compile(&source("cpuid.s"), "cpuid.o", "-c");
    sandbox.sh("for name in writer cpuid; do objcopy -O binary -j .text $name.o $name; done; truncate -s 1M empty.img");
    let script = format!(
        "cp /sys/module/kvm_intel/parameters/pml .
         simuboost record --mode fast {GUEST} --kernel cpuid --cpu Skylake-Server -o features 2>features.log
         for activation in early late; do
             {CHECK_TRACKER} simuboost record --json --mode fast {GUEST} --kernel writer --interval 400ms \
                 --duration 8s --tracker kvm --activation $activation -o $activation >$activation.json 2>$activation.log
         done"
    );
    if !run_in("nested-pml.sh", &sandbox, &script) {
        return;
    }
    assert_eq!(sandbox.read("pml"), "Y\n");

    let mut faults = Vec::new();
    for activation in ["early", "late"] {
        let run = document(&sandbox, &format!("{activation}.json"));
        assert!(run["accelerator"] == "kvm" && run["tracker"] == "kvm" && run["ending"] == "duration", "{run}");
        let confirmed = confirmed_pages(&sandbox.read(format!("{activation}.log")));
        assert_eq!(confirmed.len(), items(&run, "checkpoints").len());
        assert!(confirmed.iter().filter(|&&pages| pages > LOG_ENTRIES).count() >= 8, "{confirmed:?}");
        let logged = total(&run, "checkpoints", "pages_logged");
        let dirty = total(&run, "checkpoints", "dirty_pages");
        assert!(dirty > logged + 100, "KVM logged {logged} of {dirty} pages, and the device wrote the rest");
        faults.push(total(&run, "checkpoints", "write_faults"));
    }
    assert!(faults[0] < faults[1], "early activation must spare the guest faults: {faults:?}");

    // Skylake has PCID and INVPCID, and TCG has not. The first checkpoint is from before the guest has asked.
    let under_kvm = sandbox.read("features/console.log");
    assert_eq!(under_kvm.lines().count(), 9, "{under_kvm}");
    let under_tcg = sandbox.simuboost("restore features 0 --trust --accel tcg --base-image empty.img", &[]).status(0);
    assert_eq!(under_tcg.stdout, under_kvm);
}
