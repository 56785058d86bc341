//! Chooses the packages, unpacks them, and puts the result in place.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use simuboost_arch::Arch;

use crate::archive::{Archive, Source};
use crate::error::on;
use crate::index::Package;
use crate::signature::signed_indexes;
use crate::{GUEST, HOST, PROGRAMS, Result, deb, directory};

/// The dependencies that a program needs in order to run. The others serve its installation as root.
const RUNTIME_PARTS: [&str; 6] = ["lib", "zlib", "qemu-system-", "seabios", "ipxe", "opensbi"];
const KERNEL_PARTS: [&str; 1] = ["linux-image-"];
const DISK_TOOLS: [&str; 2] = ["mke2fs", "debugfs"];
const FIRMWARE_DIRECTORIES: [&str; 3] = ["usr/share/qemu", "usr/share/seabios", "usr/lib/ipxe/qemu"];

/// What to install, and from where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The architecture of the guests.
    pub arch: Arch,
    /// Where the packages come from.
    pub source: Source,
    /// A file that also gets the packages, for a machine without a network.
    pub save: Option<PathBuf>,
}

impl Options {
    /// Saves nothing.
    pub fn new(arch: Arch, source: Source) -> Self {
        Self { arch, source, save: None }
    }
}

/// Replaces what is installed for these guests, and gives its directory. `progress` hears of each step.
pub fn install(options: &Options, progress: &dyn Fn(&str)) -> Result<PathBuf> {
    let arch = options.arch;
    let destination = directory(arch)?;
    let parent = destination.with_file_name("");
    let scratch = fs::create_dir_all(&parent).and_then(|()| tempfile::tempdir_in(&parent));
    let scratch = scratch.map_err(on("create a directory in", &parent))?;
    let staged = scratch.path().join("new");

    progress("getting Debian's list of packages, and checking its signature");
    let archive = Archive::open(&options.source, scratch.path().join("archive"))?;
    let (for_host, for_guest) = signed_indexes(&archive, Arch::host(), arch, scratch.path())?;
    let unpack = |packages: Vec<&Package>, what: &str, into: &str| {
        progress(&format!("getting {what}: {} packages", packages.len()));
        let mut debs = packages.into_iter().map(|package| archive.get_checked(&package.path, &package.hash));
        debs.try_for_each(|deb| deb::unpack(&deb?, &staged.join(into)))
    };
    unpack(
        for_host.with_dependencies(&[qemu_package(arch), "e2fsprogs"], &RUNTIME_PARTS)?,
        "QEMU and e2fsprogs",
        HOST,
    )?;
    let for_guest = for_guest.as_ref().unwrap_or(&for_host);
    let guest_packages = for_guest.with_dependencies(&[arch.linux().debian_kernel, "busybox-static"], &KERNEL_PARTS)?;
    unpack(guest_packages, "a kernel and busybox", GUEST)?;
    write_scripts(arch, &staged.join(PROGRAMS))?;
    if let Some(path) = &options.save {
        archive.save(path)?;
    }

    match fs::rename(&destination, scratch.path().join("old")) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(on("replace", &destination)(cause)),
        _ => fs::rename(&staged, &destination).map_err(on("create", &destination))?,
    }
    Ok(destination)
}

/// Debian 13 has taken RISC-V out of the package that the older releases have it in.
fn qemu_package(arch: Arch) -> &'static str {
    if arch == Arch::Riscv64 { "qemu-system-riscv" } else { arch.board().package }
}

fn write_scripts(arch: Arch, dir: &Path) -> Result<()> {
    fs::create_dir(dir).map_err(on("create", dir))?;
    let firmware = FIRMWARE_DIRECTORIES.map(|directory| format!(r#" -L "$root/{directory}""#)).concat();
    write_script(&dir.join(arch.program()), &format!("usr/bin/{}", arch.program()), &firmware)?;
    DISK_TOOLS.iter().try_for_each(|name| write_script(&dir.join(name), &format!("usr/sbin/{name}"), ""))
}

/// The script starts Debian's loader by hand, because the program names the place where this machine has its own.
fn write_script(path: &Path, program: &str, arguments: &str) -> Result<()> {
    let triplet = Arch::host().linux().triplet;
    let script = format!(
        r#"#!/bin/sh
root=${{0%/*}}/../{HOST}
libraries=$root/usr/lib/{triplet}
export MKE2FS_CONFIG="$root/etc/mke2fs.conf" QEMU_MODULE_DIR="$libraries/qemu"
exec "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$root/{program}"{arguments} "$@"
"#
    );
    let file = File::options().write(true).create_new(true).mode(0o777).open(path);
    file.and_then(|mut file| file.write_all(script.as_bytes())).map_err(on("write", path))
}
