//! A record as one row: of text, of CSV, or of 32 bytes.

use std::fmt;
use std::io::{self, Write};

use simuboost_analysis::trace::Record;

/// The fields that instructions and accesses have in common.
pub(crate) struct Row {
    pub kind: &'static str,
    pub privilege: &'static str,
    pub vaddr: u64,
    pub paddr: u64,
    pub size: u8,
    pub io: bool,
}

impl Row {
    pub fn of(Record { instruction, access, .. }: &Record) -> Self {
        let privilege = if instruction.is_kernel() { "kernel" } else { "user" };
        let (kind, vaddr, paddr, size, io) = match access {
            None => ("exec", instruction.pc, instruction.paddr, instruction.len, false),
            Some(data) => (if data.store { "store" } else { "load" }, data.vaddr, data.paddr, data.size, data.io),
        };
        Self { kind, privilege, vaddr, paddr, size, io }
    }
}

/// An instruction's machine code, or an access's value if it has one.
struct Data<'a>(&'a Record);

impl fmt::Display for Data<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.access {
            None => self.0.instruction.bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}")),
            Some(access) => access.value.map_or(Ok(()), |value| write!(f, "{value:#x}")),
        }
    }
}

pub(crate) fn text(record: &Record, out: &mut impl Write) -> io::Result<()> {
    let Row { kind, privilege, vaddr, paddr, size, io } = Row::of(record);
    write!(
        out,
        "{:>12} {:>2} {privilege:<6} {:016x} {kind:<5} {vaddr:016x} {paddr:010x} {size:>2}",
        record.index, record.cpu, record.instruction.pc
    )?;
    if record.access.is_none_or(|access| access.value.is_some()) {
        write!(out, " {}", Data(record))?;
    }
    out.write_all(if io { b" io\n" } else { b"\n" })
}

pub(crate) const CSV_HEADER: &str = "instruction,cpu,privilege,pc,kind,vaddr,paddr,size,io,value,code\n";

pub(crate) fn csv(record: &Record, out: &mut impl Write) -> io::Result<()> {
    let Row { kind, privilege, vaddr, paddr, size, io } = Row::of(record);
    let index = record.index;
    let cpu = record.cpu;
    let pc = record.instruction.pc;
    let io = u8::from(io);
    write!(out, "{index},{cpu},{privilege},{pc:#x},{kind},{vaddr:#x},{paddr:#x},{size},{io},")?;
    // The prefix keeps a spreadsheet from reading code such as `90` or `31e4` as a decimal number.
    if record.access.is_some() { writeln!(out, "{},", Data(record)) } else { writeln!(out, ",0x{}", Data(record)) }
}

pub(crate) fn raw(record: &Record) -> [u8; 32] {
    let Row { vaddr, paddr, size, io, .. } = Row::of(record);
    let kind = record.access.map_or(0, |access| 1 + u8::from(access.store));
    let mut bytes = [0; 32];
    for (field, number) in bytes.chunks_exact_mut(8).zip([record.index, record.instruction.pc, vaddr, paddr]) {
        field.copy_from_slice(&number.to_le_bytes());
    }
    bytes[30..].copy_from_slice(&record.cpu.to_le_bytes()[..2]);
    bytes[6] = size;
    bytes[7] = kind | u8::from(record.instruction.is_kernel()) << 2 | u8::from(io) << 3;
    bytes
}
