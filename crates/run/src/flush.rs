//! The blocks that a guest wrote to its disk after its command had ended.
//!
//! A command leaves much of what it wrote in the guest's page cache. So after the last cut the guest runs on and writes
//! that out, and the last checkpoint takes those blocks too. Its RAM and devices stay those of the cut, and so no
//! interval contains the flush. An attachment says what the blocks held at the cut, which a replay is compared with.

use crate::{Result, Run};
use simuboost_store::{Checkpoint, CheckpointId, Page, PageIndex};
use std::collections::BTreeMap;

/// The name of that attachment.
pub const UNFLUSHED: &str = "unflushed";

const INDEX_BYTES: usize = size_of::<u64>();
const RECORD_BYTES: usize = INDEX_BYTES + blake3::OUT_LEN;

/// What a flushed block held at the cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AtCut {
    /// What it holds in the previous checkpoint.
    Unchanged,
    /// Content with this hash.
    Written(blake3::Hash),
}

impl AtCut {
    /// For a block that was written in the last interval.
    pub fn written(content: &Page) -> Self {
        Self::Written(blake3::hash(content))
    }
}

/// Each flushed block, with what it held at the cut.
#[derive(Default)]
pub struct FlushedBlocks(pub BTreeMap<PageIndex, AtCut>);

impl FlushedBlocks {
    /// It is empty for any checkpoint but the one at the end of a command.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        Ok(Self::read(checkpoint)?.unwrap_or_default())
    }

    fn read(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let bytes = match checkpoint.attachment(UNFLUSHED) {
            Err(simuboost_store::Error::NoAttachment { .. }) => return Ok(None),
            bytes => bytes?,
        };
        let decode = |record: &[u8; RECORD_BYTES]| {
            let block = PageIndex(u64::from_le_bytes(*record.first_chunk()?));
            let hash = *record.last_chunk()?;
            Some((block, if hash == [0; blake3::OUT_LEN] { AtCut::Unchanged } else { AtCut::Written(hash.into()) }))
        };
        Ok(Some(Self(bytes.as_chunks().0.iter().filter_map(decode).collect())))
    }

    /// The attachment. For each block it has its number, and then its hash or zeros.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.len() * RECORD_BYTES);
        for (block, at_cut) in &self.0 {
            bytes.extend(block.0.to_le_bytes());
            bytes.extend(match at_cut {
                AtCut::Unchanged => [0; blake3::OUT_LEN],
                AtCut::Written(hash) => *hash.as_bytes(),
            });
        }
        bytes
    }
}

impl Run {
    /// Whether the disk of a checkpoint has all that the guest had written by then.
    pub fn is_flushed(&self, id: CheckpointId) -> Result<bool> {
        Ok(FlushedBlocks::read(&self.store()?.checkpoint(id)?)?.is_some())
    }
}
