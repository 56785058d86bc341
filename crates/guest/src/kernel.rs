//! The guest's kernel: where it comes from, and how it is made to boot quickly.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use goblin::elf::Elf;
use memchr::memmem;

use crate::apt::{self, Apt};
use crate::cache::{Cache, Entry};
use crate::decompress::decompress;
use crate::error::At;
use crate::modules::{self, Module};
use crate::{CommandSpec, Error, Result, sparse};

/// Debian's and Ubuntu's kernels for virtual machines.
const METAPACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-virtual"];
pub const DISTRIBUTION_ENTRY: &str = "kernel-distribution";
const MAX_KERNEL_BYTES: u64 = 2 << 30;

const ARGUMENTS: &[&str] = &[
    "console=ttyS1,115200 quiet printk.devkmsg=on panic=-1 reboot=t hostname=localhost",
    // Files are handed back on the disk whose start is mounted.
    "bdev_allow_write_mounted=1",
    // Addresses that repeat from run to run, and no defences against speculation, which QEMU does not have.
    "nokaslr mitigations=off",
    // Reclaim clears accessed bits without a TLB flush, and QEMU's TLB is in no checkpoint. Page-table isolation
    // flushes it on each return to user mode, so what it held cannot decide whether a bit is set again.
    "pti=on",
    // Time is a count of instructions, so there is nothing to calibrate or to watch.
    "tsc=reliable tsc_early_khz=1000000 lpj=4000000 no_timer_check nowatchdog",
    // With the fast string features, the kernel clears and copies by bytes, each of which is an instruction to QEMU.
    "clearcpuid=297,394,580",
    // Self-tests, probes and hardening. ACPI stays for power-off, but its interrupt routing is slow to interpret.
    "cryptomgr.notests audit=0 lsm=capability rodata=off noreplace-smp acpi=noirq pci=lastbus=0 8250.nr_uarts=2",
];

/// Slow steps of the boot that serve tracing, BPF and absent devices. Only the distribution's kernel skips them.
const SKIPPED_INITCALLS: &str = "ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs,init_blk_tracer,\
    btf_module_init,cubictcp_register,bpf_rstat_kfunc_init,bpf_tcp_ca_kfunc_init,bpf_prog_test_run_init,kfunc_init,\
    bpf_key_sig_kfuncs_init,slab_sysfs_init,crc_t10dif_mod_init,blake2s_mod_init,crypto_kdf108_init,i8042_init";

pub fn arguments(spec: &CommandSpec) -> String {
    let mut arguments = ARGUMENTS.join(" ");
    if spec.kernel.is_none() {
        arguments += &format!(" initcall_blacklist={SKIPPED_INITCALLS}");
    }
    if spec.zero_free_pages {
        arguments += " init_on_free=1 init_on_alloc=0";
    }
    arguments
}

pub struct Kernel {
    pub image: File,
    pub modules: Vec<Module>,
}

impl Kernel {
    pub fn from_distribution(cache: &Cache) -> Result<Self> {
        let entry = cache.entry(DISTRIBUTION_ENTRY, |content, scratch| {
            let root = scratch.join("root");
            apt::unpack(packages, scratch, &root).map_err(|error| unavailable(error.to_string()))?;
            let mut boot = fs::read_dir(root.join("boot")).into_iter().flatten().flatten();
            let image = boot.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz-"));
            let image = image.ok_or_else(|| unavailable("its package has no /boot/vmlinuz".into()))?;
            let release = prepare(&image.path(), content)?;
            for module in modules::needed(&module_directory(&[&root], &release).unwrap_or_default())? {
                let path = content.join(format!("{}.ko", module.name));
                fs::write(&path, module.unsigned()).at("write", &path)?;
            }
            Ok(())
        })?;
        Self::load(&entry, Some(&entry.path))
    }

    /// Takes modules from `../lib/modules` beside the kernel's directory, from the host, or from the cached kernel of
    /// the same release.
    pub fn from_file(path: &Path, cache: &Cache) -> Result<Self> {
        let mut hasher = blake3::Hasher::new();
        File::open(path).and_then(|file| sparse::hash(&file, &mut hasher)).at("read", path)?;
        let name = format!("kernel-{:.32}", hasher.finalize().to_hex());
        let entry = cache.entry(&name, |content, _| prepare(path, content).map(drop))?;
        let release = release_in(&entry.path).unwrap_or_default();
        let distribution = cache.root().join(DISTRIBUTION_ENTRY);
        let beside = path.canonicalize().at("resolve", path)?.with_file_name("..");
        let directory = module_directory(&[&beside, Path::new("/")], &release)
            .or_else(|| (release_in(&distribution)? == release).then_some(distribution));
        Self::load(&entry, directory.as_deref())
    }

