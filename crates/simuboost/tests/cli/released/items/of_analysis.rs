//! What `simuboost-analysis` exported.

use super::*;

function!(analysis::Analyses::parse(specs: &[String]) -> Result<analysis::Analyses, analysis::Error>);
function!(analysis::Analyses::is_empty(it: &analysis::Analyses) -> bool);
function!(analysis::Analyses::canonical(it: &analysis::Analyses) -> Vec<String>);
function!(analysis::Analyses::prepare(it: &analysis::Analyses, dir: &Path, first_instruction: u64) -> io::Result<()>);
function!(analysis::Analyses::prepare_window(
    it: &analysis::Analyses,
    dir: &Path,
    first_instruction: u64,
    window: analysis::Window,
) -> io::Result<()>);
function!(analysis::Analyses::help() -> String);
implements!(analysis::Analyses: Send + Sync + Clone + Default + Debug);

struct OwnAnalysis;
impl analysis::Analysis for OwnAnalysis {
    fn needs(&self) -> analysis::Needs { unreachable!() }
    fn observer(&self, _: analysis::Place, _: analysis::Setting) -> Result<Box<dyn analysis::Observer>, analysis::Error> { unreachable!() }
    fn merge(&self, _: analysis::Place) -> Result<Box<dyn analysis::Merge>, analysis::Error> { unreachable!() }
}
fn analysis_object(_: &dyn analysis::Analysis) {}

use analysis::Arch as _;

function!(analysis::Changes::create(dir: &Path) -> Result<analysis::Changes, analysis::Error>);
function!(analysis::Changes::page(
    it: &mut analysis::Changes,
    address: u64,
    argument_2: [&[u8; 4096]; 2],
    from_device: bool,
) -> Result<(), analysis::Error>);
function!(analysis::Changes::finish(it: analysis::Changes) -> Result<(), analysis::Error>);
implements!(analysis::Changes: Send + Sync);

variants!(analysis::Error {
    UnknownAnalysis { name: String, known: String },
    UnknownOption { analysis: String, option: String, known: String },
    BadOption { analysis: String, option: String, reason: String },
    Repeated(value: String),
    Io { path: PathBuf, source: io::Error },
    Damaged { path: PathBuf, reason: String },
});
function!(analysis::Error::io(path: &Path) -> _);
function!(analysis::Error::damaged(path: &Path, reason: impl std::string::ToString) -> analysis::Error);
implements!(analysis::Error: Send + Sync + Debug + std::error::Error + Display);

fields!(analysis::Estimate {
    level: f64,
    windows: usize,
    instructions: u64,
    measured_instructions: u64,
    simulated_instructions: u64,
    skipped_instructions: u64,
    confidence: serde_json::Map<String, Value>,
    ..
});
function!(analysis::Estimate::new(
    results: &mut serde_json::Map<String, Value>,
    samples: &[&analysis::Sample],
    instructions: u64,
) -> analysis::Estimate);
function!(analysis::Estimate::summary(it: &analysis::Estimate, results: &serde_json::Map<String, Value>) -> String);
implements!(analysis::Estimate: Send + Sync + Clone + Debug + Serialize + DeserializeOwned);

struct OwnGuestImage;
impl analysis::GuestImage for OwnGuestImage {
    fn ram_size(&self) -> u64 { unreachable!() }
    fn read_ram(&self, _: u64, _: &mut [u8]) -> io::Result<()> { unreachable!() }
    fn disk_size(&self) -> u64 { unreachable!() }
    fn read_disk(&self, _: u64, _: &mut [u8]) -> io::Result<()> { unreachable!() }
}
fn guest_image_object(_: &dyn analysis::GuestImage) {}

function!(analysis::Job::open(dir: &Path, arch: arch::Arch, cpus: u32) -> Result<analysis::Job, analysis::Error>);
function!(analysis::Job::needs(it: &analysis::Job) -> analysis::Needs);
function!(analysis::Job::to_skip(it: &analysis::Job) -> u64);
implements!(analysis::Job: Send + analysis::Observer);

struct OwnMerge;
impl analysis::Merge for OwnMerge {
    fn absorb(&mut self, _: &analysis::Place) -> Result<Value, analysis::Error> { unreachable!() }
    fn finish(self: Box<Self>, _: &Arc<dyn analysis::GuestImage>) -> Result<Value, analysis::Error> { unreachable!() }
}
fn merge_object(_: &dyn analysis::Merge) {}

