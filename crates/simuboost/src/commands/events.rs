//! `simuboost events`: prints what a run's processes did.

use crate::Status;
use crate::args::{QemuArg, units, usage};
use crate::show::{self, Output, Progress, TerminalUse};
use clap::ValueEnum;
use simuboost_analysis::events::{Event, EventKind};
use simuboost_engine::{EventLog, Run};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Starts, programs, fatal signals and exits
    #[value(alias = "processes")]
    Process,
    /// System calls
    #[value(alias = "syscalls")]
    Syscall,
    /// Files that were created, opened, written, renamed or removed
    #[value(alias = "files")]
    File,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// In the manner of strace
    Text,
    /// A line of JSON for each event
    Jsonl,
}

#[derive(clap::Args)]
pub struct Args {
    /// A run, which is simulated first unless it has been with --analysis events; or one of its results directories
    run: PathBuf,
    /// Only these kinds of event
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,
    /// Only the processes with this name, program or pid
    #[arg(long, value_name = "NAME")]
    process: Option<String>,
    /// Only events with these names, such as openat,connect or exec
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    name: Vec<String>,
    /// Only events whose path holds this text
    #[arg(long, value_name = "TEXT")]
    path: Option<String>,
    /// Only events at these instructions
    #[arg(long, value_name = "A..B", value_parser = units::range)]
    range: Option<(u64, Option<u64>)>,
    /// How to print them
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    qemu: QemuArg,
}

impl Args {
    fn selects(&self, event: &Event) -> bool {
        let is_kind = |kind: &Kind| {
            matches!(
                (kind, event.kind),
                (Kind::Process, EventKind::Process)
                    | (Kind::Syscall, EventKind::Syscall)
                    | (Kind::File, EventKind::File)
            )
        };
        let has_path =
            |text: &String| [&event.path, &event.new_path].into_iter().flatten().any(|path| path.contains(text));
        let (from, to) = self.range.unwrap_or_default();
        (self.kind.is_empty() || self.kind.iter().any(is_kind))
            && (self.name.is_empty() || self.name.iter().any(|name| name.eq_ignore_ascii_case(&event.name)))
            && self.process.as_ref().is_none_or(|choice| event.is_of(choice))
            && self.path.as_ref().is_none_or(has_path)
            && (from..to.unwrap_or(u64::MAX)).contains(&event.instruction)
    }
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let log = match EventLog::in_results(&args.run) {
        Some(log) => log,
        None => {
            let progress = Progress::quiet(output, TerminalUse::Watching)?;
            EventLog::of(&Run::open(&args.run)?, args.qemu.qemu.as_deref(), &progress.context)?
        }
    };
    if let Some(choice) = &args.process
        && !log.read()?.any(|event| event.is_ok_and(|event| event.is_of(choice)))
    {
        return Err(usage(format!("no process {choice:?} has an event; --kind process lists them")).into());
    }
    let selected = log.read()?.filter(|event| event.as_ref().map_or(true, |event| args.selects(event)));
    if output.json && args.format == Format::Text {
        output.print(&serde_json::json!({"events": selected.collect::<Result<Vec<_>, _>>()?}), String::new)?;
        return Ok(Status::Done);
    }
    show::flush_messages();
    let mut out = BufWriter::new(io::stdout().lock());
    let mut written = Ok(());
    for event in selected {
        written = writeln!(out, "{}", line(&event?, args.format));
        if written.is_err() {
            break;
        }
    }
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => anyhow::bail!("cannot write the events: {error}"),
        _ => Ok(Status::Done),
    }
}

fn line(event: &Event, format: Format) -> String {
    if format == Format::Text {
        return event.to_string();
    }
    // JSON has to escape only some of the characters that steer a terminal.
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    serde_json::json!(event).to_string().chars().map(escape).collect()
}
