//! However the guest ends, the run ends cleanly, says how, and verifies.

use crate::sandbox::*;

fn ends(script: &str, options: &str, status: i32, ending: &str) {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        let words = format!("run --json --memory 128M --interval 200ms -o r {options} --qemu");
        let run = sandbox.simuboost(&words, &[&qemu, "--", "busybox", "sh", "-c", script]).status(status).json();
        assert_eq!((run["ending"].as_str(), run["command_status"].as_i64()), (Some(ending), None));
        assert_exact(&run, 1);
        assert_eq!(sandbox.json("list r", &[])["ending"], ending);
    }
}

#[test]
fn reboot_on_each_qemu() {
    ends("reboot -f", "", 3, "reboot");
}

#[test]
fn power_off_on_each_qemu() {
    ends("poweroff -f", "", 3, "poweroff");
}

#[test]
fn panic_on_each_qemu() {
    ends("echo c > /proc/sysrq-trigger", "", 3, "panic");
}

#[test]
fn never_on_each_qemu() {
    ends(SPIN, "--duration 500ms", 0, "duration");
}

#[test]
fn a_guest_that_cannot_boot_is_explained() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox
        .simuboost("record --append rdinit=/absent -o r -- true", &[])
        .status(1)
        .says(&["did not start", "Kernel panic"]);
    assert!(!sandbox.path("r").exists());
}
