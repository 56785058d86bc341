//! What `simuboost-arch` exported.

use super::*;

use arch::Arch as _;
fn arch_variants(it: &arch::Arch) {
    match it {
        arch::Arch::X86_64 => {}
        arch::Arch::Aarch64 => {}
        arch::Arch::Riscv64 => {}
    }
}
const _: [arch::Arch; 3] = arch::Arch::ALL;
fn arch_host() { let _: arch::Arch = arch::Arch::host(); }
fn arch_is_native(it: arch::Arch) { let _: bool = arch::Arch::is_native(it); }
const fn arch_name(it: arch::Arch) { let _: &'static str = arch::Arch::name(it); }
const fn arch_program(it: arch::Arch) { let _: &'static str = arch::Arch::program(it); }
const fn arch_elf_machine(it: arch::Arch) { let _: u16 = arch::Arch::elf_machine(it); }
fn arch_of_elf_machine(machine: u16) { let _: Option<arch::Arch> = arch::Arch::of_elf_machine(machine); }
fn arch_of_kernel(head: &[u8]) { let _: Option<arch::Arch> = arch::Arch::of_kernel(head); }
const fn arch_gdb_name(it: arch::Arch) { let _: &'static str = arch::Arch::gdb_name(it); }
const fn arch_board(it: arch::Arch) { let _: &'static arch::Board = arch::Arch::board(it); }
const fn arch_code(it: arch::Arch) { let _: &'static arch::Code = arch::Arch::code(it); }
const fn arch_linux(it: arch::Arch) { let _: &'static arch::Linux = arch::Arch::linux(it); }
fn arch_ram(it: arch::Arch, bytes: u64) { let _: arch::RamLayout = arch::Arch::ram(it, bytes); }
implements!(arch::Arch: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display + std::str::FromStr);

use arch::Board as _;
fn board_fields(it: &arch::Board) {
    let arch::Board { program, package, name, options, arguments, replay_arguments, seeds, default_cpu, cpu_options, fast_cpu_options, has_bios, bios_is_flash, second_port_on_pci, flash_bytes, saves_too_little, has_lazy_flags, ram_start, pci_hole, counting_loop, .. } = it;
    let _: &&'static str = program;
    let _: &&'static str = package;
    let _: &&'static str = name;
    let _: &&'static [&'static str] = options;
    let _: &&'static [&'static str] = arguments;
    let _: &&'static [&'static str] = replay_arguments;
    let _: &usize = seeds;
    let _: &&'static str = default_cpu;
    let _: &&'static [&'static str] = cpu_options;
    let _: &&'static str = fast_cpu_options;
    let _: &bool = has_bios;
    let _: &bool = bios_is_flash;
    let _: &bool = second_port_on_pci;
    let _: &Option<u64> = flash_bytes;
    let _: &bool = saves_too_little;
    let _: &bool = has_lazy_flags;
    let _: &u64 = ram_start;
    let _: &Option<arch::PciHole> = pci_hole;
    let _: &&'static [u8] = counting_loop;
}
implements!(arch::Board: Send + Sync);

use arch::Code as _;
fn code_fields(it: &arch::Code) {
    let arch::Code { can_follow_itself, is_conditional_branch, may_switch_address_space, page_table_register, page_table_root, page_table_entry, stops_before_access, pc_register, pc_number, register_reader, segmented_below, .. } = it;
    let _: &fn(&[u8]) -> bool = can_follow_itself;
    let _: &fn(&[u8]) -> bool = is_conditional_branch;
    let _: &fn(&[u8]) -> bool = may_switch_address_space;
    let _: &&'static std::ffi::CStr = page_table_register;
    let _: &fn(u64) -> u64 = page_table_root;
    let _: &fn(u64) -> Option<arch::Mapping> = page_table_entry;
    let _: &bool = stops_before_access;
    let _: &&'static std::ffi::CStr = pc_register;
    let _: &u8 = pc_number;
    let _: &&'static std::ffi::CStr = register_reader;
    let _: &u64 = segmented_below;
}
implements!(arch::Code: Send + Sync);

use arch::Linux as _;
fn linux_fields(it: &arch::Linux) {
    let arch::Linux { debian_name, triplet, debian_kernel, first_debian, image_name, image_magic, serial_ports, isolation, arguments, counted_clock, host_clock, page_table_symbol, module_area, .. } = it;
    let _: &&'static str = debian_name;
    let _: &&'static str = triplet;
    let _: &&'static str = debian_kernel;
    let _: &Option<&'static str> = first_debian;
    let _: &&'static str = image_name;
    let _: &(usize, &'static [u8]) = image_magic;
    let _: &[&'static str; 2] = serial_ports;
    let _: &Option<&'static str> = isolation;
    let _: &&'static [&'static str] = arguments;
    let _: &&'static [&'static str] = counted_clock;
    let _: &&'static [&'static str] = host_clock;
    let _: &&'static str = page_table_symbol;
    let _: &fn(u64) -> std::ops::Range<u64> = module_area;
}
implements!(arch::Linux: Send + Sync);

use arch::Mapping as _;
fn mapping_fields(it: &arch::Mapping) {
    let arch::Mapping { address, is_leaf } = it;
    let _: &u64 = address;
    let _: &bool = is_leaf;
}
implements!(arch::Mapping: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq);

use arch::PciHole as _;
fn pci_hole_fields(it: &arch::PciHole) {
    let arch::PciHole { from_bytes, start } = it;
    let _: &u64 = from_bytes;
    let _: &u64 = start;
}
implements!(arch::PciHole: Send + Sync + Clone + Copy);

use arch::RamLayout as _;
fn ram_layout_start(it: arch::RamLayout) { let _: u64 = arch::RamLayout::start(it); }
fn ram_layout_regions(it: arch::RamLayout) { let _: _ = arch::RamLayout::regions(it); }
fn ram_layout_physical(it: arch::RamLayout, offset: u64) { let _: Option<u64> = arch::RamLayout::physical(it, offset); }
fn ram_layout_offset(it: arch::RamLayout, physical: u64) { let _: Option<u64> = arch::RamLayout::offset(it, physical); }
implements!(arch::RamLayout: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq);

fn is_firmware(pc: u64, paddr: u64) { let _: bool = arch::is_firmware(pc, paddr); }
fn is_kernel(pc: u64, paddr: u64) { let _: bool = arch::is_kernel(pc, paddr); }
fn may_hold_kernel(addresses: &std::ops::RangeInclusive<u64>) { let _: bool = arch::may_hold_kernel(addresses); }
