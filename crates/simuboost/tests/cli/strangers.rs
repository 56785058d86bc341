//! A run from someone else names no file of this host without `--trust`.

use crate::keeping::{CHURN, churn};
use crate::sandbox::*;

/// Records `r` as a user with another secret.
fn record_as_stranger(sandbox: &Sandbox, words: &str) {
    let mut command = sandbox.command(&format!("record --duration 100ms {words}"), &[]);
    Outcome::of(command.env("XDG_STATE_HOME", sandbox.path("stranger"))).status(0);
}

/// Rewrites `r/run.json`. A stranger could make the checkpoints agree, so the one that would not is left out.
fn forge(sandbox: &Sandbox, change: impl FnOnce(&mut serde_json::Value)) {
    let mut description = serde_json::from_str(&sandbox.read("r/run.json")).unwrap();
    change(&mut description);
    std::fs::write(sandbox.path("r/run.json"), description.to_string()).unwrap();
    sandbox.sh("rm -f r/checkpoints/*");
}

#[test]
fn only_a_users_own_run_names_an_image_outside_it() {
    needs_x86_64!();
    let sandbox = churn();
    record_as_stranger(&sandbox, CHURN);
    for words in ["export r 0 --disk out", "verify r", "repair r", "simulate r"] {
        sandbox.simuboost(words, &[]).status(1).says(&["churn.img", "--base-image", "--trust"]);
    }
    assert!(!sandbox.path("out").exists());
    for words in ["list r", "diff r 0 1", "export r 0 --disk out --trust", "verify r --replay --trust"] {
        sandbox.json(words, &[]);
    }
    sandbox.json("simulate r --base-image churn.img", &[]);
    sandbox.sh("cp -r r copy");
    Outcome::of(sandbox.command("verify copy", &[]).env("XDG_STATE_HOME", sandbox.path("stranger"))).status(0);
}

#[test]
fn a_qcow2_image_names_no_backing_file_outside_the_run() {
    needs_x86_64!();
    let sandbox = churn();
    sandbox.sh("qemu-img create -q -f qcow2 -b $PWD/churn.img -F raw top.qcow2");
    record_as_stranger(&sandbox, "--memory 16M --disk top.qcow2 -o r");
    sandbox.json("export r 0 --disk out --trust", &[]);
    let refused = ["backing file", "churn.img", "--trust"];
    sandbox.simuboost("export r 0 --disk out --base-image top.qcow2", &[]).status(1).says(&refused);
    sandbox.sh("mv top.qcow2 r");
    forge(&sandbox, |description| description["disk"]["path"] = "top.qcow2".into());
    sandbox.simuboost("verify r", &[]).status(1).says(&refused);
}

#[test]
fn neither_paths_nor_links_nor_special_files_lead_out_of_a_run() {
    needs_x86_64!();
    let sandbox = churn();
    sandbox.json(&format!("record --duration 100ms {CHURN}"), &[]);
    sandbox.sh("mkdir elsewhere; ln -s ../elsewhere r/results");
    sandbox.simuboost("simulate r", &[]).status(1).says(&["results", "link"]);
    sandbox.sh("rm r/results; mkdir -p r/results/001-replay; mkfifo r/results/001-replay/request.json");
    sandbox.simuboost("simulate r", &[]).status(1).says(&["request.json", "special file"]);
    assert_eq!(sandbox.sh("ls elsewhere"), "");

    // The signature of the user's own image does not fit another path.
    sandbox.sh("cp churn.img other.img; ln -s ../churn.img r/link; ln -s .. r/up; mkfifo r/pipe");
    for path in
        [sandbox.path("other.img").to_str().unwrap(), "../other.img", "../absent", "link", "up/other.img", "pipe"]
    {
        for part in ["disk", "kernel"] {
            forge(&sandbox, |description| {
                description["kernel"] = serde_json::Value::Null;
                description[part] = description["disk"].clone();
                description[part]["path"] = path.into();
            });
            sandbox.simuboost("verify r", &[]).status(1).says(&[path, "--trust"]);
        }
    }
    sandbox.sh("mv r/run.json .; ln -s ../run.json r");
    sandbox.simuboost("list r", &[]).status(1).says(&["run.json", "not a regular file"]);
}
