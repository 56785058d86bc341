//! The list of built-in analyses.

use std::sync::Arc;

use crate::{Analysis, Error, Options};

/// One built-in analysis.
pub(crate) struct Kind {
    pub name: &'static str,
    /// One line on what it measures, then one line for each option.
    pub help: &'static str,
    /// Whether one replay can run it several times with different options.
    pub repeatable: bool,
    pub parse: fn(&mut Options) -> Result<Arc<dyn Analysis>, Error>,
}

pub(crate) const KINDS: &[Kind] = &[
    // In the order of the help text.
    crate::count::KIND,
    crate::cache::KIND,
    crate::branch::KIND,
    crate::reuse::KIND,
    crate::workingset::KIND,
    crate::trace::KIND,
    crate::bbv::KIND,
    crate::profile::KIND,
    crate::events::KIND,
];
