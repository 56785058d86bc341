//! Runs a guest on from a checkpoint without the recording's log, under TCG with a clock that counts instructions.
//!
//! The guest then goes its own way, so something else has to end the run: our plugin, the guest itself, or a limit.

use crate::control::Control;
use crate::executor::Replayed;
use crate::instruments::plugin_log;
use crate::interval::{Interval, guest_ending};
use crate::launcher::Launcher;
use crate::verification::{compared_blocks, disk_differences};
use serde_json::{Value, json};
use simuboost_analysis::Window;
use simuboost_guest::PROCEED;
use simuboost_memory::{Replica, Watch as RamWatch};
use simuboost_model::{Distance, Ending, GuestEnding, InstructionCount};
use simuboost_qemu::{Accelerator, Message, Plugin, Role, memory_file};
use simuboost_run::{Error, FlushedBlocks, JoinReplay, Result, on};
use simuboost_store::Plane;
use simuboost_vm::{Lines, Vm, Watch, devices_for, serial_ports};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

/// How often the run is looked at. A search runs on for half of this, on average, after it is over.
const POLL: Duration = Duration::from_millis(10);
/// QEMU is asked how far it is only this often, since that stops its vCPU for a moment.
const COUNT_POLL: Duration = Duration::from_millis(50);
/// A guest that runs fewer instructions than this in that time is taken to be idle.
const BUSY_INSTRUCTIONS: u64 = 20_000;
/// A guest may be idle for this much longer than twice the recorded interval. It is then taken to wait for input.
const EXTRA_IDLE: Duration = Duration::from_secs(3);
/// A guest that polls for its input is never idle for long, but its QEMU mostly sleeps. That may go on for this much
/// longer still, since QEMU also sleeps while it waits for pages and blocks.
const EXTRA_ASLEEP: Duration = Duration::from_secs(7);

/// One QEMU's run. Our plugin finds its job in `dir`.
pub(crate) struct FreeRun<'a> {
    pub launcher: &'a Launcher,
    pub control: &'a Control,
    pub interval: &'a Interval,
    pub dir: &'a Path,
    /// Our plugin.
    pub library: &'a File,
    /// The user's plugins.
    pub plugins: &'a [Plugin],
    /// The guest's clock advances 2^shift ns for each instruction.
    pub shift: u8,
    pub until: Until<'a>,
    pub keeps: Keeps,
    /// Is called between a window's skip and its warm-up, while the guest stands still.
    pub after_skip: Option<AfterSkip<'a>>,
}

pub(crate) type AfterSkip<'a> = &'a dyn Fn(&RamWatch<'_>) -> Result<()>;

/// What ends a run, besides our plugin, the guest's own ending, and a guest that waits for input.
#[derive(Clone, Copy, Default)]
pub(crate) struct Until<'a> {
    /// This file appears.
    pub file: Option<&'a Path>,
    /// So many instructions have run.
    pub instructions: Option<u64>,
    /// So much time has passed for the guest.
    pub time: Option<Duration>,
}

/// What is wanted of a run, besides the plugins' files.
#[derive(Clone, Copy, Default)]
pub(crate) struct Keeps {
    /// A log from which it can be replayed, if the machine has one vCPU. Our plugin must not end such a run.
    pub log: bool,
    /// How far from the interval's last checkpoint it ended.
    pub distance: bool,
}

/// What ended a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Our plugin, by ending QEMU or by making the file.
    Plugin,
    Guest,
    Instructions,
    Time,
    Idle,
}

pub(crate) struct Finished {
    pub stop: Stop,
    /// How the guest ended, if it did.
    pub ending: Option<GuestEnding>,
    pub replay: Option<JoinReplay>,
    pub distance: Option<Distance>,
    pub times: Replayed,
}

