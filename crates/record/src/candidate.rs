//! Prepares one machine to boot: checks its options before any directory exists, and then builds its files.

use super::choices::{choose_accelerator, choose_cpu_model, choose_tracker};
use super::{CommandGuest, DiskGuest, GuestSource, RecordOptions};
use simuboost_disk::{Format, Image};
use simuboost_guest::{CommandSpec, CopyOut, NetworkSpec};
use simuboost_memory::TrackerKind;
use simuboost_qemu::{DiskBus, Machine, Program};
use simuboost_run::{CommandDetails, Context, Description, Error, Event, NeededFile, RUN_FORMAT, Result, Unusable, on};
use simuboost_store::BaseImage;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// A machine whose options have passed their checks.
pub(super) struct Candidate {
    pub source: Source,
    pub program: Program,
    pub machine: Machine,
    pub tracker: TrackerKind,
    /// Whether its command is to see the host's files.
    pub wants_view: bool,
}

pub(super) enum Source {
    Command(CommandSpec),
    Disk(DiskGuest, Image),
}

/// A machine that is ready to boot.
pub(super) struct Built {
    pub description: Description,
    pub image: Image,
    /// For a command.
    pub copy_out: Option<CopyOut>,
}

impl Candidate {
    pub(super) fn check(
        guest: &GuestSource,
        mut machine: Machine,
        network: Option<NetworkSpec>,
        options: &RecordOptions,
        context: &Context,
    ) -> Result<Self> {
        machine.accelerator = choose_accelerator(options.mode, machine.arch, context)?;
        if machine.adapts_shift && machine.accelerator == simuboost_qemu::Accelerator::Kvm {
            machine.shift = 0;
        }
        let wants_view = wants_view(guest, &machine, network.is_some(), options)?;
        let is_named = !machine.adapts_cpu;
        if wants_view {
            machine.widen_cpu_model();
        }
        machine.check().map_err(|error| Error::Usage(error.to_string()))?;
        let program = Program::find(options.qemu.as_deref(), machine.arch)?;
        let missing = choose_cpu_model(&mut machine, &program)?;
        if is_named && !missing.is_empty() {
            context.note(format!(
                "the guest's CPU goes without what TCG or this host's KVM lacks: {}",
                missing.join(", ")
            ));
        }
        let tracker = choose_tracker(options.tracker, &machine, context)?;
        let source = match guest {
            GuestSource::Command(command) => {
                if machine.disk_bus != DiskBus::Virtio || machine.firmware != Default::default() {
                    return Err(Error::Usage("--disk-bus and --firmware are for --disk".into()));
                }
                machine.offer_kvmclock();
                let spec = CommandSpec { network, ..spec(command, &machine) };
                simuboost_guest::check(&spec)?;
                Source::Command(spec)
            }
            GuestSource::Disk(disk) => {
                if disk.kernel.is_none() && (disk.initrd.is_some() || machine.append.is_some()) {
                    return Err(Error::Usage("--initrd and --append need --kernel".into()));
                }
                simuboost_guest::check_boot(machine.arch, disk.kernel.as_deref())
                    .map_err(|error| Error::Usage(error.to_string()))?;
                let root = if machine.disk_bus == DiskBus::Ahci { "/dev/sda" } else { "/dev/vda" };
                let usual =
                    simuboost_guest::disk_arguments(machine.arch, !machine.is_exact()).replace("/dev/vda", root);
                machine.append = disk.kernel.as_ref().map(|_| machine.append.unwrap_or(usual));
                Source::Disk(disk.clone(), open_image(&disk.image, None)?)
            }
            GuestSource::Checkpoint(_) | GuestSource::Group(_) => {
                return Err(Error::Usage("a machine of a group runs a command, or boots a disk".into()));
            }
        };
        Ok(Self { source, program, machine, tracker, wants_view })
    }

