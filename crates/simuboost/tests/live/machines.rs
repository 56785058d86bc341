//! VGA, UEFI and AHCI, with a guest that is not Linux.

use crate::*;

const MEMTEST: &str = "/usr/lib/memtest86+/memtest86+x64.iso";

/// Waits until the screen has memtest86+'s blue background.
fn await_memtest(sandbox: &Sandbox, run: &str) -> Vec<u8> {
    wait_for("memtest86+", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        sandbox.simuboost("control", &[run, "screenshot", "screen.ppm"]).code.filter(|&code| code == 0)?;
        let screen = std::fs::read(sandbox.path("screen.ppm")).unwrap();
        let blue = screen.rchunks_exact(3).filter(|pixel| pixel[0] == 0 && pixel[1] == 0 && pixel[2] > 0x80).count();
        (blue > 100_000).then_some(screen)
    })
}

#[test]
fn memtest_boots_from_ahci_and_goes_on_from_its_checkpoints() {
    let sandbox = Sandbox::new();
    if !std::path::Path::new(MEMTEST).exists() || !sandbox.has("UEFI") {
        return skip("memtest86+ or OVMF is not installed");
    }
    let qemus = qemus();
    for (qemu, mode) in [(&qemus[0], "fast --accel tcg"), (&qemus[qemus.len() - 1], "exact --shift 8")] {
        let words = format!(
            "record --json --mode {mode} --vga --firmware uefi --disk-bus ahci --memory 128M --disk {MEMTEST} -o r --qemu"
        );
        let recorder = sandbox.spawn(sandbox.command(&words, &[qemu]));
        await_memtest(&sandbox, "r");
        sandbox.json("control r end", &[]);
        let run = recorder.finish().status(0).json();

        // One has yet to read the program from its disk, and the other has it in RAM and on the screen.
        for checkpoint in if run["mode"] == "fast" { &["2", "last"][..] } else { &["last"] } {
            let child = sandbox.spawn(sandbox.command(&format!("restore r {checkpoint} -o child --qemu"), &[qemu]));
            let first = await_memtest(&sandbox, "child");
            wait_for("the test to go on", || (await_memtest(&sandbox, "child") != first).then_some(()));
            sandbox.json("control child end", &[]);
            child.finish().status(0);
            sandbox.sh("rm -r child");
        }
        if run["mode"] == "exact" {
            assert_exact(&sandbox.json("verify r --replay --qemu", &[qemu]), 2);
        }
        sandbox.sh("rm -r r");
    }
}
