//! The headers that make a checkpoint's RAM an ELF core, in the form that Linux gives a 64-bit process's.

use super::paging::Segment;
use super::processor::{Processor, ram_regions};
use super::{DEVICES, paging};
use crate::{Error, Result};
use simuboost_qemu::Machine;
use simuboost_store::{Checkpoint, PAGE_SIZE};

const IDENTIFICATION: &[u8; 16] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0";
const ET_CORE: u64 = 4;
const PT_LOAD: u64 = 1;
const PT_NOTE: u64 = 4;
const READ_WRITE_EXECUTE: u64 = 7;
const NT_PRSTATUS: u64 = 1;
/// In place of a number of segments that does not fit: the first section header has it.
const PN_XNUM: u64 = 0xffff;
const FILE_HEADER_BYTES: u64 = 64;
const SECTION_HEADER_BYTES: u64 = 64;
const PROGRAM_HEADER_BYTES: u64 = 56;
/// Where `elf_prstatus` has the thread's number and its registers.
const THREAD_AT: usize = 32;
const REGISTERS_AT: usize = 112;

/// The addresses at which a core shows RAM.
#[derive(Clone, Copy)]
pub(crate) enum Addresses {
    Physical,
    /// Those of the first vCPU.
    Virtual,
}

/// Little-endian numbers, each with its size.
fn put(into: &mut Vec<u8>, fields: &[(u64, usize)]) {
    fields.iter().for_each(|&(value, bytes)| into.extend(&value.to_le_bytes()[..bytes]));
}

/// What comes before the RAM plane in the file.
pub(crate) fn headers(checkpoint: &Checkpoint, machine: &Machine, addresses: Addresses) -> Result<Vec<u8>> {
    let processors = Processor::all(machine.arch, &checkpoint.attachment(DEVICES)?)?;
    let regions = ram_regions(machine);
    let segments = match (addresses, processors[0].page_tables) {
        (Addresses::Physical, _) => regions.into_iter().map(Segment::identity).collect(),
        (Addresses::Virtual, Some(tables)) => paging::mappings(checkpoint, &regions, tables)?,
        (Addresses::Virtual, None) => {
            let id = checkpoint.manifest().id;
            return Err(Error::Usage(format!(
                "--paging needs an x86-64 guest in long mode, and checkpoint {id} is not"
            )));
        }
    };
    Ok(encode(machine.arch.elf_machine(), &notes(&processors), &segments))
}

/// Each vCPU becomes a thread.
fn notes(processors: &[Processor]) -> Vec<u8> {
    let mut notes = Vec::new();
    for (thread, processor) in (1..).zip(processors) {
        let mut status = vec![0; THREAD_AT];
        put(&mut status, &[(thread, 4)]);
        status.resize(REGISTERS_AT, 0);
        // The last field says that there are no floating-point registers.
        status.extend(processor.registers.iter().map(|(_, value)| *value).chain([0]).flat_map(u64::to_le_bytes));
        put(&mut notes, &[(5, 4), (status.len() as u64, 4), (NT_PRSTATUS, 4)]);
        notes.extend(b"CORE\0\0\0\0".iter().chain(&status));
    }
    notes
}

fn encode(machine: u16, notes: &[u8], segments: &[Segment]) -> Vec<u8> {
    let count = segments.len() as u64 + 1;
    let notes_bytes = notes.len() as u64;
    let programs_at = FILE_HEADER_BYTES + SECTION_HEADER_BYTES;
    let notes_at = programs_at + count * PROGRAM_HEADER_BYTES;
    let ram_at = (notes_at + notes_bytes).next_multiple_of(PAGE_SIZE as u64);
    let sections = u64::from(count >= PN_XNUM);

    let mut file = IDENTIFICATION.to_vec();
    put(&mut file, &[(ET_CORE, 2), (machine.into(), 2), (1, 4), (0, 8), (programs_at, 8)]);
    put(&mut file, &[(sections * FILE_HEADER_BYTES, 8), (0, 4), (FILE_HEADER_BYTES, 2), (PROGRAM_HEADER_BYTES, 2)]);
    put(&mut file, &[(count.min(PN_XNUM), 2), (SECTION_HEADER_BYTES, 2), (sections, 2), (0, 2)]);
    file.extend([0; 44]);
    put(&mut file, &[(count, 4), (0, 8), (0, 8)]);

    let mut program_header = |kind, flags, words: [u64; 6]| {
        put(&mut file, &[(kind, 4), (flags, 4)]);
        put(&mut file, &words.map(|word| (word, 8)));
    };
    program_header(PT_NOTE, 0, [notes_at, 0, 0, notes_bytes, 0, 4]);
    for &Segment { address, physical, offset, bytes } in segments {
        program_header(
            PT_LOAD,
            READ_WRITE_EXECUTE,
            [ram_at + offset, address.0, physical.0, bytes, bytes, PAGE_SIZE as u64],
        );
    }
    file.extend(notes);
    file.resize(file.len().next_multiple_of(PAGE_SIZE), 0);
    file
}
