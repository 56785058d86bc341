//! The system that every guest with a host view boots. It knows nothing of any command, so one boot serves them all.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::cache::{Cache, CacheEntry};
use crate::error::At;
use crate::kernel::{self, Kernel};
use crate::{CommandSpec, Error, Result, checksums, image, initrd, modules};

/// A kernel, the first process and an empty disk.
pub struct BaseSystem {
    /// For QEMU's `-append`.
    pub append: String,
    spec: CommandSpec,
    kernel: Kernel,
    cache: Cache,
}

/// What QEMU boots it from.
pub struct BootFiles {
    /// For `-kernel`.
    pub kernel: PathBuf,
    /// For `-initrd`.
    pub initrd: PathBuf,
    /// The raw image of the disk's writable part.
    pub disk: PathBuf,
}

impl BaseSystem {
    /// The one for the kernel, the clock and the network of `spec`.
    pub fn find(spec: &CommandSpec) -> Result<Self> {
        let cache = Cache::open()?;
        let kernel = Kernel::of(spec, &cache)?;
        Ok(Self { append: kernel::arguments(spec, kernel.flushes), spec: spec.clone(), kernel, cache })
    }

    /// Puts `root.img` in `directory`, and what only the boot itself needs in `scratch`.
    pub fn write(&self, directory: &Path, scratch: &Path) -> Result<BootFiles> {
        let initrd = scratch.join("initrd");
        let disk = directory.join("root.img");
        let modules = self.kernel.modules(&self.spec, modules::FOR_HOST_VIEW)?;
        initrd::write(&initrd, self.spec.arch, initrd::Start::HostView, &modules).at("write", &initrd)?;
        image::create_writable_layer(scratch, &disk)?;
        Ok(BootFiles { kernel: self.kernel.image.clone(), initrd, disk })
    }

    /// The cache's entry for this system after its boot. `machine` is any text that differs between machines and QEMUs
    /// that cannot share a boot.
    ///
    /// If there is none, `boot` gets an empty directory to leave it in, and another for temporary files.
    pub fn cached_boot<E: From<Error>>(
        &self,
        machine: &str,
        boot: impl FnOnce(&Path, &Path) -> Result<(), E>,
    ) -> Result<CacheEntry, E> {
        let image = &self.kernel.image;
        let stamp = File::open(image).and_then(|file| checksums::stamp(&file)).at("read", image)?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(initrd::INIT).update(format!("{image:?} {stamp} {machine}").as_bytes());
        self.cache.entry_with(&format!("boot-{:.32}", hasher.finalize().to_hex()), boot)
    }
}
