//! What the host and the guest's first process say to each other. Both compile this file, and each uses its half.
#![allow(dead_code)]

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

/// The line that the host sends on the second serial port to answer `Ready` and `Exited`.
pub const PROCEED: &[u8] = b"\n";
/// The byte with which the host has the guest stop its command, write all files to the disk, and announce `Finished`.
pub const FLUSH: &[u8] = b"F";
/// Where the initial RAM disk holds the encoded [`Job`]. If it has none, the host view will.
pub const JOB_PATH: &str = "/.job";
/// Where the initial RAM disk holds kernel modules, whose names sort in loading order.
pub const MODULES_PATH: &str = "/modules";
/// Where the root filesystem holds the standard input that was known in advance.
pub const STDIN_PATH: &str = "/.stdin";

/// Where a guest without a host view has busybox.
pub const BUSYBOX_ON_DISK: &str = "/usr/bin/busybox";
/// Where a guest with a host view has it, if it needs it for its network.
pub const BUSYBOX_IN_VIEW: &str = "/busybox";
/// With a host view: the bytes of the disk that hold the writable filesystem.
pub const WRITABLE_PARTITION: Range<u64> = 0..16 << 30;
/// The directory of that filesystem that holds what the command writes.
pub const UPPER_DIRECTORY: &str = "/changes";
/// The bytes of the disk that hold the host's files.
pub const VIEW_PARTITION: Range<u64> = 192 << 30..8 << 40;
/// The reason that a guest gives if its kernel cannot mount those.
pub const CANNOT_VIEW: &str = "the kernel lacks erofs or overlay";
/// After a command has failed, the kernel's console repeats the kernel's messages about it, each after this.
pub const KERNEL_SAID: &str = "simuboost-kernel: ";

const MARKER: &str = "simuboost-init: ";
const MAX_FIELD_BYTES: u64 = 1 << 20;

/// A step in the guest's life, announced on the second serial port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Booted. The command starts on [`PROCEED`]. A guest with a host view says this once more beforehand, when it
    /// waits to be told that the view exists.
    Ready,
    /// The command ended with this status (128 + N for signal N) and all its output is sent. On [`PROCEED`], the
    /// guest writes all files to the disk, and then those to copy out.
    Exited(i32),
    /// All of that is on the disk, and the guest does nothing more.
    Finished,
    /// The guest cannot go on, for this reason.
    Failed(String),
}

impl Signal {
    pub(crate) fn to_line(&self) -> String {
        match self {
            Self::Ready => format!("{MARKER}ready\n"),
            Self::Exited(status) => format!("{MARKER}exited {status}\n"),
            Self::Finished => format!("{MARKER}finished\n"),
            // The kernel log drops a record that is longer than about 1 KiB.
            Self::Failed(reason) => format!("{MARKER}failed {:.220}\n", reason.replace('\n', " ")),
        }
    }

    /// The signal in one line of the second serial port, if any.
    pub fn from_line(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line);
        let message = line.split_once(MARKER)?.1.trim_end();
        match message.split_once(' ').unwrap_or((message, "")) {
            ("ready", "") => Some(Self::Ready),
            ("exited", status) => status.parse().ok().map(Self::Exited),
            ("finished", "") => Some(Self::Finished),
            ("failed", reason) => Some(Self::Failed(reason.replace(char::is_control, " "))),
            _ => None,
        }
    }
}

/// Encodes more standard input for the first serial port, to be sent after `Ready`. An empty slice ends the input.
pub fn frame_input(bytes: &[u8]) -> Vec<u8> {
    if bytes.is_empty() {
        return vec![0];
    }
    let mut frames = Vec::new();
    for chunk in bytes.chunks(u8::MAX.into()) {
        frames.push(u8::try_from(chunk.len()).expect("chunks are short"));
        frames.extend(chunk);
    }
    frames
}

/// Undoes [`frame_input`] on a stream that arrives in arbitrary pieces.
#[derive(Default)]
pub struct InputDecoder {
    left_in_frame: u8,
    pub ended: bool,
}

impl InputDecoder {
    pub fn decode(&mut self, framed: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &byte in framed {
            if self.left_in_frame > 0 {
                self.left_in_frame -= 1;
                bytes.push(byte);
            } else if byte == 0 {
                self.ended = true;
                break;
            } else {
                self.left_in_frame = byte;
            }
        }
        bytes
    }
}

/// Everything about one run that is not in the cached filesystem.
#[derive(Debug, Default, PartialEq)]
pub struct Job {
    pub program: PathBuf,
    pub directory: PathBuf,
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub stdin_continues: bool,
    pub copy_out: Vec<PathBuf>,
    /// Where on the disk the archive of `copy_out` starts.
    pub archive_offset: u64,
    /// Sets up the network cards, if there are any.
    pub network_script: OsString,
    /// Whether the command writes to a pipe, and not to the serial port itself, which is a terminal.
    pub output_is_pipe: bool,
    /// For a guest that has booted earlier: the time of day, in nanoseconds since 1970.
    pub time: u64,
    /// For such a guest: random bytes that no other guest from its boot gets.
    pub seed: OsString,
}

