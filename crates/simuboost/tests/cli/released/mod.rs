//! Nothing that users of the released version, commit 13caea8, rely on may break.
//!
//! The lists here were taken from that commit's binary, manual and API documentation. A change adds to the product and
//! leaves them alone.

mod documents;
mod fields;
#[rustfmt::skip]
mod items;
mod options;
mod runs;

/// That commit's example of the library, unchanged.
#[allow(deprecated, dead_code, reason = "it only has to compile, with the names of its time")]
#[rustfmt::skip]
mod misses;
