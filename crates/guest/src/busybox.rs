//! The busybox that gives a guest its shell and its common commands.

use std::fs;
use std::path::PathBuf;

use simuboost_arch::Arch;

use crate::cache::Cache;
use crate::error::At;
use crate::tool::BUSYBOX;
use crate::{Result, distribution, initrd};

pub struct Busybox {
    pub path: PathBuf,
    pub applets: Vec<String>,
}

impl Busybox {
    /// The host's, or else the distribution's. One that runs the first process has to be static, as that one is.
    pub fn find(arch: Arch, cache: &Cache) -> Result<Self> {
        let path = installed(arch).map_or_else(|| download(arch, cache), Ok)?;
        let applets = if arch.is_native() {
            BUSYBOX.run_from(&path, |command| command.arg("--list"))?.stdout
        } else {
            applet_table(&fs::read(&path).at("read", &path)?)
        };
        let applets = String::from_utf8_lossy(&applets);
        Ok(Self { path, applets: applets.lines().filter(|name| !name.contains('/')).map(String::from).collect() })
    }
}

pub fn installed(arch: Arch) -> Option<PathBuf> {
    BUSYBOX.find().filter(|_| initrd::has_compiled_init(arch))
}

fn download(arch: Arch, cache: &Cache) -> Result<PathBuf> {
    let entry = cache.entry(&Cache::name_for("busybox", arch), |content, scratch| {
        let root = distribution::files(arch, "busybox", |_| Ok(vec![BUSYBOX.package.into()]), scratch)?;
        let take = |directory| fs::copy(root.join(directory).join("busybox"), content.join("busybox")).map(drop);
        take("usr/bin").or_else(|_| take("bin")).at("find busybox in", &root)
    })?;
    Ok(entry.path.join("busybox"))
}

/// What `--list` would print, for a busybox that cannot run here. Its names are a sorted row of strings.
fn applet_table(program: &[u8]) -> Vec<u8> {
    let table = memchr::memmem::find(program, b"[\0[[\0").map_or(&[][..], |start| &program[start..]);
    let mut previous = &[][..];
    let names = table.split(|&byte| byte == 0).take_while(|&name| std::mem::replace(&mut previous, name) < name);
    names.collect::<Vec<_>>().join(&b'\n')
}
