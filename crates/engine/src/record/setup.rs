//! Everything before QEMU starts: the refusals, the run's directory, and the guest's files.

use super::choices::{choose_accelerator, choose_tracker};
use super::input::ReadAhead;
use super::{CheckpointGuest, CommandGuest, DiskGuest, GuestSource, RecordOptions};
use crate::error::on;
use crate::origin::Origin;
use crate::run::{Description, NeededFile};
use crate::{Context, Error, Event, Result};
use simuboost_disk::{Format, Image};
use simuboost_guest::{CommandSpec, Guest};
use simuboost_memory::{RestoreKind, TrackerKind};
use simuboost_qemu::{DiskBus, Machine, Program};
use simuboost_store::{BaseImage, Checkpoint, FORMAT_VERSION};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A run's directory while it has no checkpoint. Dropping it undoes it, so that the command can be tried again.
pub(super) struct NewDirectory {
    pub path: PathBuf,
    existed: bool,
    keep: bool,
}

impl NewDirectory {
    fn claim(path: &Path) -> Result<Self> {
        let taken =
            || Error::Run(format!("{path:?} already exists, and a run is never overwritten; choose another -o"));
        let existed = path.symlink_metadata().is_ok();
        if existed && !fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()) {
            return Err(taken());
        }
        fs::create_dir_all(path).map_err(on("create", path))?;
        let _some_filesystems_have_no_modes = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        // Of two recorders that get this far together, only one creates the file.
        File::create_new(path.join(super::CONSOLE_LOG)).map_err(|error| match error.kind() {
            std::io::ErrorKind::AlreadyExists => taken(),
            _ => on("write in", path)(error),
        })?;
        Ok(Self { path: path.canonicalize().map_err(on("find", path))?, existed, keep: false })
    }

    pub(super) fn keep(&mut self) {
        self.keep = true;
    }
}

impl Drop for NewDirectory {
    fn drop(&mut self) {
        if self.keep {
            return;
        }
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let _best_effort = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
        if !self.existed {
            let _best_effort = fs::remove_dir(&self.path);
        }
    }
}

/// A run that is ready to boot.
pub(super) struct Setup {
    pub directory: NewDirectory,
    pub description: Description,
    pub program: Program,
    pub image: Arc<dyn BaseImage>,
    /// For a command.
    pub guest: Option<Guest>,
    /// For a guest that goes on from a checkpoint.
    pub parent: Option<(Origin, Checkpoint)>,
    /// The input that has not been read yet.
    pub input: Option<File>,
}

impl Setup {
    pub(super) fn new(options: &mut RecordOptions, context: &Context) -> Result<Self> {
        let mut input = options.input.take();
        match &options.guest {
            GuestSource::Checkpoint(guest) => Self::continuing(guest, options, input, context),
            _ => Self::booting(options, &mut input, context).map(|setup| Self { input, ..setup }),
        }
    }

    fn continuing(
        guest: &CheckpointGuest,
        options: &RecordOptions,
        input: Option<File>,
        context: &Context,
    ) -> Result<Self> {
        let mut origin = Origin::open(guest.run.clone(), options.qemu.as_deref(), guest.restore, context)?;
        let start = origin.store.checkpoint(guest.checkpoint)?;
        let mut description = guest.description(context)?;
        description.tracker = choose_tracker(options.tracker, &description.machine, context)?;
        if origin.restore == RestoreKind::Lazy && description.tracker != TrackerKind::Log {
            let why = "lazy restore goes only with the log tracker";
            if guest.restore.is_some() {
                return Err(Error::Usage(why.into()));
            }
            context.note(format!("loading all of RAM first, because {why}"));
            origin.restore = RestoreKind::Eager;
        }
        let (image, directory) = (guest.run.base()?, NewDirectory::claim(&options.output)?);
        guest.run.share_files(&mut description, &directory.path)?;
        description.workload += &format!(" (from {guest:?})");
        Ok(Self {
            directory,
            description,
            program: origin.program.clone(),
            image,
            guest: None,
            parent: Some((origin, start)),
            input,
        })
    }

