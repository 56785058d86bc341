//! The progress display on standard error, with notes, the log and the guest's output around it.
//!
//! The display is touched only by the thread that writes standard error. Events are passed to that thread, so reporting
//! one never waits for a reader. The exception is the guest's output, whose sender can wait and so loses nothing.

use super::streams::{STDERR, STDOUT};
use super::terminal::RawMode;
use super::{Output, signals};
use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use simuboost_engine::{Context, Event, GuestSource, RecordOptions};
use std::cell::RefCell;
use std::io::{self, IsTerminal, Write, stderr, stdout};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// Without a terminal, a line of progress is printed this often.
const LINE_INTERVAL: Duration = Duration::from_secs(10);
const SPINNER_INTERVAL: Duration = Duration::from_millis(200);
/// While this much text waits for the reader of standard error, further lines are counted and left out.
const MAX_WAITING_BYTES: usize = 16 << 20;

static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);
static LINES_LEFT_OUT: AtomicUsize = AtomicUsize::new(0);
/// The first error in writing the guest's output.
static OUTPUT_ERROR: OnceLock<io::Error> = OnceLock::new();
/// It is kept apart from the display, so that the terminal is restored even if the display's thread is blocked.
static RAW_MODE: Mutex<Option<RawMode>> = Mutex::new(None);

thread_local! {
    static DISPLAY: RefCell<Display> = RefCell::new(Display::new(ProgressBar::hidden()));
}

/// Shows the engine's events until it is dropped. It also makes signals interrupt the work.
pub struct Progress {
    pub context: Context,
}

/// What the user's terminal is for while the guest runs.
#[derive(Clone, Copy, PartialEq)]
pub enum TerminalUse {
    /// It shows progress and output.
    Watching,
    /// It is the guest's console, and every key goes to the guest.
    Console,
}

impl TerminalUse {
    /// A disk guest gets the terminal as its console, if that is where its input comes from.
    pub fn of(guest: &GuestSource, input: Option<&std::fs::File>) -> Self {
        let has_console = match guest {
            GuestSource::Checkpoint(guest) => !guest.runs_command(),
            guest => matches!(guest, GuestSource::Disk(_)),
        };
        if has_console && input.is_some_and(IsTerminal::is_terminal) { Self::Console } else { Self::Watching }
    }
}

impl Progress {
    /// Shows a spinner with the state of the `recording`, if there is one, and of the simulation.
    pub fn start(output: Output, recording: Option<&RecordOptions>) -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")?;
        let mut display = Display::new(ProgressBar::new_spinner().with_style(style));
        display.bar.enable_steady_tick(SPINNER_INTERVAL);
        if let Some(options) = recording {
            display.recording = true;
            display.terminal = TerminalUse::of(&options.guest, options.input.as_ref());
        }
        Self::show(display, output)
    }

    /// Shows only notes and the guest's output, for a guest that is not recorded.
    pub fn quiet(output: Output, terminal: TerminalUse) -> anyhow::Result<Self> {
        Self::show(Display { terminal, ..Display::new(ProgressBar::hidden()) }, output)
    }

    fn show(display: Display, output: Output) -> anyhow::Result<Self> {
        let terminal = display.terminal;
        update(move |shown| *shown = display);
        let context = Context::new(move |event| report(event, output, terminal));
        signals::handle(&context.interrupt)?;
        Ok(Self { context })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        *raw_mode() = None;
        update(|display| {
            display.end_line();
            display.bar.finish_and_clear();
        });
    }
}

/// Prints a line on standard error, without waiting for its reader.
pub(super) fn print_line(line: &str) {
    if WAITING_BYTES.load(Relaxed) > MAX_WAITING_BYTES {
        LINES_LEFT_OUT.fetch_add(1, Relaxed);
        return;
    }
    let line = super::inert(line);
    WAITING_BYTES.fetch_add(line.len(), Relaxed);
    update(move |display| {
        display.print_line(&line);
        let is_last = WAITING_BYTES.fetch_sub(line.len(), Relaxed) == line.len();
        if is_last && let count @ 1.. = LINES_LEFT_OUT.swap(0, Relaxed) {
            display.print_line(&format!("simuboost: {count} lines were left out while standard error was not read"));
        }
    });
}

/// Fails if some of the guest's output could not be written. A closed pipe is no error.
pub fn check_guest_output() -> anyhow::Result<()> {
    OUTPUT_ERROR.get().map_or(Ok(()), |error| anyhow::bail!("cannot write the guest's output: {error}"))
}

