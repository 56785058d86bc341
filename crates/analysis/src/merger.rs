//! Joins the intervals of all chosen analyses.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Map, Value};

use crate::{Analyses, Curve, Error, GuestImage, Merge, Place};

/// The body of an [`Analysis::merge`](crate::Analysis::merge) that needs the dependencies of the `merge` feature. The
/// plugin is built without them.
macro_rules! in_supervisor {
    ($place:ident, $merge:expr) => {{
        #[cfg(feature = "merge")]
        return Ok(Box::new($merge));
        #[cfg(not(feature = "merge"))]
        return Err(Error::io(&$place.dir)(std::io::Error::other("this build lacks the `merge` feature")));
    }};
}
pub(crate) use in_supervisor;

/// Takes interval directories in order and produces the results of a serial run.
pub struct Merger {
    merges: Vec<Timed>,
}

struct Timed {
    key: String,
    merge: Box<dyn Merge>,
    seconds: f64,
}

/// The outcome of a merge.
#[derive(Clone, Debug)]
pub struct Merged {
    /// Results by analysis.
    pub results: Map<String, Value>,
    /// CPU time of all merging.
    pub seconds: f64,
    /// The part of it that more cores could not shorten: analyses are independent, so that of the slowest one.
    pub sequential_seconds: f64,
}

impl Merger {
    /// Starts a merge whose files go to `out_dir`, the parent of the interval directories.
    pub fn new(analyses: &Analyses, out_dir: &Path) -> Result<Merger, Error> {
        let mut merges = Vec::new();
        for chosen in &analyses.chosen {
            let mut seconds = 0.0;
            let merge = timed(&mut seconds, || chosen.analysis.merge(Place::new(out_dir, &chosen.key)))?;
            merges.push(Timed { key: chosen.key.clone(), merge, seconds });
        }
        Ok(Merger { merges })
    }

    /// Takes the next interval and returns its own figures by analysis. The directory is only read.
    pub fn absorb(&mut self, interval_dir: &Path) -> Result<Map<String, Value>, Error> {
        let absorb = |Timed { key, merge, seconds }: &mut Timed| {
            Ok((key.clone(), timed(seconds, || merge.absorb(&Place::new(interval_dir, key)))?))
        };
        self.merges.iter_mut().map(absorb).collect()
    }

    /// The course of each analysis that has one.
    pub fn curves(&self) -> BTreeMap<String, Curve> {
        self.merges.iter().filter_map(|timed| Some((timed.key.clone(), timed.merge.curve()?))).collect()
    }

    /// Ends the merge. `guest` is the last checkpoint of the range.
    pub fn finish(self, guest: Arc<dyn GuestImage>) -> Result<Merged, Error> {
        let mut merged = Merged { results: Map::new(), seconds: 0.0, sequential_seconds: 0.0 };
        for Timed { key, merge, mut seconds } in self.merges {
            merged.results.insert(key, timed(&mut seconds, || merge.finish(&guest))?);
            merged.seconds += seconds;
            merged.sequential_seconds = merged.sequential_seconds.max(seconds);
        }
        Ok(merged)
    }
}

fn timed<T>(seconds: &mut f64, work: impl FnOnce() -> T) -> T {
    let now = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let start = now();
    let outcome = work();
    *seconds += now() - start;
    outcome
}
