//! The initial RAM disk: the first process, its job and the disk's drivers, as an uncompressed `newc` cpio archive.

use std::fs;
use std::io;
use std::path::Path;

use crate::modules::Module;
use crate::protocol::{JOB_PATH, Job, MODULES_PATH};
use crate::{Arch, script};

const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
const DIRECTORY: usize = 0o040_755;
const FILE: usize = 0o100_755;

/// Building it for another architecture would take a cross-compiler.
pub fn has_compiled_init(arch: Arch) -> bool {
    arch.is_native() && arch == Arch::X86_64
}

pub fn write(path: &Path, arch: Arch, job: &Job, busybox: &Path, modules: &[Module]) -> io::Result<()> {
    let mut archive = Vec::new();
    for directory in ["/dev", "/disk", MODULES_PATH] {
        append(&mut archive, directory, DIRECTORY, &[]);
    }
    if has_compiled_init(arch) {
        let mut encoded_job = Vec::new();
        job.write(&mut encoded_job)?;
        append(&mut archive, "/init", FILE, INIT);
        append(&mut archive, JOB_PATH, FILE, &encoded_job);
    } else {
        append(&mut archive, "/init", FILE, script::FIRST);
        append(&mut archive, "/second", FILE, &script::second(arch, job));
        append(&mut archive, "/busybox", FILE, &fs::read(busybox)?);
    }
    for (position, module) in modules.iter().enumerate() {
        append(&mut archive, &format!("{MODULES_PATH}/{position:03}-{}.ko", module.name), FILE, &module.bytes);
    }
    append(&mut archive, "TRAILER!!!", 0, &[]);
    fs::write(path, archive)
}

fn append(archive: &mut Vec<u8>, path: &str, mode: usize, content: &[u8]) {
    let name = format!("{}\0", path.trim_start_matches('/'));
    archive.extend(b"070701");
    // Inode, mode, owner, group, links, time, size, four device numbers, length of the name, checksum.
    for field in [0, mode, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len(), 0] {
        archive.extend(format!("{field:08x}").bytes());
    }
    for part in [name.as_bytes(), content] {
        archive.extend(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
}
