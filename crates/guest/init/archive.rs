//! Writes the files that the host asked for to the disk, beyond the end of the filesystem.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::protocol::Member;

pub fn write(paths: &[PathBuf], disk: &str, offset: u64) -> io::Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let mut archive = BufWriter::with_capacity(1 << 18, File::options().write(true).open(disk)?);
    archive.seek(SeekFrom::Start(offset))?;
    for (request, path) in (0..).zip(paths) {
        add(&mut archive, request, path, Path::new(""))?;
    }
    Member::write_end(&mut archive)?;
    archive.into_inner()?.sync_data()
}

/// Leaves out what does not exist: the host notices, and names it.
fn add(archive: &mut impl Write, request: u64, path: &Path, below: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::metadata(path) else { return Ok(()) };
    let member = |size| Member { request, below: below.into(), mode: metadata.permissions().mode().into(), size };
    if metadata.is_file() && metadata.len() > 4096 {
        member(Some(metadata.len())).write(archive)?;
        io::copy(&mut File::open(path)?.chain(io::repeat(0)).take(metadata.len()), archive)?;
    } else if metadata.is_file() {
        // Files in /proc and /sys claim a size of nothing or one page, whatever they hold.
        let content = fs::read(path)?;
        member(Some(content.len() as u64)).write(archive)?;
        archive.write_all(&content)?;
    } else if metadata.is_dir() && (below.as_os_str().is_empty() || !path.is_symlink()) {
        member(None).write(archive)?;
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            add(archive, request, &entry.path(), &below.join(entry.file_name()))?;
        }
    }
    Ok(())
}
