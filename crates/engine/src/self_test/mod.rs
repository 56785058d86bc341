//! A short record, replay and analysis, for a QEMU of a version that the tests do not run.

mod values;

use crate::{Context, DiskGuest, Error, GuestSource, Interval, Mode, RecordOptions, Result, SimulateOptions};
use simuboost_analysis::Analyses;
use simuboost_model::{CheckpointId, Span};
use simuboost_qemu::{Arch, Machine, Program, Version};
use simuboost_run::{RecordError, on};
use std::path::PathBuf;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(100);
const INTERVALS: u32 = 6;
const STALL_TIMEOUT: Duration = Duration::from_secs(4);
const IMAGE_BYTES: usize = 1 << 20;
const BOOT_SIGNATURE: (usize, [u8; 2]) = (510, [0x55, 0xaa]);

/// Tries out each QEMU of an untested version with which `options` would boot a guest in exact mode.
pub(crate) fn try_untested_qemus(options: &RecordOptions, context: &Context) -> Result<()> {
    if options.mode != Mode::Exact || matches!(options.guest, GuestSource::Checkpoint(_)) {
        return Ok(());
    }
    let wanted = options.architectures();
    let programs = Arch::ALL.into_iter().filter(|arch| wanted.contains(arch));
    // One that cannot be found is refused later, in its turn.
    for program in programs.filter_map(|arch| Program::find(options.qemu.as_deref(), arch).ok()) {
        if !program.version.is_tested() && !pass_mark(&program).is_some_and(|mark| mark.exists()) {
            context.note(test_replay(&program)?);
            // Without the mark, the test only runs again.
            let _ = pass_mark(&program).map(std::fs::create_dir_all);
        }
    }
    Ok(())
}

/// What exists in the user's cache once this very program has passed with this release of simuboost.
fn pass_mark(program: &Program) -> Option<PathBuf> {
    let file = simuboost_guest::search_path(&program.path)?;
    let identity = (env!("CARGO_PKG_VERSION"), program.version, file.metadata().ok()?.modified().ok()?, file);
    let name = blake3::hash(format!("{identity:?}").as_bytes()).to_hex();
    Some(simuboost_guest::cache_directory().ok()?.join("self-tests").join(name.as_str()))
}

/// Fails unless exact mode works with `program`, and otherwise returns a sentence for the user.
pub(crate) fn test_replay(program: &Program) -> Result<String> {
    let version = program.version;
    attempt(program).map_err(|cause| RecordError::SelfTestFailed { version, cause: cause.into() })?;
    let tested = Version::tested();
    Ok(format!(
        "QEMU {version} is not among the tested versions ({tested}), but it passed a short test of record, replay and analysis"
    ))
}

fn attempt(program: &Program) -> Result<()> {
    let dir = tempfile::tempdir().map_err(on("create a directory in", std::env::temp_dir()))?;
    let board = program.arch.board();
    let image = dir.path().join("loop");
    let mut bytes = board.counting_loop.to_vec();
    bytes.resize(IMAGE_BYTES, 0);
    bytes[BOOT_SIGNATURE.0..][..2].copy_from_slice(&BOOT_SIGNATURE.1);
    std::fs::write(&image, bytes).map_err(on("write", &image))?;
    let mut guest = DiskGuest::default();
    guest.kernel = (!board.has_bios).then(|| image.clone());
    guest.image = image;
    let mut machine = Machine::new(program.arch);
    machine.memory_bytes = 64 << 20;

    let mut recording = RecordOptions::new(GuestSource::Disk(guest), machine, dir.path().join("run"));
    recording.qemu = Some(program.path.clone());
    recording.interval = Interval::Every(INTERVAL);
    recording.duration = Some(INTERVAL * INTERVALS);
    let run = simuboost_record::record(recording, &Context::new(|_| {}))?;
    let simulate = |analyses: &[&str], from: CheckpointId| {
        let analyses: Vec<_> = analyses.iter().map(|&name| name.into()).collect();
        let mut replay = SimulateOptions::new(Analyses::parse(&analyses)?);
        replay.qemu = Some(program.path.clone());
        replay.stall_timeout = STALL_TIMEOUT;
        replay.from = from.0;
        let simulation = crate::simulate(&run, &replay, &Context::new(|_| {}))?;
        match simulation.intervals.iter().find(|interval| !interval.verified || interval.attempts > 1) {
            Some(failed) => {
                Err(Error::Replay(failed.error.clone().unwrap_or("a replay hung or differed at its first try".into())))
            }
            None => Ok(simulation),
        }
    };
    simulate(&["cache"], run.first()?)?;
    // The last interval can be empty, so the one before it is taken too.
    let end = run.last()?;
    let last_two = Span { start: CheckpointId(end.0.saturating_sub(2)), end };
    values::check(&run, last_two, &simulate(&values::ANALYSES, last_two.start)?)
}
