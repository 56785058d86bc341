//! A short record and replay, for a QEMU of a version that the tests do not run.

use crate::error::on;
use crate::{Context, DiskGuest, Error, GuestSource, Interval, RecordOptions, Result, SimulateOptions};
use simuboost_analysis::Analyses;
use simuboost_qemu::{Machine, Program, Version};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(100);
const INTERVALS: u32 = 6;
const PATIENCE: Duration = Duration::from_secs(4);
const IMAGE_BYTES: usize = 1 << 20;
const BOOT_SIGNATURE: (usize, [u8; 2]) = (510, [0x55, 0xaa]);

/// Says in a sentence whether exact mode works with `program`.
pub(crate) fn verdict(program: &Program) -> Result<String, String> {
    let untested = format!("QEMU {} is not among the tested versions ({})", program.version, Version::tested());
    match attempt(program) {
        Ok(()) => Ok(format!("{untested}, but it passed a short test of record and replay")),
        Err(cause) => Err(format!(
            "{untested}, and it failed a short test of record and replay, so name a tested one with --qemu: {cause}"
        )),
    }
}

fn attempt(program: &Program) -> Result<()> {
    let dir = tempfile::tempdir().map_err(on("create a directory in", std::env::temp_dir()))?;
    let (board, image) = (program.arch.board(), dir.path().join("loop"));
    let mut bytes = board.counting_loop.to_vec();
    bytes.resize(IMAGE_BYTES, 0);
    bytes[BOOT_SIGNATURE.0..][..2].copy_from_slice(&BOOT_SIGNATURE.1);
    std::fs::write(&image, bytes).map_err(on("write", &image))?;
    let guest = DiskGuest { kernel: (!board.has_bios).then(|| image.clone()), image, initrd: None };
    let mut machine = Machine::new(program.arch);
    machine.memory_bytes = 64 << 20;

    let qemu = Some(program.path.clone());
    let recording = RecordOptions {
        qemu: qemu.clone(),
        interval: Interval::Every(INTERVAL),
        duration: Some(INTERVAL * INTERVALS),
        tests_qemu: false,
        ..RecordOptions::new(GuestSource::Disk(guest), machine, dir.path().join("run"))
    };
    let run = crate::record(recording, &Context::new(|_| {}))?;
    let analyses = Analyses::parse(&["cache".into()])?;
    let replay = SimulateOptions { qemu, stall_timeout: PATIENCE, ..SimulateOptions::new(analyses) };
    let intervals = crate::simulate(&run, &replay, &Context::new(|_| {}))?.intervals;
    match intervals.into_iter().find(|interval| !interval.verified || interval.attempts > 1) {
        Some(failed) => Err(Error::Replay(failed.error.unwrap_or("a replay hung or differed at its first try".into()))),
        None => Ok(()),
    }
}
