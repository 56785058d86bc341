//! `run.json`: written once, before the first checkpoint.

use super::NeededFile;
use crate::error::on;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use simuboost_disk::Format;
use simuboost_memory::TrackerKind;
use simuboost_qemu::{Machine, Version};
use simuboost_store::FORMAT_VERSION;
use std::fs::File;
use std::io::{Read, Write};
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
        if !path.is_file() {
            return Err(Error::Run(format!("{dir:?} is not a run: it has no {DESCRIPTION_FILE}")));
        }
        let damaged = |error: serde_json::Error| Error::Run(format!("{path:?} is damaged: {error}"));
        let json: serde_json::Value = serde_json::from_slice(&bytes(&path)?).map_err(damaged)?;
        if let Some(format) = json["format"].as_u64().filter(|&format| format != u64::from(FORMAT_VERSION)) {
            return Err(Error::Run(format!(
                "{dir:?} has format {format}, and this simuboost reads format {FORMAT_VERSION}; upgrade simuboost"
            )));
        }
        serde_json::from_value(json).map_err(damaged)
    }

    pub(crate) fn write(&self, dir: &Path) -> Result<()> {
        let path = dir.join(DESCRIPTION_FILE);
        let text = serde_json::to_vec_pretty(self).map_err(on("write", &path))?;
        let mut file = File::create_new(&path).map_err(on("create", &path))?;
        file.write_all(&text).and_then(|()| file.sync_all()).map_err(on("write", &path))
    }

    /// The hash that the first checkpoint holds, by which `verify` covers this file.
    pub(crate) fn hash(dir: &Path) -> Result<String> {
        Ok(blake3::hash(&bytes(&dir.join(DESCRIPTION_FILE))?).to_string())
    }
}

fn bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).map_err(on("read", path))?;
    Ok(bytes)
}