fields!(analysis::Merged { results: serde_json::Map<String, Value>, seconds: f64, sequential_seconds: f64 });
implements!(analysis::Merged: Send + Sync + Clone + Debug);

function!(analysis::Merger::new(
    analyses: &analysis::Analyses,
    out_dir: &Path,
) -> Result<analysis::Merger, analysis::Error>);
function!(analysis::Merger::absorb(
    it: &mut analysis::Merger,
    interval_dir: &Path,
) -> Result<serde_json::Map<String, Value>, analysis::Error>);
function!(analysis::Merger::finish(
    it: analysis::Merger,
    guest: Arc<dyn analysis::GuestImage>,
) -> Result<analysis::Merged, analysis::Error>);
implements!(analysis::Merger: Send);

fields!(analysis::Needs { accesses: bool, physical: bool, values: bool, address_space: bool });
function!(analysis::Needs::union(it: analysis::Needs, other: analysis::Needs) -> analysis::Needs);
implements!(analysis::Needs: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq);

implements!(analysis::NoGuest: Send + Sync + analysis::GuestImage);

struct OwnObserver;
impl analysis::Observer for OwnObserver {
    fn skipped(&mut self, _: u64) { unreachable!() }
    fn block(&mut self, _: analysis::event::BlockId, _: &analysis::event::Block, _: Option<&[u8; 4096]>) { unreachable!() }
    fn warm(&mut self, _: &analysis::event::Batch<'_>) { unreachable!() }
    fn batch(&mut self, _: &analysis::event::Batch<'_>) -> Result<(), analysis::Error> { unreachable!() }
    fn has_seen_enough(&self) -> bool { unreachable!() }
    fn finish(self: Box<Self>, _: &[analysis::event::Block]) -> Result<(), analysis::Error> { unreachable!() }
}
fn observer_object(_: &dyn analysis::Observer) {}

function!(analysis::Options::refuse(
    it: &analysis::Options,
    option: &str,
    reason: impl std::string::ToString,
) -> analysis::Error);
function!(analysis::Options::text(it: &mut analysis::Options, key: &str) -> Option<String>);
function!(analysis::Options::count(it: &mut analysis::Options, key: &str) -> Result<Option<u64>, analysis::Error>);
function!(analysis::Options::size(it: &mut analysis::Options, key: &str) -> Result<Option<u64>, analysis::Error>);
function!(analysis::Options::switch(it: &mut analysis::Options, key: &str) -> Result<Option<bool>, analysis::Error>);
fn options_choice<T: Copy>(it: &mut analysis::Options, key: &str, choices: &[(&str, T)]) { let _: Result<Option<T>, analysis::Error> = analysis::Options::choice(it, key, choices); }
implements!(analysis::Options: Send + Sync + Debug);

fields!(analysis::Phases { skipped: u64, warmed: u64, measured: u64, complete: bool });
function!(analysis::Phases::read(dir: &Path) -> Result<analysis::Phases, analysis::Error>);
implements!(analysis::Phases: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned);

fields!(analysis::Place { dir: PathBuf, key: String });
function!(analysis::Place::new(dir: &Path, key: &str) -> analysis::Place);
function!(analysis::Place::file(it: &analysis::Place, extension: &str) -> PathBuf);
implements!(analysis::Place: Send + Sync + Clone + Debug);

fields!(analysis::Sample { weight: f64, phases: analysis::Phases, results: serde_json::Map<String, Value> });
implements!(analysis::Sample: Send + Sync + Clone + Debug + Serialize + DeserializeOwned);

fields!(analysis::Setting { arch: arch::Arch, cpus: u32, stands_alone: bool });
implements!(analysis::Setting: Send + Sync + Clone + Copy + Debug);

fields!(analysis::Window { skip: u64, warm: u64, measure: u64 });
implements!(analysis::Window: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned);

use analysis::event as _;

fields!(analysis::event::Access {
    vaddr: u64,
    paddr: u64,
    instruction: u32,
    size: u8,
    store: bool,
    io: bool,
    kernel: bool,
});
implements!(analysis::event::Access: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq);

use analysis::event::Batch as _;
fn event_batch_fields<'a>(it: &analysis::event::Batch<'a>) {
    let analysis::event::Batch { blocks, cpu, first, instructions, steps, accesses, values, address_space } = it;
    let _: &&'a [analysis::event::Block] = blocks;
    let _: &u32 = cpu;
    let _: &u64 = first;
    let _: &u32 = instructions;
    let _: &&'a [analysis::event::Step] = steps;
    let _: &&'a [analysis::event::Access] = accesses;
    let _: &&'a [u128] = values;
    let _: &Option<u64> = address_space;
}
fn event_batch_executed<'a>(it: &analysis::event::Batch<'a>, step: analysis::event::Step) { let _: &'a [analysis::event::Instruction] = analysis::event::Batch::executed(it, step); }
fn event_batch_for_each<'a>(it: &analysis::event::Batch<'a>, visit: impl FnMut(analysis::event::BlockId, usize, &'a analysis::event::Instruction, Range<usize>)) { analysis::event::Batch::for_each(it, visit); }

fields!(analysis::event::Block { instructions: Box<[analysis::event::Instruction]> });
function!(analysis::event::Block::is_kernel(it: &analysis::event::Block) -> bool);
implements!(analysis::event::Block: Send + Sync + Clone + Debug + PartialEq + Eq + Hash);

use analysis::event::BlockId as _;
fn event_block_id_fields(it: &analysis::event::BlockId) {
    let analysis::event::BlockId(field_0) = it;
    let _: &u32 = field_0;
}
function!(analysis::event::BlockId::index(it: analysis::event::BlockId) -> usize);
implements!(analysis::event::BlockId: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Hash + PartialOrd + Ord);

fields!(analysis::event::Instruction { pc: u64, paddr: u64, len: u8, encoding: [u8; 15] });
function!(analysis::event::Instruction::bytes(it: &analysis::event::Instruction) -> &[u8]);
function!(analysis::event::Instruction::is_kernel(it: &analysis::event::Instruction) -> bool);
implements!(analysis::event::Instruction: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Hash);

const _: u32 = analysis::event::PAGE_SHIFT;
const _: usize = analysis::event::PAGE_SIZE;

fields!(analysis::event::Step { block: analysis::event::BlockId, executed: u32 });
implements!(analysis::event::Step: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq);

function!(analysis::figures::grouped(number: u64) -> String);
function!(analysis::figures::percent(part: u64, whole: u64) -> f64);
fn figures_read<T: DeserializeOwned>(path: &Path) { let _: Result<T, analysis::Error> = analysis::figures::read(path); }
function!(analysis::figures::write(path: &Path, figures: &impl Serialize) -> Result<(), analysis::Error>);
function!(analysis::help() -> String);
function!(analysis::summary(results: &serde_json::Map<String, Value>) -> String);
function!(analysis::total(machines: &[&serde_json::Map<String, Value>]) -> serde_json::Map<String, Value>);
use analysis::trace as _;

fields!(analysis::trace::DataAccess { vaddr: u64, paddr: u64, size: u8, store: bool, io: bool, value: Option<u128> });
implements!(analysis::trace::DataAccess: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Hash);

fields!(analysis::trace::Record {
    index: u64,
    cpu: u32,
    instruction: analysis::event::Instruction,
    access: Option<analysis::trace::DataAccess>,
});
implements!(analysis::trace::Record: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Hash);

function!(analysis::trace::Trace::is_in(results_dir: &Path) -> bool);
function!(analysis::trace::Trace::open(results_dir: &Path) -> Result<analysis::trace::Trace, analysis::Error>);
function!(analysis::trace::Trace::arch(it: &analysis::trace::Trace) -> arch::Arch);
function!(analysis::trace::Trace::cpus(it: &analysis::trace::Trace) -> u32);
function!(analysis::trace::Trace::executed(it: &analysis::trace::Trace) -> u64);
fn trace_trace_read<E: From<analysis::Error>>(it: &analysis::trace::Trace, instructions: Range<u64>, visit: impl FnMut(&analysis::trace::Record) -> Result<(), E>) { let _: Result<(), E> = analysis::trace::Trace::read(it, instructions, visit); }
implements!(analysis::trace::Trace: Send + Sync);