impl Job {
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        write_field(to, self.program.as_os_str().as_bytes())?;
        write_field(to, self.directory.as_os_str().as_bytes())?;
        write_list(to, self.argv.iter().map(|argument| argument.as_bytes()))?;
        write_list(to, self.env.iter().map(|(name, _)| name.as_bytes()))?;
        write_list(to, self.env.iter().map(|(_, value)| value.as_bytes()))?;
        write_number(to, self.stdin_continues.into())?;
        write_list(to, self.copy_out.iter().map(|path| path.as_os_str().as_bytes()))?;
        write_number(to, self.archive_offset)?;
        write_field(to, self.network_script.as_bytes())?;
        write_number(to, self.output_is_pipe.into())?;
        write_number(to, self.time)?;
        write_field(to, self.seed.as_bytes())
    }

    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        Ok(Self {
            program: read_field(from)?.into(),
            directory: read_field(from)?.into(),
            argv: read_list(from)?,
            env: read_list(from)?.into_iter().zip(read_list(from)?).collect(),
            stdin_continues: read_number(from)? != 0,
            copy_out: read_list(from)?.into_iter().map(PathBuf::from).collect(),
            archive_offset: read_number(from)?,
            network_script: read_field(from)?,
            output_is_pipe: read_number(from)? != 0,
            time: read_number(from)?,
            seed: read_field(from)?,
        })
    }
}

/// The header of a file or directory in the copy-out archive. A file's bytes follow it.
#[derive(Debug, PartialEq)]
pub struct Member {
    /// The position in [`Job::copy_out`] of the path that this is, or lies under.
    pub request: u64,
    /// The way from that path to this member; empty for the path itself.
    pub below: PathBuf,
    pub mode: u64,
    /// `None` for a directory.
    pub size: Option<u64>,
}

const END: u64 = 0;
const DIRECTORY: u64 = 1;
const FILE: u64 = 2;

impl Member {
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        write_number(to, if self.size.is_some() { FILE } else { DIRECTORY })?;
        write_number(to, self.request)?;
        write_field(to, self.below.as_os_str().as_bytes())?;
        write_number(to, self.mode)?;
        self.size.map_or(Ok(()), |size| write_number(to, size))
    }

    pub fn write_end(to: &mut impl Write) -> io::Result<()> {
        write_number(to, END)
    }

    /// `None` at the end of the archive.
    pub fn read(from: &mut impl Read) -> io::Result<Option<Self>> {
        match read_number(from)? {
            END => Ok(None),
            kind @ (DIRECTORY | FILE) => Ok(Some(Self {
                request: read_number(from)?,
                below: read_field(from)?.into(),
                mode: read_number(from)?,
                size: if kind == FILE { Some(read_number(from)?) } else { None },
            })),
            kind => Err(io::Error::other(format!("unknown kind of member {kind}"))),
        }
    }
}

fn write_number(to: &mut impl Write, number: u64) -> io::Result<()> {
    to.write_all(&number.to_le_bytes())
}

fn read_number(from: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    from.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

fn write_field(to: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    write_number(to, bytes.len() as u64)?;
    to.write_all(bytes)
}

fn read_field(from: &mut impl Read) -> io::Result<OsString> {
    let length = read_number(from)?;
    if length > MAX_FIELD_BYTES {
        return Err(io::Error::other(format!("a name of {length} bytes is too long")));
    }
    let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    from.read_exact(&mut bytes)?;
    Ok(OsString::from_vec(bytes))
}

fn write_list<'a>(to: &mut impl Write, mut fields: impl ExactSizeIterator<Item = &'a [u8]>) -> io::Result<()> {
    write_number(to, fields.len() as u64)?;
    fields.try_for_each(|field| write_field(to, field))
}

fn read_list(from: &mut impl Read) -> io::Result<Vec<OsString>> {
    (0..read_number(from)?).map(|_| read_field(from)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_survive_the_kernel_console() {
        for signal in [Signal::Ready, Signal::Exited(137), Signal::Finished, Signal::Failed("no disk".into())] {
            let line = format!("[    0.51] {}", signal.to_line().replace('\n', "\r\n"));
            assert_eq!(Signal::from_line(line.as_bytes()), Some(signal));
        }
        assert_eq!(Signal::from_line(b"ready\xff"), None);
    }

    #[test]
    fn input_decodes_however_it_is_split() {
        let input: Vec<u8> = (0..=255).cycle().take(700).collect();
        let framed = [frame_input(&input[..1]), frame_input(&input[1..]), frame_input(&[])].concat();
        for piece in [1, 7, 256, 1000] {
            let mut decoder = InputDecoder::default();
            assert_eq!(framed.chunks(piece).flat_map(|piece| decoder.decode(piece)).collect::<Vec<_>>(), input);
            assert!(decoder.ended);
        }
    }
}
