//! Listings, simulations and the findings of `verify` as text for a terminal.

use indicatif::HumanBytes;
use serde_json::{Map, Value};
use simuboost_analysis::Estimate;
use simuboost_engine::{CheckpointId, GuestFile, HostFile, Listing, MachineInfo, Problem, Simulation};
use simuboost_model::results::get;
use simuboost_model::{PipeResult, pauses_ms};
use std::path::Path;

/// 1234567 as "1.23 million".
pub fn count(number: u64) -> String {
    let scales = [(1e12, "trillion"), (1e9, "billion"), (1e6, "million")];
    let scale = scales.into_iter().find(|(scale, _)| number as f64 >= *scale);
    scale.map_or_else(|| number.to_string(), |(scale, name)| format!("{:.2} {name}", number as f64 / scale))
}

/// "1.23 million instructions". Documents have zero for a count that is not known, as under KVM.
pub fn instructions(number: u64) -> String {
    if number == 0 { "an uncounted number of instructions".into() } else { format!("{} instructions", count(number)) }
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Ascending checkpoints as "checkpoints 0 to 4, 7".
pub fn numbers(ids: &[CheckpointId]) -> String {
    let runs = ids.chunk_by(|a, b| b.0 - a.0 == 1).map(|run| match run {
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    });
    match ids {
        [] => "no checkpoint".into(),
        [only] => format!("checkpoint {only}"),
        _ => format!("checkpoints {}", runs.collect::<Vec<_>>().join(", ")),
    }
}

/// What `verify` found.
pub fn problems(problems: &[Problem]) -> String {
    let found = problems
        .iter()
        .map(|found| format!("{}: {} (affects {})", found.file, found.problem, numbers(&found.checkpoints)));
    let verdict = if problems.is_empty() {
        "Every file of the run is intact."
    } else {
        "The run is damaged. Copy those files from a backup; `simuboost repair` mends only packs and manifests."
    };
    lines(found.chain([verdict.into()]))
}

/// What was recorded, in two lines and one for each machine of a group.
pub fn recording(listing: &Listing) -> String {
    let [median_pause, _] = pauses_ms(&listing.checkpoints).unwrap_or_default();
    let total = listing.checkpoints.last().map_or(0, |last| last.cut.instructions.0);
    let status = listing.command_status.map(|status| format!(" with status {status}")).unwrap_or_default();
    let machine = |own: &MachineInfo| {
        let addresses = Vec::from_iter(
            own.addresses.values().map(ToString::to_string).chain(own.host.clone().map(|host| format!("on {host}"))),
        );
        let status = own.command_status.map(|status| format!(" with status {status}")).unwrap_or_default();
        format!(
            "  {} ({}): {}; {}{status}",
            own.name,
            addresses.join(", "),
            instructions(own.instructions.0),
            own.ending
        )
    };
    lines([
        format!("Recorded {} in {:.1} s; {}{status}.", instructions(total), listing.record_seconds, listing.ending),
        format!(
            "{} checkpoints by the {} tracker take {}; the median pause was {:.1} ms.",
            listing.checkpoints.len(),
            listing.tracker,
            HumanBytes(listing.stored_bytes),
            median_pause
        ),
    ]) + &lines(listing.machines.iter().map(machine))
}

/// "3 files (a, b, c)", with only the first few of many names.
pub fn file_names(files: &[GuestFile]) -> String {
    const MOST_NAMES: usize = 10;
    let mut names: Vec<_> = files.iter().take(MOST_NAMES).map(|file| file.path.replace('\n', "\\n")).collect();
    if files.len() > MOST_NAMES {
        names.push(format!("and {} more", files.len() - MOST_NAMES));
    }
    match files.len() {
        0 => "no file".into(),
        1 => format!("1 file ({})", names[0]),
        count => format!("{count} files ({})", names.join(", ")),
    }
}

/// What a command has written, and how to get it.
pub fn changed_files(files: &[GuestFile], run: &Path) -> String {
    if files.is_empty() {
        return String::new();
    }
    let run = run.display().to_string();
    let run = shlex::try_quote(&run).unwrap_or_default();
    lines([
        format!("In the guest's copy of this directory, the command created or changed {}.", file_names(files)),
        format!("`simuboost export {run} last --files .` writes them here."),
    ])
}

pub fn host_files(files: &[HostFile]) -> String {
    let row = |held: String, size: String, path: &str| format!("{held:>12} {size:>12}  {}", path.replace('\n', "\\n"));
    let text = |bytes| HumanBytes(bytes).to_string();
    let rows = files.iter().map(|file| row(text(file.held_bytes), text(file.bytes), &file.path));
    let total = text(files.iter().map(|file| file.held_bytes).fold(0, u64::saturating_add));
    let summary = format!(
        "The run holds {total} of these {} files, the names in the directories that the guest entered, and the \
         command's environment.",
        files.len()
    );
    lines([row("held".into(), "size".into(), "path")].into_iter().chain(rows).chain([summary]))
}

pub fn checkpoints(listing: &Listing) -> String {
    let row = |[a, b, c, d, e, f, g]: [String; 7]| format!("{a:>10} {b:>9} {c:>15} {d:>9} {e:>12} {f:>12} {g:>12}");
    let heading = ["checkpoint", "seconds", "instructions", "pause ms", "dirty pages", "dirty disk", "stored"];
    let rows = listing.checkpoints.iter().map(|checkpoint| {
        let cut = &checkpoint.cut;
        let name = cut.name.as_ref().map(|name| format!("  {name}")).unwrap_or_default();
        row([
            checkpoint.index.to_string(),
            format!("{:.2}", cut.seconds),
            if listing.instructions_known { cut.instructions.to_string() } else { "not counted".into() },
            format!("{:.1}", cut.pause_ms),
            cut.pages.dirty_pages.to_string(),
            HumanBytes(cut.dirty_disk_bytes).to_string(),
            HumanBytes(checkpoint.stored_bytes).to_string(),
        ]) + &name
    });
    let title = format!(
        "{:.200} (QEMU {}, {} of RAM)\n",
        listing.description.replace('\n', " "),
        listing.qemu,
        HumanBytes(listing.memory_bytes)
    );
    lines([title, row(heading.map(Into::into))].into_iter().chain(rows))
}

pub fn savings(listing: &Listing) -> String {
    let saved = &listing.savings;
    let parts = [
        ("zero", saved.zero),
        ("free", saved.free),
        ("duplicate within a checkpoint", saved.duplicate_within),
        ("duplicate of an earlier one", saved.duplicate_earlier),
        ("disk-backed", saved.disk_backed),
        ("delta", saved.delta),
        ("compression", saved.compression),
    ];
    let rows = parts.map(|(name, bytes)| format!("  {name:<30} {:>12}", HumanBytes(bytes).to_string()));
    lines(["Saved by".to_owned()].into_iter().chain(rows))
}

fn results(results: &Map<String, Value>, estimate: Option<&Estimate>) -> String {
    let merged =
        results.get(Simulation::MERGE_KEY).map(|value| value.as_str().map_or_else(|| format!("{value:#}"), Into::into));
    // Intervals that are all joined leave nothing to estimate.
    let estimate = estimate.filter(|it| !it.confidence.is_empty() || it.measured_instructions < it.instructions);
    let piped = get::<PipeResult>(results, PipeResult::KEY).map(|piped| piped.to_string());
    let estimate = estimate.filter(|_| piped.is_none()).map(|estimate| estimate.summary(results));
    let parts = [Some(simuboost_analysis::summary(results)), estimate, piped, merged];
    let said = parts.into_iter().flatten().filter(|part| !part.trim().is_empty());
    said.map(|part| format!("\n{}\n", part.trim_end())).collect()
}

pub fn simulation(simulation: &Simulation) -> String {
    let covered = |done| -> u32 {
        simulation
            .intervals
            .iter()
            .filter(|report| report.is_done() == done)
            .map(|report| report.span().intervals())
            .sum()
    };
    let failures = simulation.intervals.iter().filter_map(|report| {
        let whose = report.machine.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
        let error = report.error.as_ref()?;
        Some(format!("Interval {}{whose} did not verify in {} attempts: {error}", report.index, report.attempts))
    });
    if !simulation.complete {
        let why = if simulation.interrupted { "Interrupted" } else { "Incomplete" };
        let end = format!(
            "{why}: {} intervals verified, so there are no results yet. `simuboost simulate` with the same analyses resumes.",
            covered(true)
        );
        return lines(failures.chain([end]));
    }
    let counted = |count: u32, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let intervals = counted(covered(true), "interval");
    let how =
        if simulation.serial { "in one replay".into() } else { format!("on {}", counted(simulation.jobs, "worker")) };
    let proof = if simulation.exact { "each repeated the recording exactly" } else { "the results are not exact" };
    let mut text = lines([format!("Simulated {intervals} {how} in {:.1} s; {proof}.", simulation.wall_seconds)]);
    text += &lines(simulation.joining_summary().into_iter().chain(simulation.caveat.clone()));
    for machine in simulation.machines.iter().filter(|machine| !machine.results.is_empty()) {
        text += &format!("\nMachine {}\n{}", machine.name, results(&machine.results, machine.estimate.as_ref()));
    }
    if !simulation.machines.is_empty() && !simulation.results.is_empty() {
        text += "\nAll machines\n";
    }
    text += &results(&simulation.results, simulation.estimate.as_ref());
    if !simulation.analyses.is_empty() {
        text += &format!("\nResults are in {}\n", simulation.output_dir);
    }
    text
}
