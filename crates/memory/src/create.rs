//! Creates a userfaultfd for the calling process. The library inside QEMU compiles this file too, so that what
//! the supervisor probes is what QEMU gets.

use rustix::mm::{UserfaultfdFlags, userfaultfd};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const USER_MODE_ONLY: UserfaultfdFlags = UserfaultfdFlags::from_bits_retain(1);
const FLAGS: UserfaultfdFlags = UserfaultfdFlags::CLOEXEC.union(UserfaultfdFlags::NONBLOCK);
const USERFAULTFD_IOC_NEW: libc::Ioctl = 0xaa00;

/// One that also handles faults taken inside system calls, which takes a privilege.
pub fn privileged() -> io::Result<OwnedFd> {
    // SAFETY: a new descriptor has no effect until a range is registered; the ioctl takes its flags by value
    // and returns a descriptor that nothing else owns.
    unsafe {
        userfaultfd(FLAGS).or_else(|_| {
            let device = File::options().read(true).write(true).open("/dev/userfaultfd")?;
            match libc::ioctl(device.as_raw_fd(), USERFAULTFD_IOC_NEW, libc::c_ulong::from(FLAGS.bits())) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
            }
        })
    }
}

/// The most capable one that the user's rights allow.
pub fn best() -> io::Result<OwnedFd> {
    // SAFETY: a new descriptor has no effect until a range is registered.
    privileged().or_else(|_| Ok(unsafe { userfaultfd(FLAGS | USER_MODE_ONLY) }?))
}
