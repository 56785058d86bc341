//! `--disk`: the user's own image.

use crate::sandbox::*;
use std::fs::File;
use std::io::Write;

const INIT: &str = "#!/busybox sh
/busybox --install -s /; export PATH=/; mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
mount -t ext4 /dev/vda /disk; echo booted; exec setsid sh </dev/ttyS0 >/dev/ttyS0 2>&1";

/// Leaves `boot.img`, which the BIOS can start.
fn boot_sector(sandbox: &Sandbox) {
    sandbox.compile(&source("boot_sector.s"), "boot.o", "-c");
    sandbox.sh("objcopy -O binary -j .text boot.o boot.img; truncate -s 1M boot.img");
}

fn terminal() -> (File, File) {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = openpt(flags).unwrap();
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    (keyboard.into(), terminal.into())
}

#[test]
fn typing_at_a_qcow2_guest_is_recorded() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.json("record --isolate --memory 128M -o parts -- true", &[]);
    std::fs::write(sandbox.path("shell"), INIT).unwrap();
    sandbox.sh("chmod +x shell; cp $(command -v busybox) .; cp parts/initrd .; truncate -s %512 initrd
         printf 'shell\\nbusybox\\n' | busybox cpio -o -H newc >> initrd
         mkdir root; echo from-the-image > root/file; PATH=$PATH:/usr/sbin mke2fs -q -t ext4 -d root base.raw 16M
         qemu-img create -q -f qcow2 -b base.raw -F raw top.qcow2; cp top.qcow2 top.before; cp base.raw base.before");
    for (number, qemu) in qemus().iter().enumerate() {
        let (mut keyboard, terminal) = terminal();
        let mut command = sandbox.program("setsid");
        let words = format!(
            "run --json --memory 128M --shift 5 --disk top.qcow2 --kernel parts/kernel --initrd initrd -o r{number}"
        );
        command.args(["--ctty", BINARY]).args(words.split(' ')).args(["--qemu", qemu, "--append"]);
        command.arg("console=ttyS0 quiet rdinit=/shell no_timer_check cryptomgr.notests").stdin(terminal);
        let run = sandbox.spawn(command);
        let shown =
            |text: &str| wait_for(text, || sandbox.read(format!("r{number}/console.log")).contains(text).then_some(()));
        shown("# ");
        keyboard
            .write_all(b"cat /disk/file; echo $((6 * 7))-typed | tee /disk/new; sync; echo $((7 * 7)); sleep 999\r")
            .unwrap();
        shown("from-the-image\r\n42-typed\r\n49");
        keyboard.write_all(b"\x03").unwrap();
        shown("^C");
        keyboard.write_all(b"\x1d").unwrap();
        let run = run.finish().status(0).json();
        assert_eq!(run["ending"], "detached");
        assert_exact(&run, 2);
        let last = items(&run, "checkpoints").len() - 1;
        sandbox.json(&format!("export r{number} {last} --disk out.raw"), &[]);
        sandbox.sh("grep -q 42-typed out.raw; cmp top.qcow2 top.before; cmp base.raw base.before");
    }
    sandbox.sh("echo more >> base.raw");
    sandbox.simuboost("simulate r0", &[]).status(1).says(&["base.raw", "has changed"]);
}

#[test]
fn the_bios_boots_a_raw_image_and_its_intervals_verify() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        boot_sector(&sandbox);
        let run = sandbox.json("run -a count --memory 32M --interval 30ms --disk boot.img -o r --qemu", &[&qemu]);
        assert!(sandbox.read("r/console.log").contains("hello from the boot sector"));
        assert_eq!(run["ending"], "reboot");
        assert_exact(&run, 2);
        assert!(run["results"]["count"]["stores"].as_u64() > Some(30_000_000));
    }
}

#[test]
fn a_recording_goes_on_across_reboots() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        sandbox.compile(&source("boot_sector.s"), "boot.o", "-c -Wa,--defsym,ROUNDS=300000");
        sandbox.sh("objcopy -O binary -j .text boot.o boot.img; truncate -s 1M boot.img");
        let words = "record --json --reboots --memory 32M --interval 30ms --disk boot.img -o r --qemu";
        let recorder = sandbox.spawn(sandbox.command(words, &[&qemu]));
        wait_for("reboots", || (sandbox.read("r/console.log").matches("hello from").count() > 5).then_some(()));
        assert_ne!(recorder.end_after("r", 8).status(0).json()["ending"], "reboot");
        let simulate = |how: &str| sandbox.json(&format!("simulate r {how} --qemu"), &[&qemu]);
        assert_exact(&simulate(""), 8);
        let instructions = |how: &str| number(&simulate(how)["results"]["count"]["instructions"]);
        assert_eq!(instructions("-a count"), instructions("-a count --serial"));
    }
    Sandbox::new().simuboost("record --reboots -o r -- true", &[]).status(2).says(&["--reboots is for --disk"]);
}

#[test]
fn the_newest_linux_has_names_and_events() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let fetched = Outcome::of(&mut sandbox.program(repository().join("scripts/newest-kernel.sh")));
    if fetched.code == Some(STATUS_SKIPPED) {
        return skip(&fetched.stderr);
    }
    let kernel = fetched.status(0).stdout;
    let guest = [kernel.trim(), "--", "sh", "-c", "uname -r; seq 9000 | sort -r >sorted"];
    let run = sandbox.json("run -a profile -a events --memory 192M --interval 100ms -o r --kernel", &guest);
    assert!(sandbox.read("r/console.log").split('.').next().unwrap().parse::<u32>().unwrap() >= 7);
    assert_exact(&run, 2);
    let stacks = sandbox.read(format!("{}/profile.folded", run["output_dir"].as_str().unwrap()));
    assert!(stacks.contains("do_syscall_64"), "the kernel's functions have no names");
    sandbox.simuboost("events r", &[]).status(0).says(&["execve(", "\"sorted\""]);
}

#[test]
fn another_qemu_or_image_is_named_before_any_work() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    boot_sector(&sandbox);
    let run = sandbox.json("record --memory 32M --disk boot.img -o r --qemu-arg -name --qemu-arg mine", &[]);
    sandbox.simuboost("simulate r", &[]).status(1).says(&["-name", "--trust"]);
    match qemus().get(1) {
        Some(other) => {
            let version = sandbox.sh(&format!("'{other}' --version | head -1 | cut -d' ' -f4"));
            sandbox
                .simuboost("simulate r --trust --qemu", &[other])
                .status(1)
                .says(&[run["qemu"].as_str().unwrap(), version.trim()]);
        }
        None => skip("there is only one QEMU"),
    }
    sandbox.sh("cp boot.img moved.img; printf x | dd of=boot.img bs=1 seek=9000 conv=notrunc");
    sandbox.simuboost("simulate r --trust", &[]).status(1).says(&["boot.img", "has changed", "hash"]);
    sandbox.simuboost("verify r", &[]).status(1).says(&["boot.img", "has changed"]);
    sandbox.sh("rm boot.img");
    sandbox.simuboost("simulate r --trust", &[]).status(1).says(&["boot.img", "--base-image"]);
    assert!(!sandbox.path("r/results").exists());
    assert_exact(&sandbox.json("verify r --replay --trust --base-image moved.img", &[]), 1);
}