    /// Puts its files in `home`, which is `run_dir` or inside it.
    pub(super) fn build(self, run_dir: &Path, home: &Path, context: &Context) -> Result<Built> {
        let Self { source, program, mut machine, tracker, .. } = self;
        let (workload, image, boot_files, copy_out) = match source {
            Source::Command(spec) => {
                context.report(Event::Preparing("building the guest"));
                // Built at the top, so that no part of the run is copied into the guest.
                let mut guest = simuboost_guest::build(&spec, run_dir)?;
                for file in [&mut guest.kernel, &mut guest.initrd, &mut guest.disk] {
                    let place = home.join(file.file_name().unwrap_or_default());
                    fs::rename(&file, &place)
                        .and_then(|()| File::open(&place)?.sync_all())
                        .map_err(on("write", &place))?;
                    *file = place;
                }
                machine.console_on_second_port = guest.output_on_second_port;
                add_kernel_arguments(&mut machine, &guest.append);
                let boot_files = [&guest.kernel, &guest.initrd].map(|file| Some(file.clone()));
                (workload(&spec), open_image(&guest.disk, Some(Format::Raw))?, boot_files, Some(guest.into_copy_out()))
            }
            Source::Disk(disk, image) => {
                let boot_files = [adopt(disk.kernel, home.join("kernel"))?, adopt(disk.initrd, home.join("initrd"))?];
                (format!("--disk {}", disk.image.display()), image, boot_files, None)
            }
        };
        context.report(Event::Preparing("hashing the base image"));
        let describe = |path: &Path| NeededFile::describe(path, run_dir);
        let mut images = image.files().iter().map(|path| describe(path)).collect::<Result<Vec<_>>>()?;
        let [kernel, initrd] = boot_files.map(|file| file.as_deref().map(describe).transpose());
        let description = Description {
            format: RUN_FORMAT,
            member: None,
            workload,
            runs_command: copy_out.is_some(),
            command: copy_out.as_ref().map(|_| command_details(&machine)),
            host_view: None,
            qemu: program.version,
            machine,
            tracker,
            kernel: kernel?,
            initrd: initrd?,
            disk: images.remove(0),
            disk_format: image.format(),
            disk_bytes: image.size(),
            backing_files: images,
        };
        Ok(Built { description, image, copy_out })
    }
}

fn wants_view(guest: &GuestSource, machine: &Machine, has_network: bool, options: &RecordOptions) -> Result<bool> {
    let GuestSource::Command(command) = guest else { return Ok(false) };
    let is_possible = simuboost_guest::has_compiled_init(machine.arch) && !options.guest.is_group();
    match command.isolate {
        Some(false) if !is_possible => {
            Err(Error::Usage("--host-view is for a single x86-64 guest on an x86-64 host".into()))
        }
        Some(isolate) => Ok(!isolate),
        None => Ok(is_possible && !has_network),
    }
}

/// The user's arguments come last, so that they hold.
pub(super) fn add_kernel_arguments(machine: &mut Machine, usual: &str) {
    let arguments = [Some(usual), machine.append.as_deref()];
    machine.append = Some(arguments.into_iter().flatten().collect::<Vec<_>>().join(" "));
}

pub(super) fn command_details(machine: &Machine) -> CommandDetails {
    CommandDetails {
        directory: simuboost_guest::working_directory().display().to_string(),
        flushes_on_request: simuboost_guest::has_compiled_init(machine.arch),
    }
}

pub(super) fn workload(spec: &CommandSpec) -> String {
    spec.argv.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

/// The kernel and initrd are small and often rebuilt, so the run gets copies.
fn adopt(file: Option<PathBuf>, place: PathBuf) -> Result<Option<PathBuf>> {
    let Some(file) = file else { return Ok(None) };
    fs::copy(&file, &place).and_then(|_| File::open(&place)?.sync_all()).map_err(on("copy", file)).map(|()| Some(place))
}

/// As one would type it to a shell.
fn quoted(word: &std::ffi::OsStr) -> String {
    let word = word.to_string_lossy();
    let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-+=.,:/@%".contains(c));
    if plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub(super) fn open_image(path: &Path, format: Option<Format>) -> Result<Image> {
    Image::open(path, format).map_err(|cause| Unusable::Image { path: path.into(), cause }.into())
}

fn spec(command: &CommandGuest, machine: &Machine) -> CommandSpec {
    let arch = machine.arch;
    let on_host_time = !machine.is_exact();
    let CommandGuest { argv, env, copy, copy_out, kernel, keep_free_pages, .. } = command.clone();
    CommandSpec {
        arch,
        on_host_time,
        argv,
        env,
        copy,
        copy_out,
        kernel,
        zero_free_pages: !keep_free_pages,
        ..CommandSpec::default()
    }
}
