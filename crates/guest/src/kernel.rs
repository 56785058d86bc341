//! The guest's kernel: where it comes from, and how it is made to boot quickly.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use memchr::memmem;

use crate::apt::Apt;
use crate::cache::{Cache, CacheEntry};
use crate::decompress::decompress;
use crate::elf::Elf;
use crate::error::At;
use crate::modules::{self, Module};
use crate::{Arch, CommandSpec, Error, Result, accessed_bits, distribution, sparse};

/// Ubuntu's kernel for virtual machines.
const UBUNTU_KERNEL: &str = "linux-image-virtual";
/// In a cache entry whose kernel has been given its flushes.
const FLUSHES: &str = "flushes";
const MAX_KERNEL_BYTES: u64 = 2 << 30;

const ARGUMENTS: &[&str] = &[
    "quiet printk.devkmsg=on panic=-1 hostname=localhost",
    // Files are handed back on the disk whose start is mounted.
    "bdev_allow_write_mounted=1",
    // Addresses that repeat from run to run.
    "nokaslr",
    // Self-tests, probes and hardening.
    "nowatchdog cryptomgr.notests audit=0 lsm=capability rodata=off 8250.nr_uarts=2",
];

/// QEMU does not speculate, so the defences against that are only work.
const NO_DEFENCES: &str = "mitigations=off";
/// From Linux 6.7 to 6.16, that overrides `pti=on`. So a PC that needs the latter turns the other defences off by name.
const NO_DEFENCES_BUT_PTI: &str = "nospectre_v1 spectre_v2=off spec_store_bypass_disable=off l1tf=off mds=off \
    tsx_async_abort=off mmio_stale_data=off retbleed=off spec_rstack_overflow=off spectre_bhi=off \
    reg_file_data_sampling=off indirect_target_selection=off tsa=off vmscape=off";

/// Slow steps of the boot that serve tracing, BPF and absent devices. Only the distribution's kernel skips them.
const SKIPPED_INITCALLS: &str = "ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs,init_blk_tracer,\
    btf_module_init,cubictcp_register,bpf_rstat_kfunc_init,bpf_tcp_ca_kfunc_init,bpf_prog_test_run_init,kfunc_init,\
    bpf_key_sig_kfuncs_init,slab_sysfs_init,crc_t10dif_mod_init,blake2s_mod_init,crypto_kdf108_init,i8042_init";

/// The devices for the command's output and for the kernel's console.
pub fn ports(arch: Arch) -> [&'static str; 2] {
    let [first, second] = arch.linux().serial_ports;
    if arch.board().second_port_on_pci { [second, first] } else { [first, second] }
}

pub fn arguments(spec: &CommandSpec, flushes: bool) -> String {
    let linux = spec.arch.linux();
    let console = format!("console={},115200", ports(spec.arch)[1]);
    let clock = if spec.on_host_time { linux.host_clock } else { linux.counted_clock };
    let isolation = linux.isolation.filter(|_| !flushes);
    let defences = if spec.arch == Arch::X86_64 && isolation.is_some() { NO_DEFENCES_BUT_PTI } else { NO_DEFENCES };
    let mut arguments =
        [&[console.as_str(), defences], ARGUMENTS, isolation.as_slice(), linux.arguments, clock].concat().join(" ");
    if spec.kernel.is_none() {
        arguments += &format!(" initcall_blacklist={SKIPPED_INITCALLS}");
    }
    if spec.zero_free_pages {
        arguments += " init_on_free=1 init_on_alloc=0";
    }
    arguments
}

/// The default command line for a kernel that boots from the user's disk.
pub fn disk_arguments(arch: Arch, on_host_time: bool) -> String {
    let console = format!("console={}", arch.linux().serial_ports[0]);
    let clock = if on_host_time { arch.linux().host_clock } else { &[] };
    [&[console.as_str(), "root=/dev/vda rw"], arch.linux().isolation.as_slice(), clock].concat().join(" ")
}

/// The cache's entry for the distribution's kernel.
pub fn distribution_entry(arch: Arch) -> String {
    Cache::name_for("kernel-distribution", arch)
}

pub struct Kernel {
    pub image: PathBuf,
    module_directory: Option<PathBuf>,
    _entry: CacheEntry,
    /// Whether it flushes the TLB as it clears accessed bits.
    pub flushes: bool,
}

impl Kernel {
    pub fn of(spec: &CommandSpec, cache: &Cache) -> Result<Self> {
        match &spec.kernel {
            Some(path) => Self::from_file(spec.arch, path, cache),
            None => Self::from_distribution(spec.arch, cache),
        }
    }

