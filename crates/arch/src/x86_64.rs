//! x86-64, on QEMU's `pc` machine.

use crate::facts::{
    Board, Code, Facts, KernelMemory, Linux, Mapping, PciHole, Registers, SystemCall, Threads, bytes_in,
};

const FRAME: u64 = 0x000f_ffff_ffff_f000;

pub(crate) const FACTS: Facts = Facts {
    names: &["x86_64", "x86-64", "amd64"],
    elf_machines: &[62, 3],
    gdb_name: "i386:x86-64",
    board: Board {
        program: "qemu-system-x86_64",
        package: "qemu-system-x86",
        name: "pc",
        // With the HPET, QEMU 10.0 hangs at the first timer after a load.
        options: &["hpet=off", "vmport=off", "smm=off"],
        // The virtual APIC patches guest memory when device state is saved or loaded.
        arguments: &["-global", "apic-common.vapic=off"],
        replay_arguments: &[],
        seeds: 0,
        // x86-64-v2, which runs the programs of current distributions. It leaves out fast string moves, with which
        // libraries copy by `rep movsb` and QEMU counts one instruction for each byte.
        default_cpu: "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt",
        cpu_options: &[],
        fast_cpu_options: "",
        has_bios: true,
        bios_is_flash: false,
        second_port_on_pci: false,
        flash_bytes: None,
        saves_too_little: false,
        has_lazy_flags: true,
        ram_start: 0,
        pci_hole: Some(PciHole { from_bytes: 0xe000_0000, start: 3 << 30 }),
        // Sets the timer to 256 ticks through ports 0x43 and 0x40. Then: sti; 1: incl 0x7d00; jmp 1b
        counting_loop: b"\xb0\x34\xe6\x43\xb0\x00\xe6\x40\xb0\x01\xe6\x40\xfb\x66\xff\x06\x00\x7d\xeb\xf9",
        counter_address: 0x7d00,
        counter_store_in_page: 0xc0d,
    },
    code: Code {
        can_follow_itself,
        is_conditional_branch: |bytes| matches!(split(bytes).1, [0x70..=0x7f | 0xe0..=0xe3, ..] | [0x0f, 0x80..=0x8f, ..]),
        is_system_call: |bytes| split(bytes).1 == [0x0f, 0x05],
        is_exception_return: |bytes| matches!(split(bytes).1, [0xcf] | [0x0f, 0x07]),
        may_switch_address_space: |bytes| matches!(split(bytes).1, [0x0f, 0x22, ..]),
        page_table_register: c"cr3",
        page_table_root: |cr3| cr3 & FRAME,
        page_table_entry,
        stops_before_access: false,
        pc_register: c"rip",
        pc_number: 16,
        register_reader: c"x86_cpu_gdb_read_register",
        register_writer: c"x86_cpu_gdb_write_register",
        pushed_by_call: 8,
        segmented_below: 0x11_0000,
    },
    linux: Linux {
        debian_name: "amd64",
        triplet: "x86_64-linux-gnu",
        debian_kernel: "linux-image-cloud-amd64",
        first_debian: None,
        image_name: "an x86 bzImage",
        image_magic: (0x202, b"HdrS"),
        serial_ports: ["ttyS0", "ttyS1"],
        isolation: Some("pti=on"),
        arguments: &[
            "reboot=t no_timer_check",
            // With the fast string features, the kernel clears and copies by bytes, each an instruction to QEMU.
            "clearcpuid=297,394,580",
            "noreplace-smp pci=lastbus=0",
        ],
        counted_clock: &[
            // There is nothing to calibrate or to watch.
            "tsc=reliable tsc_early_khz=1000000 lpj=4000000",
            // ACPI stays for power-off, but its interrupt routing is slow to interpret, and only more vCPUs need it.
            "acpi=noirq",
        ],
        // The time-stamp counter changes its rate when it starts to count instructions.
        host_clock: &["tsc=unstable", "norandmaps"],
        page_table_symbol: "init_top_pgt",
        module_area: |_| 0xffff_ffff_c000_0000..0xffff_ffff_ff00_0000,
    },
    threads: Threads {
        register_numbers: &[0, 2, 3, 1, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15],
        stack_pointer: 4,
        arguments: [7, 6],
        call_number: RAX,
        call_arguments: [7, 6, 2, 10, 8, 9],
        call_result: RAX,
        call_bytes: 2,
        // `sysret` starts on the program's stack. `iret` finds the selector of the code above its address.
        returns_to_user: |stack, memory| {
            stack.cast_signed() >= 0 || memory(stack.wrapping_add(8)).is_some_and(|selector| selector & 3 == 3)
        },
        switch_function: "__switch_to",
        entry_functions: &["entry_SYSCALL_64", "error_entry"],
        registers,
        system_call,
        is_from_user,
        while_entering: |cpu, saved, memory| entering_call(cpu, saved).or_else(|| entering_interrupt(cpu, memory)),
        exec_calls: EXEC_CALLS,
        is_dirty: |entry| entry & 1 << 6 != 0,
    },
};

