//! Picks the kernel modules that the guest needs to reach its disk, its serial ports, its network and the host's files.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::decompress::decompress;
use crate::elf::Elf;
use crate::error::At;

const WANTED: [&str; 5] = ["8250_pci", "virtio_pci", "virtio_blk", "crc32c_generic", "ext4"];
pub const FOR_NETWORK: &[&str] = &["virtio_net"];
pub const FOR_HOST_VIEW: &[&str] = &["erofs", "overlay"];

/// An uncompressed module.
pub struct Module {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Module {
    /// The module without its signature, which the guest would spend time on checking.
    pub fn unsigned(&self) -> &[u8] {
        const DESCRIPTOR_BYTES: usize = 12;
        let cut = || {
            let signed = self.bytes.strip_suffix(b"~Module signature appended~\n")?;
            let signature_bytes = u32::from_be_bytes(*signed.last_chunk()?) as usize;
            signed.get(..signed.len().checked_sub(DESCRIPTOR_BYTES + signature_bytes)?)
        };
        cut().unwrap_or(&self.bytes)
    }
}

/// The modules under `directory` that every guest needs and those in `also`, with their dependencies, in loading order.
/// Absent ones are taken as built in.
pub fn needed(directory: &Path, also: &[&str]) -> Result<Vec<Module>> {
    let mut available = HashMap::new();
    index(directory, &mut available);
    let mut ordered = Vec::new();
    WANTED.iter().chain(also).try_for_each(|name| take(name, &mut available, &mut ordered))?;
    Ok(ordered)
}

fn index(directory: &Path, available: &mut HashMap<String, PathBuf>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            index(&entry.path(), available);
        } else if let Some((name, _)) = entry.file_name().to_string_lossy().split_once(".ko") {
            available.insert(name.replace('-', "_"), entry.path());
        }
    }
}

fn take(name: &str, available: &mut HashMap<String, PathBuf>, ordered: &mut Vec<Module>) -> Result<()> {
    let name = name.replace('-', "_");
    let Some(path) = available.remove(&name) else { return Ok(()) };
    let stored = fs::read(&path).at("read", &path)?;
    let bytes = decompress(&stored).unwrap_or(stored);
    let dependencies = dependencies(&bytes).ok_or(io::Error::other("not a kernel module")).at("read", &path)?;
    dependencies.split(',').try_for_each(|dependency| take(dependency, available, ordered))?;
    ordered.push(Module { name, bytes });
    Ok(())
}

fn dependencies(module: &[u8]) -> Option<String> {
    let mut fields = Elf::parse(module)?.section(".modinfo")?.split(|&byte| byte == 0);
    Some(String::from_utf8_lossy(fields.find_map(|field| field.strip_prefix(b"depends=")).unwrap_or_default()).into())
}
