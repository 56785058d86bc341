//! What this machine can do, and how to fix what it cannot.

use crate::self_test;
use serde::Serialize;
use simuboost_memory::{Abilities, TrackerKind};
use simuboost_qemu::{Arch, KvmAbilities, Plugin, Program, find_uefi};
use simuboost_setup::setup_command;
use simuboost_vm::embedded;
use std::os::fd::AsRawFd;
use std::path::Path;

/// One finding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was looked at.
    pub name: String,
    /// Whether it works.
    pub ok: bool,
    /// Whether recording or simulating fails without it, rather than being slower.
    pub required: bool,
    /// What was found; if it does not work, why and what to do.
    pub detail: String,
}

/// All findings.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Whether everything that is required works.
    pub ok: bool,
    /// What `--tracker auto` picks.
    pub tracker: TrackerKind,
    /// The default for `--jobs`.
    pub processors: u32,
    /// The findings.
    pub checks: Vec<Check>,
}

/// Tries each thing that guests of `arch` need; downloads and changes nothing.
pub fn diagnose(qemu: Option<&Path>, arch: Arch) -> Diagnosis {
    let mut checks = Vec::new();
    let mut add = |name: &str, required, outcome: Result<String, String>| {
        checks.push(Check {
            name: name.into(),
            ok: outcome.is_ok(),
            required,
            detail: outcome.unwrap_or_else(|why| why),
        });
    };
    match Program::find(qemu, arch) {
        Ok(program) => {
            add("QEMU", true, Ok(format!("{} {}", program.path.display(), program.version)));
            add("TCG plugins", true, try_plugin(&program).map(|()| "the built-in analyses load".into()));
            if !program.version.is_tested() {
                let advise = |error| format!("{error}\nrun `{}` for one that works", setup_command(arch));
                add("replay", true, self_test::test_replay(&program).map_err(advise));
            }
        }
        Err(simuboost_qemu::Error::Program { program, problem, .. }) => {
            let advice = simuboost_setup::command_for_qemu(arch);
            add("QEMU", true, Err(format!("cannot use {program:?}: {problem}; 7.2 or later is needed: {advice}")));
        }
        Err(error) => add("QEMU", true, Err(error.to_string())),
    }
    for need in simuboost_guest::prerequisites(arch) {
        add(&need.name, true, need.found.ok_or(need.fix));
    }
    let abilities = Abilities::probe();
    let kvm = KvmAbilities::probe(arch);
    for (name, ability, gain) in [
        ("log tracker", &abilities.log, "pauses of milliseconds"),
        ("cow tracker", &abilities.cow, "copy-on-write checkpoints"),
        ("lazy restore", &abilities.lazy, "loads that do not grow with RAM"),
        ("KVM", &kvm.runs, "--accel kvm"),
        ("Linux on KVM", &kvm.boots_linux, "--mode fast records at the speed of hardware"),
        ("hardware log", &kvm.hardware_log, "the processor logs writes for the kvm tracker"),
    ] {
        add(name, false, ability.clone().map(|()| gain.into()));
    }
    add("file locks", false, try_locks());
    if arch.board().has_bios {
        add("UEFI", false, find_uefi().map(Into::into).map_err(|error| error.to_string()));
    }
    Diagnosis {
        ok: checks.iter().all(|check| check.ok || !check.required),
        tracker: abilities.tracker(None).unwrap_or(TrackerKind::Compare),
        processors: simuboost_run::processors(),
        checks,
    }
}

/// Runs are usually stored below the current directory.
fn try_locks() -> Result<String, String> {
    match tempfile::NamedTempFile::new_in(".") {
        Ok(file) if simuboost_store::lacks_locks(file.path()) => {
            Err("this directory's file system has none, so runs here cannot be pruned, repaired or resumed".into())
        }
        Ok(_) => Ok("runs in this directory can be pruned, repaired and resumed".into()),
        Err(error) => Err(format!("cannot create a file in this directory: {error}")),
    }
}

fn try_plugin(program: &Program) -> Result<(), String> {
    let attempt = || -> Result<(), Box<dyn std::error::Error>> {
        let library = embedded::analyses()?;
        let dir = tempfile::tempdir()?;
        simuboost_analysis::Analyses::parse(&["count".into()])?.prepare(dir.path(), 0)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), library.as_raw_fd());
        Ok(Plugin::writing_to(path.into(), dir.path()).try_out(program)?)
    };
    let advice = format!(
        "it must be built with --enable-plugins, and not stripped; `{}` installs one",
        setup_command(program.arch)
    );
    attempt().map_err(|error| format!("{error}\n{advice}"))
}
