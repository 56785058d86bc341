//! `run.json`: the description of one machine, or of a group. It is written once, before the first checkpoint.

use super::{Description, RUN_FORMAT};
use crate::error::on;
use crate::{Error, Result, Unusable};
use serde::{Deserialize, Serialize};
use simuboost_network::{Interface, Network, check_name};
use simuboost_store::{Layout, PAGE_SIZE, Part};
use std::collections::HashSet;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The file that describes a run.
pub const DESCRIPTION_FILE: &str = "run.json";
/// The most machines in a group.
pub const MAX_MACHINES: usize = 256;
const MAX_BYTES: u64 = 16 << 20;
/// A group's planes are laid out before any QEMU has said how much firmware it has. Unused pages cost nothing.
const FIRMWARE_PAGES: u64 = 1 << 18;
/// Each disk starts on a whole chunk of a central store.
const DISK_ALIGNMENT: u64 = 1 << 20;

/// The machines of a run, and the networks that join them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    format: u32,
    /// The machines' interfaces refer to these by position.
    pub networks: Vec<Network>,
    /// At least one. Either all are members, or there is only one.
    pub machines: Vec<Description>,
}

/// Where a machine that is in no group has its card.
pub fn lone_network() -> (Network, Interface) {
    let network = Network { routed: true, ..Network::usual("lan", 0) };
    let address = network.guest_addresses().next().expect("the usual subnet has room");
    (network, Interface { network: 0, address })
}

fn pages(bytes: u64) -> u64 {
    bytes.div_ceil(PAGE_SIZE as u64)
}

impl Contents {
    /// For the machines of a group.
    pub fn group(networks: Vec<Network>, machines: Vec<Description>) -> Self {
        Self { format: RUN_FORMAT, networks, machines }
    }

    /// For one machine that is in no group.
    pub fn lone(description: Description) -> Self {
        Self::group(description.interfaces().iter().map(|_| lone_network().0).collect(), vec![description])
    }

    /// Whether its machines are the members of a group.
    pub fn is_group(&self) -> bool {
        self.machines[0].member.is_some()
    }

    /// Reads and checks the description of the run in `dir`.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(DESCRIPTION_FILE);
        // Any other failure, such as a directory that is closed to this user, is reported when the file is read.
        if path.metadata().is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)) {
            return Err(Unusable::NotARun { dir: dir.into() }.into());
        }
        let malformed = |error: serde_json::Error| damaged(dir, error.to_string());
        let json: serde_json::Value = serde_json::from_slice(&bytes(&path)?).map_err(malformed)?;
        if let Some(format) = json["format"].as_u64().filter(|&format| !(1..=RUN_FORMAT.into()).contains(&format)) {
            return Err(Unusable::Format { path, format }.into());
        }
        if json.get("machines").is_none() {
            return Ok(Self::lone(Description { member: None, ..serde_json::from_value(json).map_err(malformed)? }));
        }
        let group: Self = serde_json::from_value(json).map_err(malformed)?;
        group.check_group().map_err(|problem| damaged(dir, problem)).map(|()| group)
    }

    fn check_group(&self) -> Result<(), String> {
        if !(1..=MAX_MACHINES).contains(&self.machines.len()) {
            return Err(format!("a group has from 1 to {MAX_MACHINES} machines"));
        }
        let mut names = HashSet::new();
        self.machines.iter().try_for_each(|description| {
            let member = description.member.as_ref().ok_or("a machine has no name")?;
            check_name(&member.name)?;
            let known = member.interfaces.iter().all(|interface| interface.network < self.networks.len());
            let fits =
                pages(description.machine.memory_bytes.max(description.stored_disk_bytes())) <= Layout::MAX_PAGES;
            let has_cards = member.interfaces.len() == description.machine.cards.len();
            if names.insert(&member.name) && known && fits && has_cards {
                Ok(())
            } else {
                Err(format!("machine {} is there twice, is too large, or has cards in no network", member.name))
            }
        })
    }

    /// Writes the description of a new run in `dir`, durably.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let path = dir.join(DESCRIPTION_FILE);
        let text = match self.is_group() {
            true => serde_json::to_vec_pretty(self),
            false => serde_json::to_vec_pretty(&self.machines[0]),
        };
        let text = text.map_err(on("write", &path))?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let mut file = file.map_err(on("create", &path))?;
        file.write_all(&text).and_then(|()| file.sync_all()).map_err(on("write", &path))?;
        // The first checkpoint is durable only if the names that lead to it and to its files are.
        let homes: Vec<_> = self.machines.iter().map(|description| dir.join(description.home())).collect();
        for home in &homes {
            File::open(home).and_then(|home| home.sync_all()).map_err(on("write", home))?;
        }
        for above in homes[0].ancestors().skip(1) {
            // A directory above the run may be closed to this user, who then has not changed it either.
            let _ = File::open(above).and_then(|above| above.sync_all());
        }
        Ok(())
    }

    /// The hash that every checkpoint holds, by which a change to this file is noticed.
    pub fn hash(dir: &Path) -> Result<String> {
        Ok(format!("{:.16}", blake3::hash(&bytes(&dir.join(DESCRIPTION_FILE))?).to_hex().as_str()))
    }

    /// Each machine's share of a group's store, and the size of the whole.
    pub fn parts(&self) -> (Vec<Part>, Layout) {
        let mut end = Layout::default();
        let place = |description: &Description| {
            let ram_pages = pages(description.machine.memory_bytes);
            let disk_pages = pages(description.stored_disk_bytes());
            let size = Layout { ram_pages, firmware_pages: FIRMWARE_PAGES, disk_pages };
            let part = Part { name: description.name().into(), first: end, size };
            end.ram_pages += ram_pages;
            end.firmware_pages += FIRMWARE_PAGES;
            end.disk_pages += disk_pages.next_multiple_of(pages(DISK_ALIGNMENT));
            part
        };
        (self.machines.iter().map(place).collect(), end)
    }

    /// Whether it describes a store with these planes.
    pub(crate) fn has_layout(&self, layout: Layout) -> bool {
        let (parts, whole) = self.parts();
        if self.is_group() {
            layout == whole
        } else {
            parts[0].size == Layout { firmware_pages: FIRMWARE_PAGES, ..layout }
        }
    }
}

pub(crate) fn damaged(dir: &Path, problem: impl Into<String>) -> Error {
    simuboost_store::Error::Damaged { file: dir.join(DESCRIPTION_FILE), problem: problem.into() }.into()
}

fn bytes(path: &Path) -> Result<Vec<u8>> {
    let dir = path.parent().unwrap_or(path);
    let metadata = path.symlink_metadata().map_err(on("read", path))?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(damaged(dir, format!("it is not a regular file of at most {MAX_BYTES} bytes")));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).map_err(on("read", path))?;
    Ok(bytes)
}
