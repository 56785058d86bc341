//! One guest in one QEMU: the libraries that run inside it, its disk, its consoles, and the loading of a checkpoint.
#![forbid(unsafe_code)]

mod console;
pub mod embedded;
mod origin;
mod served_disk;
mod watch;

pub use console::{CONSOLE_LOG, KERNEL_LOG, Lines, serial_ports};
pub use origin::{Origin, devices_for, load_firmware, serve_disk};
pub use served_disk::ServedDisk;
pub use watch::Watch;
