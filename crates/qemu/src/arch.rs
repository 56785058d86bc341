//! The parts of QEMU's command line that follow from the guest's architecture, whose facts are in [`Arch`].

use crate::Machine;
use crate::protocol::{FLASH_BYTES_VARIABLE, RISCV_STATE_VARIABLE};
pub use simuboost_arch::Arch;

/// The start of `-machine`'s value.
pub(crate) fn board(arch: Arch) -> String {
    [&[arch.board().name], arch.board().options].concat().join(",")
}

/// The value of `-cpu`.
pub(crate) fn cpu(arch: Arch, model: &str) -> String {
    [&[model], arch.board().cpu_options].concat().join(",")
}

/// The arguments that connect the two serial ports.
pub(crate) fn serial_ports(machine: &Machine, [console, other]: [&str; 2]) -> Vec<String> {
    let [first, second] = if machine.console_on_second_port { [other, console] } else { [console, other] };
    // Some versions give the board another port of its own if there is a second `-serial`, so that one goes nowhere.
    let rest: &[&str] = if machine.arch.board().second_port_on_pci {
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
