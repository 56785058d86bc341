//! 64-bit RISC-V, on QEMU's `virt` machine.

use std::ops::Range;

use crate::facts::{Board, Code, Facts, Linux, Mapping, Registers, SystemCall, Threads, bytes_in};

const RAM_START: u64 = 2 << 30;
/// Where QEMU puts OpenSBI, which serves the kernel's timer. The kernel follows it.
pub(crate) const FIRMWARE: Range<u64> = RAM_START..RAM_START + (2 << 20);
const PAGE_NUMBER: u64 = (1 << 44) - 1;

pub(crate) const FACTS: Facts = Facts {
    names: &["riscv64", "rv64"],
    elf_machines: &[243],
    gdb_name: "riscv:rv64",
    board: Board {
        program: "qemu-system-riscv64",
        package: "qemu-system-misc",
        name: "virt",
        options: &[],
        arguments: &[],
        replay_arguments: &[],
        // One for the device tree, and another at the reset.
        seeds: 2,
        default_cpu: "rv64",
        // No timer of this machine is in QEMU's saved state, and the preloaded library keeps only the board's.
        cpu_options: &["sstc=off"],
        fast_cpu_options: "",
        has_bios: false,
        bios_is_flash: false,
        second_port_on_pci: true,
        flash_bytes: Some(32 << 20),
        saves_too_little: true,
        has_lazy_flags: false,
        ram_start: RAM_START,
        pci_hole: None,
        // auipc t0, 1; 1: rdtime a0; addi a0, a0, 2000; li a7, 0; ecall; addi t1, t1, 1; sd t1, 0(t0); j 1b
        counting_loop: b"\x97\x12\x00\x00\x73\x25\x10\xc0\x13\x05\x05\x7d\x93\x08\x00\x00\
                         \x73\x00\x00\x00\x13\x03\x13\x00\x23\xb0\x62\x00\x6f\xf0\x9f\xfe",
        counter_address: 0x8020_1000,
        counter_store_in_page: 0x18,
    },
    code: Code {
        can_follow_itself,
        is_conditional_branch,
        is_system_call: |bytes| bytes == [SYSTEM, 0, 0, 0],
        is_exception_return: |bytes| bytes == [SYSTEM, 0, 0x20, 0x10],
        may_switch_address_space,
        page_table_register: c"satp",
        page_table_root: |satp| (satp & PAGE_NUMBER) << 12,
        page_table_entry,
        stops_before_access: true,
        pc_register: c"pc",
        pc_number: 32,
        register_reader: c"riscv_cpu_gdb_read_register",
        register_writer: c"riscv_cpu_gdb_write_register",
        pushed_by_call: 0,
        segmented_below: 0,
    },
    linux: Linux {
        debian_name: "riscv64",
        triplet: "riscv64-linux-gnu",
        debian_kernel: "linux-image-riscv64",
        first_debian: Some("trixie"),
        image_name: "a RISC-V Image",
        image_magic: (0x38, b"RSC\x05"),
        serial_ports: ["ttyS0", "ttyS1"],
        isolation: None,
        arguments: &[],
        counted_clock: &[],
        host_clock: &["norandmaps"],
        page_table_symbol: "swapper_pg_dir",
        module_area: |_| 0xffff_ffff_0000_0000..0xffff_ffff_8000_0000,
    },
    threads: Threads {
        register_numbers: &[
            0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
            29, 30, 31,
        ],
        stack_pointer: 2,
        arguments: [10, 11],
        call_number: 17,
        call_arguments: [10, 11, 12, 13, 14, 15],
        call_result: 10,
        call_bytes: 4,
        // The interrupted code's stack pointer has been restored by then.
        returns_to_user: |stack, _| stack.cast_signed() >= 0,
        switch_function: "__switch_to",
        entry_functions: &["handle_exception"],
        registers,
        system_call,
        // Bit 8 of the saved status is the previous privilege.
        is_from_user: |frame| frame.get(32).is_some_and(|status| status & 1 << 8 == 0),
        while_entering: |_, _, _| None,
        exec_calls: [221, 281],
        is_dirty: |entry| entry & 1 << 7 != 0,
    },
};

