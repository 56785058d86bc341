//! What `simuboost-symbols` exported.

use super::*;

use symbols::Arch as _;

function!(symbols::Evidence::add(it: &mut symbols::Evidence, executed: symbols::Executed<'_>));
implements!(symbols::Evidence: Send + Sync + Default);

use symbols::Executed as _;
fn executed_fields<'a>(it: &symbols::Executed<'a>) {
    let symbols::Executed { pc, paddr, bytes } = it;
    let _: &u64 = pc;
    let _: &u64 = paddr;
    let _: &&'a [u8] = bytes;
}

fields!(symbols::Function { name: String, object: String, kernel: bool, in_program: bool });
implements!(symbols::Function: Send + Sync + Clone + Debug + PartialEq + Eq + Hash + PartialOrd + Ord);

use symbols::FunctionId as _;
fn function_id_fields(it: &symbols::FunctionId) {
    let symbols::FunctionId(field_0) = it;
    let _: &usize = field_0;
}
implements!(symbols::FunctionId: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Hash + PartialOrd + Ord);

function!(symbols::Medium::new(
    size: u64,
    read: impl Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync + 'static,
) -> symbols::Medium);
implements!(symbols::Medium: Send + Sync + Clone);

function!(symbols::Symbols::find(
    arch: arch::Arch,
    evidence: symbols::Evidence,
    ram: &symbols::Medium,
    disk: &symbols::Medium,
) -> io::Result<symbols::Symbols>);
function!(symbols::Symbols::knows_kernel(it: &symbols::Symbols) -> bool);
function!(symbols::Symbols::locate(it: &mut symbols::Symbols, executed: symbols::Executed<'_>) -> symbols::FunctionId);
function!(symbols::Symbols::functions(it: &symbols::Symbols) -> &[symbols::Function]);
implements!(symbols::Symbols: Send + Sync);

const _: &str = symbols::UNKNOWN;
function!(symbols::kernel_functions(arch: arch::Arch, image: &[u8], text: u64, names: &[&str]) -> Option<Vec<u64>>);
