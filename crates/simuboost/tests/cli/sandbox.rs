//! What all end-to-end tests use: a directory to run simuboost in, and ways to look at what it did.
//!
//! Tests run on busy machines, where an interval grows while its checkpoint is being written. So a test waits for what
//! it needs, with [`wait_for`] or [`Background::end_after`], and does not expect it within some time.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const BINARY: &str = env!("CARGO_BIN_EXE_simuboost");
/// The exit status with which a script under `scripts/` says that this machine lacks what it needs.
pub const STATUS_SKIPPED: i32 = 77;
/// An ordinary user.
pub const NOBODY: u32 = 65534;
/// Keeps the processor busy for ever.
pub const SPIN: &str = "while :; do :; done";
/// Keeps several disk requests in flight for ever.
pub const DISK_LOAD: &str = "for f in a b; do while :; do dd if=/dev/urandom of=$f bs=16k count=20 oflag=direct \
                             conv=notrunc; dd if=$f of=/dev/null bs=16k iflag=direct; done 2>/dev/null & done; wait";

/// The QEMU programs to test with.
///
/// The long tier's own tests get every version, and the first is the one on `PATH`. A test of the quick tier gets only
/// that one. If its name ends in `_on_each_qemu`, the long tier runs it again with the others.
pub fn qemus() -> Vec<String> {
    let list = std::env::var("SIMUBOOST_TEST_QEMUS").unwrap_or_else(|_| "qemu-system-x86_64".into());
    list.split(':').map(Into::into).collect()
}

/// Makes the test count as skipped, because this machine lacks something. The test may go on with its other parts.
pub fn skip(why: &str) {
    eprintln!("SKIPPED: {why}");
}

/// Skips a test that needs `-- COMMAND` on a host that cannot run it.
macro_rules! needs_x86_64 {
    () => {
        if !cfg!(target_arch = "x86_64") {
            return crate::sandbox::skip("commands of this host do not run in an x86-64 guest");
        }
    };
}
pub(crate) use needs_x86_64;

/// The root of the source tree.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The cache that simuboost uses here, for a test that gives it another home directory.
pub fn cache_directory() -> PathBuf {
    simuboost_guest::cache_directory().unwrap()
}

/// A file in `tests/programs`.
pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// A temporary directory in which a test runs its commands.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// A file that does not exist yet reads as empty.
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Any program, in the sandbox, with no input.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    /// A simuboost command. `words` are split at spaces; `more` are passed as they are.
    pub fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = self.program(BINARY);
        command.args(words.split_whitespace()).args(more);
        command
    }

    /// Runs such a command to its end.
    pub fn simuboost(&self, words: &str, more: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(words, more))
    }

    /// Runs such a command with `--json`, and gives its document. It must succeed.
    pub fn json(&self, words: &str, more: &[&str]) -> Value {
        self.simuboost(&format!("--json {words}"), more).status(0).json()
    }

    /// A shell script on the host, which must succeed.
    pub fn sh(&self, script: &str) -> String {
        Outcome::of(self.program("sh").args(["-ec", script])).status(0).stdout
    }

    pub fn compile(&self, source: &Path, output: &str, flags: &str) {
        Outcome::of(self.program("cc").arg(source).args(["-O2", "-o", output]).args(flags.split_whitespace()))
            .status(0);
    }

    /// Starts a command in the background. Its output goes to the files `stdout` and `stderr`.
    pub fn spawn(&self, mut command: Command) -> Background<'_> {
        let log = |name| File::create(self.path(name)).unwrap();
        command.stdout(log("stdout")).stderr(log("stderr"));
        self.spawn_redirected(command)
    }

    /// Starts a command in the background, whose output the caller has directed.
    pub fn spawn_redirected(&self, mut command: Command) -> Background<'_> {
        Background { child: command.spawn().unwrap(), sandbox: self }
    }

    /// How many checkpoints a run lists, which is 0 before the run exists.
    pub fn checkpoints(&self, run: &str) -> usize {
        let listing = self.simuboost("list --json", &[run]);
        if listing.code == Some(0) { items(&listing.json(), "checkpoints").len() } else { 0 }
    }

    /// Whether `doctor` finds this mechanism. If not, the test counts as skipped.
    pub fn has(&self, check: &str) -> bool {
        let diagnosis = self.simuboost("doctor --json", &[]).json();
        let found = items(&diagnosis, "checks").iter().find(|found| found["name"] == check).unwrap();
        if found["ok"] == false {
            skip(&format!("{check}: {}", found["detail"]));
        }
        found["ok"] == true
    }
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Asserts the exit status.
    #[track_caller]
    pub fn status(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{:.4000}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that each of `words` was printed, on either stream.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stderr.contains(word) || self.stdout.contains(word), "no {word:?} in {self:#?}");
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

