//! What `simuboost-tracefile` exported.

use super::*;

use tracefile::Error as _;
fn error_variants(it: &tracefile::Error) {
    match it {
        tracefile::Error::UnknownFormat(field_0) => { let _: &String = field_0; }
        tracefile::Error::OutOfRange { start, executed } => { let _: &u64 = start; let _: &u64 = executed; }
        tracefile::Error::NoSuchCpu { cpu, cpus } => { let _: &u32 = cpu; let _: &u32 = cpus; }
        tracefile::Error::SeveralCpus(field_0) => { let _: &u32 = field_0; }
        tracefile::Error::Read(field_0) => { let _: &analysis::Error = field_0; }
        tracefile::Error::Write(field_0) => { let _: &std::io::Error = field_0; }
    }
}
implements!(tracefile::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display + From<analysis::Error> + From<std::io::Error>);

use tracefile::Format as _;
fn format_variants(it: &tracefile::Format) {
    match it {
        tracefile::Format::Text => {}
        tracefile::Format::Csv => {}
        tracefile::Format::Parquet => {}
        tracefile::Format::Champsim => {}
        tracefile::Format::Raw => {}
    }
}
implements!(tracefile::Format: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + std::str::FromStr);

fn export(results_dir: &std::path::Path, instructions: std::ops::Range<u64>, cpu: Option<u32>, format: tracefile::Format, out: &mut (dyn std::io::Write + Send)) { let _: Result<u64, tracefile::Error> = tracefile::export(results_dir, instructions, cpu, format, out); }
fn holds_trace(results_dir: &std::path::Path) { let _: bool = tracefile::holds_trace(results_dir); }
