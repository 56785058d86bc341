//! Builds a bootable Linux guest around a command of the host.
//!
//! [`build`] leaves a kernel, an initial RAM disk and a raw ext4 image for a machine with one virtio disk and two
//! serial ports. The first port carries the command's output, and any input that arrives late ([`frame_input`]). The
//! second is the kernel's console, on which the guest announces each [`Signal`] and the host answers [`PROCEED`].
//!
//! The guest mirrors the host: every file has the path it has there, and the command starts in a directory with the
//! path of the host's current one. A guest of another architecture takes busybox's commands in place of the host's.
//!
//! Such a guest holds only the files that were copied into it. A guest with a host view boots a [`BaseSystem`] instead,
//! which is the same for every command, and then finds the host's files and a [`ViewedCommand`] on its disk.
#![forbid(unsafe_code)]

mod accessed_bits;
mod apt;
mod base_system;
mod busybox;
mod cache;
mod checksums;
mod copy_out;
mod decompress;
mod distribution;
mod elf;
mod error;
mod image;
mod initrd;
mod kernel;
mod libraries;
mod modules;
mod network;
mod prerequisites;
mod program;
mod protocol;
mod script;
mod sparse;
mod tool;
mod tree;
mod userland;
mod viewed;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub use base_system::{BaseSystem, BootFiles};
use busybox::Busybox;
use cache::Cache;
pub use cache::{CacheEntry, cache_directory};
pub use copy_out::{CopyOut, destination, save_file};
use error::At;
pub use error::{Error, Result};
pub use initrd::has_compiled_init;
use kernel::Kernel;
pub use kernel::{check_boot, disk_arguments};
pub use network::NetworkSpec;
pub use prerequisites::{Prerequisite, prerequisites};
use program::Program;
use protocol::{BUSYBOX_ON_DISK, Job};
pub use protocol::{CANNOT_VIEW, FLUSH, JOB_PATH, KERNEL_SAID, PROCEED, Signal, UPPER_DIRECTORY, frame_input};
pub use simuboost_arch::Arch;
pub use sparse::copy as copy_sparse;
pub use tool::search_path;
use userland::Userland;
pub use userland::working_directory;
pub use viewed::{OutputKind, ViewedCommand};

/// A command of the host, and what it needs in the guest.
#[derive(Clone, Debug, Default)]
pub struct CommandSpec {
    /// What the program is built for.
    pub arch: Arch,
    /// The program, looked up as a shell would, and its arguments.
    pub argv: Vec<OsString>,
    /// Variables to set, beside `PATH`, `HOME` and a few others that they may override.
    pub env: Vec<(OsString, OsString)>,
    /// Files and trees to put in the guest, with the libraries of the programs among them.
    pub copy: Vec<PathBuf>,
    /// Files and trees to bring back.
    pub copy_out: Vec<PathBuf>,
    /// A kernel to use instead of the distribution's.
    pub kernel: Option<PathBuf>,
    /// A file with the standard input read so far.
    pub stdin: Option<PathBuf>,
    /// Whether more standard input follows on the first serial port.
    pub stdin_continues: bool,
    /// Makes the kernel zero pages when they are freed instead of when they are allocated.
    pub zero_free_pages: bool,
    /// Whether the guest's clock follows the host's, rather than counting instructions.
    pub on_host_time: bool,
    /// If the machine has virtio network cards.
    pub network: Option<NetworkSpec>,
}

/// A guest that is ready to boot.
#[derive(Clone, Debug)]
pub struct Guest {
    /// For QEMU's `-kernel`.
    pub kernel: PathBuf,
    /// For QEMU's `-initrd`.
    pub initrd: PathBuf,
    /// The raw image of the only disk.
    pub disk: PathBuf,
    /// For QEMU's `-append`.
    pub append: String,
    /// Whether the two serial ports change roles, since the firmware may write to the first.
    pub output_on_second_port: bool,
    copy_out: CopyOut,
}

/// Makes the refusals that need no download and no directory: a missing program, library, file, kernel or tool.
pub fn check(spec: &CommandSpec) -> Result<()> {
    userland::needed_to_start(spec, &Program::find(spec)?)?;
    spec.copy.iter().try_for_each(|path| tree::check_copyable(path))?;
    spec.kernel.iter().try_for_each(|path| kernel::check(spec.arch, path))?;
    spec.copy_out.iter().try_for_each(|path| copy_out::destination(path).map(drop))?;
    tool::MKE2FS.require().map(drop)
}

/// Puts `kernel`, `initrd` and `root.img` in `run_dir`, as copies that share nothing with the cache.
pub fn build(spec: &CommandSpec, run_dir: &Path) -> Result<Guest> {
    check(spec)?;
    fs::create_dir_all(run_dir).at("create", run_dir)?;
    let cache = Cache::open()?;
    let busybox = Busybox::find(spec.arch, &cache)?;
    let userland = Userland::gather(spec, &busybox, run_dir)?;
    let kernel = Kernel::of(spec, &cache)?;

    let disk = run_dir.join("root.img");
    let filesystem_bytes = image::create(&userland.tree, spec.stdin.as_deref(), &cache, &disk)?;
    let archive = filesystem_bytes..filesystem_bytes * if spec.copy_out.is_empty() { 1 } else { 2 };
    File::options().write(true).open(&disk).and_then(|file| file.set_len(archive.end)).at("extend", &disk)?;

    let job = Job {
        program: userland.program,
        directory: userland.directory,
        argv: spec.argv.clone(),
        env: userland.env,
        stdin_continues: spec.stdin_continues,
        copy_out: spec.copy_out.clone(),
        archive_offset: archive.start,
        network_script: spec.network.as_ref().map(|it| it.script(BUSYBOX_ON_DISK)).unwrap_or_default().into(),
        ..Job::default()
    };
    let guest = Guest {
        kernel: run_dir.join("kernel"),
        initrd: run_dir.join("initrd"),
        disk,
        append: kernel::arguments(spec, kernel.flushes),
        output_on_second_port: spec.arch.board().second_port_on_pci,
        copy_out: CopyOut { requested: spec.copy_out.clone(), archive },
    };
    let modules = kernel.modules(spec, &[])?;
    let start = initrd::Start::Job(&job, &busybox.path);
    initrd::write(&guest.initrd, spec.arch, start, &modules).at("write", &guest.initrd)?;
    File::open(&kernel.image).and_then(|image| sparse::copy(&image, &guest.kernel)).at("write", &guest.kernel)?;
    Ok(guest)
}

impl Guest {
    /// Whether any file is to be brought back.
    pub fn copies_out(&self) -> bool {
        !self.copy_out.is_empty()
    }

    /// Those files.
    pub fn into_copy_out(self) -> CopyOut {
        self.copy_out
    }

    /// After [`Signal::Finished`], reads the requested files from the guest's disk and puts them under `into`.
    ///
    /// Returns where each request landed. Nothing else is written, whatever the disk holds. Requests that the guest
    /// did not have are reported after the others were copied.
    pub fn copy_out(&self, read_at: &dyn Fn(u64, &mut [u8]) -> io::Result<()>, into: &Path) -> Result<Vec<PathBuf>> {
        self.copy_out.extract(read_at, into)
    }
}
