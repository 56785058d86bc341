//! The system calls that the standard library lacks, with x86-64 Linux's numbers.

use std::ffi::{CString, c_char, c_int, c_long, c_ulong, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::net::UdpSocket;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

pub const READ_ONLY: c_ulong = 1;
pub const NO_ACCESS_TIMES: c_ulong = 1024;
pub const MOVE: c_ulong = 8192;
const BIND: c_ulong = 4096;

mod c {
    use super::{c_char, c_int, c_long, c_ulong, c_void};

    unsafe extern "C" {
        pub fn mount(
            from: *const c_char,
            on: *const c_char,
            kind: *const c_char,
            flags: c_ulong,
            data: *const c_char,
        ) -> c_int;
        pub fn ioctl(file: c_int, request: c_ulong, argument: *mut c_void, ...) -> c_int;
        pub fn syscall(number: c_long, ...) -> c_long;
        pub safe fn wait(status: &mut c_int) -> c_int;
        pub safe fn kill(process: c_int, signal: c_int) -> c_int;
        pub safe fn sync();
        pub safe fn clock_settime(clock: c_int, time: &[u64; 2]) -> c_int;
        pub safe fn tcdrain(file: c_int) -> c_int;
    }
}

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    Some(result.into()).filter(|&result| result >= 0).ok_or_else(io::Error::last_os_error)
}

/// Makes a request whose argument is a structure of at most 128 bytes without pointers, and returns the structure.
fn control(file: &impl AsRawFd, request: c_ulong, fields: &[u32]) -> io::Result<[u32; 32]> {
    let mut structure = [0; 32];
    structure[..fields.len()].copy_from_slice(fields);
    // SAFETY: every request in this file reads or writes less than the array, and keeps no reference to it.
    check(unsafe { c::ioctl(file.as_raw_fd(), request, structure.as_mut_ptr().cast()) })?;
    Ok(structure)
}

pub fn mount(from: &str, on: &str, kind: &str, flags: c_ulong) -> io::Result<()> {
    mount_with(from, on, kind, flags, "")
}

/// `options` are those of the filesystem, separated by commas.
pub fn mount_with(from: &str, on: &str, kind: &str, flags: c_ulong, options: &str) -> io::Result<()> {
    let options = CString::new(options)?;
    let from = CString::new(from)?;
    let on = CString::new(on)?;
    let kind = CString::new(kind)?;
    // SAFETY: the strings are terminated and outlive the call.
    check(unsafe { c::mount(from.as_ptr(), on.as_ptr(), kind.as_ptr(), flags, options.as_ptr()) }).map(drop)
}

pub fn bind(directory: &File, on: &str) -> io::Result<()> {
    mount(&format!("/proc/self/fd/{}", directory.as_raw_fd()), on, "", BIND)
}

pub fn load_module(module: &File) -> io::Result<()> {
    const FINIT_MODULE: c_long = 313;
    // SAFETY: the call takes a descriptor, a terminated string and flags.
    check(unsafe { c::syscall(FINIT_MODULE, module.as_raw_fd(), c"".as_ptr(), 0) }).map(drop)
}

/// Declares the random pool full. Otherwise the first `getrandom` spins for a second, gathering timer jitter.
pub fn credit_entropy() -> io::Result<()> {
    const RNDADDTOENTCNT: c_ulong = 0x4004_5201;
    control(&File::open("/dev/random")?, RNDADDTOENTCNT, &[512]).map(drop)
}

/// Makes the kernel's random numbers depend on `seed` from now on.
pub fn reseed(seed: &[u8]) -> io::Result<()> {
    const RNDRESEEDCRNG: c_ulong = 0x5207;
    let mut pool = File::options().write(true).open("/dev/urandom")?;
    pool.write_all(seed)?;
    control(&pool, RNDRESEEDCRNG, &[]).map(drop)
}

pub fn set_time(since_1970: Duration) -> io::Result<()> {
    const CLOCK_REALTIME: c_int = 0;
    check(c::clock_settime(CLOCK_REALTIME, &[since_1970.as_secs(), since_1970.subsec_nanos().into()])).map(drop)
}

/// Makes some bytes of a disk a device of their own. The disk needs no partition table for that.
pub fn add_partition(disk: &File, number: c_int, bytes: Range<u64>) -> io::Result<()> {
    const BLKPG: c_ulong = 0x1269;
    const ADD_PARTITION: c_int = 1;
    #[repr(C)]
    struct Partition {
        start: u64,
        length: u64,
        number: c_int,
        unused_names: [u8; 128],
    }
    #[repr(C)]
    struct Request<'a> {
        operation: c_int,
        unused_flags_and_size: [c_int; 2],
        partition: &'a Partition,
    }
    let partition = Partition { start: bytes.start, length: bytes.end - bytes.start, number, unused_names: [0; 128] };
    let mut request = Request { operation: ADD_PARTITION, unused_flags_and_size: [0; 2], partition: &partition };
    // SAFETY: both structures have the kernel's layout, and it only reads them.
    check(unsafe { c::ioctl(disk.as_raw_fd(), BLKPG, (&raw mut request).cast()) }).map(drop)
}

/// Writes all files to the disk.
pub fn sync() {
    c::sync();
}

/// Lets programs talk to each other on 127.0.0.1, if the kernel has networking.
pub fn start_loopback() {
    const SIOCSIFFLAGS: c_ulong = 0x8914;
    const UP: u32 = 1;
    if let Ok(socket) = UdpSocket::bind(std::net::SocketAddr::from(([0; 4], 0))) {
        let _ = control(&socket, SIOCSIFFLAGS, &[u32::from_le_bytes(*b"lo\0\0"), 0, 0, 0, UP]);
    }
}

/// Opens a serial port so that it passes every byte unchanged, in both directions.
pub fn open_raw_serial(path: &str) -> io::Result<File> {
    const O_NOCTTY: c_int = 0o400;
    const TCSETS: c_ulong = 0x5402;
    const B115200_CS8_CREAD_CLOCAL: u32 = 0o10002 | 0o60 | 0o200 | 0o4000;
    const VMIN_OF_ONE: u32 = 1 << 24;
    let port = File::options().read(true).write(true).custom_flags(O_NOCTTY).open(path)?;
    control(&port, TCSETS, &[0, 0, B115200_CS8_CREAD_CLOCAL, 0, 0, VMIN_OF_ONE])?;
    Ok(port)
}

pub fn drain(port: &File) -> io::Result<()> {
    check(c::tcdrain(port.as_raw_fd())).map(drop)
}

/// Whether the port or its driver has ever dropped a received byte.
pub fn overran(port: &File) -> io::Result<bool> {
    const TIOCGICOUNT: c_ulong = 0x545d;
    const OVERRUN: usize = 7;
    const BUFFER_OVERRUN: usize = 10;
    control(port, TIOCGICOUNT, &[]).map(|counts| counts[OVERRUN] > 0 || counts[BUFFER_OVERRUN] > 0)
}

/// Collects orphans until `child` ends, and returns its status as a shell would.
pub fn reap_until(child: u32) -> io::Result<i32> {
    let mut status = 0;
    while check(c::wait(&mut status))? != child.into() {}
    let status = ExitStatus::from_raw(status);
    Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

pub fn kill_all_others() {
    const SIGKILL: c_int = 9;
    c::kill(-1, SIGKILL);
}

pub fn stop_all_others() {
    const SIGSTOP: c_int = 19;
    c::kill(-1, SIGSTOP);
}
