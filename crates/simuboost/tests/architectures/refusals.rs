//! What does not fit an architecture is refused by name, and `doctor` knows each.

use crate::machines::{qemus, write_known};
use crate::sandbox::{Sandbox, items};
use simuboost_engine::Arch;

#[test]
fn each_mismatch_is_named_and_leaves_nothing() {
    if qemus(Arch::Aarch64).is_empty() || qemus(Arch::Riscv64).is_empty() {
        return;
    }
    let sandbox = Sandbox::new();
    write_known(&sandbox, Arch::Riscv64);
    sandbox.sh("truncate -s 1M disk.img");
    for (words, status, named) in [
        ("--arch aarch64 -- ./known", 1, &["known", "--arch riscv64"][..]),
        ("--arch riscv64 -- cargo", 1, &["cargo", "riscv64", "busybox"]),
        ("--arch riscv64 --kernel disk.img -- ./known", 1, &["disk.img", "RISC-V Image"]),
        ("--arch aarch64 --disk disk.img", 2, &["aarch64", "--kernel"]),
        ("--arch aarch64 --disk disk.img --kernel known", 2, &["known", "--arch riscv64"]),
        ("--arch aarch64 --disk disk.img --qemu-arg -bios --qemu-arg disk.img", 2, &["-bios", "flash"]),
        ("--arch aarch64 --cpu help -- true", 2, &["qemu-system-aarch64 -cpu help"]),
        ("--arch aarch64 --qemu qemu-system-riscv64 -- true", 1, &["emulates riscv64", "qemu-system-arm"]),
    ] {
        sandbox.simuboost(&format!("run -o r {words}"), &[]).status(status).says(named);
        assert!(!sandbox.path("r").exists(), "{words} left a directory");
    }
}

#[test]
fn doctor_tries_the_qemu_of_an_architecture() {
    let sandbox = Sandbox::new();
    for arch in [Arch::Aarch64, Arch::Riscv64] {
        for qemu in qemus(arch) {
            let diagnosis = sandbox.json(&format!("doctor --arch {arch} --qemu"), &[&qemu]);
            assert!(
                items(&diagnosis, "checks").iter().any(|check| check["name"] == "TCG plugins" && check["ok"] == true)
            );
        }
        sandbox.simuboost(&format!("doctor --arch {arch} --qemu absent"), &[]).status(1).says(&[arch.board().package]);
    }
}
