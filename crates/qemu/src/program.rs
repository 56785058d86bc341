//! Which QEMU, and everything that depends on its version.

use crate::child::log_command;
use crate::{Arch, Error, memory_file};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

const OLDEST: (u32, u32) = (7, 2);
const TESTED: [(u32, u32); 2] = [OLDEST, (10, 0)];
const TESTED_LOG_VERSION: [u8; 4] = 0x00e0_200c_u32.to_be_bytes();

/// A QEMU release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub micro: u32,
}

impl Version {
    fn parse(banner: &str) -> Option<Self> {
        let numbers = banner.split_once("QEMU emulator version ")?.1;
        let mut numbers = numbers.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some(Self { major: numbers.next()?.ok()?, minor: numbers.next()?.ok()?, micro: numbers.next()?.ok()? })
    }

    fn series(self) -> (u32, u32) {
        (self.major, self.minor)
    }

    /// Devices and instruction counting change between release series, but not within one.
    pub fn replays(self, recorded: Self) -> bool {
        self.series() == recorded.series()
    }

    /// From 11.1 on, a timer that is set to the past fires at once, also when it is loaded.
    pub(crate) fn fires_timers_on_load(self) -> bool {
        self.series() >= (11, 1)
    }

    /// Whether the test suite runs on this series.
    pub fn is_tested(self) -> bool {
        TESTED.contains(&self.series())
    }

    /// Those series, for a message.
    pub fn tested() -> String {
        TESTED.map(|(major, minor)| format!("{major}.{minor}")).join(" and ")
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.micro)
    }
}

/// A QEMU that runs.
#[derive(Clone, Debug)]
pub struct Program {
    /// A path, or a name on `PATH`.
    pub path: PathBuf,
    /// What it reports.
    pub version: Version,
    /// What it emulates.
    pub arch: Arch,
    /// What its replay logs start with.
    pub(crate) log_version: [u8; 4],
}

impl Program {
    /// Asks `path` for its version. The default is the QEMU that `simuboost setup` installed, or else that on `PATH`.
    pub fn find(path: Option<&Path>, arch: Arch) -> Result<Self, Error> {
        let path = path.map(Into::into).or_else(|| simuboost_setup::program(arch.program()));
        let path = path.unwrap_or_else(|| arch.program().into());
        let unusable =
            |problem: String| Error::Program { program: path.clone(), problem, package: arch.board().package };
        if let Some(other) = Arch::ALL.into_iter().find(|&other| other != arch && path.ends_with(other.program())) {
            return Err(unusable(format!("it emulates {other}, and the guest is {arch}")));
        }
        let output = Command::new(&path).arg("--version").stdin(Stdio::null()).output();
        let banner = output.map_err(|error| unusable(error.to_string()))?.stdout;
        let version = Version::parse(&String::from_utf8_lossy(&banner))
            .ok_or_else(|| unusable("--version does not name a QEMU system emulator".into()))?;
        if version.series() < OLDEST {
            return Err(unusable(format!("it is version {version}")));
        }
        let asked = (!version.is_tested()).then(|| ask_log_version(&path)).flatten();
        Ok(Self { path, version, arch, log_version: asked.unwrap_or(TESTED_LOG_VERSION) })
    }

    /// Starts it paused, with no devices but those of `arguments`, and has it quit at once.
    pub(crate) fn start_and_quit(path: &Path, arguments: &[&OsStr]) -> io::Result<Output> {
        let mut command = Command::new(path);
        command
            .args(["-accel", "tcg", "-nodefaults", "-display", "none", "-S", "-qmp", "stdio"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        log_command(&command);
        let mut child = command.spawn()?;
        let mut commands = child.stdin.take();
        if let Some(commands) = &mut commands {
            // If QEMU has left before it read this, its exit status says why.
            let _ = commands.write_all(b"{\"execute\":\"qmp_capabilities\"}{\"execute\":\"quit\"}\n");
        }
        child.wait_with_output()
    }
}

/// QEMU writes it only as it exits. The number changes with fixes that leave the events as they are.
fn ask_log_version(program: &Path) -> Option<[u8; 4]> {
    let mut log = memory_file("simuboost-log").ok()?;
    let icount = format!("shift=0,rr=record,rrfile=/proc/{}/fd/{}", std::process::id(), log.as_raw_fd());
    Program::start_and_quit(program, &["-machine", "none", "-icount", &icount].map(OsStr::new)).ok()?;
    let mut version = [0; 4];
    log.read_exact(&mut version).ok().map(|()| version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_distribution_banners() {
        let parse = |banner| Version::parse(banner).map(|version| version.to_string());
        assert_eq!(parse("QEMU emulator version 7.2.22 (Debian 1:7.2+dfsg-7)\n").as_deref(), Some("7.2.22"));
        assert_eq!(parse("QEMU emulator version 10.1.50v10.1.0-5-gabc\n").as_deref(), Some("10.1.50"));
        assert_eq!(parse("qemu-img version 7.2.22\n"), None);
    }
}
