//! Starts QEMU and the threads around it, with the guest still paused.

use super::control::Checkpointing;
use super::live::{Live, Parts};
use super::marks::Marks;
use super::requests::Requests;
use super::saver::Saver;
use super::session::Untracked;
use super::setup::Setup;
use super::{RecordOptions, Recorder};
use crate::error::on;
use crate::run::{Description, NeededFile};
use crate::served_disk::ServedDisk;
use crate::{Context, Result};
use simuboost_memory::{MemoryFile, TrackerKind, Tracking, start_tracker};
use simuboost_store::{Layout, PAGE_SIZE, Writer};
use std::sync::Arc;
use std::sync::mpsc::channel;

impl Recorder {
    pub(crate) fn start(mut options: RecordOptions, context: &Context) -> Result<Self> {
        let Setup { directory, description, program, image, guest, parent, input } = Setup::new(&mut options, context)?;
        let dir = &directory.path;
        let memory = Arc::new(MemoryFile::new(description.machine.memory_bytes)?);
        let path = |file: &Option<NeededFile>| file.as_ref().map(|file| dir.join(&file.path));
        let parts = Parts {
            dir,
            description: &description,
            program: &program,
            boot_files: &[path(&description.kernel), path(&description.initrd)],
            ram: &memory,
            disk: match &parent {
                Some((origin, start)) => origin.run.serve_disk(start, dir)?,
                None => ServedDisk::start(Arc::clone(&image), dir)?,
            },
            restored: parent.is_some(),
            input,
        };
        let mut live = Live::start(parts, context)?;
        let remote = live.ready()?;
        let (kind, qemu) = (description.tracker, &live.cutter.qemu);
        let kvm = (kind == TrackerKind::Kvm).then(|| qemu.library.kvm_log(options.activation)).transpose()?;
        let tracking = Tracking { kind, budget_bytes: options.budget_bytes(), kvm };

        let (writer, untracked): (_, Untracked) = if let Some((origin, start)) = &parent {
            let mut ram = origin.fill(memory, start)?;
            let tracker = ram.track(tracking, remote)?;
            live.load(origin, start, ram, description.machine.accelerator)?;
            (Writer::fork(start, dir)?, Box::new(|| Ok(tracker)))
        } else {
            let pages = |bytes: u64| bytes.div_ceil(PAGE_SIZE as u64);
            let layout = Layout {
                ram_pages: pages(description.machine.memory_bytes),
                firmware_pages: pages(qemu.firmware.metadata().map_err(on("measure", "QEMU's firmware"))?.len()),
                disk_pages: pages(image.size()),
            };
            (Writer::create(dir, layout, Some(image))?, Box::new(|| Ok(start_tracker(tracking, memory, remote)?)))
        };
        description.write(dir)?;
        let saver = Saver::new(writer, Description::hash(dir)?);
        let ((jobs, queue), (report, outcomes)) = (channel(), channel());
        std::thread::Builder::new()
            .name("saver".into())
            .spawn(move || saver.serve(&queue, &report))
            .map_err(on("start writing", dir))?;

        let checkpointing = if options.region { Checkpointing::Waiting } else { Checkpointing::Started };
        Ok(Self {
            live,
            untracked: Some(untracked),
            requests: Requests::open(dir, checkpointing, context),
            marks: options.region.then(|| Marks::open(dir)).transpose()?,
            runs_command: description.runs_command,
            guest,
            jobs,
            outcomes,
            saving: false,
            stored: 0,
            failures: 0,
            options,
            context: context.clone(),
            directory,
        })
    }
}