/// Where a frame has rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi and r8 to r15.
const PLACES: [usize; 16] = [10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0];
/// Where it has the program counter, from which on the processor itself fills it.
const RIP: usize = 16;
// Positions among the general registers.
const RAX: usize = 0;
const RCX: usize = 1;
const RSP: usize = 4;
const R11: usize = 11;

/// These are the selectors of 64-bit and of 32-bit user code.
fn is_from_user(frame: &[u64]) -> bool {
    matches!(frame.get(RIP + 1).map(|selector| selector & 0xffff), Some(0x33 | 0x23))
}

/// A system call starts on the program's stack, and with its registers. It also ends there, but then the saved frame
/// has the same return address and result.
fn entering_call(cpu: &Registers, saved: &[u64]) -> Option<Registers> {
    let saved = registers(saved)?;
    let is_on_user_stack = cpu.general[RSP].cast_signed() >= 0;
    let is_returning = saved.pc == cpu.general[RCX] && saved.general[RAX] == cpu.general[RAX];
    let pc = cpu.general[RCX].wrapping_sub(2);
    (is_on_user_stack && !is_returning).then(|| Registers { pc, unknown: 1 << RCX | 1 << R11, ..cpu.clone() })
}

/// An interrupt starts on a small stack of its vCPU. Linux builds the frame there, and only then copies it.
fn entering_interrupt(cpu: &Registers, memory: KernelMemory<'_>) -> Option<Registers> {
    const ENTRY_AREA: std::ops::Range<u64> = 0xffff_fe00_0000_0000..0xffff_fe80_0000_0000;
    const FRAME_WORDS: u64 = 21;
    const RDI: usize = 14;
    let stack_pointer = Some(cpu.general[RSP]).filter(|address| ENTRY_AREA.contains(address))?;
    let start = stack_pointer.next_multiple_of(4096) - 8 * FRAME_WORDS;
    let mut frame = (0..FRAME_WORDS).map(|word| memory(start + 8 * word)).collect::<Option<Vec<_>>>()?;
    let missing = usize::try_from(stack_pointer.saturating_sub(start) / 8).ok()?;
    if missing > RIP || !is_from_user(&frame) {
        return None;
    }
    // What has not been pushed yet is still in its register. At first, a return address takes the place of rdi.
    for (place, &value) in PLACES.into_iter().zip(&cpu.general) {
        if place < missing || place == RDI && missing + 1 >= RDI {
            frame[place] = value;
        }
    }
    registers(&frame)
}

fn registers(frame: &[u64]) -> Option<Registers> {
    let frame = frame.first_chunk::<20>()?;
    Some(Registers { pc: frame[RIP], general: PLACES.map(|place| frame[place]).into(), unknown: 0 })
}

/// `execve` and `execveat`.
const EXEC_CALLS: [u64; 2] = [59, 322];

/// `syscall` takes its number from rax, and overwrites rcx with the return address and r11 with the flags.
fn system_call(frame: &[u64]) -> Option<SystemCall> {
    const ORIGINAL_RAX: usize = 15;
    const FLAGS: usize = 18;
    const FLAGS_OF_NEW_PROGRAM: [u64; 2] = [0x200, 0x202];
    let mut registers = registers(frame)?;
    let number = frame[ORIGINAL_RAX];
    registers.unknown = if number.cast_signed() >= 0 && registers.general[RCX] == registers.pc {
        1 << RCX | 1 << R11
    } else if EXEC_CALLS.contains(&number) && !FLAGS_OF_NEW_PROGRAM.contains(&frame[FLAGS]) {
        // `execve` has cleared the registers, but has not yet entered the new program's start in the frame.
        !(1 << RSP)
    } else {
        return None;
    };
    registers.pc = registers.pc.wrapping_sub(2);
    // These are `read`, `write`, and their forms with an offset or a vector. Until it returns, rax holds an error.
    let transferred = bytes_in(registers.general[RAX], matches!(number, 0 | 1 | 17..=20));
    registers.general[RAX] = number;
    Some(SystemCall { number, registers, transferred })
}

