//! Hands the trace of each interval or window to another simulator, on the worker that has made it.
//!
//! The attempt runs the `trace` analysis. Its records are then exported to a command or a file, and removed.

use crate::control::Control;
use crate::executor::{Executor, Outcome, Verdict, window_dir};
use crate::launcher::Launcher;
use crate::replay::ReplaySettings;
use crate::results::ResultsDir;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use simuboost_analysis::Analyses;
use simuboost_analysis::trace::Trace;
use simuboost_landmark::files;
use simuboost_model::{IntervalReport, PipePart, PipeResult, Span};
use simuboost_run::results::read;
use simuboost_run::{Error, Result, on};
use simuboost_tracefile::{Format, OutputFile, Selection};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// In each directory: what the command has printed, and the lengths of its trace.
const OUTPUT_FILE: &str = "pipe.out";
const PART_FILE: &str = "pipe.json";
const POLL: Duration = Duration::from_millis(20);

/// Where the traces go, and in which format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pipe {
    /// What gets each trace.
    pub target: PipeTarget,
    /// The name of a format of `simuboost trace`.
    pub format: String,
}

/// What gets a trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PipeTarget {
    /// A shell command, on its standard input. `{warmup}` and `{instructions}` in it become the trace's two lengths.
    Command(String),
    /// A file of this name in the interval's or the window's directory, compressed as its extension says.
    File(String),
}

impl Pipe {
    /// Fails unless `format` names one.
    pub fn new(target: PipeTarget, format: &str) -> Result<Self> {
        let pipe = Self { target, format: format.to_ascii_lowercase() };
        pipe.parsed_format().map(|_| pipe)
    }

    fn parsed_format(&self) -> Result<Format> {
        self.format.parse().map_err(|error: simuboost_tracefile::Error| Error::Usage(error.to_string()))
    }

    /// What an attempt has to run for it.
    pub(crate) fn analyses() -> Result<Analyses> {
        Ok(Analyses::parse(&["trace:values=off".into()])?)
    }

    pub(crate) fn description(&self) -> String {
        let (PipeTarget::Command(target) | PipeTarget::File(target)) = &self.target;
        format!("pipe:{},{target}", self.format)
    }
}

/// Feeds the pipe after each attempt of another executor.
pub(crate) struct Piped {
    pub pipe: Pipe,
    /// If that replays exactly.
    pub replay: Option<ReplaySettings>,
    pub launcher: Arc<Launcher>,
    pub control: Control,
    pub inner: Box<dyn Executor>,
}

impl Executor for Piped {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let mut outcome = self.inner.execute(span, dir)?;
        let began = Instant::now();
        let warmups = match (&outcome.verdict, self.replay) {
            (Verdict::Estimated { windows, .. }, _) => windows.iter().map(|window| window.phases.warmed).collect(),
            (_, Some(settings)) => vec![self.launcher.run.instructions(settings.warmup_of(span))?.0],
            (_, None) => vec![0],
        };
        for (position, warmup) in warmups.into_iter().enumerate() {
            self.feed(&window_dir(dir, position), warmup)?;
        }
        outcome.times.simulate_seconds += began.elapsed().as_secs_f64();
        Ok(outcome)
    }
}

impl Piped {
    fn feed(&self, dir: &Path, warmup: u64) -> Result<()> {
        let trace = Trace::of_interval(dir)?;
        let part = PipePart { warmup, instructions: trace.executed().saturating_sub(warmup), ..PipePart::default() };
        let format = self.pipe.parsed_format()?;
        let export = |out: &mut (dyn Write + Send)| {
            simuboost_tracefile::write(&trace, &Selection::default(), format, out).map(drop)
        };
        match &self.pipe.target {
            _ if part.instructions == 0 => {}
            PipeTarget::Command(command) => self.run_command(command, &part, dir, export)?,
            PipeTarget::File(name) => {
                let path = dir.join(name);
                let mut file = OutputFile::create(&path).map_err(on("create", &path))?;
                export(&mut file)
                    .map_err(std::io::Error::other)
                    .and_then(|()| file.finish())
                    .map_err(on("write", &path))?;
            }
        }
        trace.remove()?;
        files::write(&dir.join(PART_FILE), &part).map_err(on("write in", dir))
    }

    fn run_command(
        &self,
        command: &str,
        part: &PipePart,
        dir: &Path,
        export: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), simuboost_tracefile::Error> + Send,
    ) -> Result<()> {
        let script = command
            .replace("{warmup}", &part.warmup.to_string())
            .replace("{instructions}", &part.instructions.to_string());
        let output = File::create(dir.join(OUTPUT_FILE)).map_err(on("write in", dir))?;
        let mut shell = Command::new("sh");
        // The directory is in the environment, so that its name never becomes shell text.
        shell.args(["-c", &script]).env("SIMUBOOST_OUT", dir).stdin(Stdio::piped()).stdout(output);
        let mut child = shell.spawn().map_err(|error| Error::Pipe(format!("{command:?} did not start: {error}")))?;
        let mut input = child.stdin.take().expect("it was asked for");
        std::thread::scope(|scope| {
            let writer = scope.spawn(move || export(&mut input));
            let ended = self.wait_for(&mut child, command);
            match writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                // A simulator that has seen enough closes its input.
                Err(simuboost_tracefile::Error::Write(error)) if error.kind() == ErrorKind::BrokenPipe => ended,
                written => ended.and(written.map_err(|error| Error::Pipe(format!("got no whole trace: {error}")))),
            }
        })
    }

    fn wait_for(&self, child: &mut Child, command: &str) -> Result<()> {
        loop {
            match child.try_wait().map_err(on("wait for", command))? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(Error::Pipe(format!("{command:?} failed ({status})"))),
                None if self.control.is_stopping() => {
                    child.kill().and_then(|()| child.wait()).map_err(on("end", command))?;
                    return Err(Error::Interrupted);
                }
                None => std::thread::sleep(POLL),
            }
        }
    }
}

/// Combines the parts that the intervals have left. A window weighs what it stands for, and an interval its length.
pub(crate) fn combine(reports: &[IntervalReport], results: &ResultsDir) -> Result<PipeResult> {
    let mut parts = Vec::new();
    for report in reports {
        for (position, dir) in results.output_dirs(report).into_iter().enumerate() {
            let path = dir.join(PART_FILE);
            let part: PipePart = files::read(&path).map_err(on("read", &path))?;
            let output = match read(&dir.join(OUTPUT_FILE)) {
                Some(Value::Object(fields)) => fields,
                Some(number @ Value::Number(_)) => Map::from_iter([("value".into(), number)]),
                _ => Map::new(),
            };
            let weight = report.windows.get(position).map_or(part.instructions as f64, |window| window.weight);
            let output_dir = dir.display().to_string();
            parts.extend((part.instructions > 0).then_some(PipePart { weight, output, output_dir, ..part }));
        }
    }
    Ok(PipeResult::of(parts))
}