fn raw_mode() -> std::sync::MutexGuard<'static, Option<RawMode>> {
    RAW_MODE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn update(change: impl FnOnce(&mut Display) + Send + 'static) {
    STDERR.queue(|| DISPLAY.with_borrow_mut(change));
}

fn report(event: Event<'_>, output: Output, terminal: TerminalUse) {
    match event {
        Event::Output(bytes) => show_guest_output(bytes.to_vec(), output),
        Event::Note(text) => super::say(text),
        Event::Preparing(what) => {
            let what = what.to_owned();
            update(|display| display.bar.set_message(what));
        }
        Event::Running if terminal == TerminalUse::Console && raw_mode().is_none() => {
            *raw_mode() = RawMode::enter();
            update(|display| display.hide());
            super::say("this is the guest's console; Ctrl-] ends it");
        }
        Event::Recorded => {
            *raw_mode() = None;
            count(|display| {
                display.recording = false;
                display.terminal = TerminalUse::Watching;
            });
        }
        Event::Stored(id) => count(move |display| display.checkpoints = id.0 + 1),
        Event::Queued(instructions) => count(move |display| {
            display.queued += instructions;
            display.simulating_since.get_or_insert_with(Instant::now);
        }),
        Event::Simulated(instructions) => count(move |display| display.simulated += instructions),
        Event::Verified(intervals) => count(move |display| display.verified += intervals),
        _ => {}
    }
}

/// Changes the display's figures, and shows them.
fn count(change: impl FnOnce(&mut Display) + Send + 'static) {
    update(|display| {
        change(display);
        display.redraw();
    });
}

/// Waits until the output is written. With `--json` it goes to standard error.
fn show_guest_output(bytes: Vec<u8>, output: Output) {
    let shares_screen = output.json || (stdout().is_terminal() && stderr().is_terminal());
    let ends_line = bytes.ends_with(b"\n");
    let write = move || {
        let written = if output.json { super::write_all(stderr(), &bytes) } else { super::write_all(stdout(), &bytes) };
        if let Err(error) = written {
            OUTPUT_ERROR.get_or_init(|| error);
        }
    };
    if !shares_screen {
        STDOUT.run(write);
        return;
    }
    STDERR.run(move || {
        DISPLAY.with_borrow_mut(|display| {
            display.hide();
            write();
            display.mid_line = !ends_line;
        });
    });
}

struct Display {
    bar: ProgressBar,
    recording: bool,
    terminal: TerminalUse,
    /// Whether the guest's last line is unfinished, so that the bar would overwrite it.
    mid_line: bool,
    checkpoints: u32,
    verified: u32,
    queued: u64,
    simulated: u64,
    simulating_since: Option<Instant>,
    last_line: Instant,
}

/// Errors in writing are ignored here, since standard error is where they would be reported.
impl Display {
    fn new(bar: ProgressBar) -> Self {
        Self {
            bar,
            recording: false,
            terminal: TerminalUse::Watching,
            mid_line: false,
            checkpoints: 0,
            verified: 0,
            queued: 0,
            simulated: 0,
            simulating_since: None,
            last_line: Instant::now(),
        }
    }

    fn redraw(&mut self) {
        if !self.recording {
            self.end_line();
        }
        if self.terminal == TerminalUse::Console || self.mid_line {
            return;
        }
        if stderr().is_terminal() {
            if self.bar.is_hidden() {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            self.bar.set_message(self.status());
        } else if self.last_line.elapsed() > LINE_INTERVAL {
            self.last_line = Instant::now();
            self.print_line(&format!("simuboost: {}", self.status()));
        }
    }

    fn status(&self) -> String {
        let recording = if self.recording { "recording" } else { "recorded" };
        let mut parts =
            Vec::from_iter((self.checkpoints > 0).then(|| format!("{recording}: {} checkpoints", self.checkpoints)));
        if let Some(since) = self.simulating_since {
            let done = self.simulated.min(self.queued);
            let share = done as f64 / self.queued.max(1) as f64;
            parts.push(format!("simulated {:.0}%", share * 100.0));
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
            let _ = write!(stderr(), "\r\x1b[2K");
        }
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            let _ = writeln!(stderr());
        }
    }

    fn print_line(&mut self, line: &str) {
        self.end_line();
        let _ = self.bar.suspend(|| stderr().write_all(format!("{line}\n").as_bytes()));
    }
}
