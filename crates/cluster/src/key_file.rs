//! The file from which a node learns the key and where the producer is.

use crate::error::{ClusterError, cannot};
use crate::net::Key;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::SocketAddrV4;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

const MAX_BYTES: u64 = 1 << 20;

/// What the jobs are for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Role {
    Simulation,
    GroupHost,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeyFile {
    pub key: Key,
    /// The producer's addresses, which a node tries in turn.
    pub addresses: Vec<SocketAddrV4>,
    pub timeout: Duration,
    pub role: Role,
}

impl KeyFile {
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let write = || {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            check_private(&file)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all()
        };
        write().map_err(cannot(format_args!("keep the key in {path:?}")))
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        let read = || -> io::Result<Self> {
            let file = File::open(path)?;
            check_private(&file)?;
            Ok(serde_json::from_reader(io::BufReader::new(file.take(MAX_BYTES)))?)
        };
        read().map_err(cannot(format_args!("use the key in {path:?}")))
    }
}

/// Some network filesystems ignore the mode that a file is created with.
fn check_private(file: &File) -> io::Result<()> {
    match file.metadata()?.mode() & 0o777 {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => Err(ClusterError::KeyNotPrivate { mode }.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn a_key_that_others_can_read_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("key");
        KeyFile { key: Key::random(), addresses: Vec::new(), timeout: Duration::ZERO, role: Role::Simulation }
            .write(&path)
            .unwrap();
        assert!(KeyFile::read(&path).is_ok());
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o640)).unwrap();
        assert!(KeyFile::read(&path).err().unwrap().to_string().contains("mode 640"));
    }
}
