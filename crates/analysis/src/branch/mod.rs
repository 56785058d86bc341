//! `branch`: how often a predictor gets conditional and indirect branches wrong.
//!
//! The simple predictor forgets its past, so its merge is exact: an interval journals the branches that meet a state
//! which it does not know yet, and the merge settles those. TAGE never forgets. It starts cold in each interval, and its
//! results say so.

mod gshare;
mod journal;
#[cfg(feature = "merge")]
mod merge;
mod observer;
mod outcome;
mod tage;

use std::sync::Arc;

use crate::registry::Kind;
use crate::{Analysis, Error, Extras, Merge, Needs, Observer, Options, Place, Setting, attribution};

pub(crate) const KIND: Kind = Kind {
    name: "branch",
    help: "Mispredicted conditional and indirect branches; repeat it for both predictors\n  \
           predictor=gshare               simple, and equal to a serial run; or tage: modern, approximate\n  \
           by=function|line|process       and process=, top=, vmlinux= as for cache",
    repeatable: true,
    parse,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Predictor {
    Gshare,
    Tage,
}

const PREDICTORS: [(&str, Predictor); 4] = [
    ("gshare", Predictor::Gshare),
    ("tage", Predictor::Tage),
    ("simple", Predictor::Gshare),
    ("modern", Predictor::Tage),
];

struct Request {
    predictor: Predictor,
    attribution: Option<attribution::Request>,
}

fn parse(options: &mut Options) -> Result<Arc<dyn Analysis>, Error> {
    let predictor = options.choice("predictor", &PREDICTORS)?.unwrap_or(Predictor::Gshare);
    Ok(Arc::new(Request { predictor, attribution: attribution::Request::parse(options)? }))
}

impl Analysis for Request {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn extras(&self) -> Extras {
        self.attribution.as_ref().map(attribution::Request::extras).unwrap_or_default()
    }

    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error> {
        Ok(Box::new(observer::Simulator::new(self, &place, setting)?))
    }

    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        crate::merger::in_supervisor!(place, merge::Settler::new(self, &place))
    }
}
