//! The library's end of the socket to the supervisor.

use crate::guest_ram::GuestRam;
use crate::protocol::{
    CONTROL_FD, COUNT_INPUT, FINISH_JOB, FLUSH_LOG, GROW_TLB_VARIABLE, HOLD_CLOCK, KVM_ALIAS, MEASURE_COUNTER,
    READ_RAM, RELEASE_CLOCK, START_JOB, TAKE_KVM_LOG, UNDO_SHUTDOWN, WRITE_RAM,
};
use crate::{clock, counter, create, die, kvm, log, next_interval, shutdown, tlb};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, FromRawFd};
use std::os::unix::net::UnixStream;

/// Tells the supervisor where guest RAM is, and serves its requests from then on.
pub fn start(ram: GuestRam) -> io::Result<()> {
    // SAFETY: the supervisor passed this descriptor for us alone, and this function runs once.
    let socket = unsafe { UnixStream::from_raw_fd(CONTROL_FD) };
    kvm::start(ram)?;
    let handles = File::open("/proc/self/pagemap").and_then(|pagemap| Ok((pagemap, create::best()?))).ok();
    let descriptors: Vec<_> = handles.iter().flat_map(|(pagemap, faults)| [pagemap.as_fd(), faults.as_fd()]).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(&descriptors));
    }
    sendmsg(&socket, &[IoSlice::new(&ram.address().to_ne_bytes())], &mut rights, SendFlags::NOSIGNAL)?;
    std::thread::Builder::new().name("simuboost".into()).spawn(move || {
        block_signals();
        let Err(error) = serve(&socket, ram);
        die("go on without its supervisor", error)
    })?;
    if std::env::var_os(GROW_TLB_VARIABLE).is_some() {
        std::thread::Builder::new().name("simuboost-tlb".into()).spawn(|| {
            block_signals();
            tlb::flush_regularly();
        })?;
    }
    Ok(())
}

/// QEMU expects its signals on threads of its own.
fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

fn argument(mut socket: &UnixStream) -> io::Result<u64> {
    let mut bytes = [0; 8];
    socket.read_exact(&mut bytes)?;
    Ok(u64::from_ne_bytes(bytes))
}

fn path_argument(socket: &UnixStream) -> io::Result<CString> {
    let mut bytes = Vec::new();
    socket.take(argument(socket)?).read_to_end(&mut bytes)?;
    Ok(CString::new(bytes)?)
}

fn serve(mut socket: &UnixStream, ram: GuestRam) -> io::Result<std::convert::Infallible> {
    loop {
        let mut request = [0];
        socket.read_exact(&mut request)?;
        let (mut answer, mut bitmap) = (0, Vec::new());
        match request[0] {
            FLUSH_LOG => answer = log::flush().err().and_then(|e| e.raw_os_error()).unwrap_or(0).unsigned_abs().into(),
            HOLD_CLOCK => clock::hold(),
            RELEASE_CLOCK => clock::release(),
            COUNT_INPUT => answer = log::inputs(),
            UNDO_SHUTDOWN => answer = shutdown::undo().into(),
            FINISH_JOB => answer = next_interval::finish_job().into(),
            START_JOB => next_interval::start_job(&path_argument(socket)?)?,
            READ_RAM => answer = ram.read(argument(socket)?)?,
            WRITE_RAM => {
                let offset = argument(socket)?;
                ram.write(offset, argument(socket)?)?;
            }
            MEASURE_COUNTER => answer = counter::hertz(),
            KVM_ALIAS => answer = kvm::alias(),
            TAKE_KVM_LOG => {
                bitmap = kvm::take_log()?;
                answer = bitmap.len() as u64;
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        socket.write_all(&answer.to_ne_bytes())?;
        socket.write_all(&bitmap)?;
    }
}
