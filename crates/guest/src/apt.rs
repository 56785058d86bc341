//! Downloads and unpacks the distribution's packages without root.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use crate::error::At;
use crate::tool::{APT_CACHE, APT_GET, DPKG_DEB};
use crate::{Error, Result};

/// One set of package lists.
pub struct Apt {
    options: Vec<OsString>,
}

/// Unpacks the packages that `choose` names into `into`.
///
/// If the machine's package lists are missing or stale, fetches private ones into `scratch` and tries again.
pub fn unpack(choose: impl Fn(&Apt) -> Result<Vec<String>>, scratch: &Path, into: &Path) -> Result<()> {
    let downloads = scratch.join("downloads");
    fs::create_dir_all(&downloads).at("create", &downloads)?;
    let download = |apt: &Apt| {
        let packages = choose(apt)?;
        APT_GET.run(|command| command.args(&apt.options).arg("download").args(packages).current_dir(&downloads))
    };
    download(&Apt { options: Vec::new() }).or_else(|_| download(&Apt::with_private_lists(scratch)?))?;
    for package in fs::read_dir(&downloads).at("list", &downloads)?.flatten() {
        DPKG_DEB.run(|command| command.arg("-x").arg(package.path()).arg(into))?;
    }
    Ok(())
}

impl Apt {
    fn with_private_lists(scratch: &Path) -> Result<Self> {
        let mut options = Vec::new();
        for (setting, name) in [("Dir::State::Lists=", "lists"), ("Dir::Cache=", "cache")] {
            let directory = scratch.join(name);
            fs::create_dir_all(directory.join("partial")).at("create", &directory)?;
            options.extend(["-o".into(), OsString::from_iter([setting.as_ref(), directory.as_os_str()])]);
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
