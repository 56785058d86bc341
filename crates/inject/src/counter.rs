//! The rate of the host's counter, from which TCG makes the time-stamp counter of a guest on host time.

/// On an x86-64 host that is its own time-stamp counter, whose rate Linux does not publish.
#[cfg(target_arch = "x86_64")]
pub fn hertz() -> u64 {
    use std::time::{Duration, Instant};

    /// Long enough for an error of a few parts in a million.
    const MEASURING_TIME: Duration = Duration::from_millis(10);
    const TRIES: usize = 5;

    // SAFETY: every x86-64 processor has the instruction.
    let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
    // The thread can be preempted between reading the two clocks, so the quickest of a few tries counts.
    let read_both = || {
        let tries = (0..TRIES).map(|_| (Instant::now(), ticks(), Instant::now()));
        let (time, ticks, _) = tries.min_by_key(|&(before, _, after)| after - before).expect("there are tries");
        (time, ticks)
    };
    let (start_time, start_ticks) = read_both();
    std::thread::sleep(MEASURING_TIME);
    let (end_time, end_ticks) = read_both();
    let counted = u128::from(end_ticks.wrapping_sub(start_ticks));
    let nanoseconds = (end_time - start_time).as_nanos().max(1);
    u64::try_from(counted * 1_000_000_000 / nanoseconds).unwrap_or(u64::MAX)
}

/// On an AArch64 host QEMU counts nanoseconds.
#[cfg(not(target_arch = "x86_64"))]
pub fn hertz() -> u64 {
    1_000_000_000
}
