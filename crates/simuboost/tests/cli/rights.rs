//! Without userfaultfd or with few open files it works, or says what it lacks.

use crate::sandbox::*;

const WORDS: &str = "run --json -a count --memory 128M --interval 200ms -o r -- sh -c";
const SCRIPT: &str = "for i in 1 2 3; do seq 30000 > f; sync; sleep 0.2; done";

#[test]
fn a_container_without_userfaultfd_and_with_little_dev_shm() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.compile(&source("confine.c"), "confine", "");
    let small_shm = ["unshare", "-rm", "sh", "-ec", "mount -t tmpfs -o size=64M none /dev/shm; exec \"$@\"", "sh"];
    let mut command = sandbox.program("./confine");
    if Outcome::of(sandbox.program("env").args(small_shm).arg("true")).code == Some(0) {
        command.args(small_shm);
    } else {
        skip("cannot shrink /dev/shm in a namespace");
    }
    let outcome = Outcome::of(command.arg(BINARY).args(WORDS.split(' ')).arg(SCRIPT)).status(0);
    let run = outcome.says(&["slower compare tracker", "seccomp", "lazy restore is not available"]).json();
    assert_eq!((run["tracker"].as_str(), run["restore"].as_str()), (Some("compare"), Some("eager")));
    assert_exact(&run, 2);
    Outcome::of(sandbox.program("./confine").args([BINARY, "record", "--tracker", "log", "-o", "x", "--", "true"]))
        .status(1)
        .says(&["the log tracker is not available"]);
}

#[test]
fn a_low_soft_limit_of_open_files_is_raised_and_a_hard_one_is_named() {
    needs_x86_64!();
    let sandbox = crate::keeping::churn();
    crate::keeping::recorded(&sandbox, 8);
    let simulate = |limit: &str| {
        let script = format!("ulimit {limit} 48; exec \"$0\" simulate r --json --fresh --jobs 8 --intervals 0..8");
        Outcome::of(sandbox.program("sh").args(["-c", &script, BINARY]))
    };
    assert_exact(&simulate("-Sn").status(0).json(), 8);
    simulate("-n").status(1).says(&["ulimit -n", "--jobs"]);
}
