//! Places where a run can live: a directory, which may be shared, or an S3 bucket.

mod copy;
mod directory;
pub(crate) mod layout;
mod location;
mod results;
mod s3;
mod shelf;
mod source;
mod upload;

pub use copy::Copied;
pub(crate) use directory::Directory;
pub(crate) use location::Access;
pub use location::Location;
pub(crate) use shelf::{Shelf, ShelfOrigin};
pub use source::Source;
pub(crate) use source::{chunks_to_read, occupied_chunks};
pub use upload::Upload;
