//! Names that earlier versions had.

/// The old name of [`WorkerProvider`](crate::WorkerProvider).
pub use crate::WorkerProvider as Site;

/// The old name of [`RemoteWorkers`](crate::RemoteWorkers).
pub use crate::RemoteWorkers as Crew;

/// The old name of [`StandaloneWorker`](crate::StandaloneWorker).
#[deprecated(note = "use `StandaloneWorker`")]
pub type Replayer<'a> = crate::StandaloneWorker;
