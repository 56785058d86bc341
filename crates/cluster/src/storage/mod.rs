//! Places where a run's files can live: a directory, which may be shared, or an S3 bucket.
//!
//! The user names a [`Location`]. With the user's credentials that becomes an [`Access`], which can be sent to a
//! node, and which opens as an [`ObjectStore`].

mod directory;
mod location;
mod object_store;
mod s3;

pub(crate) use directory::Directory;
pub(crate) use location::Access;
pub use location::Location;
pub(crate) use object_store::{Listing, ObjectStore};
