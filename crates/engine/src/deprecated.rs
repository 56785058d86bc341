//! The names that earlier releases had for items that have been renamed.

pub use simuboost_simulate::deprecated::*;

/// The former name of [`Message`](crate::Message).
#[deprecated(note = "renamed to `Message`")]
pub type Letter = crate::Message;

/// The former name of [`MessageSink`](crate::MessageSink).
#[deprecated(note = "renamed to `MessageSink`")]
pub type Post = crate::MessageSink;

/// The former name of [`ChangedRange`](crate::ChangedRange).
#[deprecated(note = "renamed to `ChangedRange`")]
pub type Stretch = crate::ChangedRange;
