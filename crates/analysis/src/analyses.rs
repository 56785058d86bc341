//! The set of analyses that a user asked for.

use std::fmt::{self, Write};
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::registry::KINDS;
use crate::{Analysis, Error, Extras, Options, Window, job};

/// Checked analysis requests.
#[derive(Clone, Default)]
pub struct Analyses {
    pub(crate) chosen: Vec<Chosen>,
}

#[derive(Clone)]
pub(crate) struct Chosen {
    name: &'static str,
    spec: String,
    /// The key in the results: the name, then `NAME-2` and so on for repeats.
    pub key: String,
    pub analysis: Arc<dyn Analysis>,
}

impl Analyses {
    /// Checks requests of the form `NAME[:key=value,...]`. A request that repeats an earlier one is ignored.
    pub fn parse(specs: &[String]) -> Result<Analyses, Error> {
        let mut chosen: Vec<Chosen> = Vec::new();
        for spec in specs {
            let (name, text) = spec.split_once(':').unwrap_or((spec, ""));
            let kind = KINDS.iter().find(|kind| kind.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
                Error::UnknownAnalysis {
                    name: name.to_owned(),
                    known: KINDS.iter().map(|kind| kind.name).collect::<Vec<_>>().join(", "),
                }
            })?;
            let mut options = Options::parse(kind.name, text)?;
            let analysis = (kind.parse)(&mut options)?;
            let spec = options.finish()?;
            if chosen.iter().any(|earlier| earlier.spec == spec) {
                continue;
            }
            let key = match chosen.iter().filter(|earlier| earlier.name == kind.name).count() {
                0 => kind.name.to_owned(),
                earlier if kind.repeatable => format!("{}-{}", kind.name, earlier + 1),
                _ => return Err(Error::Repeated(kind.name.to_owned())),
            };
            chosen.push(Chosen { name: kind.name, spec, key, analysis });
        }
        Ok(Analyses { chosen })
    }

    /// Whether nothing was asked for.
    pub fn is_empty(&self) -> bool {
        self.chosen.is_empty()
    }

    /// What they have to be told between them, besides their needs.
    pub fn extras(&self) -> Extras {
        self.chosen.iter().map(|chosen| chosen.analysis.extras()).reduce(Extras::union).unwrap_or_default()
    }

    /// Whether one of them has this name.
    pub fn includes(&self, name: &str) -> bool {
        self.chosen.iter().any(|chosen| chosen.name == name)
    }

    /// The requests with their options sorted. Parsing them gives the same analyses under the same keys.
    pub fn canonical(&self) -> Vec<String> {
        self.chosen.iter().map(|chosen| chosen.spec.clone()).collect()
    }

    /// Writes the job file that the plugin reads into an interval's empty output directory. `first_instruction` is
    /// the simulator's own count at the interval's start; events are numbered from it.
    pub fn prepare(&self, dir: &Path, first_instruction: u64) -> io::Result<()> {
        job::write(self, dir, first_instruction, None)
    }

    /// Like [`prepare`](Self::prepare), for a replay of which only a window is analysed. The plugin has to be loaded
    /// to end the window, even if there are no analyses.
    pub fn prepare_window(&self, dir: &Path, first_instruction: u64, window: Window) -> io::Result<()> {
        job::write(self, dir, first_instruction, Some(window))
    }

    /// The same text as [`help`].
    pub fn help() -> String {
        help()
    }
}

impl fmt::Debug for Analyses {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.canonical()).finish()
    }
}

/// The analyses and their options, for `--help`.
pub fn help() -> String {
    let mut text = String::new();
    for kind in KINDS {
        for (number, line) in kind.help.lines().enumerate() {
            let _ = writeln!(text, "  {:<12}{line}", if number == 0 { kind.name } else { "" });
        }
    }
    text
}
