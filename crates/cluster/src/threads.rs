//! How this crate's threads share locks, divide work and give way to more urgent threads.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

const PARALLEL_REQUESTS: usize = 4;
const BACKGROUND_NICENESS: i32 = 5;

/// Locks a mutex even if another thread panicked with it. That panic is passed on where the thread is joined.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The value of a thread that was joined. If it panicked, so does this one.
pub(crate) fn resume_panic<T>(joined: std::thread::Result<T>) -> T {
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Lowers the priority of the calling thread, and of those that it starts.
pub(crate) fn lower_priority() {
    // This fails only if the priority is lower already.
    let _ = rustix::process::setpriority_process(None, BACKGROUND_NICENESS);
}

/// Works on several items at once, to hide the latency of a store. The first error ends it.
pub(crate) fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> io::Result<()> + Sync) -> io::Result<()> {
    let next = AtomicUsize::new(0);
    let drain = || {
        let mut taken = std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed)));
        taken.try_for_each(&work).inspect_err(|_| next.store(items.len(), Relaxed))
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..PARALLEL_REQUESTS.min(items.len())).map(|_| scope.spawn(drain)).collect();
        drain().and(others.into_iter().try_for_each(|other| resume_panic(other.join())))
    })
}
