//! The initial RAM disk: the first process, its job and the disk's drivers, as an uncompressed `newc` cpio archive.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::modules::Module;
use crate::protocol::{JOB_PATH, Job, MODULES_PATH};
use crate::{Arch, script};

pub const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
const DIRECTORY: u32 = 0o040_755;
const FILE: u32 = 0o100_755;

/// Whether a guest's first process is the compiled one, which alone mounts a host view and flushes on request.
///
/// Building it for another architecture would take a cross-compiler.
pub fn has_compiled_init(arch: Arch) -> bool {
    arch.is_native() && arch == Arch::X86_64
}

/// What the first process is to do.
pub enum Start<'a> {
    /// It runs this job. Where it is a script, it needs this busybox.
    Job(&'a Job, &'a Path),
    /// It waits for a host view, which has the job. Only the compiled one can.
    HostView,
}

pub fn write(path: &Path, arch: Arch, start: Start<'_>, modules: &[Module]) -> io::Result<()> {
    let mut archive = Vec::new();
    for directory in ["/dev", "/disk", MODULES_PATH] {
        append(&mut archive, directory, DIRECTORY, &[])?;
    }
    match start {
        Start::HostView => append(&mut archive, "/init", FILE, INIT)?,
        Start::Job(job, _) if has_compiled_init(arch) => {
            let mut encoded_job = Vec::new();
            job.write(&mut encoded_job)?;
            append(&mut archive, "/init", FILE, INIT)?;
            append(&mut archive, JOB_PATH, FILE, &encoded_job)?;
        }
        Start::Job(job, busybox) => {
            append(&mut archive, "/init", FILE, script::FIRST)?;
            append(&mut archive, "/second", FILE, &script::second(arch, job))?;
            append(&mut archive, "/busybox", FILE, &fs::read(busybox)?)?;
        }
    }
    for (position, module) in modules.iter().enumerate() {
        append(&mut archive, &format!("{MODULES_PATH}/{position:03}-{}.ko", module.name), FILE, &module.bytes)?;
    }
    fs::write(path, cpio::newc::trailer(archive)?)
}

fn append(archive: &mut Vec<u8>, path: &str, mode: u32, content: &[u8]) -> io::Result<()> {
    let size = u32::try_from(content.len()).map_err(io::Error::other)?;
    let mut entry = cpio::NewcBuilder::new(path.trim_start_matches('/')).mode(mode).write(archive, size);
    entry.write_all(content)?;
    entry.finish().map(drop)
}
