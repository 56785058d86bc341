//! The stream that `xen-save-devices-state` writes. Only its `replay` and `cpu` sections are read here.

use crate::Error;

const MAGIC: &[u8] = b"QEVM";
/// The section's name with its length, and instance 0.
const SECTION: &[u8] = b"\x06replay\0\0\0\0";
/// Offsets from the section's version field.
const LOGGED_INSTRUCTIONS_AT: usize = 20;
const FILE_OFFSET_AT: [(u32, usize); 2] = [(2, 40), (3, 41)];

/// Where the replay log stood at a cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogPosition {
    /// Bytes written.
    pub offset: u64,
    /// Instructions that those bytes account for. The guest may have run more.
    pub instructions: u64,
}

/// The state of the CPU and of every device, without RAM.
pub struct DeviceState {
    bytes: Vec<u8>,
    instructions_at: usize,
    offset_at: usize,
}

impl DeviceState {
    /// Finds the `replay` section, which comes before any that the guest can fill.
    pub fn parse(bytes: Vec<u8>) -> Result<Self, Error> {
        let malformed = |problem: &str| Error::Malformed { what: "device state", problem: problem.into() };
        if !bytes.starts_with(MAGIC) {
            return Err(malformed("it is no migration stream"));
        }
        let found = bytes.windows(SECTION.len()).position(|window| window == SECTION);
        let section = found.ok_or_else(|| malformed("it has no replay section"))? + SECTION.len();
        let version = bytes[section..].first_chunk().map(|version| u32::from_be_bytes(*version));
        let known = FILE_OFFSET_AT.iter().find(|(known, _)| Some(*known) == version);
        let offset_at = section + known.ok_or_else(|| malformed("its replay section has an unknown version"))?.1;
        if bytes.len() < offset_at + 8 {
            return Err(malformed("it ends inside the replay section"));
        }
        Ok(Self { bytes, instructions_at: section + LOGGED_INSTRUCTIONS_AT, offset_at })
    }

    /// The version and the fields of each vCPU's section in `stream`. There is at least one.
    pub fn processors(stream: &[u8]) -> Result<Vec<(u32, Vec<u8>)>, Error> {
        const KNOWN_BYTES: usize = 1024;
        let mut processors = Vec::new();
        let mut rest = stream;
        for instance in 0_u32.. {
            let header = [&b"\x03cpu"[..], &instance.to_be_bytes()].concat();
            let Some(at) = rest.windows(header.len()).position(|window| window == header) else { break };
            let Some((version, fields)) = rest[at + header.len()..].split_first_chunk() else { break };
            let known;
            (known, rest) = fields.split_at(fields.len().min(KNOWN_BYTES));
            processors.push((u32::from_be_bytes(*version), known.to_vec()));
        }
        if processors.is_empty() {
            return Err(Error::Malformed { what: "device state", problem: "it has no cpu section".into() });
        }
        Ok(processors)
    }

    /// The stream.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where the machine is in its log.
    pub fn log_position(&self) -> LogPosition {
        let field = |at: usize| self.bytes[at..].first_chunk().map_or(0, |field| u64::from_be_bytes(*field));
        LogPosition { offset: field(self.offset_at), instructions: field(self.instructions_at) }
    }

    /// Points it at another log.
    pub fn set_log_position(&mut self, position: LogPosition) {
        for (at, value) in [(self.offset_at, position.offset), (self.instructions_at, position.instructions)] {
            self.bytes[at..at + 8].copy_from_slice(&value.to_be_bytes());
        }
    }
}
