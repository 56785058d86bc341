//! Joined intervals of fast recordings, against one uncut simulation of the same run.

use crate::*;

const RECORD: &str = "--mode fast --accel tcg --memory 128M --interval 200ms";

/// How far a joined simulation's figure is from the serial one's, as a share of that.
fn error(joined: &Value, serial: &Value, pointer: &str) -> f64 {
    let figure = |simulation: &Value| simulation["results"].pointer(pointer).unwrap().as_f64().unwrap();
    (figure(joined) / figure(serial) - 1.0).abs()
}

/// Asserts the goals for one process: nearly all is joined, and the totals are those of an uncut simulation.
#[track_caller]
pub fn assert_joined_like_one_process(joined: &Value, serial: &Value) {
    assert_joined(joined, serial, 0.99, [0.001, 0.01]);
}

/// The same for several processes or vCPUs.
#[track_caller]
pub fn assert_joined_like_several_processes(joined: &Value, serial: &Value) {
    assert_joined(joined, serial, 0.9, [0.01, 0.02]);
}

#[track_caller]
fn assert_joined(joined: &Value, serial: &Value, fraction: f64, [instructions, misses]: [f64; 2]) {
    let intervals = items(joined, "intervals");
    assert!(intervals.len() >= 5, "only {} intervals", intervals.len());
    assert_eq!(items(serial, "intervals").len(), 1);
    assert_eq!(joined["exact"], false);
    let verdicts: Vec<_> = intervals.iter().map(|it| (&it["index"], &it["instructions"], &it["not_joined"])).collect();
    assert!(joined["joined_fraction"].as_f64().unwrap() >= fraction, "{verdicts:?}");
    assert_eq!(total(joined, "intervals", "instructions"), joined["estimate"]["measured_instructions"]);
    if joined["joined_fraction"] == 1.0 {
        assert_eq!(joined["results"]["count"]["instructions"], joined["estimate"]["measured_instructions"]);
    }
    let user = error(joined, serial, "/count/user/instructions");
    assert!(user <= instructions, "user instructions are off by {user}: {verdicts:?}");
    let l1d = error(joined, serial, "/cache/l1d/misses");
    assert!(l1d <= misses, "L1D misses are off by {l1d}");
}

#[test]
fn one_process_adds_up_to_an_uncut_run_and_every_analysis_sees_the_same_execution() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        sandbox.sh("seq 150000 > numbers");
        let words = format!("run -a count -a cache {RECORD} --copy numbers -o r --qemu");
        let joined = sandbox.json(&words, &[&qemu, "--", "gzip", "-9", "-k", "numbers"]);
        let serial = sandbox.json("simulate r -a count -a cache --serial --qemu", &[&qemu]);
        assert_joined_like_one_process(&joined, &serial);
        assert_eq!(joined["repeatable"], true);

        sandbox.compile(&repository().join("examples/plugin/opcodes.c"), "opcodes.so", "-shared -fPIC");
        let words = "simulate r -a count -a trace -a bbv -a profile --plugin opcodes.so,out={out} --qemu";
        let again = sandbox.json(words, &[&qemu]);
        assert_eq!(again["results"]["count"], joined["results"]["count"]);
        let instructions = number(&again["results"]["count"]["instructions"]);
        assert_eq!(again["results"]["trace"]["instructions"], instructions);
        assert_eq!(again["results"]["bbv"]["instructions"], instructions);
        assert!(again["results"]["profile"].to_string().contains("gzip"), "{}", again["results"]["profile"]);
        let opcodes =
            sandbox.sh(&format!("cat {}/*/opcodes.txt | awk '{{ n += $NF }} END {{ print n }}'", again["output_dir"]));
        let hidden = total(&again, "intervals", "hidden_instructions");
        assert!(opcodes.trim().parse::<u64>().unwrap().abs_diff(instructions + hidden) < instructions / 1000);

        sandbox.simuboost("verify r --replay --qemu", &[&qemu]).status(0);
        let text = sandbox.simuboost("simulate r -a count --intervals 1..3 --qemu", &[&qemu]).status(0);
        text.says(&["not exact", "100.0% of the instructions"]);
        sandbox.simuboost("report r -o page.html", &[]).status(0);
        assert!(sandbox.read("page.html").contains("joined"));
    }
}

