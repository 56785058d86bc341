//! One guest in one QEMU. This is the only place that starts a guest and loads a checkpoint, whether for a recording, a
//! replay, an estimate or the debugger.
//!
//! A [`VmConfig`] says which QEMU runs which machine. [`Vm::spawn`] starts that QEMU, paused. The guest then boots, or
//! gets a checkpoint from [`Vm::load`] or [`Vm::load_replica`]. A cut is [`Vm::stop`], [`Vm::save_state`] and
//! [`Vm::resume`]. Dropping a [`Vm`] kills its QEMU; [`Vm::exit`] lets the plugins write their results first.
#![forbid(unsafe_code)]

mod config;
mod console;
mod cut;
pub mod embedded;
mod load;
mod process;
mod recorded_log;
mod replaceable_image;
mod served_disk;
mod watch;

pub use config::VmConfig;
pub use console::{CONSOLE_LOG, KERNEL_LOG, Lines, serial_ports, serial_ports_in_memory};
pub use cut::{SavedState, StopAttempt};
pub use load::{RestorePoint, choose_restore, devices_for};
pub use process::{Setup, Start, Vm};
pub use served_disk::{HostFiles, ServedDisk};
pub use watch::Watch;
