//! Finds the names of the code that ran, in the guest at the end of the simulated range.

use std::sync::Arc;

use simuboost_symbols::{Evidence, Executed, Medium, Symbols};

use crate::event::Instruction;
use crate::{Arch, Error, GuestImage, Place};

pub(crate) fn executed(instruction: &Instruction) -> Executed<'_> {
    Executed { pc: instruction.pc, paddr: instruction.paddr, bytes: instruction.bytes() }
}

/// The symbols of the code in `evidence`, and the disk that holds its files.
pub(crate) fn find_symbols(
    arch: Arch,
    evidence: Evidence,
    guest: &Arc<dyn GuestImage>,
    place: &Place,
) -> Result<(Symbols, Medium), Error> {
    let for_ram = Arc::clone(guest);
    let for_disk = Arc::clone(guest);
    let ram = Medium::new(guest.ram_size(), move |offset, buffer| for_ram.read_ram(offset, buffer));
    let disk = Medium::new(guest.disk_size(), move |offset, buffer| for_disk.read_disk(offset, buffer));
    let disk = disk.with_lower_layer(guest.lower_layer().map_err(Error::io(&place.dir))?);
    let symbols = Symbols::find(arch, evidence, &ram, &disk).map_err(Error::io(&place.dir))?;
    Ok((symbols, disk))
}
