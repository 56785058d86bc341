//! The QEMUs of each architecture, and a program for each that needs no cross-compiler.

use crate::sandbox::{Sandbox, skip};
use simuboost_engine::Arch;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// Where the known program's code is, and how often it goes round its loop.
pub const KNOWN_START: u64 = 0x2000_0000 + HEADER_BYTES;
pub const KNOWN_ROUNDS: u64 = 0xc000;
/// What it then stores.
pub const KNOWN_MARK: &str = "0x5ee";
const HEADER_BYTES: u64 = 120;

/// Those that run. The first is the one on `PATH`.
pub fn qemus(arch: Arch) -> Vec<String> {
    let list = std::env::var(format!("SIMUBOOST_TEST_QEMUS_{}", arch.name().to_uppercase()));
    let runs = |qemu: &&str| {
        Command::new(qemu).arg("--version").output().inspect_err(|_| skip(&format!("{qemu} is missing"))).is_ok()
    };
    list.as_deref().unwrap_or(arch.program()).split(':').filter(runs).map(Into::into).collect()
}

/// Sets a counter; counts it down in a loop of two instructions; stores the mark on the stack; exits with status 0.
pub fn known_code(arch: Arch) -> Vec<u8> {
    let words: [u32; 7] = match arch {
        Arch::Aarch64 => [0xd298_0000, 0xf100_0400, 0x54ff_ffe1, 0xd280_bdc1, 0xf900_03e1, 0xd280_0ba8, 0xd400_0001],
        Arch::Riscv64 => [0x0000_c537, 0xfff5_0513, 0xfe05_1ee3, 0x5ee0_0593, 0x00b1_3023, 0x05d0_0893, 0x0000_0073],
        Arch::X86_64 => unreachable!("its programs are compiled"),
    };
    words.map(u32::to_le_bytes).concat()
}

/// Leaves that code as the static program `known`.
pub fn write_known(sandbox: &Sandbox, arch: Arch) {
    write_program(sandbox, arch, "known", &known_code(arch));
}

/// Leaves any code as a static program, in which it lies at [`KNOWN_START`].
pub fn write_program(sandbox: &Sandbox, arch: Arch, name: &str, code: &[u8]) {
    let base = KNOWN_START - HEADER_BYTES;
    let size = HEADER_BYTES + code.len() as u64;
    let kind = 2 | u64::from(arch.elf_machine()) << 16 | 1 << 32;
    let file_header = [0x0001_0102_464c_457f, 0, kind, KNOWN_START, 64, 0, 64 << 32 | 56 << 48, 1];
    let segment = [1 | 5 << 32, 0, base, base, size, size, 0x1000];
    let headers = file_header.into_iter().chain(segment).flat_map(u64::to_le_bytes);
    std::fs::write(sandbox.path(name), headers.chain(code.iter().copied()).collect::<Vec<_>>()).unwrap();
    std::fs::set_permissions(sandbox.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
}
