//! `simuboost restore`: a checkpoint as a live guest, as the start of a new run, or under gdb.

use super::outputs::Outputs;
use crate::Status;
use crate::args::{
    Accel, CheckpointingArgs, HostArgs, NetworkArgs, QemuArg, Restore, RunArg, standard_input, units, usage,
};
use crate::show::{self, Output, Progress, TerminalUse, tables};
use simuboost_engine::{
    CheckpointGuest, DebugOptions, Ending, Focus, GuestSource, Moment, RecordOptions, RestoreOptions,
};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// The checkpoint's number or name, or last
    #[arg(required_unless_present = "instruction")]
    checkpoint: Option<String>,
    /// Record what follows as a new run, which shares data with this one and outlives it
    #[arg(short, long, value_name = "NEW_RUN")]
    output: Option<PathBuf>,
    /// Replay under gdb instead, forwards and backwards; it connects to this port on loopback, and 0 takes a free one
    #[arg(long, value_name = "PORT", conflicts_with_all = ["output", "duration", "accel", "network", "pcap", "on"])]
    gdb: Option<u16>,
    /// Start gdb at this instruction, counted from checkpoint 0
    #[arg(long, value_name = "N", requires = "gdb", conflicts_with = "checkpoint", value_parser = units::count)]
    instruction: Option<u64>,
    /// Follow the first process with this name, program or pid [default: the command's]
    #[arg(long, value_name = "NAME", requires = "gdb")]
    process: Option<String>,
    /// Show gdb the whole machine, and follow no process
    #[arg(long, requires = "gdb", conflicts_with = "process")]
    whole_machine: bool,
    /// End the guest after this much host time
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    duration: Option<Duration>,
    /// What runs a guest that KVM recorded
    #[arg(long, value_enum, default_value = "auto")]
    accel: Accel,
    /// How the guest gets the checkpoint's RAM
    #[arg(long, value_enum, default_value = "auto")]
    restore: Restore,
    /// Let a run that you did not record name files of this host, and pass on its --qemu-arg arguments
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    qemu: QemuArg,
    #[command(flatten, next_help_heading = "With -o")]
    checkpointing: CheckpointingArgs,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    hosts: HostArgs,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    if args.output.is_none() && args.checkpointing.any_given() {
        return Err(usage("the options for checkpoints need -o NEW_RUN").into());
    }
    let source = args.run.source(args.trust)?;
    let run = source.run.clone();
    let checkpoint = run.resolve(args.checkpoint.as_deref().unwrap_or("last"))?;
    if let Some(port) = args.gdb {
        let mut options =
            DebugOptions::new(args.instruction.map_or(Moment::Checkpoint(checkpoint), Moment::Instruction), port);
        options.qemu = args.qemu.qemu;
        options.restore = args.restore.kind();
        options.focus =
            args.process.map_or(if args.whole_machine { Focus::Machine } else { Focus::Command }, Focus::Process);
        let left = simuboost_engine::debug(run, &options, &Progress::quiet(output, TerminalUse::Watching)?.context)?;
        output.print(&left, || format!("gdb left at {left}.\n"))?;
        return Ok(Status::Done);
    }
    let mut guest = CheckpointGuest::new(run, checkpoint);
    guest.restore = args.restore.kind();
    guest.accelerator = args.accel.accelerator();
    let network = args.network.resolve(Some(args.hosts), Some(&source.location))?;
    let Some(new_run) = args.output else {
        let mut options = RestoreOptions::new(guest);
        options.qemu = args.qemu.qemu;
        options.duration = args.duration;
        options.input = standard_input();
        options.network = network;
        return live(options, output);
    };
    let mut options = RecordOptions::continuing(guest, new_run.clone());
    options.qemu = args.qemu.qemu;
    options.duration = args.duration;
    options.input = standard_input();
    options.network = network;
    args.checkpointing.apply(&mut options)?;
    let progress = Progress::start(output, Some(&options))?;
    let run = simuboost_engine::record(options, &progress.context)?;
    drop(progress);
    let listing = run.list()?;
    let outputs = Outputs::of(&run, &new_run);
    let document = outputs.add_to(serde_json::json!(listing));
    output.print(&document, || format!("\n{}{}", tables::recording(&listing), outputs.text()))?;
    Ok(super::recording_status(&listing))
}

fn live(options: RestoreOptions, output: Output) -> anyhow::Result<Status> {
    let guest = GuestSource::Checkpoint(options.guest.clone().into());
    let terminal = TerminalUse::of(&guest, options.input.as_ref());
    let restored = simuboost_engine::restore(options, &Progress::quiet(output, terminal)?.context)?;
    // Standard output is the guest's alone.
    let status = restored.command_status.map(|status| format!(" with status {status}")).unwrap_or_default();
    show::say(&format!("restored in {:.2} s; {}{status}", restored.load_seconds, restored.ending));
    output.print(&restored, String::new)?;
    Ok(match restored.ending {
        Ending::Interrupted => Status::Failed,
        _ if restored.guest_failed => Status::GuestFailed,
        _ => Status::Done,
    })
}
