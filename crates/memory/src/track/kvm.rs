//! What the `kvm` tracker adds to `cow`. KVM reaches guest RAM through a second mapping, whose writes it logs itself
//! without a fault to the supervisor. That mapping is write-protected only where a page has yet to be copied.
//! QEMU's devices write through the first mapping, which KVM's log does not cover and `cow` does.

use crate::file::runs;
use crate::userfault::Registration;
use crate::{Error, failed};
use fixedbitset::FixedBitSet;
use serde::{Deserialize, Serialize};

/// When a page that was protected for a cut goes back to being logged only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    /// As soon as it is copied.
    #[default]
    Early,
    /// At the next cut, or when the guest's first write to it faults.
    Late,
}

/// KVM's dirty log of a running QEMU.
pub struct KvmLog {
    /// Where the mapping that KVM uses starts in QEMU's address space.
    pub alias: u64,
    /// Reads and clears the log: one bit for each page of RAM, lowest first.
    pub take: Box<dyn FnMut() -> std::io::Result<Vec<u8>> + Send>,
    /// When copied pages lose their protection.
    pub activation: Activation,
}

pub(super) struct Kvm {
    log: KvmLog,
    /// Protected at the last cut, and perhaps still.
    protected: FixedBitSet,
}

impl Kvm {
    pub(super) fn new(log: KvmLog, pages: usize) -> Self {
        Self { log, protected: FixedBitSet::with_capacity(pages) }
    }

    /// Adds the logged pages to `written`, and returns their number.
    pub(super) fn collect(&mut self, written: &mut FixedBitSet) -> Result<u64, Error> {
        let bitmap = (self.log.take)().map_err(failed("read KVM's dirty log"))?;
        let mut logged = 0;
        for (at, byte) in bitmap.into_iter().enumerate().filter(|(_, byte)| *byte != 0) {
            logged += u64::from(byte.count_ones());
            written.extend((0..8).filter(|bit| byte >> bit & 1 == 1).map(|bit| at * 8 + bit));
        }
        Ok(logged)
    }

    /// At a cut: protects the pages to copy, and no others.
    pub(super) fn protect(&mut self, ram: &Registration, uncopied: &FixedBitSet) -> Result<(), Error> {
        self.protected.difference_with(uncopied);
        runs(self.protected.ones()).into_iter().try_for_each(|range| ram.protect(ram.in_alias(range), false))?;
        self.protected.clone_from(uncopied);
        runs(uncopied.ones()).into_iter().try_for_each(|range| ram.protect(ram.in_alias(range), true))
    }

    /// Hears that ascending `pages` have been copied.
    pub(super) fn copied(&mut self, ram: &Registration, pages: &[usize]) -> Result<(), Error> {
        if self.log.activation == Activation::Early {
            for range in runs(pages.iter().copied()) {
                self.protected.remove_range(range.clone());
                ram.protect(ram.in_alias(range), false)?;
            }
        }
        Ok(())
    }
}
