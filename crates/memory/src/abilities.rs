//! What this kernel and this user's rights allow, found by trying.

use crate::userfault::{FEATURE_MISSING_SHMEM, FEATURE_WP_ASYNC, FEATURE_WP_SHMEM, handshake};
use crate::{Error, RestoreKind, TrackerKind, create};
use simuboost_store::PAGE_SIZE;
use std::os::fd::OwnedFd;

const NO_RIGHTS: &str = "it needs read and write access to /dev/userfaultfd (setfacl -m u:$USER:rw /dev/userfaultfd) \
                         or vm.unprivileged_userfaultfd=1";
const DENIED: &str = "the userfaultfd system call is denied; in a container, allow it in the seccomp profile";

/// For each mechanism, `Ok` or why it cannot be used.
#[derive(Clone, Debug)]
pub struct Abilities {
    /// Asynchronous write-protection: the `log` tracker, and verifying only what a replay wrote.
    pub log: Result<(), String>,
    /// Synchronous write-protection: the `cow` and `kvm` trackers.
    pub cow: Result<(), String>,
    /// Missing-page faults: lazy restore.
    pub lazy: Result<(), String>,
}

impl Abilities {
    /// Asks the kernel.
    pub fn probe() -> Self {
        let attempt = |faults: std::io::Result<OwnedFd>, denied: &str, features, linux| {
            if rustix::param::page_size() != PAGE_SIZE {
                return Err("it needs a host with 4 KiB pages".to_owned());
            }
            handshake(faults.map_err(|_| denied)?, features).map_err(|_| format!("it needs Linux {linux} or later"))
        };
        Self {
            log: attempt(create::best(), DENIED, FEATURE_WP_ASYNC, "6.7"),
            cow: attempt(create::privileged(), NO_RIGHTS, FEATURE_WP_SHMEM, "5.19"),
            lazy: attempt(create::privileged(), NO_RIGHTS, FEATURE_MISSING_SHMEM, "4.11"),
        }
    }

    /// The tracker that was asked for, or the best that works.
    pub fn tracker(&self, wanted: Option<TrackerKind>) -> Result<TrackerKind, Error> {
        match (wanted, &self.log, &self.cow) {
            (Some(kind @ TrackerKind::Log), Err(reason), _)
            | (Some(kind @ (TrackerKind::Cow | TrackerKind::Kvm)), _, Err(reason)) => {
                Err(Error::Unavailable { what: format!("the {kind} tracker"), reason: reason.clone() })
            }
            (Some(kind), ..) => Ok(kind),
            (None, Ok(()), _) => Ok(TrackerKind::Log),
            (None, _, Ok(())) => Ok(TrackerKind::Cow),
            (None, ..) => Ok(TrackerKind::Compare),
        }
    }

    /// The restore path that was asked for, or the best that works.
    pub fn restore(&self, wanted: Option<RestoreKind>) -> Result<RestoreKind, Error> {
        match (wanted, &self.lazy) {
            (Some(RestoreKind::Lazy), Err(reason)) => {
                Err(Error::Unavailable { what: "lazy restore".into(), reason: reason.clone() })
            }
            (Some(kind), _) => Ok(kind),
            (None, Ok(())) => Ok(RestoreKind::Lazy),
            (None, Err(_)) => Ok(RestoreKind::Eager),
        }
    }
}