    fn from_distribution(arch: Arch, cache: &Cache) -> Result<Self> {
        let entry = cache.entry(&distribution_entry(arch), |content, scratch| {
            let root = distribution::files(arch, "a kernel", |apt| packages(arch, apt), scratch)?;
            let mut boot = fs::read_dir(root.join("boot")).into_iter().flatten().flatten();
            let image = boot.find(|file| file.file_name().to_string_lossy().starts_with("vmlinu"));
            let image = image
                .ok_or_else(|| distribution::unavailable(arch, "a kernel", &"its package has no /boot/vmlinuz"))?;
            let release = prepare(arch, &image.path(), content, true)?;
            let optional = [modules::FOR_NETWORK, modules::FOR_HOST_VIEW].concat();
            for module in modules::needed(&module_directory(&[&root], &release).unwrap_or_default(), &optional)? {
                let path = content.join(format!("{}.ko", module.name));
                fs::write(&path, module.unsigned()).at("write", &path)?;
            }
            Ok(())
        })?;
        let modules = entry.path.clone();
        Ok(Self::load(entry, Some(modules)))
    }

    /// Takes modules from `../lib/modules` beside the kernel's directory, from the host, or from the cached kernel of
    /// the same release.
    fn from_file(arch: Arch, path: &Path, cache: &Cache) -> Result<Self> {
        let mut hasher = blake3::Hasher::new();
        File::open(path).and_then(|file| sparse::hash(&file, &mut hasher)).at("read", path)?;
        let name = format!("kernel-{arch}-{:.32}", hasher.finalize().to_hex());
        let entry = cache.entry(&name, |content, _| prepare(arch, path, content, false).map(drop))?;
        let release = release_in(&entry.path).unwrap_or_default();
        let distribution = cache.root().join(distribution_entry(arch));
        let beside = path.canonicalize().at("resolve", path)?.with_file_name("..");
        let roots = [beside.as_path(), Path::new("/")];
        let directory = module_directory(&roots[..if arch.is_native() { 2 } else { 1 }], &release)
            .or_else(|| (release_in(&distribution)? == release).then_some(distribution));
        Ok(Self::load(entry, directory))
    }

    fn load(entry: CacheEntry, module_directory: Option<PathBuf>) -> Self {
        let image = entry.path.join("image");
        let flushes = entry.path.join(FLUSHES).exists();
        Self { image, module_directory, _entry: entry, flushes }
    }

    /// Those that the guest for `spec` needs, and those in `also`, in loading order.
    pub fn modules(&self, spec: &CommandSpec, also: &[&str]) -> Result<Vec<Module>> {
        let Some(directory) = &self.module_directory else { return Ok(Vec::new()) };
        let for_network = if spec.network.is_some() { modules::FOR_NETWORK } else { &[] };
        modules::needed(directory, &[for_network, also].concat())
    }
}

/// The release of the kernel in a cache entry, such as `6.1.0-9-amd64`.
pub fn release_in(entry: &Path) -> Option<String> {
    fs::read_to_string(entry.join("release")).ok()
}

/// Refuses a kernel that cannot be the one of a guest around a command.
pub fn check(arch: Arch, path: &Path) -> Result<()> {
    let bad = |reason: String| Error::BadKernel { path: path.into(), reason };
    let head = head(path).map_err(|error| bad(error.to_string()))?;
    check_boot(arch, Some(path))?;
    let is_packed_image = arch != Arch::X86_64 && (head.starts_with(b"\x1f\x8b") || is_efi_archive(&head));
    if Arch::of_kernel(&head).is_some() || is_packed_image {
        return Ok(());
    }
    Err(bad(format!("it is neither {} (vmlinuz) nor an ELF file (vmlinux)", arch.linux().image_name)))
}

/// Refuses a way to boot that the machine does not have: no kernel without firmware, or another architecture's kernel.
/// QEMU would load that as raw code, and run it for ever.
pub fn check_boot(arch: Arch, kernel: Option<&Path>) -> Result<()> {
    let Some(path) = kernel else { return if arch.board().has_bios { Ok(()) } else { Err(Error::NeedsKernel(arch)) } };
    match Arch::of_kernel(&head(path).unwrap_or_default()) {
        Some(other) if other != arch => {
            let reason = format!("it is for {other}, and the guest is {arch}; pass --arch {other}");
            Err(Error::BadKernel { path: path.into(), reason })
        }
        _ => Ok(()),
    }
}

/// Nothing, for a file that cannot be a kernel.
fn head(path: &Path) -> std::io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    let mut head = Vec::new();
    if metadata.is_file() && metadata.len() <= MAX_KERNEL_BYTES {
        File::open(path)?.take(1024).read_to_end(&mut head)?;
    }
    Ok(head)
}

