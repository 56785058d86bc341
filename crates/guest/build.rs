//! Compiles the guest's first process, which the library embeds.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=init");
    println!("cargo::rerun-if-changed=src/protocol.rs");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let program = PathBuf::from(variable("OUT_DIR")).join("init");
    if variable("CARGO_CFG_TARGET_ARCH") != "x86_64" {
        // Their guests get scripts instead.
        std::fs::write(program, []).expect("OUT_DIR is writable");
        return;
    }
    let status = Command::new(variable("RUSTC"))
        .args(["init/main.rs", "--edition=2024", "--crate-name=init", "--target", &variable("TARGET")])
        .args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"])
        .args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static", "-o"])
        .arg(program)
        .status()
        .expect("rustc runs");
    assert!(status.success(), "cannot compile the guest's init; it needs a static C library (libc6-dev, glibc-static)");
}
