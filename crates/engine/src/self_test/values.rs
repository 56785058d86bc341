//! Checks what the analyses say of the self-test's guest against what its checkpoints show.
//!
//! The guest adds one to a counter in RAM, again and again. So the checkpoints around an interval tell how many stores
//! went to the counter, from which instruction, and with which values, without any help from a plugin.

use crate::{Error, Result, Run, Simulation};
use simuboost_analysis::results::{self, CacheResult, CountResult};
use simuboost_analysis::trace::Trace;
use simuboost_model::{CheckpointId, Span};
use simuboost_store::{PAGE_SIZE, PageIndex, Plane};

/// What the simulation must run.
pub(super) const ANALYSES: [&str; 3] = ["count", "cache", "trace"];

/// What a trace holds.
#[derive(Default)]
struct Traced {
    instructions: u64,
    stores: u64,
    ram_accesses: u64,
    counter_stores: u64,
    /// Those of them that come from the right instruction, with the right value if the trace has values.
    right_counter_stores: u64,
}

/// `simulation` must be of `span` alone, in which the guest is in its loop.
pub(super) fn check(run: &Run, span: Span, simulation: &Simulation) -> Result<()> {
    let first = counter_at(run, span.start)?;
    let rounds = u64::from(counter_at(run, span.end)?.wrapping_sub(first));
    let traced = read_trace(run, simulation, first)?;
    let count: CountResult = results::get(&simulation.results, "count").unwrap_or_default();
    let cache: Option<CacheResult> = results::get(&simulation.results, "cache");
    let comparisons = [
        ("rounds of the loop", rounds.max(1), rounds),
        ("stores to the counter's physical address", rounds, traced.counter_stores),
        ("stores with the right instruction and value", rounds, traced.right_counter_stores),
        ("counted instructions", traced.instructions, count.all.instructions),
        ("counted stores", traced.stores, count.all.stores),
        ("accesses of the data cache", traced.ram_accesses, cache.map_or(0, |cache| cache.l1d.accesses)),
    ];
    match comparisons.into_iter().find(|(_, expected, found)| expected != found) {
        Some((what, expected, found)) => Err(Error::Replay(format!("there are {found} {what} instead of {expected}"))),
        None => Ok(()),
    }
}

fn counter_at(run: &Run, id: CheckpointId) -> Result<u32> {
    let board = run.description.machine.arch.board();
    let offset = board.counter_address - board.ram_start;
    let mut page = [0; PAGE_SIZE];
    run.store()?.checkpoint(id)?.read_page(Plane::Ram, PageIndex(offset / PAGE_SIZE as u64), &mut page)?;
    let word = usize::try_from(offset).unwrap_or_default() % PAGE_SIZE / size_of::<u32>();
    Ok(u32::from_le_bytes(page.as_chunks().0[word]))
}

fn read_trace(run: &Run, simulation: &Simulation, mut counter: u32) -> Result<Traced> {
    let board = run.description.machine.arch.board();
    let mut traced = Traced::default();
    Trace::open(simulation.output_dir.as_ref())?.read(0..u64::MAX, |record| -> Result<()> {
        let Some(access) = record.access else {
            traced.instructions += 1;
            return Ok(());
        };
        traced.stores += u64::from(access.store);
        traced.ram_accesses += u64::from(!access.io);
        if access.store && access.paddr == board.counter_address {
            counter = counter.wrapping_add(1);
            let has_right_value = access.value.is_none_or(|value| value == counter.into());
            let has_right_instruction = record.instruction.pc % PAGE_SIZE as u64 == board.counter_store_in_page;
            traced.counter_stores += 1;
            traced.right_counter_stores += u64::from(has_right_value && has_right_instruction);
        }
        Ok(())
    })?;
    Ok(traced)
}