fn packages(arch: Arch, apt: &Apt) -> Result<Vec<String>> {
    let versioned_parts = |package: &str| {
        let prefixes = ["linux-image-", "linux-binary-", "linux-modules-"];
        let is_part = |name: &String| {
            prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix)).any(|v| v.starts_with(char::is_numeric))
        };
        apt.dependencies(package).into_iter().filter(is_part).collect::<Vec<_>>()
    };
    let metapackages = [arch.linux().debian_kernel, UBUNTU_KERNEL];
    let images = metapackages.into_iter().map(versioned_parts).find(|parts| !parts.is_empty());
    let message = format!("it knows neither {}", metapackages.join(" nor "));
    let images = images.ok_or(Error::ToolFailed { name: "apt", message })?;
    Ok(images.iter().flat_map(|image| versioned_parts(image)).chain(images.clone()).collect())
}

fn module_directory(roots: &[&Path], release: &str) -> Option<PathBuf> {
    let mut candidates = roots.iter().flat_map(|root| ["lib", "usr/lib"].map(|lib| root.join(lib).join("modules")));
    candidates.find_map(|modules| Some(modules.join(release)).filter(|path| !release.is_empty() && path.is_dir()))
}

/// Writes the fastest bootable form of the kernel, and its release, into `content`. Returns the release.
fn prepare(arch: Arch, path: &Path, content: &Path, may_change: bool) -> Result<String> {
    let original = fs::read(path).at("read", path)?;
    let prepared = if arch == Arch::X86_64 { prepare_for_pc(original) } else { prepare_image(arch, original) };
    let (mut image, release) = prepared.map_err(|reason| Error::BadKernel { path: path.into(), reason })?;
    if may_change && arch == Arch::X86_64 && accessed_bits::add_flushes(&mut image) {
        fs::write(content.join(FLUSHES), "").at("write to", content)?;
    }
    sparse::write(&image, &content.join("image")).at("write to", content)?;
    fs::write(content.join("release"), &release).at("write to", content)?;
    Ok(release)
}

fn prepare_for_pc(original: Vec<u8>) -> Result<(Vec<u8>, String), String> {
    let release = release(&original).unwrap_or_default();
    // A guest needs far longer to decompress its kernel than the host does.
    match payload(&original).and_then(decompress).filter(|vmlinux| boots_directly(vmlinux)) {
        Some(vmlinux) => Ok((vmlinux, release)),
        None if is_bzimage(&original) || boots_directly(&original) => Ok((original, release)),
        None => Err("an ELF kernel needs CONFIG_PVH; give its bzImage instead".into()),
    }
}

/// The other architectures' kernels do not decompress themselves.
fn prepare_image(arch: Arch, original: Vec<u8>) -> Result<(Vec<u8>, String), String> {
    let image = decompress(efi_payload(&original).unwrap_or(&original)).unwrap_or(original);
    if image.starts_with(b"\x7fELF") || Arch::of_kernel(&image) != Some(arch) {
        return Err(format!("it does not hold {}", arch.linux().image_name));
    }
    let release = release(&image).unwrap_or_default();
    Ok((image, release))
}

/// Whether it is a compressed kernel that only EFI firmware would unpack.
fn is_efi_archive(image: &[u8]) -> bool {
    image.starts_with(b"MZ\0\0zimg")
}

fn efi_payload(image: &[u8]) -> Option<&[u8]> {
    let field = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    image.get(field(8)?..)?.get(..field(12)?).filter(|_| is_efi_archive(image))
}

fn is_bzimage(image: &[u8]) -> bool {
    !image.starts_with(b"\x7fELF") && Arch::of_kernel(image) == Some(Arch::X86_64)
}

/// A little-endian field of a bzImage's setup header.
fn header_field(image: &[u8], offset: usize, bytes: usize) -> Option<usize> {
    let field = image.get(offset..offset + bytes).filter(|_| is_bzimage(image))?;
    Some(field.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

fn payload(image: &[u8]) -> Option<&[u8]> {
    let start = (header_field(image, 0x1f1, 1)? + 1) * 512 + header_field(image, 0x248, 4)?;
    image.get(start..start + header_field(image, 0x24c, 4)?)
}

fn release(image: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    let in_banner = || {
        let mut starts = memmem::find_iter(image, BANNER).map(|at| at + BANNER.len());
        starts.find(|&at| image.get(at).is_some_and(u8::is_ascii_digit))
    };
    let start = header_field(image, 0x20e, 2).map(|pointer| pointer + 0x200).or_else(in_banner)?;
    let word = image.get(start..)?.iter().take(64).take_while(|&&byte| byte.is_ascii_graphic() && byte != b'/');
    Some(word.map(|&byte| char::from(byte)).collect())
}

/// Whether the ELF file has the PVH entry point, through which QEMU starts an uncompressed kernel.
fn boots_directly(vmlinux: &[u8]) -> bool {
    const PHYS32_ENTRY: u32 = 18;
    Elf::parse(vmlinux).is_some_and(|elf| elf.has_note("Xen", PHYS32_ENTRY))
}
