//! What `simuboost-analysis` exported.

use super::*;

use analysis::Analyses as _;
fn analyses_parse(specs: &[String]) { let _: Result<analysis::Analyses, analysis::Error> = analysis::Analyses::parse(specs); }
fn analyses_is_empty(it: &analysis::Analyses) { let _: bool = analysis::Analyses::is_empty(it); }
fn analyses_canonical(it: &analysis::Analyses) { let _: Vec<String> = analysis::Analyses::canonical(it); }
fn analyses_prepare(it: &analysis::Analyses, dir: &std::path::Path, first_instruction: u64) { let _: std::io::Result<()> = analysis::Analyses::prepare(it, dir, first_instruction); }
fn analyses_prepare_window(it: &analysis::Analyses, dir: &std::path::Path, first_instruction: u64, window: analysis::Window) { let _: std::io::Result<()> = analysis::Analyses::prepare_window(it, dir, first_instruction, window); }
fn analyses_help() { let _: String = analysis::Analyses::help(); }
implements!(analysis::Analyses: Send + Sync + Clone + Default + std::fmt::Debug);

struct OwnAnalysis;
impl analysis::Analysis for OwnAnalysis {
    fn needs(&self) -> analysis::Needs { unreachable!() }
    fn observer(&self, _: analysis::Place, _: analysis::Setting) -> Result<Box<dyn analysis::Observer>, analysis::Error> { unreachable!() }
    fn merge(&self, _: analysis::Place) -> Result<Box<dyn analysis::Merge>, analysis::Error> { unreachable!() }
}
fn analysis_object(_: &dyn analysis::Analysis) {}

use analysis::Arch as _;

use analysis::Changes as _;
fn changes_create(dir: &std::path::Path) { let _: Result<analysis::Changes, analysis::Error> = analysis::Changes::create(dir); }
fn changes_page(it: &mut analysis::Changes, address: u64, argument_2: [&[u8; 4096]; 2], from_device: bool) { let _: Result<(), analysis::Error> = analysis::Changes::page(it, address, argument_2, from_device); }
fn changes_finish(it: analysis::Changes) { let _: Result<(), analysis::Error> = analysis::Changes::finish(it); }
implements!(analysis::Changes: Send + Sync);

use analysis::Error as _;
fn error_variants(it: &analysis::Error) {
    match it {
        analysis::Error::UnknownAnalysis { name, known } => { let _: &String = name; let _: &String = known; }
        analysis::Error::UnknownOption { analysis, option, known } => { let _: &String = analysis; let _: &String = option; let _: &String = known; }
        analysis::Error::BadOption { analysis, option, reason } => { let _: &String = analysis; let _: &String = option; let _: &String = reason; }
        analysis::Error::Repeated(field_0) => { let _: &String = field_0; }
        analysis::Error::Io { path, source } => { let _: &std::path::PathBuf = path; let _: &std::io::Error = source; }
        analysis::Error::Damaged { path, reason } => { let _: &std::path::PathBuf = path; let _: &String = reason; }
    }
}
fn error_io(path: &std::path::Path) { let _: _ = analysis::Error::io(path); }
fn error_damaged(path: &std::path::Path, reason: impl std::string::ToString) { let _: analysis::Error = analysis::Error::damaged(path, reason); }
implements!(analysis::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display);

use analysis::Estimate as _;
fn estimate_fields(it: &analysis::Estimate) {
    let analysis::Estimate { level, windows, instructions, measured_instructions, simulated_instructions, skipped_instructions, confidence, .. } = it;
    let _: &f64 = level;
    let _: &usize = windows;
    let _: &u64 = instructions;
    let _: &u64 = measured_instructions;
    let _: &u64 = simulated_instructions;
    let _: &u64 = skipped_instructions;
    let _: &serde_json::Map<String, serde_json::Value> = confidence;
}
fn estimate_new(results: &mut serde_json::Map<String, serde_json::Value>, samples: &[&analysis::Sample], instructions: u64) { let _: analysis::Estimate = analysis::Estimate::new(results, samples, instructions); }
fn estimate_summary(it: &analysis::Estimate, results: &serde_json::Map<String, serde_json::Value>) { let _: String = analysis::Estimate::summary(it, results); }
implements!(analysis::Estimate: Send + Sync + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned);

