//! The two kinds of guest address. They are types of their own, so that neither passes for an offset in a file.

use serde::{Deserialize, Serialize};

/// An address on the guest's memory bus. RAM may start above 0 there, and may have a hole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PhysicalAddress(pub u64);

/// An address as the guest's code uses it, before paging.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct VirtualAddress(pub u64);