/// Its outer loop passes the same place with all but two variables the same, and its first intervals are the slowest.
#[test]
fn a_program_with_few_variables_is_not_joined_a_round_too_early() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.compile(&source("landmarks.c"), "landmarks", "-static");
    let words = "run -a count --mode fast --accel tcg --memory 128M --interval 80ms --jobs 1 -o r -- sh -c";
    let joined = sandbox.json(words, &["for i in 1 2 3 4 5; do sleep 0.1; done; exec ./landmarks"]);
    let serial = sandbox.json("simulate r -a count --serial", &[]);
    assert!(error(&joined, &serial, "/count/user/instructions") < 0.01, "{}", joined["intervals"]);
}

#[test]
fn a_damaged_join_fails_verification_and_is_searched_for_again() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let first = sandbox.json(&format!("run -a count {RECORD} -o r -- sh -c"), &["seq 30000 | md5sum"]);
    sandbox.sh("truncate -s -9 r/results/joins/000000-000001.join");
    sandbox.simuboost("verify r --replay", &[]).status(1).says(&["000000-000001.join"]);
    let again = sandbox.simuboost("simulate r -a count --json", &[]).status(0).says(&["searched for again"]).json();
    assert!(error(&again, &first, "/count/user/instructions") < 0.01);
    sandbox.simuboost("verify r --replay", &[]).status(0);
}

#[test]
fn a_pipeline_and_short_processes_are_joined_on_one_and_two_vcpus() {
    needs_x86_64!();
    // On two vCPUs, `tail` now and then reads in other pieces and misses its landmark. The loop is long enough that
    // no single interval decides the joined fraction.
    let script =
        "seq 60000 > f; gzip -9 < f | md5sum; for i in $(seq 36); do head -n 4000 f | sort -r | tail -n $i; done";
    for cpus in [1, 2] {
        let sandbox = Sandbox::new();
        let joined = sandbox.json(&format!("run -a count -a cache {RECORD} --cpus {cpus} -o r -- sh -c"), &[script]);
        let serial = sandbox.json("simulate r -a count -a cache --serial", &[]);
        assert_joined_like_several_processes(&joined, &serial);
        assert!(total(&joined, "intervals", "hidden_instructions") > 0, "no thread was ahead of another");
        assert_eq!(joined["repeatable"], cpus == 1);
    }
}

#[test]
fn work_that_depends_on_the_clock_is_flagged_and_its_bounds_hold_an_uncut_run() {
    needs_x86_64!();
    let is_flagged = |interval: &Value| interval["joined"] == false && interval["not_joined"] == "depends_on_clock";
    // With the first clock the simulated program runs out of time, and with the second it has time to spare.
    for (shift, milliseconds) in [(6, "1500"), (2, "600")] {
        let sandbox = Sandbox::new();
        sandbox.compile(&source("until_deadline.c"), "work", "");
        // The clock is checked in the last interval, so a cut must not fall just at the program's end.
        let record_and_join = || {
            sandbox.sh("rm -rf r");
            sandbox.json(&format!("run -a count {RECORD} --shift {shift} -o r -- ./work"), &[milliseconds])
        };
        let can_show = |joined: &Value| {
            let last = items(joined, "intervals").last().unwrap();
            let has_work = number(&last["results"]["count"]["user"]["instructions"]) > 500_000;
            has_work || items(joined, "intervals").iter().any(is_flagged)
        };
        let joined = std::iter::repeat_with(record_and_join).take(8).find(can_show).expect("no last interval had work");
        assert!(items(&joined, "intervals").iter().any(is_flagged), "{}", joined["intervals"]);
        assert!(joined["joined_fraction"].as_f64().unwrap() < 1.0);

        let serial = sandbox.json("simulate r -a count --serial", &[]);
        let uncut = number(&serial["results"]["count"]["user"]["instructions"]);
        let bounds = &joined["estimate"]["confidence"]["count"]["user"]["instructions"];
        assert!((number(&bounds[0])..=number(&bounds[1])).contains(&uncut), "{uncut} is outside {bounds}");
        sandbox.simuboost("simulate r -a count", &[]).status(0).says(&["depends on the clock", "not joined"]);
    }
}

