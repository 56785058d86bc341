//! Reads the files in a `.deb`, which is an `ar` archive around a compressed `tar` archive.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use crate::Result;
use crate::error::on;

fn with_files<T>(deb: &Path, work: impl FnOnce(tar::Archive<&mut dyn Read>) -> io::Result<T>) -> Result<T> {
    let attempt = || {
        let mut members = ar::Archive::new(BufReader::new(File::open(deb)?));
        while let Some(member) = members.next_entry().transpose()? {
            if member.header().identifier() == b"data.tar.xz" {
                return work(tar::Archive::new(&mut lzma_rust2::XzReader::new(member, true)));
            }
        }
        Err(io::Error::other("it has no data.tar.xz"))
    };
    attempt().map_err(on("unpack", deb))
}

/// Unpacks a package that has been checked.
pub(crate) fn unpack(deb: &Path, into: &Path) -> Result<()> {
    with_files(deb, |mut files| files.unpack(into))
}

/// At most `limit` bytes of one file. This writes nothing, so the package need not have been checked.
pub(crate) fn read_file(deb: &Path, path: &str, limit: u64) -> Result<Vec<u8>> {
    with_files(deb, |mut files| {
        for file in files.entries()? {
            let file = file?;
            if file.path()?.ends_with(path) {
                let mut content = Vec::new();
                return file.take(limit).read_to_end(&mut content).map(|_| content);
            }
        }
        Err(io::Error::other(format!("it has no {path}")))
    })
}
