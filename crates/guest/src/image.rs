//! Turns the guest's files into an ext4 image.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::cache::Cache;
use crate::error::At;
use crate::protocol::{STDIN_PATH, WRITABLE_PARTITION};
use crate::tool::{DEBUGFS, MKE2FS};
use crate::tree::Tree;
use crate::{Error, Result, sparse};

/// Room for the command's own files, with the journal and the inode tables.
const SPARE_BYTES: u64 = 4 << 30;
/// Sizes are rounded up to this, so that most standard inputs share one cached image.
const SIZE_STEP: u64 = 256 << 20;
const SPARE_INODES: u64 = 200_000;

/// Replaces the host's defaults, which may turn on features that the guest's kernel lacks.
const MKE2FS_CONFIG: &str = "[fs_types]
ext4 = {
features = has_journal,extent,huge_file,flex_bg,dir_nlink,extra_isize,sparse_super,large_file,filetype,dir_index,ext_attr,^resize_inode
}
";
const EXTENDED_OPTIONS: &str = "lazy_itable_init=0,lazy_journal_init=0,root_owner=0:0,no_copy_xattrs";

/// Writes a filesystem with `tree` and the standard input to `to`, and returns its size.
pub fn create(tree: &Tree, stdin: Option<&Path>, cache: &Cache, to: &Path) -> Result<u64> {
    let stdin_bytes = stdin.map_or(Ok(0), |path| path.metadata().map(|metadata| metadata.len()).at("read", path))?;
    let content_bytes = tree.disk_bytes() + stdin_bytes;
    let size = (content_bytes + content_bytes / 16 + SPARE_BYTES).next_multiple_of(SIZE_STEP);
    let name = format!("root-{:.32}-{}", tree.hash()?.to_hex(), size / SIZE_STEP);
    let entry = cache.entry(&name, |content, scratch| {
        let inodes = (tree.len() + SPARE_INODES).to_string();
        format(tree, size, &["-J", "size=64", "-N", &inodes], scratch, &content.join("image"))
    })?;
    let cached = entry.path.join("image");
    sparse::copy(&File::open(&cached).at("open", &cached)?, to).at("write", to)?;
    if let Some(stdin) = stdin.filter(|_| stdin_bytes > 0) {
        insert_stdin(stdin, to)?;
    }
    Ok(size)
}

/// Writes the empty filesystem that goes over a host view. A guest is never restarted, so it needs no journal.
pub fn create_writable_layer(scratch: &Path, to: &Path) -> Result<()> {
    format(&Tree::default(), WRITABLE_PARTITION.end, &["-O", "^has_journal", "-N", "1000000"], scratch, to)
}

fn format(tree: &Tree, size: u64, options: &[&str], scratch: &Path, to: &Path) -> Result<()> {
    let root = scratch.join("root");
    let config = scratch.join("mke2fs.conf");
    let formatted = scratch.join("image");
    tree.write_to(&root)?;
    fs::write(&config, MKE2FS_CONFIG).at("write", &config)?;
    let image = File::create_new(&formatted).and_then(|file| file.set_len(size).map(|()| file)).at("create", to)?;
    MKE2FS.run(|command| {
        command.env("MKE2FS_CONFIG", &config).args(["-q", "-F", "-T", "ext4", "-b", "4096", "-I", "256", "-m", "0"]);
        command.args(["-E", EXTENDED_OPTIONS]).args(options);
        command.arg("-d").arg(&root).arg(&formatted)
    })?;
    // Depending on the host's filesystem, mke2fs has allocated the zeros of the journal and the inode tables.
    if image.metadata().at("read", &formatted)?.blocks() * 512 < tree.disk_bytes() + (32 << 20) {
        return fs::rename(&formatted, to).at("create", to);
    }
    sparse::copy(&image, to).map(drop).at("write", to)
}

fn insert_stdin(stdin: &Path, image: &Path) -> Result<()> {
    let input = File::open(stdin).at("open", stdin)?;
    // debugfs reads options from what follows a question mark, so it gets the bare name.
    let directory = image.with_file_name(".");
    let name = image.file_name().unwrap_or_default();
    let request = format!("write /proc/self/fd/0 {}", STDIN_PATH.trim_start_matches('/'));
    let output =
        DEBUGFS.run(|command| command.current_dir(directory).args(["-w", "-R", &request]).arg(name).stdin(input))?;
    // It exits with 0 whatever happens. Its first line is its version.
    match String::from_utf8_lossy(&output.stderr).lines().nth(1) {
        Some(message) => Err(Error::ToolFailed { name: DEBUGFS.name, message: message.into() }),
        None => Ok(()),
    }
}
