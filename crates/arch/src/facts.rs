//! The form of an architecture's table.

use std::ffi::CStr;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) struct Facts {
    /// Its own, then those that others use.
    pub names: &'static [&'static str],
    /// Its own, then those of other programs that it runs.
    pub elf_machines: &'static [u16],
    pub gdb_name: &'static str,
    pub board: Board,
    pub code: Code,
    pub linux: Linux,
    pub threads: Threads,
}

/// A machine of QEMU's.
#[non_exhaustive]
pub struct Board {
    /// The QEMU that has it.
    pub program: &'static str,
    /// The package of Debian and Ubuntu with that program.
    pub package: &'static str,
    /// Its name for `-machine`.
    pub name: &'static str,
    /// What `-machine` always gets too.
    pub options: &'static [&'static str],
    /// QEMU's further arguments.
    pub arguments: &'static [&'static str],
    /// Those for a QEMU that follows a replay log.
    pub replay_arguments: &'static [&'static str],
    /// How many random numbers such a QEMU still takes from the log while it builds the machine.
    pub seeds: usize,
    /// The default for `--cpu`.
    pub default_cpu: &'static str,
    /// What `-cpu` always ends with.
    pub cpu_options: &'static [&'static str],
    /// What it also ends with in fast mode, so that the CPU is the same with and without counted instructions.
    pub fast_cpu_options: &'static str,
    /// Whether it comes with firmware that boots from a disk.
    pub has_bios: bool,
    /// Whether `-bios` goes into flash.
    pub bios_is_flash: bool,
    /// Whether the second serial port is a PCI card, because the board has only one of its own.
    pub second_port_on_pci: bool,
    /// The size of each of its flash chips, which are left empty and out of checkpoints.
    pub flash_bytes: Option<u64>,
    /// Whether QEMU's saved state lacks the timer and some registers, so the preloaded library keeps them.
    pub saves_too_little: bool,
    /// Whether the flags of floating-point exceptions reach the saved state only once someone has read them.
    pub has_lazy_flags: bool,
    /// The guest-physical address of RAM.
    pub ram_start: u64,
    /// Where RAM is interrupted.
    pub pci_hole: Option<PciHole>,
    /// Code that counts in memory for ever: a boot sector if the board has a BIOS, and otherwise a kernel. It keeps a
    /// timer set, without which QEMU answers only every 2^31 ns of guest time. It is slow, so a replay has little to do.
    pub counting_loop: &'static [u8],
    /// The physical address of that loop's counter.
    pub counter_address: u64,
    /// Where in its page the loop has the instruction that stores the counter.
    pub counter_store_in_page: u64,
}

/// The range below 4 GiB that a PC keeps for devices. What RAM would lie in it or beyond starts at 4 GiB instead.
#[derive(Clone, Copy)]
pub struct PciHole {
    /// The least RAM that is split.
    pub from_bytes: u64,
    /// Where the first part then ends.
    pub start: u64,
}

/// What has to be known about machine code to follow it. Each function takes one instruction's bytes.
#[non_exhaustive]
pub struct Code {
    /// Whether it can complete and be followed by itself, as a transfer of control can.
    pub can_follow_itself: fn(&[u8]) -> bool,
    /// Whether it is a conditional branch.
    pub is_conditional_branch: fn(&[u8]) -> bool,
    /// Whether it is the instruction by which a 64-bit program calls the kernel.
    pub is_system_call: fn(&[u8]) -> bool,
    /// Whether it is one by which the kernel returns from a system call, an interrupt or a fault.
    pub is_exception_return: fn(&[u8]) -> bool,
    /// Whether it may write the page-table register.
    pub may_switch_address_space: fn(&[u8]) -> bool,
    /// QEMU's name for the register that holds the page table of user code.
    pub page_table_register: &'static CStr,
    /// That table's physical address, from the register's value.
    pub page_table_root: fn(u64) -> u64,
    /// What a word of a page table for 4 KiB pages maps, above its lowest level.
    pub page_table_entry: fn(u64) -> Option<Mapping>,
    /// Whether a watchpoint stops the guest before the access, rather than after its instruction.
    pub stops_before_access: bool,
    /// QEMU's name for the program counter.
    pub pc_register: &'static CStr,
    /// Its number for a debugger.
    pub pc_number: u8,
    /// QEMU's function that reads a register for a debugger.
    pub register_reader: &'static CStr,
    /// QEMU's function that writes one.
    pub register_writer: &'static CStr,
    /// The bytes that a call pushes on the stack.
    pub pushed_by_call: u64,
    /// The addresses below this may be reached through a segment, so the program counter does not tell them.
    pub segmented_below: u64,
}

