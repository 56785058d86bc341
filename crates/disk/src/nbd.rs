//! The server side of the NBD protocol: fixed newstyle negotiation, one export, simple replies.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::overlay::SECTOR_BYTES;
use crate::{Availability, Disk};

const MAX_OPTION_BYTES: u32 = 8192;
const MAX_PAYLOAD_BYTES: u32 = 4 << 20;
const PREFERRED_BYTES: u32 = 4096;

const OPTION_MAGIC: &[u8; 8] = b"IHAVEOPT";
const OPTION_REPLY_MAGIC: u64 = 0x0003_e889_0455_65a9;
const FIXED_NEWSTYLE: u16 = 1;
const OPTION_ABORT: u32 = 2;
const OPTION_INFO: u32 = 6;
const OPTION_GO: u32 = 7;
const REPLY_ACK: u32 = 1;
const REPLY_INFO: u32 = 3;
const REPLY_UNSUPPORTED: u32 = 1 << 31 | 1;
const INFO_EXPORT: u16 = 0;
const INFO_BLOCK_SIZE: u16 = 3;
/// Has flags; takes flush, forced unit access, trim and write-zeroes.
const EXPORT_FLAGS: u16 = 1 | 1 << 2 | 1 << 3 | 1 << 5 | 1 << 6;

const REQUEST_MAGIC: u32 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;
const REPLY_BYTES: usize = 16;
const READ: u16 = 0;
const WRITE: u16 = 1;
const DISCONNECT: u16 = 2;
const FLUSH: u16 = 3;
const TRIM: u16 = 4;
const WRITE_ZEROES: u16 = 6;
const EPERM: u32 = 1;
const EIO: u32 = 5;
const EINVAL: u32 = 22;

/// Keeps a client that went away, which is a normal end, apart from failures with the same error kind.
enum End {
    Disconnected,
    Failed(io::Error),
}

struct Connection<'a> {
    reader: BufReader<&'a UnixStream>,
    disk: &'a Disk,
    /// Room for a reply header, then a payload.
    buffer: Vec<u8>,
}

pub fn serve(socket: &UnixStream, disk: &Disk) -> io::Result<()> {
    let reader = BufReader::with_capacity(1 << 16, socket);
    let mut connection = Connection { reader, disk, buffer: Vec::new() };
    let mut step = connection.negotiate();
    loop {
        match step {
            Ok(()) => step = connection.await_request().and_then(|()| connection.answer_request()),
            Err(End::Disconnected) => return Ok(()),
            Err(End::Failed(error)) => return Err(error),
        }
    }
}

fn socket_error(error: io::Error) -> End {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => End::Disconnected,
        _ => End::Failed(error),
    }
}

fn violation(what: &str) -> End {
    End::Failed(io::Error::new(ErrorKind::InvalidData, format!("the NBD client sent {what}")))
}

