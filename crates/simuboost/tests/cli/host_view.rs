//! A command sees the host's software and the current directory, and its run holds what it read.

use crate::sandbox::*;
use serde_json::Value;
use std::io::Write;
use std::process::Stdio;

const PROJECT: &str = r#"
    printf 'pear\napple\npear\n' > words; head -c 20M /dev/urandom > unread
    echo '__attribute__((noinline)) int triple(int n) { return 3 * n; }
          int main(int count, char **words) { int sum = 0; while (count++ < 9999) sum += triple(count); return !sum; }' > main.c
    cc -O1 -o prebuilt main.c
    printf 'words.gz: words\n\tgzip -k words\n' > Makefile"#;

fn held_bytes(listing: &Value, name: &str) -> Option<u64> {
    let file = items(listing, "host_files").iter().find(|file| file["path"].as_str().unwrap().ends_with(name))?;
    Some(number(&file["held_bytes"]))
}

/// Records a shell script that says `waiting` and then reads a line. `meanwhile` runs on the host at that point.
fn record_with_pause(sandbox: &Sandbox, script: &str, meanwhile: impl FnOnce()) -> Outcome {
    let mut command = sandbox.command("record --memory 128M --interval 100ms -o r -- sh -c", &[script]);
    command.stdin(Stdio::piped());
    let mut recorder = sandbox.spawn(command);
    wait_for("the script to wait", || sandbox.read("r/console.log").contains("waiting").then_some(()));
    meanwhile();
    writeln!(recorder.child.stdin.take().unwrap()).unwrap();
    recorder.finish()
}

#[test]
fn the_hosts_tools_give_the_hosts_output_and_the_run_replays_without_the_host_on_each_qemu() {
    needs_x86_64!();
    let script = "sort words | uniq -c; sort --version | head -1; ./prebuilt; make; ls words*; mv Makefile Moved";
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        sandbox.sh(PROJECT);
        let run = sandbox.json("record --memory 128M --interval 300ms -o r --qemu", &[&qemu, "--", "sh", "-c", script]);
        assert!(sandbox.path("Makefile").exists() && !sandbox.path("words.gz").exists(), "the host was written to");
        assert_eq!(sandbox.read("r/console.log"), sandbox.sh(script));
        assert!(number(&run["stored_bytes"]) < 20 << 20, "the unread file was stored");

        sandbox.sh("cp -r r copy; rm -r r words prebuilt");
        let listing = sandbox.json("list copy --host-files", &[]);
        assert_eq!([held_bytes(&listing, "/words"), held_bytes(&listing, "/unread")], [Some(16), None]);
        let simulation = sandbox.json("simulate copy -a profile:top=9999 --qemu", &[&qemu]);
        assert_exact(&simulation, 2);
        let functions = items(&simulation["results"]["profile"], "functions");
        let object_of =
            |name: &str| functions.iter().find(|it| it["name"] == name).unwrap()["object"].as_str().unwrap();
        assert_eq!(object_of("triple"), sandbox.path("prebuilt").to_str().unwrap());
        assert!(object_of("malloc").contains("/libc.so") || object_of("malloc").contains("/ld-"));
    }
}

#[test]
fn secrets_earlier_runs_and_files_elsewhere_stay_out_of_the_guest() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -p home/.ssh other named; touch home/notes home/.ssh/key home/.profile other/file named/file");
    sandbox.sh("touch other/linked; ln -s ../other/linked named/link");
    let record = |words: &str, script: &str| {
        let mut command = sandbox.command(&format!("record --memory 128M {words} -- sh -c"), &[script]);
        command.current_dir(sandbox.path("home")).env("SIMUBOOST_CACHE", cache_directory());
        command.env("HOME", sandbox.path("home")).env("XDG_STATE_HOME", sandbox.path("state"));
        Outcome::of(command.env("MY_TOKEN", "hunter2").env("DISPLAY", ":0").env("MY_SETTING", "kept")).status(0)
    };
    record("-o earlier", "true");
    // The script must not name what it looks for, or that would be shown.
    let script = "echo \"$MY_TOKEN|$DISPLAY|$MY_SETTING\"; ls -A; cd \"${PWD%/*}\"; echo */*; cd /etc; echo shado?";
    record("--copy ../named -o r", script);
    assert_eq!(
        sandbox.read("home/r/console.log"),
        "||kept\nnotes\nhome/notes named/file named/link other/linked\nshado?\n"
    );

    record("--isolate --copy . -o isolated", "ls; ls /usr/share || true");
    assert!(sandbox.read("home/isolated/console.log").starts_with("notes\nls: /usr/share: No such"));
    sandbox.simuboost("list home/isolated --host-files", &[]).status(2);
}

#[test]
fn a_file_that_changes_or_vanishes_on_the_host_never_makes_a_replay_differ() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.sh("for name in read changed gone unseen; do echo old $name > $name; done");
    let script = "cat read; test -s changed; test -s gone; echo waiting; read _; cat read changed gone unseen; true";
    let outcome =
        record_with_pause(&sandbox, script, || drop(sandbox.sh("echo new | tee read > changed; rm gone unseen")));
    outcome.status(0).says(&["I/O error", "changed on the host"]);
    let output = sandbox.read("r/console.log");
    assert!(output.starts_with("old read\nwaiting\nold read\n") && !output.contains("new"), "{output}");
    assert!(output.contains("changed: Input/output error") && output.contains("unseen: No such file"), "{output}");
    assert_exact(&sandbox.json("verify r --replay", &[]), 2);
}

#[test]
fn only_the_users_own_run_reads_further_host_files_when_it_is_restored() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.sh("echo content > later; echo later > input");
    let script = "echo waiting; read name; cat ${name:-/dev/null}";
    record_with_pause(&sandbox, script, || drop(sandbox.json("control r checkpoint paused", &[]))).status(0);
    sandbox.sh("cp -a r copy");
    let restore = |words: &str| {
        let mut command = sandbox.command(&format!("restore {words}"), &[]);
        Outcome::of(command.stdin(std::fs::File::open(sandbox.path("input")).unwrap()))
    };
    restore("copy paused").status(3).says(&["I/O error", "--trust"]);
    restore("copy paused --trust").status(0).says(&["content"]);
    restore("r paused -o child").status(0).says(&["content"]);
    sandbox.sh("rm -r r later");
    assert_exact(&sandbox.json("verify child --replay", &[]), 1);
}

#[test]
fn a_guest_with_an_uplink_is_isolated_unless_the_user_says_otherwise() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.sh("touch here");
    let script = "ls; grep -c ^eth0.00000000 /proc/net/route";
    sandbox.json("record --memory 128M --network user -o usual -- sh -c", &[script]);
    assert_eq!(sandbox.read("usual/console.log"), "1\n");
    assert_exact(&sandbox.json("run --memory 128M --network user --host-view -o viewing -- sh -c", &[script]), 1);
    assert_eq!(sandbox.read("viewing/console.log"), "here\n1\n");
    sandbox.simuboost("record --arch riscv64 --host-view -o r -- true", &[]).status(2).says(&["--host-view"]);
}
