//! Which QEMU, and everything that depends on its version.

use crate::{Arch, Error};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const OLDEST: (u32, u32) = (7, 2);
const TESTED: [(u32, u32); 2] = [OLDEST, (10, 0)];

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

    /// Whether the test suite runs on this series.
    pub fn is_tested(self) -> bool {
        TESTED.contains(&self.series())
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
}

impl Program {
    /// Asks `path`, or the usual QEMU for `arch`, for its version.
    pub fn find(path: Option<&Path>, arch: Arch) -> Result<Self, Error> {
        let path = path.unwrap_or(Path::new(arch.program())).to_owned();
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
        Ok(Self { path, version, arch })
    }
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