#[test]
fn a_guest_that_waits_for_recorded_input_is_estimated_and_does_not_hang() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.sh(&format!(
        "(until grep -qs ready r/console.log; do sleep 0.1; done; echo) | '{BINARY}' record --mode fast --accel tcg \
         --memory 128M --interval never -o r -- sh -c 'echo ready; read a; seq 300000 | md5sum'"
    ));
    let simulation = sandbox.json("simulate r -a count", &[]);
    assert_eq!(simulation["intervals"][0]["not_joined"], "waited_for_input");
    assert_eq!(simulation["joined_fraction"], 0.0);
    let estimate = &simulation["estimate"];
    assert!(number(&estimate["measured_instructions"]) < number(&estimate["instructions"]) / 2, "{estimate}");
}

#[test]
fn an_ending_that_the_recording_did_not_have_fails_the_simulation() {
    needs_x86_64!();
    // The work takes a moment in the recording, but over 20 seconds at 256 ns for each instruction.
    for (trouble, said) in [("echo c > /proc/sysrq-trigger", "panicked"), ("exit 7", "status 7")] {
        let sandbox = Sandbox::new();
        let script = format!(
            "read before _ < /proc/uptime; head -c 12M /dev/zero | md5sum; read after _ < /proc/uptime
             [ $((${{after%.*}} - ${{before%.*}})) -lt 20 ] || {trouble}"
        );
        let words = "record --mode fast --accel tcg --memory 128M --interval never --shift 8 -o r -- sh -c";
        assert_eq!(sandbox.json(words, &[&script])["command_status"], 0);
        let failed = sandbox.simuboost("simulate r -a count --json", &[]).status(1).says(&[said]).json();
        assert!(failed["complete"] == false && failed["results"].get("count").is_none(), "{failed}");
    }
}

#[test]
fn a_sleeping_guest_is_joined_by_its_time() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let joined = sandbox.json(&format!("run -a count {RECORD} -o r -- sh -c"), &["sleep 1.5; seq 30000 | md5sum"]);
    let is_idle = |interval: &&Value| interval["results"]["count"]["user"]["instructions"] == 0;
    assert!(items(&joined, "intervals").iter().filter(is_idle).count() >= 3, "{}", joined["intervals"]);
    assert!(joined["joined_fraction"].as_f64().unwrap() > 0.9, "{}", joined["intervals"]);
    let serial = sandbox.json("simulate r -a count --serial", &[]);
    assert!(error(&joined, &serial, "/count/user/instructions") < 0.01);
}

#[test]
fn without_known_threads_an_interval_that_is_not_joined_gets_the_recorded_count() {
    let sandbox = Sandbox::new();
    let words = "run --json -a count --arch aarch64 --mode fast --memory 256M --interval 300ms -o r -- sh -c";
    let outcome = sandbox.simuboost(words, &["seq 100000 | gzip | md5sum"]).status(0);
    let run = outcome.says(&["few intervals can be joined"]).json();
    assert!(run["joined_fraction"].as_f64().unwrap() < 1.0, "{}", run["intervals"]);
    let recorded = number(&items(&run, "checkpoints").last().unwrap()["instructions"]);
    let simulated = number(&run["results"]["count"]["instructions"]);
    assert!(simulated.abs_diff(recorded) < recorded / 10, "{simulated} against {recorded}");
}