    fn booting(options: &RecordOptions, input: &mut Option<File>, context: &Context) -> Result<Self> {
        let mut machine = options.machine.clone();
        machine.accelerator = choose_accelerator(options.mode, machine.arch, context)?;
        machine.check().map_err(|error| Error::Usage(error.to_string()))?;
        let program = Program::find(options.qemu.as_deref(), machine.arch)?;
        let tracker = choose_tracker(options.tracker, &machine, context)?;
        let (directory, files, guest) = match &options.guest {
            GuestSource::Command(command) => {
                let mut spec = spec(command, &machine);
                if machine.disk_bus != DiskBus::Virtio || machine.firmware != Default::default() {
                    return Err(Error::Usage("--disk-bus and --firmware are for --disk".into()));
                }
                simuboost_guest::check(&spec)?;
                let directory = NewDirectory::claim(&options.output)?;
                let ahead = ReadAhead::from(input, &directory.path, context)?;
                (spec.stdin, spec.stdin_continues) = (ahead.path(), input.is_some());
                context.report(Event::Preparing("building the guest"));
                let guest = simuboost_guest::build(&spec, &directory.path)?;
                machine.console_on_second_port = guest.output_on_second_port;
                machine.append = Some(
                    [Some(guest.append.clone()), machine.append].into_iter().flatten().collect::<Vec<_>>().join(" "),
                );
                let files = GuestFiles {
                    workload: command.argv.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
                    image: open_image(&guest.disk, Some(Format::Raw))?,
                    kernel: Some(guest.kernel.clone()),
                    initrd: Some(guest.initrd.clone()),
                };
                (directory, files, Some(guest))
            }
            GuestSource::Disk(disk) => {
                if disk.kernel.is_none() && (disk.initrd.is_some() || machine.append.is_some()) {
                    return Err(Error::Usage("--initrd and --append need --kernel".into()));
                }
                simuboost_guest::check_boot(machine.arch, disk.kernel.as_deref())
                    .map_err(|error| Error::Usage(error.to_string()))?;
                let default_append = || simuboost_guest::disk_arguments(machine.arch, !machine.is_exact());
                let root = if machine.disk_bus == DiskBus::Ahci { "/dev/sda" } else { "/dev/vda" };
                let default_append = default_append().replace("/dev/vda", root);
                machine.append = disk.kernel.as_ref().map(|_| machine.append.unwrap_or(default_append));
                let image = open_image(&disk.image, None)?;
                let directory = NewDirectory::claim(&options.output)?;
                let files = GuestFiles::of_disk(disk, image, &directory.path)?;
                (directory, files, None)
            }
            GuestSource::Checkpoint(_) => unreachable!("it does not boot"),
        };
        context.report(Event::Preparing("hashing the base image"));
        let describe = |path: &Path| NeededFile::describe(path, &directory.path);
        let mut images = files.image.files().iter().map(|path| describe(path)).collect::<Result<Vec<_>>>()?;
        for own in [&files.kernel, &files.initrd, &guest.as_ref().map(|guest| guest.disk.clone())].into_iter().flatten()
        {
            File::open(own).and_then(|file| file.sync_all()).map_err(on("write", own))?;
        }
        let description = Description {
            format: FORMAT_VERSION,
            workload: files.workload,
            runs_command: guest.is_some(),
            qemu: program.version,
            machine,
            tracker,
            kernel: files.kernel.as_deref().map(describe).transpose()?,
            initrd: files.initrd.as_deref().map(describe).transpose()?,
            disk: images.remove(0),
            disk_format: files.image.format(),
            disk_bytes: files.image.size(),
            backing_files: images,
        };
        Ok(Self { directory, description, program, image: Arc::new(files.image), guest, parent: None, input: None })
    }
}

struct GuestFiles {
    workload: String,
    image: Image,
    kernel: Option<PathBuf>,
    initrd: Option<PathBuf>,
}

impl GuestFiles {
    /// The kernel and initrd are small and often rebuilt, so the run gets copies.
    fn of_disk(disk: &DiskGuest, image: Image, run_dir: &Path) -> Result<Self> {
        let adopt = |path: &Option<PathBuf>, name| {
            let copy = |path: &PathBuf| {
                fs::copy(path, run_dir.join(name)).map_err(on("copy", path)).map(|_| run_dir.join(name))
            };
            path.as_ref().map(copy).transpose()
        };
        let workload = format!("--disk {}", disk.image.display());
        Ok(Self { workload, image, kernel: adopt(&disk.kernel, "kernel")?, initrd: adopt(&disk.initrd, "initrd")? })
    }
}

/// As one would type it to a shell.
fn quoted(word: &std::ffi::OsStr) -> String {
    let word = word.to_string_lossy();
    let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-+=.,:/@%".contains(c));
    if plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn open_image(path: &Path, format: Option<Format>) -> Result<Image> {
    Image::open(path, format).map_err(|error| Error::Run(error.to_string()))
}

fn spec(command: &CommandGuest, machine: &Machine) -> CommandSpec {
    let (arch, on_host_time) = (machine.arch, !machine.is_exact());
    let CommandGuest { argv, env, copy, copy_out, kernel, keep_free_pages } = command.clone();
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
