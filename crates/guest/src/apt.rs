//! Downloads and unpacks the distribution's packages without root.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

use crate::error::At;
use crate::tool::{APT_CACHE, APT_GET, DPKG_DEB};
use crate::{Arch, Error, Result};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// One set of package lists.
pub struct Apt {
    options: Vec<OsString>,
}

/// Unpacks the packages for `arch` that `choose` names into `into`.
///
/// If the machine's package lists are missing, stale or for another architecture, fetches private ones into `scratch`.
/// If its release of Debian lacks the architecture, those are of the first that has it, from the machine's own mirror.
pub fn unpack(arch: Arch, choose: impl Fn(&Apt) -> Result<Vec<String>>, scratch: &Path, into: &Path) -> Result<()> {
    let downloads = scratch.join("downloads");
    fs::create_dir_all(&downloads).at("create", &downloads)?;
    let download = |apt: &Apt| {
        let packages = choose(apt)?;
        APT_GET.run(|command| command.args(&apt.options).arg("download").args(packages).current_dir(&downloads))
    };
    if !arch.is_native() || download(&Apt { options: Vec::new() }).is_err() {
        let later_debian =
            || Some(format!("deb [signed-by={KEYRING}] {} {} main\n", debian_mirror()?, arch.linux().first_debian?));
        download(&Apt::with_private_lists(arch, None, scratch)?).or_else(|error| match later_debian() {
            Some(source) => download(&Apt::with_private_lists(arch, Some(&source), scratch)?),
            None => Err(error),
        })?;
    }
    for package in fs::read_dir(&downloads).at("list", &downloads)?.flatten() {
        DPKG_DEB.run(|command| command.arg("-x").arg(package.path()).arg(into))?;
    }
    Ok(())
}

/// The machine's source for Debian itself, as opposed to its security updates or a vendor's packages.
fn debian_mirror() -> Option<String> {
    let format = "$(COMPONENT) $(REPO_URI)";
    let targets =
        APT_GET.run(|command| command.args(["indextargets", "--no-release-info", "--format", format])).ok()?;
    let targets = String::from_utf8_lossy(&targets.stdout);
    let mut mirrors = targets.lines().filter_map(|line| line.strip_prefix("main "));
    mirrors.find(|mirror| mirror.trim_end_matches('/').ends_with("/debian")).map(String::from)
}

impl Apt {
    /// From the machine's sources, or from `source` alone.
    fn with_private_lists(arch: Arch, source: Option<&str>, scratch: &Path) -> Result<Self> {
        let mut options = Vec::new();
        let mut set = |setting: &str, value: &OsStr| {
            options.extend(["-o".into(), OsString::from_iter([setting.as_ref(), value])])
        };
        if !arch.is_native() {
            set("APT::Architecture=", arch.linux().debian_name.as_ref());
            set("APT::Architectures=", arch.linux().debian_name.as_ref());
            set("Dir::State::Status=", "/dev/null".as_ref());
        }
        if let Some(source) = source {
            let list = scratch.join("sources.list");
            fs::write(&list, source).at("write", &list)?;
            set("Dir::Etc::SourceList=", list.as_ref());
            set("Dir::Etc::SourceParts=", "/dev/null".as_ref());
        }
        for (setting, name) in [("Dir::State::Lists=", "lists"), ("Dir::Cache=", "cache")] {
            let directory = scratch.join(name);
            fs::create_dir_all(directory.join("partial")).at("create", &directory)?;
            set(setting, directory.as_ref());
        }
        // The machine's update hooks are for its own lists.
        let settings = scratch.join("apt.conf");
        let no_hooks = "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n\
                        #clear APT::Update::Post-Invoke-Success;\n";
        fs::write(&settings, no_hooks).at("write", &settings)?;
        options.extend(["-c".into(), settings.into()]);
        // One unreachable source fails the update, although the others may be all that is needed.
        match APT_GET.run(|command| command.args(&options).arg("update")) {
            Ok(_) | Err(Error::ToolFailed { .. }) => Ok(Self { options }),
            Err(error) => Err(error),
        }
    }

    /// The packages that `package` depends on directly; none if it is unknown.
    pub fn dependencies(&self, package: &str) -> Vec<String> {
        let output = APT_CACHE.run(|command| command.args(&self.options).args(["depends", package]));
        let text = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
        text.lines().filter_map(|line| line.trim().strip_prefix("Depends: ")).map(String::from).collect()
    }
}
