//! What this machine has of the things that building a guest needs.

use crate::cache::Cache;
use crate::kernel::{distribution_entry, release_in};
use crate::tool::{APT_GET, BUSYBOX, DEBUGFS, DPKG_DEB, MKE2FS, Tool};
use crate::{Arch, busybox, distribution};

/// One thing that command guests need.
#[derive(Clone, Debug)]
pub struct Prerequisite {
    /// What it is.
    pub name: String,
    /// Where or how the machine has it; `None` if it is missing.
    pub found: Option<String>,
    /// What to do if it is missing.
    pub fix: String,
}

/// Looks, without downloading or writing anything.
pub fn prerequisites(arch: Arch) -> Vec<Prerequisite> {
    let item = |name: &str, found, fix: &str| Prerequisite { name: name.into(), found, fix: fix.into() };
    let setup = distribution::advice(arch);
    let tool = |tool: &Tool| {
        let found = tool.find().map(|path| path.display().to_string());
        item(tool.name, found, &format!("{setup}, or install the package {}", tool.package))
    };
    let installed = simuboost_setup::guest_files(arch).map(|files| format!("in {}", files.display()));
    let apt = APT_GET.find().and(DPKG_DEB.find());
    let download = installed.or(apt.map(|_| "downloaded with apt on first use".to_owned()));
    let cache = Cache::location().ok();
    let kernel = cache.as_ref().and_then(|cache| release_in(&cache.join(distribution_entry(arch))));
    let cached_busybox = cache.as_ref().map(|cache| cache.join(Cache::name_for(BUSYBOX.name, arch)).join(BUSYBOX.name));
    let busybox = busybox::installed(arch).or(cached_busybox.filter(|path| path.exists()));
    let busybox = busybox.map(|path| path.display().to_string());
    let writable_cache = cache.filter(|cache| {
        let existing = cache.ancestors().find(|path| path.exists()).unwrap_or(".".as_ref());
        existing.is_dir() && rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).is_ok()
    });
    vec![
        item("guest kernel", kernel.or(download.clone()), &format!("{setup}, or pass --kernel")),
        item(BUSYBOX.name, busybox.or(download), &format!("{setup}, or install the package {}", BUSYBOX.package)),
        tool(&MKE2FS),
        tool(&DEBUGFS),
        item(
            "guest cache",
            writable_cache.map(|path| path.display().to_string()),
            "set SIMUBOOST_CACHE to a writable directory",
        ),
    ]
}
