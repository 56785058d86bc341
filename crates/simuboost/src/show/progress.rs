//! The progress display on standard error, and the guest's output around it.

use super::terminal::RawMode;
use super::{Output, tables};
use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use simuboost_engine::{Context, Event, GuestSource, RecordOptions};
use std::io::{IsTerminal, Write, stderr, stdout};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Without a terminal, a line is printed this often.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// Shows the engine's events until it is dropped.
pub struct Progress {
    pub context: Context,
    display: Arc<Mutex<Display>>,
}

struct Display {
    bar: ProgressBar,
    output: Output,
    recording: bool,
    /// Whether the terminal is to become the guest's console.
    interactive: bool,
    raw_mode: Option<RawMode>,
    /// The guest's last line is not finished, and the bar would overwrite it.
    mid_line: bool,
    checkpoints: u32,
    verified: u32,
    queued: u64,
    simulated: u64,
    simulating_since: Option<Instant>,
    last_line: Instant,
}

impl Progress {
    /// Also makes the first Ctrl-C end the work in good order, and the second at once.
    pub fn start(output: Output, recording: Option<&RecordOptions>) -> anyhow::Result<Self> {
        let has_console = |options: &RecordOptions| match &options.guest {
            GuestSource::Checkpoint(guest) => !guest.runs_command(),
            guest => matches!(guest, GuestSource::Disk(_)),
        };
        let at_terminal = |options: &RecordOptions| options.input.as_ref().is_some_and(IsTerminal::is_terminal);
        let bar =
            ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")?);
        bar.enable_steady_tick(Duration::from_millis(200));
        Self::with(
            bar,
            output,
            recording.is_some(),
            recording.is_some_and(|options| has_console(options) && at_terminal(options)),
        )
    }

    /// Shows only notes and the guest's output, for a guest that is not recorded.
    pub fn quiet(output: Output, interactive: bool) -> anyhow::Result<Self> {
        Self::with(ProgressBar::hidden(), output, false, interactive)
    }

    fn with(bar: ProgressBar, output: Output, recording: bool, interactive: bool) -> anyhow::Result<Self> {
        let display = Arc::new(Mutex::new(Display {
            bar,
            output,
            recording,
            interactive,
            raw_mode: None,
            mid_line: false,
            checkpoints: 0,
            verified: 0,
            queued: 0,
            simulated: 0,
            simulating_since: None,
            last_line: Instant::now(),
        }));
        let shared = Arc::clone(&display);
        let context = Context::new(move |event| {
            if let Event::Output(bytes) = event {
                return show_guest(&shared, bytes);
            }
            lock(&shared).handle(event);
        });
        signal_hook::flag::register_conditional_shutdown(SIGINT, 1, Arc::clone(&context.interrupt))?;
        for signal in [SIGINT, SIGTERM].into_iter().chain((!under_nohup()).then_some(SIGHUP)) {
            signal_hook::flag::register(signal, Arc::clone(&context.interrupt))?;
        }
        Ok(Self { context, display })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let mut display = lock(&self.display);
        display.raw_mode = None;
        display.end_line();
        display.bar.finish_and_clear();
    }
}

/// A handler would undo `nohup`, which has the hangup ignored.
fn under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals >> (SIGHUP - 1) & 1 == 1)
}

fn lock(display: &Mutex<Display>) -> std::sync::MutexGuard<'_, Display> {
    display.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The display is not locked while writing to a pipe, whose reader may be slow.
fn show_guest(display: &Mutex<Display>, bytes: &[u8]) {
    let mut display = lock(display);
    let (mut stream, shares_screen): (Box<dyn Write>, _) =
        if display.output.json { (Box::new(stderr()), true) } else { (Box::new(stdout()), stdout().is_terminal()) };
    let mut write = || drop(stream.write_all(bytes).and_then(|()| stream.flush()));
    if !shares_screen {
        drop(display);
        return write();
    }
    display.hide();
    write();
    display.mid_line = !bytes.ends_with(b"\n");
}

impl Display {
    fn handle(&mut self, event: Event<'_>) {
        match event {
            Event::Note(text) => return self.say(text),
            Event::Preparing(what) => return self.bar.set_message(what.to_owned()),
            Event::Stored(id) => self.checkpoints = id.0 + 1,
            Event::Recorded => (self.recording, self.interactive, self.raw_mode) = (false, false, None),
            Event::Queued(instructions) => {
                self.queued += instructions;
                self.simulating_since.get_or_insert_with(Instant::now);
            }
            Event::Simulated(instructions) => self.simulated += instructions,
            Event::Verified(intervals) => self.verified += intervals,
            Event::Running if self.interactive && self.raw_mode.is_none() => {
                self.hide();
                let _progress_is_optional =
                    writeln!(stderr(), "simuboost: this is the guest's console; Ctrl-] ends it");
                self.raw_mode = RawMode::enter();
                return;
            }
            _ => return,
        }
        if !self.recording {
            self.end_line();
        }
        if self.interactive || self.mid_line {
            return;
        }
        if stderr().is_terminal() {
            if self.bar.is_hidden() {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            self.bar.set_message(self.status());
        } else if self.last_line.elapsed() > LINE_INTERVAL {
            self.last_line = Instant::now();
            self.say(&self.status());
        }
    }

    fn status(&self) -> String {
        let recording = if self.recording { "recording" } else { "recorded" };
        let mut parts =
            Vec::from_iter((self.checkpoints > 0).then(|| format!("{recording}: {} checkpoints", self.checkpoints)));
        if let Some(since) = self.simulating_since {
            let done = self.simulated.min(self.queued);
            let share = done as f64 / self.queued.max(1) as f64;
            parts.push(format!("simulated {:.0}% of {} instructions", share * 100.0, tables::count(self.queued)));
            parts.push(format!("{} intervals done", self.verified));
            if let Ok(left) = Duration::try_from_secs_f64(since.elapsed().as_secs_f64() * (1.0 / share - 1.0)) {
                parts.push(format!(
                    "{} {} left",
                    if self.recording { "at least" } else { "about" },
                    HumanDuration(left)
                ));
            }
        }
        parts.join(", ")
    }

    fn hide(&self) {
        if !self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
            let _progress_is_optional = write!(stderr(), "\r\x1b[2K");
        }
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            let _progress_is_optional = writeln!(stderr());
        }
    }

    fn say(&mut self, text: &str) {
        self.end_line();
        self.bar.suspend(|| drop(writeln!(stderr(), "simuboost: {}", super::inert(text))));
    }
}
