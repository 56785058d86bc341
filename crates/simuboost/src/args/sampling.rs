//! The options that ask for estimates instead of exact replays.

use super::units;
use simuboost_engine::{Error, Sampling};
use std::path::PathBuf;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Analyse only this many instructions from each checkpoint, such as 10M; results are then estimates
    #[arg(long, value_name = "N", value_parser = positive)]
    window: Option<u64>,
    /// Fill the caches with this many instructions before each window [default: 0]
    #[arg(long, value_name = "N", value_parser = units::count, requires = "window")]
    window_warmup: Option<u64>,
    /// Analyse only these simulation points, weighted by the .weights file beside it; --window is their length
    #[arg(long, value_name = "FILE", requires = "window")]
    simpoints: Option<PathBuf>,
}

fn positive(text: &str) -> Result<u64, String> {
    units::count(text).and_then(|count| if count > 0 { Ok(count) } else { Err("a window needs an instruction".into()) })
}

impl SamplingArgs {
    pub fn resolve(self) -> Result<Option<Sampling>, Error> {
        let warm = self.window_warmup.unwrap_or(0);
        let sampling = |measure| match &self.simpoints {
            Some(path) => Sampling::read_simpoints(path, measure, warm),
            None => Ok(Sampling::Windows { warm, measure }),
        };
        self.window.map(sampling).transpose()
    }
}
