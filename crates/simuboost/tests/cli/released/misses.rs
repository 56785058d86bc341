//! Records a command and simulates its caches, through the library.
//!
//! `cargo run --release -p simuboost-engine --example misses -- sort /etc/passwd`

use simuboost_engine::{
    Analyses, Arch, CommandGuest, Context, Event, GuestSource, Machine, RecordOptions, SimulateOptions,
    record_and_simulate,
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut guest = CommandGuest::default();
    guest.argv = std::env::args_os().skip(1).collect();
    let mut machine = Machine::new(Arch::host());
    machine.memory_bytes = 128 << 20;
    let dir = tempfile::tempdir()?;

    let recording = RecordOptions::new(GuestSource::Command(guest), machine, dir.path().join("run"));
    let simulating = SimulateOptions::new(Analyses::parse(&["cache".into()])?);
    let context = Context::new(|event| {
        if let Event::Output(bytes) = event {
            eprint!("{}", String::from_utf8_lossy(bytes));
        }
    });
    let (_run, simulation) = record_and_simulate(recording, &simulating, &context)?;

    for interval in &simulation.intervals {
        if let Some(error) = &interval.error {
            return Err(format!("interval {}: {error}", interval.index).into());
        }
        println!("interval {}: {} L1D misses", interval.index, interval.results["cache"]["l1d"]["misses"]);
    }
    Ok(())
}
