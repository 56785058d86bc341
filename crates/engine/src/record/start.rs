//! Starts QEMU and the threads around it, with the guest still paused.

use super::console::{Echo, Lines};
use super::cutter::Cutter;
use super::saver::Saver;
use super::setup::Setup;
use super::watch::Watch;
use super::{CONSOLE_LOG, KERNEL_LOG, RecordOptions, Recorder};
use crate::error::on;
use crate::run::{Description, NeededFile};
use crate::served_disk::ServedDisk;
use crate::{Context, Error, Result, embedded};
use simuboost_memory::MemoryFile;
use simuboost_qemu::{Launch, Qemu, Role, SerialPort, memory_file};
use simuboost_store::{Layout, PAGE_SIZE, Writer};
use std::fs::File;
use std::io::PipeWriter;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::channel;

fn serial_port(path: &Path) -> Result<(SerialPort, PipeWriter)> {
    let (input, feed) = std::io::pipe().map_err(on("create a pipe for", path))?;
    Ok((SerialPort { input, output: File::create(path).map_err(on("create", path))? }, feed))
}

impl Recorder {
    pub(crate) fn start(mut options: RecordOptions, context: &Context) -> Result<Self> {
        let Setup { directory, description, program, image, guest, input } = Setup::new(&mut options, context)?;
        let dir = &directory.path;
        let ram = Arc::new(MemoryFile::new(description.machine.memory_bytes)?);
        let log = memory_file("simuboost-log")?;
        let (disk, disk_socket) = ServedDisk::start(Arc::clone(&image), dir)?;
        let (console, console_feed) = serial_port(&dir.join(CONSOLE_LOG))?;
        let (control, control_feed) = serial_port(&dir.join(KERNEL_LOG))?;
        let path = |file: &Option<NeededFile>| file.as_ref().map(|file| dir.join(&file.path));
        let mut qemu = Qemu::spawn(Launch {
            program: &program,
            machine: &description.machine,
            kernel: path(&description.kernel).as_deref(),
            initrd: path(&description.initrd).as_deref(),
            preload: &embedded::preload()?,
            ram: ram.file(),
            log: &log,
            disk: disk_socket,
            role: Role::Record { ports: &[console, control] },
        })?;
        let remote_ram = qemu.ready().map_err(|error| Error::from(error).explained_by(&mut qemu))?;

        let pages = |bytes: u64| bytes.div_ceil(PAGE_SIZE as u64);
        let layout = Layout {
            ram_pages: pages(description.machine.memory_bytes),
            firmware_pages: pages(qemu.firmware.metadata().map_err(on("measure", "QEMU's firmware"))?.len()),
            disk_pages: pages(image.size()),
        };
        let writer = Writer::create(dir, layout, Some(image))?;
        description.write(dir)?;
        let saver = Saver::new(writer, Description::hash(dir)?);
        let ((jobs, queue), (report, outcomes)) = (channel(), channel());
        std::thread::Builder::new()
            .name("saver".into())
            .spawn(move || saver.serve(&queue, &report))
            .map_err(on("start writing", dir))?;

        let kernel_console = Lines::open(&dir.join(if guest.is_some() { KERNEL_LOG } else { CONSOLE_LOG }))?;
        Ok(Self {
            cutter: Cutter::new(qemu, disk, log),
            _echo: Echo::start(&dir.join(CONSOLE_LOG), context.clone())?,
            watch: Watch::new(kernel_console, guest.clone()),
            untracked: Some((description.tracker, ram, remote_ram)),
            input: input.map(|input| (input, console_feed)),
            control: control_feed,
            guest,
            jobs,
            outcomes,
            saving: false,
            stored: 0,
            failures: 0,
            detached: Arc::default(),
            options,
            context: context.clone(),
            directory,
        })
    }
}
