//! Sends the directory with an interval's results over a channel, and receives it.

use super::channel::Channel;
use crate::error::cannot;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path};

const PART_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Entry {
    Directory(OsString),
    /// Its content follows, and then an empty message.
    File(OsString),
    End,
}

/// Sends the directories and regular files below `dir`.
pub(crate) fn send(channel: &mut Channel, dir: &Path) -> io::Result<()> {
    let mut folders = vec![Path::new("").to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(dir.join(&folder))? {
            let entry = entry?;
            let name = folder.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                channel.send_json(&Entry::Directory(name.clone().into()))?;
                folders.push(name);
            } else if entry.path().is_file() {
                let mut file = File::open(entry.path())?;
                channel.send_json(&Entry::File(name.into()))?;
                let mut bytes = Vec::new();
                while (&mut file).take(PART_BYTES).read_to_end(&mut bytes)? > 0 {
                    channel.send(&bytes)?;
                    bytes.clear();
                }
                channel.send(&[])?;
            }
        }
    }
    channel.send_json(&Entry::End)
}

/// Receives all that was sent, and writes it below `dir` if there is one.
///
/// The outer error is the connection's, and the inner one the first of the files. After that the rest is still
/// received, so that the connection stays usable.
pub(crate) fn receive(channel: &mut Channel, dir: Option<&Path>) -> io::Result<io::Result<()>> {
    let mut written = Ok(());
    loop {
        let entry = channel.receive_json()?;
        let (Entry::Directory(name) | Entry::File(name)) = &entry else { return Ok(written) };
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{name:?} leads out of its directory")));
        }
        let path = dir.filter(|_| written.is_ok()).map(|dir| dir.join(name));
        let outcome = match entry {
            Entry::File(_) => receive_file(channel, path.as_deref())?,
            _ => path.as_ref().map_or(Ok(()), fs::create_dir),
        };
        if let Some(path) = path {
            written = outcome.map_err(cannot(format_args!("write {path:?}")));
        }
    }
}

fn receive_file(channel: &mut Channel, path: Option<&Path>) -> io::Result<io::Result<()>> {
    let mut file = path.map(File::create_new).transpose();
    loop {
        let bytes = channel.receive()?;
        if bytes.is_empty() {
            // A network filesystem may report a failed write only now.
            return Ok(file.and_then(|file| file.map_or(Ok(()), |file| file.sync_data())));
        }
        if let Ok(Some(open)) = &mut file
            && let Err(error) = open.write_all(&bytes)
        {
            file = Err(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::channel::tests::pair;
    use super::*;
    use std::os::unix::ffi::OsStrExt;

    #[test]
    fn a_tree_arrives_whole() {
        let from = tempfile::tempdir().unwrap();
        let to = tempfile::tempdir().unwrap();
        fs::create_dir_all(from.path().join("a b/empty")).unwrap();
        let files = [(&b"a b/large"[..], vec![7; 2 << 20]), (b"\xff,'", vec![1]), (b"nothing", Vec::new())];
        let files = files.map(|(name, content)| (std::ffi::OsStr::from_bytes(name), content));
        files.iter().for_each(|(name, content)| fs::write(from.path().join(name), content).unwrap());
        let (mut node, mut producer) = pair();
        std::thread::scope(|scope| {
            scope.spawn(|| send(&mut node, from.path()).unwrap());
            receive(&mut producer, Some(to.path())).unwrap().unwrap();
        });
        assert!(to.path().join("a b/empty").is_dir());
        assert!(files.iter().all(|(name, content)| fs::read(to.path().join(name)).unwrap() == *content));
    }

    #[test]
    fn no_name_leads_out_of_the_directory() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("inner");
        let escaped = outer.path().join("escaped");
        fs::create_dir(&inner).unwrap();
        for name in [Path::new("../escaped"), &escaped] {
            let (mut node, mut producer) = pair();
            node.send_json(&Entry::File(name.into())).unwrap();
            assert!(receive(&mut producer, Some(&inner)).is_err() && !escaped.exists());
        }
    }
}