    fn load(entry: &Entry, modules: Option<&Path>) -> Result<Self> {
        let image = entry.path.join("image");
        let modules = modules.map_or(Ok(Vec::new()), modules::needed)?;
        Ok(Self { image: File::open(&image).at("open", &image)?, modules })
    }
}

/// The release of the kernel in a cache entry, such as `6.1.0-9-amd64`.
pub fn release_in(entry: &Path) -> Option<String> {
    fs::read_to_string(entry.join("release")).ok()
}

pub fn check(path: &Path) -> Result<()> {
    let bad = |reason: String| Error::BadKernel { path: path.into(), reason };
    let metadata = path.metadata().map_err(|error| bad(error.to_string()))?;
    let mut head = Vec::new();
    if metadata.is_file() && metadata.len() <= MAX_KERNEL_BYTES {
        File::open(path).and_then(|file| file.take(1024).read_to_end(&mut head)).map_err(|e| bad(e.to_string()))?;
    }
    if is_bzimage(&head) || head.starts_with(b"\x7fELF") {
        return Ok(());
    }
    Err(bad("it is neither an x86 bzImage (vmlinuz) nor an ELF file (vmlinux)".into()))
}

fn unavailable(reason: String) -> Error {
    Error::Package { what: "a kernel", reason, fix: "check the network and apt's sources, or pass --kernel" }
}

fn packages(apt: &Apt) -> Result<Vec<String>> {
    let versioned_parts = |package: &str| {
        let prefixes = ["linux-image-", "linux-binary-", "linux-modules-"];
        let is_part = |name: &String| {
            prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix)).any(|v| v.starts_with(char::is_numeric))
        };
        apt.dependencies(package).into_iter().filter(is_part).collect::<Vec<_>>()
    };
    let images = METAPACKAGES.into_iter().map(versioned_parts).find(|parts| !parts.is_empty());
    let message = format!("it knows neither {}", METAPACKAGES.join(" nor "));
    let images = images.ok_or(Error::ToolFailed { name: "apt", message })?;
    Ok(images.iter().flat_map(|image| versioned_parts(image)).chain(images.clone()).collect())
}

fn module_directory(roots: &[&Path], release: &str) -> Option<PathBuf> {
    let mut candidates = roots.iter().flat_map(|root| ["lib", "usr/lib"].map(|lib| root.join(lib).join("modules")));
    candidates.find_map(|modules| Some(modules.join(release)).filter(|path| !release.is_empty() && path.is_dir()))
}

/// Writes the fastest bootable form of the kernel, and its release, into `content`. Returns the release.
fn prepare(path: &Path, content: &Path) -> Result<String> {
    let original = fs::read(path).at("read", path)?;
    let unpacked = payload(&original).and_then(decompress);
    let release = release(&original).unwrap_or_default();
    // A guest needs far longer to decompress its kernel than the host does.
    let image = match unpacked.filter(|vmlinux| boots_directly(vmlinux)) {
        Some(vmlinux) => vmlinux,
        None if is_bzimage(&original) || boots_directly(&original) => original,
        None => {
            let reason = "an ELF kernel needs CONFIG_PVH; give its bzImage instead".into();
            return Err(Error::BadKernel { path: path.into(), reason });
        }
    };
    sparse::write(&image, &content.join("image")).at("write to", content)?;
    fs::write(content.join("release"), &release).at("write to", content)?;
    Ok(release)
}

fn is_bzimage(image: &[u8]) -> bool {
    image.get(0x202..0x206) == Some(b"HdrS")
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
    let notes = Elf::parse(vmlinux).ok().and_then(|elf| elf.iter_note_headers(vmlinux));
    notes.is_some_and(|notes| notes.map_while(Result::ok).any(|note| note.name == "Xen" && note.n_type == PHYS32_ENTRY))
}