impl FreeRun<'_> {
    pub(crate) fn run(&self, replica: &mut Replica) -> Result<Finished> {
        let began = Instant::now();
        let (ports, [_console, control_port]) = serial_ports(self.dir)?;
        let plugin_log = plugin_log(self.plugins, self.dir)?;
        let analyses = (self.library, self.dir);
        let plugins = self.plugins;
        let role = Role::Estimate { ports: &ports, analyses, plugins, plugin_log: plugin_log.as_ref() };
        let mut machine = self.launcher.config.machine.clone();
        machine.shift = self.shift;
        machine.logs_estimates = self.writes_log();
        if self.after_skip.is_some() {
            File::create(self.dir.join(Window::PAUSE)).map_err(on("write in", self.dir))?;
        }
        let log = memory_file("simuboost-log")?;
        let mut vm =
            self.launcher.spawn_as(machine, replica, [&self.interval.start, &self.interval.end], &log, role)?;
        let finished = self.drive(&mut vm, replica, control_port, began);
        vm.finish(self.dir, finished)
    }

    fn writes_log(&self) -> bool {
        self.keeps.log && self.launcher.run.description.machine.cpus == 1
    }

    fn drive(&self, vm: &mut Vm, replica: &mut Replica, mut port: impl Write, began: Instant) -> Result<Finished> {
        let Interval { start, end, start_cut, .. } = self.interval;
        let run = &self.launcher.run;
        let accelerator = if self.writes_log() { Accelerator::Logging } else { Accelerator::Counting };
        let mut ram = vm.load_replica(replica, start, end, &devices_for(run, start, accelerator)?)?;
        vm.qemu.discard_frames()?;
        // Only the state that this QEMU saves says where in the new log a replay starts.
        let first_state = self.writes_log().then(|| vm.save_state()).transpose()?;
        let runs_command = run.description.runs_command;
        let mut watch = Watch::new(Lines::of_kernel(self.dir, runs_command)?, runs_command);
        watch.continue_from(start_cut);
        let activity = Activity::new(vm)?;
        let load = began.elapsed();

        // A window is too short to touch most of the pages that the interval changes.
        if self.keeps.log || self.keeps.distance {
            ram.prefetch()?;
        }
        let stop = self.resume(vm, &mut port).and_then(|()| self.follow(vm, &ram, &mut watch, activity));
        // A page that could not be served makes the guest go astray, so it is the better explanation.
        ram.check()?;
        let stop = match stop {
            // Our plugin ends QEMU when it has seen enough, which may be at once. The exit status tells that from a crash.
            Err(Error::Qemu(simuboost_qemu::Error::Gone)) if !self.writes_log() => Stop::Plugin,
            other => other?,
        };
        let mut replay = None;
        if let Some(first_state) = first_state {
            vm.halt()?;
            let last_state = vm.save_state()?;
            replay = Some(JoinReplay {
                instructions: last_state.instructions,
                overrun: InstructionCount(0),
                devices: first_state.devices,
                log: last_state.log.bytes().into(),
            });
        }
        vm.exit(&|| self.control.is_stopping())?;
        let simulated = began.elapsed();

        // A command that runs on into later intervals fails when it needs a host file that only those have. That says
        // nothing about how it would have ended.
        let ran_out_of_files = vm.disk.has_lacked_host_files() && guest_ending(&self.interval.end_cut).is_none();
        let ending = watch.ending(vm.qemu.qmp.shutdown()).filter(|&it| it != Ending::Exited || !ran_out_of_files);
        if ending.is_some() && vm.disk.has_lacked_host_files() {
            self.control.context.note(
                "a simulation got an I/O error for a host file that the recording had not read; if that makes it fail, \
                 record in exact mode, or with --isolate and --copy",
            );
        }
        let ending = ending.map(|ending| GuestEnding { ending, command_status: watch.command_status() });
        let distance = self.keeps.distance.then(|| distance(self.interval, &mut ram, vm)).transpose()?;
        let times = Replayed {
            load_seconds: load.as_secs_f64(),
            simulate_seconds: (simulated - load).as_secs_f64(),
            verify_seconds: (began.elapsed() - simulated).as_secs_f64(),
            by: None,
        };
        Ok(Finished { stop, ending, replay, distance, times })
    }

    fn resume(&self, vm: &mut Vm, control_port: &mut impl Write) -> Result<()> {
        vm.resume()?;
        if self.interval.start_cut.waiting {
            control_port.write_all(PROCEED).map_err(|_| simuboost_qemu::Error::Gone)?;
        }
        Ok(())
    }

    /// The guest must just have been resumed. QEMU may be slow to answer, so it is never waited for here.
    fn follow(&self, vm: &mut Vm, ram: &RamWatch<'_>, watch: &mut Watch, mut activity: Activity) -> Result<Stop> {
        let most_idle = self.interval.duration().saturating_mul(2).saturating_add(EXTRA_IDLE);
        let mut awaits_reply = false;
        let stop = loop {
            if let Some(Message::Reply(position)) = vm.qemu.qmp.poll(POLL)? {
                awaits_reply = false;
                activity.update(&position);
            } else if !awaits_reply && activity.updated.elapsed() >= COUNT_POLL {
                awaits_reply = true;
                activity.sample(vm.qemu.is_asleep());
                vm.qemu.qmp.send(&[("query-replay", json!({}))])?;
            }
            ram.check()?;
            vm.check()?;
            self.serve_pause(ram)?;
            if self.control.is_stopping() {
                return Err(Error::Interrupted);
            }
            let guest_time = activity.idle + Duration::from_nanos(activity.instructions << self.shift);
            match watch.ending(vm.qemu.qmp.shutdown()) {
                _ if self.until.file.is_some_and(Path::exists) => break Stop::Plugin,
                // The guest announces its command's end a little before it comes to rest.
                Some(Ending::Exited) if !activity.is_idle => {}
                Some(_) => break Stop::Guest,
                None if self.until.time.is_some_and(|time| guest_time >= time) => break Stop::Time,
                None if activity.idle > most_idle => break Stop::Idle,
                None if activity.asleep > most_idle.saturating_add(EXTRA_ASLEEP) => break Stop::Idle,
                None => {}
            }
            if self.until.instructions.is_some_and(|most| activity.instructions >= most) {
                break Stop::Instructions;
            }
        };
        if awaits_reply {
            vm.qemu.qmp.reply()?;
        }
        Ok(stop)
    }

    fn serve_pause(&self, ram: &RamWatch<'_>) -> Result<()> {
        let paused = self.dir.join(Window::PAUSED);
        let Some(after_skip) = self.after_skip.filter(|_| paused.exists()) else { return Ok(()) };
        after_skip(ram)?;
        std::fs::remove_file(&paused).map_err(on("remove", &paused))
    }
}