/// The frame has the program counter in the place of x0, which is always zero.
fn registers(frame: &[u64]) -> Option<Registers> {
    let mut general = frame.get(..32)?.to_vec();
    let pc = std::mem::take(&mut general[0]);
    Some(Registers { pc, general, unknown: 0 })
}

fn system_call(frame: &[u64]) -> Option<SystemCall> {
    const CALL_FROM_USER: u64 = 8;
    const A0: usize = 10;
    const A7: usize = 17;
    let [cause, original_a0] = *frame.get(34..)?.first_chunk()?;
    let mut registers = registers(frame).filter(|_| cause == CALL_FROM_USER)?;
    registers.pc = registers.pc.wrapping_sub(4);
    // These are `read`, `write`, and their forms with an offset or a vector. Until it returns, a0 is as it was, or
    // holds an error.
    let number = registers.general[A7];
    let result = registers.general[A0];
    let transferred = bytes_in(result, matches!(number, 63..=68) && result != original_a0);
    registers.general[A0] = original_a0;
    Some(SystemCall { number, registers, transferred })
}

const BRANCH: u8 = 0x63;
const JALR: u8 = 0x67;
const JAL: u8 = 0x6f;
const SYSTEM: u8 = 0x73;

fn is_conditional_branch(bytes: &[u8]) -> bool {
    match *bytes {
        // `c.beqz` and `c.bnez`.
        [low, high] => low & 3 == 1 && high >> 6 == 3,
        [low, ..] => low & 0x7f == BRANCH,
        [] => false,
    }
}

/// A branch, a jump, or a return from a trap.
fn can_follow_itself(bytes: &[u8]) -> bool {
    is_conditional_branch(bytes)
        || match *bytes {
            // `c.j`; `c.jr` and `c.jalr`.
            [low, high] => (low & 3, high >> 5) == (1, 5) || (low & 0x7f, high >> 5) == (2, 4),
            [SYSTEM, 0, 0x20, 0x10 | 0x30] => true,
            [low, ..] => matches!(low & 0x7f, JAL | JALR),
            [] => false,
        }
}

/// Any access to `satp`.
fn may_switch_address_space(bytes: &[u8]) -> bool {
    const SATP: u32 = 0x180;
    bytes.try_into().map(u32::from_le_bytes).is_ok_and(|word| word & 0x7f == SYSTEM.into() && word >> 20 == SATP)
}

fn page_table_entry(entry: u64) -> Option<Mapping> {
    const VALID: u64 = 1;
    const PERMISSIONS: u64 = 0b1110;
    let address = (entry >> 10 & PAGE_NUMBER) << 12;
    (entry & VALID != 0).then_some(Mapping { address, is_leaf: entry & PERMISSIONS != 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_are_told_apart() {
        for (name, word, expected) in [
            ("j .", 0x0000_006fu32, [true, false, false]),
            ("jalr a5", 0x0007_80e7, [true, false, false]),
            ("sret", 0x1020_0073, [true, false, false]),
            ("c.j .", 0xa001, [true, false, false]),
            ("c.ret", 0x8082, [true, false, false]),
            ("c.jalr a5", 0x9782, [true, false, false]),
            ("bne a0, a1", 0xfeb5_1ee3, [true, true, false]),
            ("c.bnez a0", 0xfd7d, [true, true, false]),
            ("csrw satp, a0", 0x1805_1073, [false, false, true]),
            ("wfi", 0x1050_0073, [false; 3]),
            ("c.mv a0, a1", 0x852e, [false; 3]),
            ("c.sw a1, (a0)", 0xc10c, [false; 3]),
        ] {
            let bytes = &word.to_le_bytes()[..if word & 3 == 3 { 4 } else { 2 }];
            let questions = [can_follow_itself, is_conditional_branch, may_switch_address_space];
            assert_eq!(questions.map(|ask| ask(bytes)), expected, "{name}");
        }
    }
}
