//! Record, replay, compare: wherever the cuts fall, the intervals add up to the recording.

use crate::sandbox::*;

/// Simulates the run `r` with one worker, whose QEMU must go on through all of at least so many intervals.
fn simulate_in_one_qemu(sandbox: &Sandbox, qemu: &str, intervals: usize) -> serde_json::Value {
    let simulation = sandbox.json("simulate r -a count --jobs 1 --stall-timeout 10s --qemu", &[qemu]);
    assert_exact(&simulation, intervals);
    for interval in items(&simulation, "intervals") {
        assert_eq!(interval["continued"] == true, interval["index"] != 0, "{interval}");
    }
    simulation
}

#[test]
fn intervals_add_up_to_the_serial_run_on_each_qemu() {
    needs_x86_64!();
    let script = "while :; do seq 2000 | sort -r | gzip > f$((i += 1)); sync; sleep 0.1; done";
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        let words = "run --json -a count --memory 128M --interval 100ms -o r --qemu";
        let run = sandbox.spawn(sandbox.command(words, &[&qemu, "--", "sh", "-c", script]));
        let parallel = run.end_after("r", 11).status(0).json();
        let serial = sandbox.json("simulate r -a count --serial --qemu", &[&qemu]);
        assert_exact(&parallel, 12);
        assert_exact(&serial, 1);
        assert_eq!(items(&serial, "intervals").len(), 1);
        assert_eq!(total(&parallel, "intervals", "instructions"), total(&serial, "intervals", "instructions"));
        assert_eq!(parallel["results"], serial["results"], "on {qemu}");
        assert_eq!(simulate_in_one_qemu(&sandbox, &qemu, 12)["results"], serial["results"], "on {qemu}");
    }
}

#[test]
fn cuts_during_heavy_disk_io_verify_on_each_qemu() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        let words = "run --json --memory 128M --interval 50ms -o r --qemu";
        let mut run = sandbox.spawn(sandbox.command(words, &[&qemu, "--", "sh", "-c", DISK_LOAD]));
        run.await_checkpoint("r", 30);
        wait_for("a cut that meets a request in flight", || {
            let listing = sandbox.json("list r", &[]);
            let has_written = total(&listing, "checkpoints", "dirty_disk_bytes") > 320 << 10;
            (has_written && total(&listing, "checkpoints", "rejected_stops") > 0).then_some(())
        });
        assert_exact(&run.end_after("r", 30).status(0).json(), 31);
        simulate_in_one_qemu(&sandbox, &qemu, 31);
    }
}

/// A timer every 200 µs makes a clock warp expire at most stops, unless QEMU's clock is held around them.
#[test]
fn cuts_while_the_guest_is_idle_verify_on_each_qemu() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        sandbox.compile(&source("doze.c"), "doze", "");
        let words = "record --json --memory 128M --shift 0 --interval 10ms -o r --qemu";
        let recorder = sandbox.spawn(sandbox.command(words, &[&qemu, "--", "./doze"]));
        let run = recorder.end_after("r", 150).status(0).json();
        let checkpoints = items(&run, "checkpoints");
        let busy_seconds = checkpoints.last().unwrap()["instructions"].as_f64().unwrap() * 1e-9;
        assert!(busy_seconds < run["record_seconds"].as_f64().unwrap() / 10.0, "the guest was not idle");
        assert_exact(&sandbox.json("simulate r --pieces 2 --stall-timeout 10s --qemu", &[&qemu]), 2);
        assert_exact(&sandbox.json("simulate r --intervals 10..16 --stall-timeout 10s --qemu", &[&qemu]), 6);
        simulate_in_one_qemu(&sandbox, &qemu, 150);
    }
}

#[test]
fn a_guest_short_of_memory_verifies() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.compile(&source("reclaim.c"), "reclaim", "");
    let script = "./reclaim & until grep '^pgsteal_file [1-9][0-9]\\{4\\}' /proc/vmstat; do sleep 0.2; done";
    let run = sandbox.json("run --memory 112M --interval 150ms --copy reclaim -o r -- sh -c", &[script]);
    assert!(sandbox.read("r/console.log").contains("pgsteal_file"));
    assert_exact(&run, 4);
    let flushes = !sandbox.read("r/run.json").contains("pti=on");
    assert!(flushes || !sandbox.read("/etc/os-release").contains("bookworm"), "Debian 12's kernel was not patched");
}

#[test]
fn a_loop_in_vector_and_x87_registers_survives_cuts_on_each_qemu() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        sandbox.compile(&source("registers.c"), "registers", "-mavx");
        let guest = ["--qemu", &qemu, "--", "./registers"];
        assert_exact(&sandbox.json("run --cpu max --memory 128M --interval 100ms -o cut", &guest), 4);
        assert_eq!(
            items(&sandbox.json("record --cpu max --memory 128M --interval never -o whole", &guest), "checkpoints")
                .len(),
            2
        );
        assert!(
            sandbox.read("cut/console.log").starts_with("0x") && sandbox.read("cut/console.log").ends_with(" 3000\n")
        );
        assert_eq!(sandbox.read("cut/console.log"), sandbox.read("whole/console.log"));
    }
}

#[test]
fn a_guest_that_outruns_the_budget_slows_down_and_loses_nothing() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.compile(&source("dirty.c"), "dirty", "");
    for tracker in ["log", "cow"].into_iter().filter(|tracker| sandbox.has(&format!("{tracker} tracker"))) {
        let run = sandbox.json(
            &format!(
                "record --memory 256M --buffer 4M --interval 300ms --tracker {tracker} -o {tracker} -- ./dirty 64 100"
            ),
            &[],
        );
        assert_eq!(sandbox.read(format!("{tracker}/console.log")), sandbox.sh("./dirty 64 100"));
        assert!(items(&run, "checkpoints")[1..].iter().any(|cut| cut["dirty_pages"].as_u64() > Some(4096)));
        let waited = if tracker == "cow" { "cow_faults" } else { "pages_copied_in_pause" };
        assert!(total(&run, "checkpoints", waited) > 0);
        assert!(total(&run, "checkpoints", "pages_copied_in_background") > 0);
        for restore in
            ["eager", "lazy"].into_iter().filter(|&restore| restore == "eager" || sandbox.has("lazy restore"))
        {
            let simulation = sandbox.json(&format!("simulate {tracker} --restore {restore}"), &[]);
            assert_eq!(simulation["restore"], restore);
            assert_exact(&simulation, 2);
        }
    }
}

#[test]
fn freed_pages_and_copies_of_disk_blocks_are_not_stored() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.sh("head -c 16M /dev/urandom > noise");
    let script = "cat noise > /dev/null; head -c 4194304 /dev/urandom > /dev/shm/x; sleep 1; rm /dev/shm/x";
    let run = sandbox.json("record --isolate --memory 128M --interval 200ms --copy noise -o r -- sh -c", &[script]);
    assert!(run["savings"]["disk_backed"].as_u64().unwrap() >= 16 << 20, "{}", run["savings"]);
    assert!(run["savings"]["free"].as_u64().unwrap() >= 3 << 20, "{}", run["savings"]);
    assert!(total(&run, "checkpoints", "stored_bytes") < 8 << 20);
}
