//! `simuboost search`: finds text or bytes in a run's checkpoints.

use crate::Status;
use crate::args::usage;
use crate::show::{Output, Progress, TerminalUse};
use simuboost_engine::{Pattern, Run};
use simuboost_model::{Found, Match, SearchPlace};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("pattern").required(true))]
pub struct Args {
    /// The run's directory
    run: PathBuf,
    /// Find this text, as UTF-8 and as UTF-16
    #[arg(long, group = "pattern", allow_hyphen_values = true)]
    text: Option<String>,
    /// Find these bytes, such as deadbeef or "DE AD BE EF"
    #[arg(long, group = "pattern")]
    hex: Option<String>,
    /// End after this many matches
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: usize,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let pattern = match &args.text {
        Some(text) => Pattern::text(text)?,
        None => Pattern::bytes(&bytes(args.hex.as_deref().unwrap_or_default()).map_err(usage)?)?,
    };
    let progress = Progress::quiet(output, TerminalUse::Watching)?;
    let found = Run::open(&args.run)?.search(&pattern, args.limit, &progress.context)?;
    drop(progress);
    output.print(&found, || text(&found))?;
    Ok(Status::Done)
}

fn bytes(text: &str) -> Result<Vec<u8>, String> {
    let digits =
        text.to_ascii_lowercase().replace("0x", "").replace("\\x", "").replace([' ', ':', ',', '\n', '\r'], "");
    let byte = |pair: &[u8]| {
        u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok().filter(|_| pair.len() == 2 && pair[0] != b'+')
    };
    digits
        .as_bytes()
        .chunks(2)
        .map(byte)
        .collect::<Option<_>>()
        .ok_or_else(|| format!("{text:?} is not pairs of hexadecimal digits"))
}

fn text(found: &Found) -> String {
    let row = |Match { checkpoint, place, address, encoding, path }: &Match| {
        let place = if *place == SearchPlace::Ram { "ram" } else { "disk" };
        let row = format!(
            "{:>10}  {place:<5} {address:#014x}  {encoding:<9}{}",
            checkpoint.0,
            path.as_deref().unwrap_or_default()
        );
        row.trim_end().replace('\n', " ") + "\n"
    };
    let heading = if found.matches.is_empty() { "" } else { "checkpoint  place address         encoding\n" };
    let rows: String = found.matches.iter().map(row).collect();
    let more = if found.truncated { " There are more; raise --limit to see them." } else { "" };
    format!("{heading}{rows}{} matches in {} checkpoints.{more}\n", found.matches.len(), found.checkpoints)
}

#[test]
fn bytes_in_every_spelling() {
    for text in ["deadBE", "0xDEADBE", "de ad be", "DE:AD:BE", "\\xde\\xad\\xbe", "0xde, 0xad, 0xbe"] {
        assert_eq!(bytes(text), Ok(vec![0xde, 0xad, 0xbe]), "{text}");
    }
    assert!(["dea", "zz", "+1", "é"].iter().all(|text| bytes(text).is_err()));
}
