//! What the supervisor and the preloaded library agree on. Both crates compile this file.
//!
//! The library speaks first, once guest RAM is mapped: eight bytes of address, with `/proc/self/pagemap` and a
//! userfaultfd attached if it could open both. Then each request gets an eight-byte answer. A request is one byte,
//! and eight more for each of its arguments.

/// Holds the size of guest RAM in bytes, and switches the library on.
pub const RAM_BYTES_VARIABLE: &str = "SIMUBOOST_RAM_BYTES";
/// If set, the library takes KVM's dirty log for itself.
pub const KVM_LOG_VARIABLE: &str = "SIMUBOOST_KVM_LOG";
/// If set, the library flushes TCG's software TLB at regular times.
pub const GROW_TLB_VARIABLE: &str = "SIMUBOOST_GROW_TLB";
/// The socket to the supervisor. QEMU ends when it closes.
pub const CONTROL_FD: i32 = 100;
/// The file that receives every RAM block but the main one.
pub const FIRMWARE_FD: i32 = 101;
/// Holds the size of the RAM blocks that stay out of that file, because they are empty flash chips.
pub const FLASH_BYTES_VARIABLE: &str = "SIMUBOOST_FLASH_BYTES";
/// If set, that file also receives what QEMU does not save of a RISC-V machine.
pub const RISCV_STATE_VARIABLE: &str = "SIMUBOOST_RISCV_STATE";
/// The name under which QEMU opens the replay log.
pub const LOG_PATH: &str = "/proc/self/fd/102";
/// How many end events close that log. QEMU reads ahead, and must not meet the end of the file.
pub const LOG_END_EVENTS: usize = 3;

/// Writes out the buffered end of the replay log. Answers 0 or an `errno`.
pub const FLUSH_LOG: u8 = b'f';
/// Stops `CLOCK_MONOTONIC` for QEMU.
pub const HOLD_CLOCK: u8 = b'h';
/// Lets it run again.
pub const RELEASE_CLOCK: u8 = b'r';
/// Answers how many one-byte inputs have reached the guest.
pub const COUNT_INPUT: u8 = b'i';
/// Makes a machine that has shut down a paused one. Answers 1 if it could.
pub const UNDO_SHUTDOWN: u8 = b'u';
/// Makes our plugin write its results, if the stopped replay can go on into the next interval. Answers 1 if so.
pub const FINISH_JOB: u8 = b'e';
/// Prepares for that interval. Takes a length, which the name of its directory follows.
pub const START_JOB: u8 = b'j';
/// Answers where the mapping of guest RAM that KVM uses starts.
pub const KVM_ALIAS: u8 = b'a';
/// Reads and clears KVM's dirty log. Answers a length, which a bitmap of that many bytes follows.
pub const TAKE_KVM_LOG: u8 = b'k';
/// Takes an offset in guest RAM, and answers the little-endian word there.
pub const READ_RAM: u8 = b'l';
/// Takes an offset in guest RAM, and the word to store there.
pub const WRITE_RAM: u8 = b's';
/// Answers how many ticks a second the host's counter has, from which TCG makes a guest's time-stamp counter.
pub const MEASURE_COUNTER: u8 = b'm';
