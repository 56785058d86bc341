//! Why nothing was installed.

use std::io;
use std::path::{Path, PathBuf};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// After any of these, what was installed before is still there.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
#[non_exhaustive]
pub enum Error {
    #[error("there is no directory to install in; set HOME or XDG_DATA_HOME")]
    NoHome,
    #[error("--mirror {0:?} is not a URL such as http://HOST/debian; Debian's signature makes https unnecessary")]
    BadMirror(String),
    #[error(
        "cannot download {url}: {cause}; set http_proxy, name another --mirror, or bring a file from \
         `simuboost setup --save FILE` and use --from FILE"
    )]
    Download { url: String, cause: io::Error },
    #[error("the saved file lacks {0}; save it with the same --arch, on a host of the same architecture")]
    NotSaved(String),
    #[error("cannot run gpgv, which checks Debian's signature: {0}; it is in the package gpgv or gnupg2")]
    NoGpgv(io::Error),
    #[error("the list of packages is not signed by Debian; gpgv says: {0}")]
    NotSigned(String),
    #[error("{0} does not match the hash that Debian signed; a mirror that is being updated does that for a while")]
    WrongHash(String),
    #[error("Debian has no package {0} for this architecture")]
    NoPackage(String),
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

/// An adapter for `map_err` that adds the action and the path.
pub(crate) fn on(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.into(), cause }
}
