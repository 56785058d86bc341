//! Repeats the execution that a search has logged, this time under the analyses.

use crate::control::Control;
use crate::executor::Replayed;
use crate::free_run::distance;
use crate::instruments::plugin_log;
use crate::interval::Interval;
use crate::launcher::Launcher;
use crate::log_follower::{LogFollower, log_file};
use simuboost_memory::Replica;
use simuboost_model::{Distance, Ending};
use simuboost_qemu::{DeviceState, LogPiece, Plugin, Role};
use simuboost_run::{Error, JoinReplay, Result};
use simuboost_vm::Vm;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

/// One QEMU's replay. Our plugin finds its job in `dir`.
pub(super) struct SearchReplay<'a> {
    pub launcher: &'a Launcher,
    pub control: &'a Control,
    pub interval: &'a Interval,
    pub dir: &'a Path,
    /// Our plugin.
    pub library: &'a File,
    /// The user's plugins.
    pub plugins: &'a [Plugin],
    pub stall_timeout: Duration,
    pub logged: &'a JoinReplay,
    /// How the guest ends in the log, if it does.
    pub ending: Option<Ending>,
}

impl SearchReplay<'_> {
    pub(super) fn run(&self, replica: &mut Replica) -> Result<(Distance, Replayed)> {
        let began = Instant::now();
        let piece = LogPiece::parse(self.logged.log.clone(), self.logged.instructions.0)?;
        let log = log_file(self.launcher, [Ok(piece)])?;
        let plugin_log = plugin_log(self.plugins, self.dir)?;
        let analyses = Some((self.library, self.dir));
        let role = Role::Replay { analyses, plugins: self.plugins, plugin_log: plugin_log.as_ref() };
        let mut vm = self.launcher.spawn(replica, [&self.interval.start, &self.interval.end], &log, role)?;
        let outcome = self.drive(&mut vm, replica, began);
        vm.finish(self.dir, outcome)
    }

    fn drive(&self, vm: &mut Vm, replica: &mut Replica, began: Instant) -> Result<(Distance, Replayed)> {
        let devices = DeviceState::parse(self.logged.devices.clone())?;
        let mut ram = vm.load_replica(replica, &self.interval.start, &self.interval.end, devices.bytes())?;
        let load = began.elapsed();

        let follower = LogFollower {
            control: self.control,
            stall_timeout: self.stall_timeout,
            devices: &devices,
            instructions: self.logged.instructions,
            ending: self.ending,
        };
        ram.prefetch()?;
        let followed = vm.resume().and_then(|()| follower.run_to_end(vm, &ram, &mut |_| {}));
        // A page that could not be served makes the guest go astray, so it is the better explanation.
        ram.check()?;
        match followed {
            // Our plugin ends QEMU after the last share, which may be at once. The exit status tells that from a crash.
            Ok(()) | Err(Error::Qemu(simuboost_qemu::Error::Gone)) => vm.exit(&|| self.control.is_stopping())?,
            Err(error) => return Err(error),
        }
        let simulated = began.elapsed();

        let distance = distance(self.interval, &mut ram, vm)?;
        let times = Replayed {
            load_seconds: load.as_secs_f64(),
            simulate_seconds: (simulated - load).as_secs_f64(),
            verify_seconds: (began.elapsed() - simulated).as_secs_f64(),
            by: None,
        };
        Ok((distance, times))
    }
}
