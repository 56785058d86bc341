//! What `simuboost-arch` exported.

use super::*;

variants!(arch::Arch { X86_64, Aarch64, Riscv64 });
const _: [arch::Arch; 3] = arch::Arch::ALL;
function!(arch::Arch::host() -> arch::Arch);
function!(arch::Arch::is_native(it: arch::Arch) -> bool);
const fn arch_name(it: arch::Arch) { let _: &'static str = arch::Arch::name(it); }
const fn arch_program(it: arch::Arch) { let _: &'static str = arch::Arch::program(it); }
const fn arch_elf_machine(it: arch::Arch) { let _: u16 = arch::Arch::elf_machine(it); }
function!(arch::Arch::of_elf_machine(machine: u16) -> Option<arch::Arch>);
function!(arch::Arch::of_kernel(head: &[u8]) -> Option<arch::Arch>);
const fn arch_gdb_name(it: arch::Arch) { let _: &'static str = arch::Arch::gdb_name(it); }
const fn arch_board(it: arch::Arch) { let _: &'static arch::Board = arch::Arch::board(it); }
const fn arch_code(it: arch::Arch) { let _: &'static arch::Code = arch::Arch::code(it); }
const fn arch_linux(it: arch::Arch) { let _: &'static arch::Linux = arch::Arch::linux(it); }
function!(arch::Arch::ram(it: arch::Arch, bytes: u64) -> arch::RamLayout);
implements!(arch::Arch: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned + Display + std::str::FromStr);

fields!(arch::Board {
    program: &'static str,
    package: &'static str,
    name: &'static str,
    options: &'static [&'static str],
    arguments: &'static [&'static str],
    replay_arguments: &'static [&'static str],
    seeds: usize,
    default_cpu: &'static str,
    cpu_options: &'static [&'static str],
    fast_cpu_options: &'static str,
    has_bios: bool,
    bios_is_flash: bool,
    second_port_on_pci: bool,
    flash_bytes: Option<u64>,
    saves_too_little: bool,
    has_lazy_flags: bool,
    ram_start: u64,
    pci_hole: Option<arch::PciHole>,
    counting_loop: &'static [u8],
    ..
});
implements!(arch::Board: Send + Sync);

fields!(arch::Code {
    can_follow_itself: fn(&[u8]) -> bool,
    is_conditional_branch: fn(&[u8]) -> bool,
    may_switch_address_space: fn(&[u8]) -> bool,
    page_table_register: &'static std::ffi::CStr,
    page_table_root: fn(u64) -> u64,
    page_table_entry: fn(u64) -> Option<arch::Mapping>,
    stops_before_access: bool,
    pc_register: &'static std::ffi::CStr,
    pc_number: u8,
    register_reader: &'static std::ffi::CStr,
    segmented_below: u64,
    ..
});
implements!(arch::Code: Send + Sync);

fields!(arch::Linux {
    debian_name: &'static str,
    triplet: &'static str,
    debian_kernel: &'static str,
    first_debian: Option<&'static str>,
    image_name: &'static str,
    image_magic: (usize, &'static [u8]),
    serial_ports: [&'static str; 2],
    isolation: Option<&'static str>,
    arguments: &'static [&'static str],
    counted_clock: &'static [&'static str],
    host_clock: &'static [&'static str],
    page_table_symbol: &'static str,
    module_area: fn(u64) -> Range<u64>,
    ..
});
implements!(arch::Linux: Send + Sync);

fields!(arch::Mapping { address: u64, is_leaf: bool });
implements!(arch::Mapping: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);

fields!(arch::PciHole { from_bytes: u64, start: u64 });
implements!(arch::PciHole: Send + Sync + Clone + Copy);

function!(arch::RamLayout::start(it: arch::RamLayout) -> u64);
function!(arch::RamLayout::regions(it: arch::RamLayout) -> _);
function!(arch::RamLayout::physical(it: arch::RamLayout, offset: u64) -> Option<u64>);
function!(arch::RamLayout::offset(it: arch::RamLayout, physical: u64) -> Option<u64>);
implements!(arch::RamLayout: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq);

function!(arch::is_firmware(pc: u64, paddr: u64) -> bool);
function!(arch::is_kernel(pc: u64, paddr: u64) -> bool);
function!(arch::may_hold_kernel(addresses: &std::ops::RangeInclusive<u64>) -> bool);
