//! The supervisor's end of the socket to the library inside QEMU.

use crate::protocol::{
    COUNT_INPUT, FINISH_JOB, FLUSH_LOG, HOLD_CLOCK, KVM_ALIAS, MEASURE_COUNTER, READ_RAM, RELEASE_CLOCK, START_JOB,
    TAKE_KVM_LOG, UNDO_SHUTDOWN, WRITE_RAM,
};
use crate::{Error, failed};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use simuboost_memory::{Activation, KvmLog, RemoteRam};
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// Requests to the preloaded library. QEMU ends when the last clone is dropped, also if the supervisor is killed.
#[derive(Clone)]
pub struct Library(Arc<Mutex<UnixStream>>);

impl Library {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self(Arc::new(Mutex::new(socket)))
    }

    /// Reads the library's first message, which is there once QEMU has built its machine.
    pub(crate) fn greeting(&self) -> Result<Option<RemoteRam>, Error> {
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut address = [0; 8];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        recvmsg(&*socket, &mut [IoSliceMut::new(&mut address)], &mut rights, flags)
            .map_err(failed("reach the library in QEMU, which must be dynamically linked and honour LD_PRELOAD"))?;
        let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = rights.drain().next() else { return Ok(None) };
        let address = u64::from_ne_bytes(address);
        Ok(descriptors.next().zip(descriptors.next()).map(|(pagemap, faults)| RemoteRam { address, pagemap, faults }))
    }

    fn ask(&self, request: u8) -> Result<u64, Error> {
        self.ask_with(request, &[])
    }

    fn ask_with(&self, request: u8, arguments: &[u64]) -> Result<u64, Error> {
        let mut message = vec![request];
        message.extend(arguments.iter().flat_map(|argument| argument.to_ne_bytes()));
        self.exchange(&message)
    }

    fn exchange(&self, message: &[u8]) -> Result<u64, Error> {
        let mut socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut answer = [0; 8];
        socket.write_all(message).and_then(|()| socket.read_exact(&mut answer)).map_err(|_| Error::Gone)?;
        Ok(u64::from_ne_bytes(answer))
    }

    /// Makes all of the replay log so far readable.
    pub fn flush_log(&self) -> Result<(), Error> {
        match i32::try_from(self.ask(FLUSH_LOG)?).unwrap_or(i32::MAX) {
            0 => Ok(()),
            errno => Err(failed("write the replay log")(io::Error::from_raw_os_error(errno))),
        }
    }

    /// Holds or releases QEMU's monotonic clock. It must be held from one command before a `stop` until after `cont`.
    pub fn hold_clock(&self, held: bool) -> Result<(), Error> {
        self.ask(if held { HOLD_CLOCK } else { RELEASE_CLOCK }).map(drop)
    }

    /// How many one-byte console inputs have reached the guest's serial ports.
    pub fn inputs_delivered(&self) -> Result<u64, Error> {
        self.ask(COUNT_INPUT)
    }

    pub(crate) fn undo_shutdown(&self) -> Result<bool, Error> {
        Ok(self.ask(UNDO_SHUTDOWN)? == 1)
    }

    /// With the guest stopped: makes our plugin write its results, as it otherwise does when QEMU exits. It does nothing,
    /// and returns false, if this QEMU could not go on afterwards.
    pub fn finish_job(&self) -> Result<bool, Error> {
        Ok(self.ask(FINISH_JOB)? == 1)
    }

    /// After that: starts our plugin on the job in `dir`, and QEMU on what was [appended](crate::ReplayLog::extend) to
    /// its log.
    pub fn start_job(&self, dir: &Path) -> Result<(), Error> {
        let name = dir.as_os_str().as_bytes();
        self.exchange(&[&[START_JOB][..], &(name.len() as u64).to_ne_bytes(), name].concat()).map(drop)
    }

    /// Eight bytes of guest RAM, as a little-endian number.
    pub(crate) fn read_ram(&self, offset: u64) -> Result<u64, Error> {
        self.ask_with(READ_RAM, &[offset])
    }

    /// Writes through QEMU's own mapping, so that lazy restore and the trackers see it like a device's write.
    pub(crate) fn write_ram(&self, offset: u64, word: u64) -> Result<(), Error> {
        self.ask_with(WRITE_RAM, &[offset, word]).map(drop)
    }

    /// The rate of the time-stamp counter of a guest that TCG runs on host time.
    pub(crate) fn host_counter_hertz(&self) -> Result<u64, Error> {
        self.ask(MEASURE_COUNTER)
    }

    /// KVM's dirty log, in a QEMU that was launched with it.
    pub fn kvm_log(&self, activation: Activation) -> Result<KvmLog, Error> {
        let library = self.clone();
        let take = move || {
            let mut socket = library.0.lock().unwrap_or_else(PoisonError::into_inner);
            let mut length = [0; 8];
            socket.write_all(&[TAKE_KVM_LOG]).and_then(|()| socket.read_exact(&mut length))?;
            let mut bitmap = vec![0; usize::try_from(u64::from_ne_bytes(length)).map_err(io::Error::other)?];
            socket.read_exact(&mut bitmap).map(|()| bitmap)
        };
        Ok(KvmLog { alias: self.ask(KVM_ALIAS)?, take: Box::new(take), activation })
    }
}
