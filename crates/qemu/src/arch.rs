//! The parts of QEMU's command line that follow from the guest's architecture, whose facts are in [`Arch`].

use crate::protocol::{FLASH_BYTES_VARIABLE, RISCV_STATE_VARIABLE};
use crate::{Error, failed, memory_file};
pub use simuboost_arch::Arch;
use std::fs::File;
use std::io::Write;

/// The start of `-machine`'s value.
pub(crate) fn board(arch: Arch) -> String {
    [&[arch.board().name], arch.board().options].concat().join(",")
}

/// The value of `-cpu`.
pub(crate) fn cpu(arch: Arch, model: &str) -> String {
    [&[model], arch.board().cpu_options].concat().join(",")
}

/// The arguments that connect the two serial ports.
pub(crate) fn serial_ports(arch: Arch, [first, second]: [&str; 2]) -> Vec<String> {
    // Some versions give the board another port of its own if there is a second `-serial`, so that one goes nowhere.
    let rest: &[&str] = if arch.board().second_port_on_pci {
        &["null", "-serial", second, "-device", "pci-serial,chardev=serial2"]
    } else {
        &[second]
    };
    [&["-serial", first, "-serial"], rest].concat().into_iter().map(String::from).collect()
}

/// What the preloaded library has to know about the board.
pub(crate) fn environment(arch: Arch) -> impl Iterator<Item = (&'static str, String)> {
    let flash = arch.board().flash_bytes.map(|bytes| (FLASH_BYTES_VARIABLE, bytes.to_string()));
    flash.into_iter().chain(arch.board().saves_too_little.then(|| (RISCV_STATE_VARIABLE, "1".into())))
}

/// A device tree with nothing but an empty `/chosen`. The guest never sees it, since its own is in the RAM that is loaded.
pub(crate) fn empty_device_tree() -> Result<File, Error> {
    const BEGIN: u32 = 1;
    const END: u32 = 2;
    const FINISH: u32 = 9;
    // Magic number, size, offsets of nodes, strings and reservations, versions, boot CPU, sizes of strings and nodes.
    let header = [0xd00d_feed, 88, 56, 88, 40, 17, 16, 0, 0, 32];
    let nodes = [BEGIN, 0, BEGIN, u32::from_be_bytes(*b"chos"), u32::from_be_bytes(*b"en\0\0"), END, END, FINISH];
    let bytes: Vec<u8> = [&header[..], &[0; 4], &nodes].concat().into_iter().flat_map(u32::to_be_bytes).collect();
    let mut file = memory_file("simuboost-device-tree")?;
    file.write_all(&bytes).map_err(failed("write a device tree"))?;
    Ok(file)
}