impl Connection<'_> {
    fn receive<const N: usize>(&mut self) -> Result<[u8; N], End> {
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes).map_err(socket_error)?;
        Ok(bytes)
    }

    fn send(&self, bytes: &[u8]) -> Result<(), End> {
        let mut socket = *self.reader.get_ref();
        socket.write_all(bytes).map_err(socket_error)
    }

    fn negotiate(&mut self) -> Result<(), End> {
        self.disk.activity.set_busy();
        self.send(&[&b"NBDMAGIC"[..], OPTION_MAGIC, &FIXED_NEWSTYLE.to_be_bytes()].concat())?;
        let _client_flags: [u8; 4] = self.receive()?;
        loop {
            let magic = self.receive()?;
            let option = u32::from_be_bytes(self.receive()?);
            let length = u32::from_be_bytes(self.receive()?);
            if &magic != OPTION_MAGIC || length > MAX_OPTION_BYTES {
                return Err(violation("a malformed option"));
            }
            self.reader.read_exact(&mut vec![0; length as usize]).map_err(socket_error)?;
            match option {
                OPTION_ABORT => return self.reply_to_option(option, REPLY_ACK, &[]).and(Err(End::Disconnected)),
                OPTION_INFO => self.describe_export(option)?,
                OPTION_GO => return self.describe_export(option),
                _ => self.reply_to_option(option, REPLY_UNSUPPORTED, &[])?,
            }
        }
    }

    fn describe_export(&self, option: u32) -> Result<(), End> {
        let size = self.disk.size().to_be_bytes();
        self.reply_to_option(option, REPLY_INFO, &[&INFO_EXPORT.to_be_bytes(), &size, &EXPORT_FLAGS.to_be_bytes()])?;
        let limits = [SECTOR_BYTES, PREFERRED_BYTES, MAX_PAYLOAD_BYTES].map(u32::to_be_bytes);
        self.reply_to_option(option, REPLY_INFO, &[&INFO_BLOCK_SIZE.to_be_bytes(), limits.as_flattened()])?;
        self.reply_to_option(option, REPLY_ACK, &[])
    }

    fn reply_to_option(&self, option: u32, reply: u32, fields: &[&[u8]]) -> Result<(), End> {
        let data = fields.concat();
        let header = [option, reply, u32::try_from(data.len()).expect("replies are short")].map(u32::to_be_bytes);
        self.send(&[&OPTION_REPLY_MAGIC.to_be_bytes(), header.as_flattened(), &data].concat())
    }

    /// Waits without taking anything from the socket.
    fn await_request(&mut self) -> Result<(), End> {
        if self.reader.buffer().is_empty() {
            self.disk.activity.set_idle();
            retry_on_intr(|| poll(&mut [PollFd::new(self.reader.get_ref(), PollFlags::IN)], None))
                .map_err(|error| End::Failed(error.into()))?;
            self.disk.activity.set_busy();
        }
        Ok(())
    }

    fn answer_request(&mut self) -> Result<(), End> {
        if u32::from_be_bytes(self.receive()?) != REQUEST_MAGIC {
            return Err(violation("a malformed request"));
        }
        let _flags: [u8; 2] = self.receive()?;
        let command = u16::from_be_bytes(self.receive()?);
        let cookie: [u8; 8] = self.receive()?;
        let offset = u64::from_be_bytes(self.receive()?);
        let length = u32::from_be_bytes(self.receive()?);
        if command == DISCONNECT {
            return Err(End::Disconnected);
        }
        self.disk.activity.count_request();

        let payload_bytes = if matches!(command, READ | WRITE) { length } else { 0 };
        if payload_bytes > MAX_PAYLOAD_BYTES {
            return Err(violation("a request larger than agreed"));
        }
        let end = REPLY_BYTES + payload_bytes as usize;
        self.buffer.resize(self.buffer.len().max(end), 0);
        let (header, payload) = self.buffer[..end].split_at_mut(REPLY_BYTES);
        if command == WRITE {
            self.reader.read_exact(payload).map_err(socket_error)?;
        }
        let in_range = offset.checked_add(length.into()).is_some_and(|end| end <= self.disk.size());
        let area = self.disk.area.as_ref().filter(|area| in_range && offset + u64::from(length) > area.range().start);
        let error = match (command, area) {
            (READ, Some(area)) => area.read(offset, payload, self.disk).map(|availability| match availability {
                Availability::Present => 0,
                Availability::Missing => EIO,
            }),
            (WRITE | TRIM | WRITE_ZEROES, Some(_)) => Ok(EPERM),
            (READ, None) if in_range => self.disk.overlay.read_for_guest(offset, payload).map(|()| 0),
            (WRITE, None) if in_range => self.disk.overlay.write(offset, payload).map(|()| 0),
            (TRIM | WRITE_ZEROES, None) if in_range => self.disk.overlay.write_zeros(offset, length.into()).map(|()| 0),
            // Checkpoints make data durable; the scratch file does not outlive the process.
            (FLUSH, _) => Ok(0),
            _ => Ok(EINVAL),
        }
        .map_err(End::Failed)?;
        header[..8].copy_from_slice([REPLY_MAGIC, error].map(u32::to_be_bytes).as_flattened());
        header[8..].copy_from_slice(&cookie);
        self.send(&self.buffer[..if command == READ && error == 0 { end } else { REPLY_BYTES }])
    }
}
