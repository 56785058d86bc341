//! Builds the two libraries that run inside QEMU, for `embedded.rs` to include.
//! Cargo's artifact dependencies would do this, but are not stable.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| PathBuf::from(env::var_os(name).expect("Cargo sets this for build scripts"));
    let target = variable("TARGET");
    let out_dir = variable("OUT_DIR");
    // Beside the profiles' directories, so that checks, tests and releases share one build.
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(&out_dir).join("embedded-libraries");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--profile", "embedded", "-p", "simuboost-inject", "-p", "simuboost-plugin", "--target"])
        .arg(&target)
        .arg("--target-dir")
        .arg(&target_dir)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("Cargo can run itself");
    assert!(status.success(), "the libraries that run inside QEMU did not build");
    for library in ["libsimuboost_inject.so", "libsimuboost_plugin.so"] {
        std::fs::copy(target_dir.join(&target).join("embedded").join(library), out_dir.join(library))
            .expect("the library was built");
    }
    let crates = ["inject", "plugin", "analysis", "landmark", "linux", "lookup", "decode", "arch"];
    for input in crates.into_iter().chain(["memory/src/create.rs", "../Cargo.toml"]) {
        println!("cargo::rerun-if-changed=../{input}");
    }
}
