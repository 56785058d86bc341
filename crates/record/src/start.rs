//! Starts a lone machine's QEMU and the threads around it, with the guest still paused.

use super::RecordOptions;
use super::control::Checkpointing;
use super::launch::{Blueprint, Start};
use super::marks::Marks;
use super::requests::Requests;
use super::saver::Saver;
use super::session::Session;
use super::setup::Setup;
use super::wiring::Wiring;
use simuboost_run::{Contents, Context, NeededFile, Result, on};
use simuboost_store::{Layout, PAGE_SIZE, Writer};

impl Session {
    pub(super) fn start(mut options: RecordOptions, context: &Context) -> Result<Self> {
        let Setup { directory, description, program, start, guest, input } = Setup::new(&mut options, context)?;
        let (dir, contents) = (&directory.path, Contents::lone(description));
        let (wiring, cards, outlet) = Wiring::alone(&contents, 0, &options.network, options.qemu.as_deref())?;
        let description = &contents.machines[0];
        let path = |file: &Option<NeededFile>| file.as_ref().map(|file| dir.join(&file.path));
        let blueprint = Blueprint {
            dir,
            description,
            program: &program,
            boot_files: &[path(&description.kernel), path(&description.initrd)],
            start: &start,
            tracking: Some(options.tracking(&description.machine)),
            input,
            cards,
            outlet,
        };
        let (live, untracked) = blueprint.launch(context)?;
        let writer = match start {
            Start::From(_, checkpoint) => Writer::fork(&checkpoint, dir)?,
            Start::Boot(image) => {
                let firmware = live.cutter.qemu.firmware.metadata().map_err(on("measure", "QEMU's firmware"))?;
                let firmware_pages = firmware.len().div_ceil(PAGE_SIZE as u64);
                Writer::create(dir, Layout { firmware_pages, ..contents.parts().0[0].size }, Some(image))?
            }
        };
        contents.write(dir)?;
        let checkpointing = if options.region { Checkpointing::Waiting } else { Checkpointing::Started };
        Ok(Self {
            live,
            untracked,
            wiring,
            requests: Requests::open(dir, checkpointing, context),
            marks: options.region.then(|| Marks::open(dir)).transpose()?,
            runs_command: description.runs_command,
            guest,
            saver: Saver::start(writer, Contents::hash(dir)?)?,
            saving: false,
            stored: 0,
            failures: 0,
            options,
            context: context.clone(),
            directory,
        })
    }
}
