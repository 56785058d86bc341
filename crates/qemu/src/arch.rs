//! All that depends on the guest's architecture.

use serde::{Deserialize, Serialize};

/// A guest architecture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Arch {
    /// A PC.
    #[default]
    X86_64,
}

impl Arch {
    /// The QEMU that emulates it.
    pub fn program(self) -> &'static str {
        match self {
            Self::X86_64 => "qemu-system-x86_64",
        }
    }
}
