//! `run.json`: written once, before the first checkpoint.

use super::NeededFile;
use crate::error::on;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use simuboost_disk::Format;
use simuboost_memory::TrackerKind;
use simuboost_qemu::{Machine, Version};
use simuboost_store::{FORMAT_VERSION, Layout, PAGE_SIZE};
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub(crate) const DESCRIPTION_FILE: &str = "run.json";
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub format: u32,
    /// The command, or the image that was booted; only for people to read.
    pub workload: String,
    pub runs_command: bool,
    pub qemu: Version,
    pub machine: Machine,
    pub tracker: TrackerKind,
    pub kernel: Option<NeededFile>,
    pub initrd: Option<NeededFile>,
    pub disk: NeededFile,
    pub disk_format: Format,
    /// As the guest sees it.
    pub disk_bytes: u64,
    pub backing_files: Vec<NeededFile>,
}

impl Description {
    pub(crate) fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(DESCRIPTION_FILE);
        if !path.exists() {
            return Err(Error::Run(format!("{dir:?} is not a run: it has no {DESCRIPTION_FILE}")));
        }
        let damaged = |error: serde_json::Error| damaged(dir, error.to_string());
        let json: serde_json::Value = serde_json::from_slice(&bytes(&path)?).map_err(damaged)?;
        if let Some(format) = json["format"].as_u64().filter(|&format| format != u64::from(FORMAT_VERSION)) {
            return Err(Error::Run(format!(
                "{path:?} has format {format}, and this simuboost reads format {FORMAT_VERSION}; upgrade simuboost"
            )));
        }
        serde_json::from_value(json).map_err(damaged)
    }

    pub(crate) fn write(&self, dir: &Path) -> Result<()> {
        let path = dir.join(DESCRIPTION_FILE);
        let text = serde_json::to_vec_pretty(self).map_err(on("write", &path))?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let mut file = file.map_err(on("create", &path))?;
        file.write_all(&text).and_then(|()| file.sync_all()).map_err(on("write", &path))?;
        // The first checkpoint is durable only if the names that lead to it are.
        File::open(dir).and_then(|dir| dir.sync_all()).map_err(on("write", dir))?;
        for above in dir.ancestors().skip(1) {
            let _it_may_be_closed_to_this_user = File::open(above).and_then(|above| above.sync_all());
        }
        Ok(())
    }

    /// The hash that every checkpoint holds, by which a change to this file is noticed.
    pub(crate) fn hash(dir: &Path) -> Result<String> {
        Ok(format!("{:.16}", blake3::hash(&bytes(&dir.join(DESCRIPTION_FILE))?).to_hex().as_str()))
    }

    /// Whether it describes a machine with these planes.
    pub(super) fn has_layout(&self, layout: Layout) -> bool {
        let pages = |bytes: u64| bytes.div_ceil(PAGE_SIZE as u64);
        (pages(self.machine.memory_bytes), pages(self.disk_bytes)) == (layout.ram_pages, layout.disk_pages)
    }
}

pub(super) fn damaged(dir: &Path, problem: impl Into<String>) -> Error {
    simuboost_store::Error::Damaged { file: dir.join(DESCRIPTION_FILE), problem: problem.into() }.into()
}

fn bytes(path: &Path) -> Result<Vec<u8>> {
    let (dir, metadata) = (path.parent().unwrap_or(path), path.symlink_metadata().map_err(on("read", path))?);
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(damaged(dir, format!("it is not a regular file of at most {MAX_BYTES} bytes")));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).map_err(on("read", path))?;
    Ok(bytes)
}
