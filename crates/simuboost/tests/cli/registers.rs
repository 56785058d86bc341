//! Verification compares the registers. Each guest here keeps a value that a changed QEMU gives it in registers alone,
//! so the replay ends with the recorded RAM, disk and instruction count.

use crate::sandbox::*;
use simuboost_engine::Arch;

/// Prints `~`, and then copies its CPU's stepping to `esi`, `mm3`, `xmm5` and `cr2` for ever.
#[rustfmt::skip]
const X86_64: &[u8] = &[
    0xfa,                               // cli
    0xba, 0xf8, 0x03, 0xb0, 0x7e, 0xee, // out 0x3f8, '~'
    0x0f, 0x20, 0xe0, 0x0d, 0x00, 0x02, // mov eax, cr4; or ax, OSFXSR
    0x0f, 0x22, 0xe0,                   // mov cr4, eax
    0x66, 0xb8, 0x01, 0x00, 0x00, 0x00, // again: mov eax, 1
    0x0f, 0xa2,                         // cpuid
    0x66, 0x89, 0xc6,                   // mov esi, eax
    0x0f, 0x6e, 0xd8,                   // movd mm3, eax
    0x66, 0x0f, 0x6e, 0xe8,             // movd xmm5, eax
    0x0f, 0x22, 0xd0,                   // mov cr2, eax
    0xeb, 0xe9,                         // jmp again
];

/// Prints `~`, and then copies the time to four registers for ever.
const AARCH64: &[u32] = &[
    0xd2a1_2001, // mov x1, UART
    0x5280_0fc2, // mov w2, '~'
    0xb900_0022, // str w2, [x1]
    0xd2a0_0600, // mov x0, FPEN
    0xd518_1040, // msr cpacr_el1, x0
    0xd503_3fdf, // isb
    0xd53b_e045, // again: mrs x5, cntvct_el0
    0x9e67_00a7, // fmov d7, x5
    0xd518_d085, // msr tpidr_el1, x5
    0xd518_4025, // msr elr_el1, x5
    0x17ff_fffc, // b again
];

/// The same.
const RISCV64: &[u32] = &[
    0x1000_02b7, // lui t0, UART
    0x07e0_0313, // li t1, '~'
    0x0062_8023, // sb t1, 0(t0)
    0x0000_62b7, // lui t0, FS
    0x1002_a073, // csrs sstatus, t0
    0xc010_23f3, // again: rdtime x7
    0xf203_84d3, // fmv.d.x f9, x7
    0x1413_9073, // csrw sepc, x7
    0x1433_9073, // csrw stval, x7
    0xff1f_f06f, // j again
];

/// Records the guest in `guest.img`, and replays one interval: first as it is, then with `edit` applied to each word of
/// QEMU's command line. Gives the error of the second replay.
fn error_of_changed_replay(sandbox: &Sandbox, qemu: &str, options: &str, edit: &str) -> String {
    let words = format!("record --json --memory 64M --disk guest.img --interval 30ms -o r {options} --qemu");
    let mut recorder = sandbox.spawn(sandbox.command(&words, &[qemu]));
    recorder.await_checkpoint("r", 0);
    wait_for("the guest's loop", || sandbox.read("r/console.log").contains('~').then_some(()));
    let start = number(&sandbox.json("control r checkpoint", &[])["checkpoint"]);
    recorder.end_after("r", start + 1).status(0);

    let simulate = format!("simulate r --json --intervals {start} --qemu");
    assert_exact(&sandbox.simuboost(&simulate, &[qemu]).status(0).json(), 1);
    let script = format!("#!/bin/bash\nexec '{qemu}' \"${{@/{edit}}}\"");
    std::fs::write(sandbox.path("changed-qemu"), script).unwrap();
    sandbox.sh("chmod +x changed-qemu");
    let changed = sandbox.simuboost(&simulate, &["./changed-qemu"]).status(1).json();
    assert_eq!(changed["intervals"][0]["verified"], false);
    changed["intervals"][0]["error"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_names(error: &str, registers: [&str; 4]) {
    assert!(error.starts_with("registers differ from checkpoint"), "{error}");
    for register in registers {
        assert!(error.contains(&format!(" {register} of vCPU 0 is 0x")), "no {register} in: {error}");
    }
}

#[test]
fn differing_x86_64_registers_are_named_on_each_qemu() {
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        let mut image = X86_64.to_vec();
        image.resize(1 << 20, 0);
        image[510..512].copy_from_slice(&[0x55, 0xaa]);
        std::fs::write(sandbox.path("guest.img"), image).unwrap();
        let options = "--arch x86_64 --cpu qemu64,stepping=3";
        let error = error_of_changed_replay(&sandbox, &qemu, options, "stepping=3/stepping=9");
        assert_names(&error, ["rsi", "fpr3", "xmm5", "cr2"]);
        assert!(error.contains("rsi of vCPU 0 is 0x60fb9, not 0x60fb3"), "{error}");
    }
}

#[test]
fn differing_aarch64_and_riscv64_registers_are_named_on_each_qemu() {
    let guests = [
        (Arch::Aarch64, AARCH64, ["x5", "v7", "tpidr_el1", "elr_el1"]),
        (Arch::Riscv64, RISCV64, ["x7", "f9", "sepc", "stval"]),
    ];
    for (arch, code, registers) in guests {
        let programs = std::env::var(format!("SIMUBOOST_TEST_QEMUS_{}", arch.name().to_uppercase()));
        for qemu in programs.as_deref().unwrap_or(arch.program()).split(':') {
            let sandbox = Sandbox::new();
            if sandbox.program(qemu).arg("--version").output().is_err() {
                skip(&format!("{qemu} is missing"));
                continue;
            }
            let mut image: Vec<_> = code.iter().flat_map(|word| word.to_le_bytes()).collect();
            image.resize(1 << 20, 0);
            std::fs::write(sandbox.path("guest.img"), image).unwrap();
            // QEMU stops a guest that has no timer only every two seconds of its clock. A large shift makes those short.
            let options = format!("--arch {} --kernel guest.img --shift 10", arch.name());
            assert_names(&error_of_changed_replay(&sandbox, qemu, &options, "shift=10/shift=9"), registers);
        }
    }
}