/// Splits an encoding into its prefixes and the rest. In 32-bit code a lone `inc` or `dec` looks like a REX prefix and
/// leaves no rest, which suits the questions asked here.
fn split(bytes: &[u8]) -> (&[u8], &[u8]) {
    let is_prefix = |byte| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    bytes.split_at(bytes.iter().position(|&byte| !is_prefix(byte)).unwrap_or(bytes.len()))
}

/// A transfer of control, or a `rep` instruction.
fn can_follow_itself(bytes: &[u8]) -> bool {
    let (prefixes, rest) = split(bytes);
    match *rest {
        [0x6c..=0x6f | 0xa4..=0xa7 | 0xaa..=0xaf, ..] => prefixes.iter().any(|&prefix| prefix >= 0xf2),
        [0xff, modrm, ..] => matches!(modrm >> 3 & 7, 2..=5),
        [0x0f, second, ..] => matches!(second, 0x05 | 0x07 | 0x34 | 0x35 | 0x80..=0x8f | 0xaa),
        [first, ..] => matches!(first, 0x70..=0x7f | 0x9a | 0xc2 | 0xc3 | 0xca..=0xcf | 0xe0..=0xe3 | 0xe8..=0xeb),
        [] => false,
    }
}

fn page_table_entry(entry: u64) -> Option<Mapping> {
    const PRESENT: u64 = 1;
    const HUGE: u64 = 1 << 7;
    (entry & PRESENT != 0).then_some(Mapping { address: entry & FRAME, is_leaf: entry & HUGE != 0 })
}

#[cfg(test)]
mod frame_tests {
    use super::*;

    const TOP: u64 = 0xffff_fe00_0000_3000;

    /// The processor has pushed a frame for the user's instruction at 0x1234, over older words that are all 7.
    fn entry_stack(address: u64) -> Option<u64> {
        let pushed = [0x1234, 0x33, 0x246, 0x7000, 0x2b];
        Some(address.checked_sub(TOP - 40).map_or(7, |offset| pushed[usize::try_from(offset / 8).unwrap()]))
    }

    fn cpu(stack_pointer: u64) -> Registers {
        let mut general: Vec<u64> = (100..116).collect();
        general[RSP] = stack_pointer;
        Registers { pc: 0xffff_ffff_8100_0000, general, unknown: 0 }
    }

    #[test]
    fn an_interrupt_that_has_just_begun_shows_the_live_registers_and_the_pushed_place() {
        let found = entering_interrupt(&cpu(TOP - 40), &entry_stack).unwrap();
        assert_eq!(found, Registers { pc: 0x1234, ..cpu(0x7000) });
        assert_eq!(entering_interrupt(&cpu(TOP - 176), &entry_stack).unwrap().general[0], 7);
        assert_eq!(entering_interrupt(&cpu(TOP - 16), &entry_stack), None);
        assert_eq!(entering_interrupt(&cpu(0xffff_c900_0000_3f00), &entry_stack), None);
    }

    #[test]
    fn a_call_on_the_programs_stack_has_just_begun_unless_its_frame_says_that_it_returns() {
        let cpu = cpu(0x7000);
        let mut saved = [0; 21];
        assert_eq!(entering_call(&cpu, &saved).unwrap().pc, cpu.general[RCX] - 2);
        saved[RIP] = cpu.general[RCX];
        saved[PLACES[RAX]] = cpu.general[RAX];
        assert_eq!(entering_call(&cpu, &saved), None);
    }

    #[test]
    fn execve_is_a_call_until_the_new_program_has_its_start() {
        let mut frame = [0; 21];
        frame[15..19].copy_from_slice(&[59, 0x1236, 0x33, 0x246]);
        let call = system_call(&frame).unwrap();
        assert_eq!((call.registers.pc, call.registers.unknown), (0x1234, !(1 << RSP)));
        frame[18] = 0x200;
        assert!(system_call(&frame).is_none());
    }
}