struct OwnGuestImage;
impl analysis::GuestImage for OwnGuestImage {
    fn ram_size(&self) -> u64 { unreachable!() }
    fn read_ram(&self, _: u64, _: &mut [u8]) -> std::io::Result<()> { unreachable!() }
    fn disk_size(&self) -> u64 { unreachable!() }
    fn read_disk(&self, _: u64, _: &mut [u8]) -> std::io::Result<()> { unreachable!() }
}
fn guest_image_object(_: &dyn analysis::GuestImage) {}

use analysis::Job as _;
fn job_open(dir: &std::path::Path, arch: arch::Arch, cpus: u32) { let _: Result<analysis::Job, analysis::Error> = analysis::Job::open(dir, arch, cpus); }
fn job_needs(it: &analysis::Job) { let _: analysis::Needs = analysis::Job::needs(it); }
fn job_to_skip(it: &analysis::Job) { let _: u64 = analysis::Job::to_skip(it); }
implements!(analysis::Job: Send + analysis::Observer);

struct OwnMerge;
impl analysis::Merge for OwnMerge {
    fn absorb(&mut self, _: &analysis::Place) -> Result<serde_json::Value, analysis::Error> { unreachable!() }
    fn finish(self: Box<Self>, _: &std::sync::Arc<dyn analysis::GuestImage>) -> Result<serde_json::Value, analysis::Error> { unreachable!() }
}
fn merge_object(_: &dyn analysis::Merge) {}

use analysis::Merged as _;
fn merged_fields(it: &analysis::Merged) {
    let analysis::Merged { results, seconds, sequential_seconds } = it;
    let _: &serde_json::Map<String, serde_json::Value> = results;
    let _: &f64 = seconds;
    let _: &f64 = sequential_seconds;
}
implements!(analysis::Merged: Send + Sync + Clone + std::fmt::Debug);

use analysis::Merger as _;
fn merger_new(analyses: &analysis::Analyses, out_dir: &std::path::Path) { let _: Result<analysis::Merger, analysis::Error> = analysis::Merger::new(analyses, out_dir); }
fn merger_absorb(it: &mut analysis::Merger, interval_dir: &std::path::Path) { let _: Result<serde_json::Map<String, serde_json::Value>, analysis::Error> = analysis::Merger::absorb(it, interval_dir); }
fn merger_finish(it: analysis::Merger, guest: std::sync::Arc<dyn analysis::GuestImage>) { let _: Result<analysis::Merged, analysis::Error> = analysis::Merger::finish(it, guest); }
implements!(analysis::Merger: Send);

use analysis::Needs as _;
fn needs_fields(it: &analysis::Needs) {
    let analysis::Needs { accesses, physical, values, address_space } = it;
    let _: &bool = accesses;
    let _: &bool = physical;
    let _: &bool = values;
    let _: &bool = address_space;
}
fn needs_union(it: analysis::Needs, other: analysis::Needs) { let _: analysis::Needs = analysis::Needs::union(it, other); }
implements!(analysis::Needs: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq);

use analysis::NoGuest as _;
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

use analysis::Options as _;
fn options_refuse(it: &analysis::Options, option: &str, reason: impl std::string::ToString) { let _: analysis::Error = analysis::Options::refuse(it, option, reason); }
fn options_text(it: &mut analysis::Options, key: &str) { let _: Option<String> = analysis::Options::text(it, key); }
fn options_count(it: &mut analysis::Options, key: &str) { let _: Result<Option<u64>, analysis::Error> = analysis::Options::count(it, key); }
fn options_size(it: &mut analysis::Options, key: &str) { let _: Result<Option<u64>, analysis::Error> = analysis::Options::size(it, key); }
fn options_switch(it: &mut analysis::Options, key: &str) { let _: Result<Option<bool>, analysis::Error> = analysis::Options::switch(it, key); }
fn options_choice<T: Copy>(it: &mut analysis::Options, key: &str, choices: &[(&str, T)]) { let _: Result<Option<T>, analysis::Error> = analysis::Options::choice(it, key, choices); }
implements!(analysis::Options: Send + Sync + std::fmt::Debug);

