//! The two libraries that run inside QEMU. They live in this binary and reach QEMU as files in memory, so nothing
//! is installed and no directory has to allow execution.

use simuboost_run::{Result, on};
use std::fs::File;
use std::io::Write;

const PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libsimuboost_inject.so"));
/// The TCG plugin with the built-in analyses, as a shared library.
pub const ANALYSES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libsimuboost_plugin.so"));

/// The library that QEMU preloads.
pub fn preload() -> Result<File> {
    unpack("simuboost-inject", PRELOAD)
}

/// The TCG plugin with the built-in analyses.
pub fn analyses() -> Result<File> {
    unpack("simuboost-plugin", ANALYSES)
}

fn unpack(name: &str, bytes: &[u8]) -> Result<File> {
    let mut file = simuboost_qemu::memory_file(name)?;
    file.write_all(bytes).map_err(on("unpack", name))?;
    Ok(file)
}
