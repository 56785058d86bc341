//! Checks Debian's signature on a release, from which the hashes of all its packages follow.
//!
//! Only the fingerprint of Debian's key is built in. The key itself comes from the archive, like everything else.

use std::fs;
use std::path::Path;
use std::process::Command;

use simuboost_arch::Arch;

use crate::archive::Archive;
use crate::error::on;
use crate::index::Index;
use crate::{Error, Result, deb};

/// Debian 13, whose QEMU is of the tested series 10.0.
const SUITE: &str = "trixie";
/// Its archive key, as <https://ftp-master.debian.org/keys.html> lists it.
const FINGERPRINT: &str = "04B54C3CDCA79751B16BC6B5225629DF75B188BD";
const KEYRING_PACKAGE: &str = "debian-archive-keyring";
const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.pgp";
const MAX_KEYRING_BYTES: u64 = 1 << 20;

/// The lists of packages for these architectures, once they are known to be Debian's. `scratch` is a directory.
pub(crate) fn signed_indexes(
    archive: &Archive,
    host: Arch,
    guest: Arch,
    scratch: &Path,
) -> Result<(Index, Option<Index>)> {
    let in_suite = |path: &str| format!("dists/{SUITE}/{path}");
    let release = archive.get(&in_suite("InRelease"))?;
    let for_host = Index::read(&archive.get(&in_suite(&Index::path(host)))?)?;
    let keyring_package = archive.get(&for_host.package(KEYRING_PACKAGE)?.path)?;
    let release = signed_text(&release, &deb::read_file(&keyring_package, KEYRING, MAX_KEYRING_BYTES)?, scratch)?;

    let checked = |arch| {
        let path = Index::path(arch);
        let hash = hash_in(&release, &path).ok_or_else(|| Error::WrongHash(path.clone()))?;
        archive.get_checked(&in_suite(&path), hash)
    };
    checked(host)?;
    let for_guest = if guest == host { None } else { Some(Index::read(&checked(guest)?)?) };
    Ok((for_host, for_guest))
}

/// The part of a signed file that the signature covers.
fn signed_text(signed: &Path, keyring: &[u8], scratch: &Path) -> Result<String> {
    let keyring_path = scratch.join("keyring.gpg");
    let text_path = scratch.join("release");
    fs::write(&keyring_path, keyring).map_err(on("write", &keyring_path))?;
    let mut gpgv = Command::new("gpgv");
    gpgv.args(["--status-fd", "1", "--keyring"]).arg(keyring_path).arg("--output").arg(&text_path).arg(signed);
    // Its exit status is about all signatures, of which only one matters.
    let output = gpgv.output().map_err(Error::NoGpgv)?;
    let is_by_debian = |line: &str| line.starts_with("[GNUPG:] VALIDSIG ") && line.ends_with(FINGERPRINT);
    let text = fs::read_to_string(&text_path).unwrap_or_default();
    if String::from_utf8_lossy(&output.stdout).lines().any(is_by_debian)
        && text.contains(&format!("\nCodename: {SUITE}\n"))
    {
        Ok(text)
    } else {
        Err(Error::NotSigned(String::from_utf8_lossy(&output.stderr).trim().replace(char::is_control, " ")))
    }
}

/// A release lists each file as its hash, its size and its path.
fn hash_in<'a>(release: &'a str, path: &str) -> Option<&'a str> {
    let (_, list) = release.split_once("\nSHA256:\n")?;
    list.lines().find(|line| line.split_whitespace().nth(2) == Some(path))?.split_whitespace().next()
}