use analysis::Phases as _;
fn phases_fields(it: &analysis::Phases) {
    let analysis::Phases { skipped, warmed, measured, complete } = it;
    let _: &u64 = skipped;
    let _: &u64 = warmed;
    let _: &u64 = measured;
    let _: &bool = complete;
}
fn phases_read(dir: &std::path::Path) { let _: Result<analysis::Phases, analysis::Error> = analysis::Phases::read(dir); }
implements!(analysis::Phases: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use analysis::Place as _;
fn place_fields(it: &analysis::Place) {
    let analysis::Place { dir, key } = it;
    let _: &std::path::PathBuf = dir;
    let _: &String = key;
}
fn place_new(dir: &std::path::Path, key: &str) { let _: analysis::Place = analysis::Place::new(dir, key); }
fn place_file(it: &analysis::Place, extension: &str) { let _: std::path::PathBuf = analysis::Place::file(it, extension); }
implements!(analysis::Place: Send + Sync + Clone + std::fmt::Debug);

use analysis::Sample as _;
fn sample_fields(it: &analysis::Sample) {
    let analysis::Sample { weight, phases, results } = it;
    let _: &f64 = weight;
    let _: &analysis::Phases = phases;
    let _: &serde_json::Map<String, serde_json::Value> = results;
}
implements!(analysis::Sample: Send + Sync + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned);

use analysis::Setting as _;
fn setting_fields(it: &analysis::Setting) {
    let analysis::Setting { arch, cpus, stands_alone } = it;
    let _: &arch::Arch = arch;
    let _: &u32 = cpus;
    let _: &bool = stands_alone;
}
implements!(analysis::Setting: Send + Sync + Clone + Copy + std::fmt::Debug);

use analysis::Window as _;
fn window_fields(it: &analysis::Window) {
    let analysis::Window { skip, warm, measure } = it;
    let _: &u64 = skip;
    let _: &u64 = warm;
    let _: &u64 = measure;
}
implements!(analysis::Window: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use analysis::event as _;

use analysis::event::Access as _;
fn event_access_fields(it: &analysis::event::Access) {
    let analysis::event::Access { vaddr, paddr, instruction, size, store, io, kernel } = it;
    let _: &u64 = vaddr;
    let _: &u64 = paddr;
    let _: &u32 = instruction;
    let _: &u8 = size;
    let _: &bool = store;
    let _: &bool = io;
    let _: &bool = kernel;
}
implements!(analysis::event::Access: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq);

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
fn event_batch_for_each<'a>(it: &analysis::event::Batch<'a>, visit: impl FnMut(analysis::event::BlockId, usize, &'a analysis::event::Instruction, std::ops::Range<usize>)) { analysis::event::Batch::for_each(it, visit); }

use analysis::event::Block as _;
fn event_block_fields(it: &analysis::event::Block) {
    let analysis::event::Block { instructions } = it;
    let _: &Box<[analysis::event::Instruction]> = instructions;
}
fn event_block_is_kernel(it: &analysis::event::Block) { let _: bool = analysis::event::Block::is_kernel(it); }
implements!(analysis::event::Block: Send + Sync + Clone + std::fmt::Debug + PartialEq + Eq + std::hash::Hash);

use analysis::event::BlockId as _;
fn event_block_id_fields(it: &analysis::event::BlockId) {
    let analysis::event::BlockId(field_0) = it;
    let _: &u32 = field_0;
}
fn event_block_id_index(it: analysis::event::BlockId) { let _: usize = analysis::event::BlockId::index(it); }
implements!(analysis::event::BlockId: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + std::hash::Hash + PartialOrd + Ord);

use analysis::event::Instruction as _;
fn event_instruction_fields(it: &analysis::event::Instruction) {
    let analysis::event::Instruction { pc, paddr, len, encoding } = it;
    let _: &u64 = pc;
    let _: &u64 = paddr;
    let _: &u8 = len;
    let _: &[u8; 15] = encoding;
}
fn event_instruction_bytes(it: &analysis::event::Instruction) { let _: &[u8] = analysis::event::Instruction::bytes(it); }
fn event_instruction_is_kernel(it: &analysis::event::Instruction) { let _: bool = analysis::event::Instruction::is_kernel(it); }
implements!(analysis::event::Instruction: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + std::hash::Hash);

const _: u32 = analysis::event::PAGE_SHIFT;
const _: usize = analysis::event::PAGE_SIZE;

use analysis::event::Step as _;
fn event_step_fields(it: &analysis::event::Step) {
    let analysis::event::Step { block, executed } = it;
    let _: &analysis::event::BlockId = block;
    let _: &u32 = executed;
}
implements!(analysis::event::Step: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq);

use analysis::figures as _;
fn figures_grouped(number: u64) { let _: String = analysis::figures::grouped(number); }
fn figures_percent(part: u64, whole: u64) { let _: f64 = analysis::figures::percent(part, whole); }
fn figures_read<T: serde::de::DeserializeOwned>(path: &std::path::Path) { let _: Result<T, analysis::Error> = analysis::figures::read(path); }
fn figures_write(path: &std::path::Path, figures: &impl serde::Serialize) { let _: Result<(), analysis::Error> = analysis::figures::write(path, figures); }
fn help() { let _: String = analysis::help(); }
fn summary(results: &serde_json::Map<String, serde_json::Value>) { let _: String = analysis::summary(results); }
fn total(machines: &[&serde_json::Map<String, serde_json::Value>]) { let _: serde_json::Map<String, serde_json::Value> = analysis::total(machines); }
use analysis::trace as _;

use analysis::trace::DataAccess as _;
fn trace_data_access_fields(it: &analysis::trace::DataAccess) {
    let analysis::trace::DataAccess { vaddr, paddr, size, store, io, value } = it;
    let _: &u64 = vaddr;
    let _: &u64 = paddr;
    let _: &u8 = size;
    let _: &bool = store;
    let _: &bool = io;
    let _: &Option<u128> = value;
}
implements!(analysis::trace::DataAccess: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + std::hash::Hash);

use analysis::trace::Record as _;
fn trace_record_fields(it: &analysis::trace::Record) {
    let analysis::trace::Record { index, cpu, instruction, access } = it;
    let _: &u64 = index;
    let _: &u32 = cpu;
    let _: &analysis::event::Instruction = instruction;
    let _: &Option<analysis::trace::DataAccess> = access;
}
implements!(analysis::trace::Record: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + std::hash::Hash);

use analysis::trace::Trace as _;
fn trace_trace_is_in(results_dir: &std::path::Path) { let _: bool = analysis::trace::Trace::is_in(results_dir); }
fn trace_trace_open(results_dir: &std::path::Path) { let _: Result<analysis::trace::Trace, analysis::Error> = analysis::trace::Trace::open(results_dir); }
fn trace_trace_arch(it: &analysis::trace::Trace) { let _: arch::Arch = analysis::trace::Trace::arch(it); }
fn trace_trace_cpus(it: &analysis::trace::Trace) { let _: u32 = analysis::trace::Trace::cpus(it); }
fn trace_trace_executed(it: &analysis::trace::Trace) { let _: u64 = analysis::trace::Trace::executed(it); }
fn trace_trace_read<E: From<analysis::Error>>(it: &analysis::trace::Trace, instructions: std::ops::Range<u64>, visit: impl FnMut(&analysis::trace::Record) -> Result<(), E>) { let _: Result<(), E> = analysis::trace::Trace::read(it, instructions, visit); }
implements!(analysis::trace::Trace: Send + Sync);