/// A command that runs beside the test. Dropping it kills the command.
pub struct Background<'a> {
    pub child: Child,
    sandbox: &'a Sandbox,
}

impl Background<'_> {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Its QEMU processes in one mode, `record` or `replay`.
    pub fn qemus(&self, mode: &str) -> Vec<Pid> {
        let read = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).into_iter().flatten().flatten();
        let children: String = threads.map(|thread| read(thread.path().join("children"))).collect();
        let wanted = |pid: &&str| read(format!("/proc/{pid}/cmdline").into()).contains(&format!("rr={mode}"));
        children.split_whitespace().filter(wanted).filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
    }

    /// Waits until the command's recording into `run` has stored this checkpoint.
    #[track_caller]
    pub fn await_checkpoint(&mut self, run: &str, checkpoint: u64) {
        wait_for(&format!("checkpoint {checkpoint}"), || {
            assert!(self.child.try_wait().unwrap().is_none(), "it ended early: {}", self.sandbox.read("stderr"));
            let status = self.sandbox.simuboost("control --json", &[run]).json();
            (status["checkpoint"].as_u64() >= Some(checkpoint)).then_some(())
        });
    }

    /// Ends the recording into `run` once it has stored this checkpoint, and waits for the command to end.
    #[track_caller]
    pub fn end_after(mut self, run: &str, checkpoint: u64) -> Outcome {
        self.await_checkpoint(run, checkpoint);
        self.sandbox.json("control", &[run, "end"]);
        self.finish()
    }

    /// Waits for the command to end.
    pub fn finish(mut self) -> Outcome {
        let status = wait_for("simuboost to end", || self.child.try_wait().unwrap());
        Outcome { code: status.code(), stdout: self.sandbox.read("stdout"), stderr: self.sandbox.read("stderr") }
    }
}

impl Drop for Background<'_> {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Asks until `found` gives something. The time limit only turns a hang into a failure.
#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(300);
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Waits until a guest that prints without a pause has stopped doing so.
#[allow(dead_code, reason = "only the tests of groups use it")]
pub fn await_standstill(console: &Path) {
    let length = || console.metadata().unwrap().len();
    wait_for("the guest to stand still", || {
        let before = length();
        std::thread::sleep(Duration::from_secs(1));
        (length() == before).then_some(())
    });
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

/// The list that a document has under `key`.
#[track_caller]
pub fn items<'a>(document: &'a Value, key: &str) -> &'a [Value] {
    document[key].as_array().unwrap_or_else(|| panic!("no {key} in {document}"))
}

/// The sum of a field over all but checkpoint 0, or over all intervals.
#[track_caller]
pub fn total(document: &Value, key: &str, field: &str) -> u64 {
    items(document, key).iter().skip((key == "checkpoints").into()).map(|item| item[field].as_u64().unwrap()).sum()
}

/// Asserts that there are at least `count` intervals, and that each verified at its first try.
#[track_caller]
pub fn assert_exact(simulation: &Value, count: usize) {
    let intervals = items(simulation, "intervals");
    assert!(intervals.len() >= count, "only {} intervals", intervals.len());
    for interval in intervals {
        assert!(interval["verified"] == true && interval["attempts"] == 1, "{interval}");
    }
}
