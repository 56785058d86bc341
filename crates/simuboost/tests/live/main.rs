//! End-to-end tests of guests that go on from a checkpoint: restore, gdb, control, fast mode, estimates and groups.

mod control;
mod estimates;
mod fast;
mod gdb;
mod groups;
mod joined;
mod kvm;
mod machines;
mod nested;
mod process;
mod restore;
#[path = "../cli/sandbox.rs"]
#[allow(dead_code, reason = "each test binary uses a part")]
mod sandbox;
mod topology;
mod totals;
mod trio;
mod uplinks;

use sandbox::*;
use serde_json::Value;

/// Prints a running checksum of a file that it keeps changing, so its output depends on all earlier RAM and disk.
const CHAIN: &str = "for i in $(seq 10); do seq $i 4000 >> f; sync; md5sum f; done";

/// What a run's console showed after a checkpoint.
fn output_after(sandbox: &Sandbox, run: &str, checkpoint: &Value) -> String {
    sandbox.read(format!("{run}/console.log"))
        [usize::try_from(checkpoint["console_bytes"].as_u64().unwrap()).unwrap()..]
        .into()
}

/// Each checkpoint of `run` goes on to the end that the recording had.
#[track_caller]
fn assert_all_finish(sandbox: &Sandbox, run: &str, options: &[&str]) {
    let description: Value = serde_json::from_str(&sandbox.read(format!("{run}/run.json"))).unwrap();
    let runs_command = description["runs_command"].as_bool().unwrap();
    let whole = sandbox.read(format!("{run}/console.log"));
    for checkpoint in items(&sandbox.json("list", &[run]), "checkpoints") {
        let restored =
            sandbox.simuboost(&format!("restore {run} {} --duration 100s", checkpoint["index"]), options).status(0);
        let after = output_after(sandbox, run, checkpoint);
        // A disk guest's unfinished line is shown again, since it may be a prompt.
        let unfinished = whole[..whole.len() - after.len()].rsplit('\n').next().unwrap();
        let again = if runs_command { "" } else { unfinished };
        assert_eq!(restored.stdout, again.to_owned() + &after, "{checkpoint}");
    }
}

/// The arguments for a `--disk` guest that starts a shell on `ttyS0`, from the parts of a command's guest.
fn shell_guest(sandbox: &Sandbox) -> Vec<&'static str> {
    const INIT: &str = "#!/busybox sh\n/busybox --install -s /; export PATH=/; mount -t devtmpfs dev /dev\n\
                        exec setsid sh </dev/ttyS0 >/dev/ttyS0 2>&1";
    sandbox.json("record --isolate --memory 128M -o parts -- true", &[]);
    std::fs::write(sandbox.path("shell"), INIT).unwrap();
    sandbox.sh(
        "chmod +x shell; cp $(command -v busybox) .; printf 'shell\\nbusybox\\n' | busybox cpio -o -H newc > initrd
         truncate -s 1M empty.img",
    );
    let words = "--memory 128M --shift 5 --disk empty.img --kernel parts/kernel --initrd initrd --append";
    words.split(' ').chain(["console=ttyS0 quiet rdinit=/shell no_timer_check cryptomgr.notests pti=on"]).collect()
}
