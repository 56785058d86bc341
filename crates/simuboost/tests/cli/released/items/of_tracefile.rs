//! What `simuboost-tracefile` exported.

use super::*;

variants!(tracefile::Error {
    UnknownFormat(value: String),
    OutOfRange { start: u64, executed: u64 },
    NoSuchCpu { cpu: u32, cpus: u32 },
    SeveralCpus(value: u32),
    Read(value: analysis::Error),
    Write(value: io::Error),
});
implements!(tracefile::Error: Send + Sync + Debug + std::error::Error + Display + From<analysis::Error> + From<io::Error>);

variants!(tracefile::Format { Text, Csv, Parquet, Champsim, Raw });
implements!(tracefile::Format: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + std::str::FromStr);

function!(tracefile::export(
    results_dir: &Path,
    instructions: Range<u64>,
    cpu: Option<u32>,
    format: tracefile::Format,
    out: &mut (dyn io::Write + Send),
) -> Result<u64, tracefile::Error>);
function!(tracefile::holds_trace(results_dir: &Path) -> bool);