/// What QEMU's count of instructions tells about a running guest.
struct Activity {
    first_count: u64,
    instructions: u64,
    /// How long it has been idle in all. The clock of an idle guest follows the host's.
    idle: Duration,
    is_idle: bool,
    /// About how long QEMU has slept in all.
    asleep: Duration,
    updated: Instant,
}

impl Activity {
    /// The guest must be paused.
    fn new(vm: &mut Vm) -> Result<Self> {
        let [position] = vm.qemu.qmp.call([("query-replay", json!({}))])?;
        let first_count = position["icount"].as_u64().unwrap_or(0);
        Ok(Self {
            first_count,
            instructions: 0,
            idle: Duration::ZERO,
            is_idle: false,
            asleep: Duration::ZERO,
            updated: Instant::now(),
        })
    }

    /// Takes a look at QEMU, which stands for the time since its last answer.
    fn sample(&mut self, is_asleep: bool) {
        if is_asleep {
            self.asleep += self.updated.elapsed();
        }
    }

    /// Takes an answer to `query-replay`.
    fn update(&mut self, position: &Value) {
        let instructions = position["icount"].as_u64().unwrap_or(0).saturating_sub(self.first_count);
        self.is_idle = instructions.saturating_sub(self.instructions) < BUSY_INSTRUCTIONS;
        if self.is_idle {
            self.idle += self.updated.elapsed();
        }
        self.instructions = instructions;
        self.updated = Instant::now();
    }
}

/// How far a guest whose QEMU has ended is from the last checkpoint of its interval.
pub(crate) fn distance(interval: &Interval, ram: &mut RamWatch<'_>, vm: &Vm) -> Result<Distance> {
    let Interval { start, end, .. } = interval;
    let flushed = FlushedBlocks::of(end)?;
    let is_compared = compared_blocks(&vm.disk, &flushed);
    let differences = disk_differences(&vm.disk, start, end, &is_compared)?;
    Ok(Distance {
        differing_pages: ram.differences()?.len() as u64,
        changed_pages: start.diff(end, Plane::Ram)?.len() as u64,
        differing_blocks: differences.len() as u64,
        changed_blocks: start.diff(end, Plane::Disk)?.iter().filter(|&&block| is_compared(block)).count() as u64,
    })
}
