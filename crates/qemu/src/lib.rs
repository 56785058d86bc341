//! Stock QEMU as a child process: its command line, QMP, the preloaded library, and the formats of its device
//! state and replay log.
#![forbid(unsafe_code)]

mod accelerator;
mod arch;
mod card;
mod child;
mod cpu_model;
mod device_state;
mod devices;
mod extra_args;
mod gdb;
mod kvmclock;
mod launch;
mod layout;
mod library;
mod machine;
mod plugin;
mod process;
mod program;
#[path = "../../inject/src/protocol.rs"]
mod protocol;
mod qmp;
mod registers;
mod replay_log;
mod sections;
mod seeds;
mod translate;
mod uplink;

pub use accelerator::{Accelerator, KvmAbilities};
pub use arch::Arch;
pub use card::Card;
pub use child::memory_file;
pub use device_state::{DeviceState, LogPosition};
pub use devices::{DiskProbe, find_uefi};
pub use gdb::{GdbLink, Packet};
pub use launch::{Launch, Role, SerialPort};
pub use library::Library;
pub use machine::{DiskBus, Firmware, Machine};
pub use plugin::Plugin;
pub use process::Qemu;
pub use program::{Program, Version};
pub use qmp::{Message, Qmp, Shutdown};
pub use registers::{Register, Registers};
pub use replay_log::{LogPiece, ReplayLog};
pub use translate::{idle_nanoseconds, translate};
pub use uplink::{Outside, Uplink};

use std::io;

/// Why QEMU could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The program is missing, or is no QEMU that can be used.
    #[error(
        "cannot use QEMU {program:?}: {problem}; install {package} 7.2 or later, or name one with --qemu; \
         `simuboost doctor` gives the command for this machine"
    )]
    Program {
        /// As the user named it.
        program: std::path::PathBuf,
        /// What is wrong with it.
        problem: String,
        /// What has the right one.
        package: &'static str,
    },
    /// The machine cannot be had as it was asked for.
    #[error("{0}")]
    Refused(String),
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: &'static str,
        /// What the kernel said.
        cause: io::Error,
    },
    /// QEMU answered a command with an error.
    #[error("QEMU refused a command: {0}")]
    Command(String),
    /// QEMU is there but does not answer.
    #[error("QEMU did not answer for {0} seconds")]
    Silent(u64),
    /// QEMU closed its sockets. [`Qemu::explain`] adds why.
    #[error("QEMU ended unexpectedly")]
    Gone,
    /// One of the above, with what QEMU left behind.
    #[error("{summary}{}", if log.is_empty() { String::new() } else { format!("; it said:\n{log}") })]
    Failed {
        /// What happened.
        summary: String,
        /// The end of its output.
        log: String,
    },
    /// Device state or a replay log does not have the form that QEMU writes.
    #[error("the {what} is malformed: {problem}")]
    Malformed {
        /// Which of the two.
        what: &'static str,
        /// What is wrong, and where.
        problem: String,
    },
}

/// Names the action in a failed system call's error.
fn failed<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |cause| Error::System { action, cause: cause.into() }
}
