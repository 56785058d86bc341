//! An interval's directory over a channel.

use super::Channel;
use crate::cannot;
use crate::protocol::MAX_READ;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path};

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
                while (&mut file).take(MAX_READ).read_to_end(&mut bytes)? > 0 {
                    channel.send(&[&bytes])?;
                    bytes.clear();
                }
                channel.send(&[])?;
            }
        }
    }
    channel.send_json(&Entry::End)
}

/// Takes all that was sent, and writes it below `dir` if there is one. The inner error is that of the files.
pub(crate) fn receive(channel: &mut Channel, dir: Option<&Path>) -> io::Result<io::Result<()>> {
    let mut written = Ok(());
    loop {
        let (name, is_file) = match channel.receive_json()? {
            Entry::Directory(name) => (name, false),
            Entry::File(name) => (name, true),
            Entry::End => return Ok(written),
        };
        if !Path::new(&name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{name:?} leads out of its directory")));
        }
        let mut file = None;
        if let Some(path) = dir.filter(|_| written.is_ok()).map(|dir| dir.join(&name)) {
            let created =
                if is_file { File::create_new(&path).map(|new| file = Some(new)) } else { fs::create_dir(&path) };
            written = created.map_err(cannot(format_args!("create {path:?}")));
        }
        while let Some(bytes) = is_file.then(|| channel.receive()).transpose()?.filter(|bytes| !bytes.is_empty()) {
            if let (Some(file), Ok(())) = (&mut file, &written) {
                written = file.write_all(&bytes).map_err(cannot(format_args!("write {name:?} of an interval")));
            }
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
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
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
        let (inner, escaped) = (outer.path().join("inner"), outer.path().join("escaped"));
        fs::create_dir(&inner).unwrap();
        for name in [Path::new("../escaped"), &escaped] {
            let (mut node, mut producer) = pair();
            node.send_json(&Entry::File(name.into())).unwrap();
            assert!(receive(&mut producer, Some(&inner)).is_err() && !escaped.exists());
        }
    }
}
