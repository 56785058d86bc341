//! AArch64, on QEMU's `virt` machine.

use crate::facts::{Board, Code, Facts, Linux, Mapping, Registers, SystemCall, Threads, bytes_in};

const FRAME: u64 = 0x0000_ffff_ffff_f000;
/// Linux loads modules within this distance of its own code.
const MODULE_REACH: u64 = 2 << 30;

pub(crate) const FACTS: Facts = Facts {
    names: &["aarch64", "arm64"],
    elf_machines: &[183],
    gdb_name: "aarch64",
    board: Board {
        program: "qemu-system-aarch64",
        package: "qemu-system-arm",
        name: "virt",
        // The older interrupt controller serves only eight CPUs. A kernel that QEMU loads uses the device tree.
        options: &["gic-version=3", "its=off", "acpi=off"],
        arguments: &[],
        // QEMU would look in the log for the seeds that it puts in the device tree.
        replay_arguments: &["-machine", "dtb-randomness=off"],
        seeds: 0,
        // Armv8.0, which runs the programs of current distributions.
        default_cpu: "cortex-a72",
        cpu_options: &[],
        // The performance monitor lists more events when instructions are counted.
        fast_cpu_options: ",pmu=off",
        has_bios: false,
        bios_is_flash: true,
        second_port_on_pci: true,
        flash_bytes: Some(64 << 20),
        saves_too_little: false,
        has_lazy_flags: false,
        ram_start: 1 << 30,
        pci_hole: None,
        // mov x0, 0x40800000; mov x2, 0x4000; mov x3, 1
        // 1: msr cntv_tval_el0, x2; msr cntv_ctl_el0, x3; add x1, x1, 1; str x1, [x0]; b 1b
        counting_loop: b"\x00\x10\xa8\xd2\x02\x00\x88\xd2\x23\x00\x80\xd2\x02\xe3\x1b\xd5\
                         \x23\xe3\x1b\xd5\x21\x04\x00\x91\x01\x00\x00\xf9\xfc\xff\xff\x17",
        counter_address: 0x4080_0000,
        counter_store_in_page: 0x18,
    },
    code: Code {
        can_follow_itself: |bytes| can_follow_itself(word(bytes)),
        is_conditional_branch: |bytes| is_conditional_branch(word(bytes)),
        is_system_call: |bytes| word(bytes) & 0xffe0_001f == 0xd400_0001,
        is_exception_return: |bytes| word(bytes) == 0xd69f_03e0,
        may_switch_address_space: |bytes| word(bytes) & !0x1f == 0xd518_2000,
        page_table_register: c"TTBR0_EL1",
        page_table_root: |ttbr| ttbr & FRAME,
        page_table_entry: |entry| {
            (entry & 1 != 0).then_some(Mapping { address: entry & FRAME, is_leaf: entry & 2 == 0 })
        },
        stops_before_access: true,
        pc_register: c"pc",
        pc_number: 32,
        register_reader: c"aarch64_cpu_gdb_read_register",
        register_writer: c"aarch64_cpu_gdb_write_register",
        pushed_by_call: 0,
        segmented_below: 0,
    },
    linux: Linux {
        debian_name: "arm64",
        triplet: "aarch64-linux-gnu",
        debian_kernel: "linux-image-cloud-arm64",
        first_debian: None,
        image_name: "an AArch64 Image",
        image_magic: (0x38, b"ARM\x64"),
        serial_ports: ["ttyAMA0", "ttyS0"],
        isolation: Some("kpti=1"),
        arguments: &[],
        counted_clock: &[],
        host_clock: &["norandmaps"],
        page_table_symbol: "swapper_pg_dir",
        module_area: |code| code.saturating_sub(MODULE_REACH)..code.saturating_add(MODULE_REACH),
    },
    threads: Threads {
        register_numbers: &[
            0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
            29, 30, 31,
        ],
        stack_pointer: 31,
        arguments: [0, 1],
        call_number: 8,
        call_arguments: [0, 1, 2, 3, 4, 5],
        call_result: 0,
        call_bytes: 4,
        // The thread's kernel stack is then empty, and it is aligned to its size.
        returns_to_user: |stack, _| stack % (16 << 10) == 0,
        switch_function: "cpu_switch_to",
        entry_functions: &["el0t_64_sync", "el0t_64_irq"],
        registers,
        system_call,
        // The lowest bits of the saved status give the exception level.
        is_from_user: |frame| frame.get(33).is_some_and(|status| status & 0xf == 0),
        while_entering: |_, _, _| None,
        exec_calls: [221, 281],
        // Linux's own mark, or a page that the hardware may write to.
        is_dirty: |entry| entry & 1 << 55 != 0 || entry & 1 << 7 == 0,
    },
};

fn registers(frame: &[u64]) -> Option<Registers> {
    let (general, rest) = frame.split_at_checked(32)?;
    Some(Registers { pc: *rest.first()?, general: general.into(), unknown: 0 })
}

fn system_call(frame: &[u64]) -> Option<SystemCall> {
    const NO_CALL: u64 = 0xffff_ffff;
    let [original_x0, number] = *frame.get(34..)?.first_chunk()?;
    let number = Some(number & NO_CALL).filter(|&number| number != NO_CALL)?;
    let mut registers = registers(frame)?;
    registers.pc = registers.pc.wrapping_sub(4);
    // These are `read`, `write`, and their forms with an offset or a vector. Until it returns, x0 is as it was.
    let result = registers.general[0];
    let transferred = bytes_in(result, matches!(number, 63..=68) && result != original_x0);
    registers.general[0] = original_x0;
    Some(SystemCall { number, registers, transferred })
}

/// Zero, which is undefined, for the short instructions of 32-bit programs.
fn word(bytes: &[u8]) -> u32 {
    bytes.try_into().map_or(0, u32::from_le_bytes)
}

/// `b.cond`; `cbz`, `cbnz`, `tbz` and `tbnz`.
fn is_conditional_branch(word: u32) -> bool {
    word >> 24 == 0x54 || word & 0x7c00_0000 == 0x3400_0000
}

/// A branch, or a copy or fill of memory that QEMU does in parts.
fn can_follow_itself(word: u32) -> bool {
    let (to_label, to_register) = (word & 0x7c00_0000 == 0x1400_0000, word >> 25 == 0x6b);
    to_label || to_register || is_conditional_branch(word) || word & 0x3b20_0c00 == 0x1900_0400
}

#[cfg(test)]
mod tests {
    use super::FACTS;

    #[test]
    fn instructions_are_told_apart() {
        for (name, word, expected) in [
            ("b .", 0x1400_0000u32, [true, false, false]),
            ("bl", 0x97ff_ffff, [true, false, false]),
            ("ret", 0xd65f_03c0, [true, false, false]),
            ("eret", 0xd69f_03e0, [true, false, false]),
            ("b.ne", 0x54ff_ffe1, [true, true, false]),
            ("cbz x0", 0xb400_0040, [true, true, false]),
            ("tbnz w1, #3", 0x3718_0041, [true, true, false]),
            ("msr ttbr0_el1, x3", 0xd518_2003, [false, false, true]),
            ("msr ttbr1_el1, x3", 0xd518_2023, [false; 3]),
            ("mrs x3, ttbr0_el1", 0xd538_2003, [false; 3]),
            ("str w1, [x0]", 0xb900_0001, [false; 3]),
        ] {
            let code = &FACTS.code;
            let questions = [code.can_follow_itself, code.is_conditional_branch, code.may_switch_address_space];
            assert_eq!(questions.map(|ask| ask(&word.to_le_bytes())), expected, "{name}");
        }
    }
}