/// A valid entry of a page table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The physical address in it.
    pub address: u64,
    /// Whether that is memory, rather than the next table.
    pub is_leaf: bool,
}

/// Linux on an architecture.
#[non_exhaustive]
pub struct Linux {
    /// The architecture's name in Debian and Ubuntu.
    pub debian_name: &'static str,
    /// The name of its directories of libraries.
    pub triplet: &'static str,
    /// Debian's kernel for virtual machines.
    pub debian_kernel: &'static str,
    /// The first Debian that has the architecture, if an older one is still in use.
    pub first_debian: Option<&'static str>,
    /// What its bootable kernel is called.
    pub image_name: &'static str,
    /// The offset and the bytes by which that is recognised.
    pub image_magic: (usize, &'static [u8]),
    /// The devices of the two serial ports.
    pub serial_ports: [&'static str; 2],
    /// The kernel argument that keeps memory from depending on QEMU's TLB, which is in no checkpoint. Reclaim clears
    /// accessed bits without a flush. Page-table isolation flushes on each return to user mode, so what the TLB held
    /// cannot decide whether a bit is set again.
    pub isolation: Option<&'static str>,
    /// Arguments that speed up a guest around a command.
    pub arguments: &'static [&'static str],
    /// More of those, if the guest's clock counts instructions.
    pub counted_clock: &'static [&'static str],
    /// Those for a guest on host time, whose checkpoints go on with a clock that counts instructions. A process
    /// that starts in a simulation must also get the addresses that it had in the recording, or it meets no landmark.
    pub host_clock: &'static [&'static str],
    /// The symbol of the kernel's own page table.
    pub page_table_symbol: &'static str,
    /// Where modules are loaded, given an address in the kernel's code.
    pub module_area: fn(u64) -> Range<u64>,
}

/// What it takes to tell where a thread of Linux is in its program.
#[non_exhaustive]
pub struct Threads {
    /// A debugger's number for each general register, in the order in which QEMU keeps them. The positions below and
    /// [`Registers::general`] use that order.
    pub register_numbers: &'static [u8],
    /// The position of the stack pointer.
    pub stack_pointer: usize,
    /// The positions of a function's first two arguments.
    pub arguments: [usize; 2],
    /// The position of the register that holds a system call's number.
    pub call_number: usize,
    /// The positions of its arguments.
    pub call_arguments: [usize; 6],
    /// The position of its result.
    pub call_result: usize,
    /// The size of its instruction.
    pub call_bytes: u64,
    /// Whether a return from an exception that starts with this stack pointer leads to user code.
    pub returns_to_user: fn(u64, KernelMemory<'_>) -> bool,
    /// The kernel's function that takes the previous and the next thread, and in which only the next one's stack is
    /// used for calls and returns.
    pub switch_function: &'static str,
    /// The kernel's functions of which one runs soon after each entry from user code.
    pub entry_functions: &'static [&'static str],
    /// Reads the start of the kernel's `pt_regs`, whose order is also that of a core dump.
    pub registers: fn(&[u64]) -> Option<Registers>,
    /// If a whole `pt_regs` is that of a system call: the call, as it was made.
    pub system_call: fn(&[u64]) -> Option<SystemCall>,
    /// Whether a `pt_regs` was saved on the way from user code.
    pub is_from_user: fn(&[u64]) -> bool,
    /// The program's registers, from those of a vCPU that is entering the kernel and has yet to save them with its
    /// thread, whose `pt_regs` is the second argument. `None` if it is not at such a moment.
    pub while_entering: fn(&Registers, &[u64], KernelMemory<'_>) -> Option<Registers>,
    /// The numbers of `execve` and `execveat`.
    pub exec_calls: [u64; 2],
    /// Whether a page table's entry says that its page has been written.
    pub is_dirty: fn(u64) -> bool,
}

/// The state in which an instruction starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    /// The instruction's address.
    pub pc: u64,
    /// The general registers.
    pub general: Vec<u64>,
    /// One bit for each of them whose value is not known.
    pub unknown: u32,
}

/// A system call that is in progress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// The bytes that it has read or written, if it is about to return that number. Otherwise zero.
    pub transferred: u64,
    /// Which call it is.
    pub number: u64,
    /// The state in which its instruction started.
    pub registers: Registers,
}

/// Reads a word at a virtual address of the kernel.
pub type KernelMemory<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// A system call's result as a number of bytes, if the call reads or writes and has not failed.
pub(crate) fn bytes_in(result: u64, reads_or_writes: bool) -> u64 {
    if reads_or_writes && result.cast_signed() > 0 { result } else { 0 }
}
