//! Serves callers that were written for an earlier release.

use simuboost_run::{Context, Result, Run};
use simuboost_store::{CheckpointId, Lease};
use std::sync::atomic::Ordering::Relaxed;

/// A lease on behalf of a caller that sets [`Context::needs`], if it needs any checkpoint up to `newest`, or a later one.
pub(crate) fn lease_for_caller(run: &Run, newest: CheckpointId, context: &Context) -> Result<Option<Lease>> {
    #[expect(deprecated, reason = "released callers rely on it")]
    let needed = context.needs.load(Relaxed);
    (needed != u32::MAX).then(|| run.lease(newest.min(CheckpointId(needed)))).transpose()
}
