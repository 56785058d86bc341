//! What `simuboost-symbols` exported.

use super::*;

use symbols::Arch as _;

use symbols::Evidence as _;
fn evidence_add(it: &mut symbols::Evidence, executed: symbols::Executed<'_>) { symbols::Evidence::add(it, executed); }
implements!(symbols::Evidence: Send + Sync + Default);

use symbols::Executed as _;
fn executed_fields<'a>(it: &symbols::Executed<'a>) {
    let symbols::Executed { pc, paddr, bytes } = it;
    let _: &u64 = pc;
    let _: &u64 = paddr;
    let _: &&'a [u8] = bytes;
}

use symbols::Function as _;
fn function_fields(it: &symbols::Function) {
    let symbols::Function { name, object, kernel, in_program } = it;
    let _: &String = name;
    let _: &String = object;
    let _: &bool = kernel;
    let _: &bool = in_program;
}
implements!(symbols::Function: Send + Sync + Clone + std::fmt::Debug + PartialEq + Eq + std::hash::Hash + PartialOrd + Ord);

use symbols::FunctionId as _;
fn function_id_fields(it: &symbols::FunctionId) {
    let symbols::FunctionId(field_0) = it;
    let _: &usize = field_0;
}
implements!(symbols::FunctionId: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + std::hash::Hash + PartialOrd + Ord);

use symbols::Medium as _;
fn medium_new(size: u64, read: impl Fn(u64, &mut [u8]) -> std::io::Result<()> + Send + Sync + 'static) { let _: symbols::Medium = symbols::Medium::new(size, read); }
implements!(symbols::Medium: Send + Sync + Clone);

use symbols::Symbols as _;
fn symbols_find(arch: arch::Arch, evidence: symbols::Evidence, ram: &symbols::Medium, disk: &symbols::Medium) { let _: std::io::Result<symbols::Symbols> = symbols::Symbols::find(arch, evidence, ram, disk); }
fn symbols_knows_kernel(it: &symbols::Symbols) { let _: bool = symbols::Symbols::knows_kernel(it); }
fn symbols_locate(it: &mut symbols::Symbols, executed: symbols::Executed<'_>) { let _: symbols::FunctionId = symbols::Symbols::locate(it, executed); }
fn symbols_functions(it: &symbols::Symbols) { let _: &[symbols::Function] = symbols::Symbols::functions(it); }
implements!(symbols::Symbols: Send + Sync);

const _: &str = symbols::UNKNOWN;
fn kernel_functions(arch: arch::Arch, image: &[u8], text: u64, names: &[&str]) { let _: Option<Vec<u64>> = symbols::kernel_functions(arch, image, text, names); }
