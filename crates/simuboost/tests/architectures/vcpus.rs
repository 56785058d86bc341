//! The plugin in a real QEMU with two vCPUs and a window. The guest is RISC-V, whose harts all start by themselves.

use crate::machines::qemus;
use simuboost_analysis::trace::Trace;
use simuboost_analysis::{Analyses, Error, Merger, NoGuest, Phases, Window};
use simuboost_engine::{ANALYSIS_PLUGIN, Arch};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

const START: u64 = 0x8000_0000;
const SHARED: u64 = 0x8010_0000;
const LOOP: std::ops::Range<u64> = START + 12..START + 32;
/// Each hart counts in one shared word for ever, and stores its number in a page of its own.
const PROGRAM: [u32; 8] = [
    0x0010_0297, // auipc t0, 0x100
    0x00c5_1313, // slli t1, a0, 12
    0x0053_0333, // add t1, t1, t0
    0x0002_b383, // loop: ld t2, 0(t0)
    0x0013_8393, // addi t2, t2, 1
    0x0072_b023, // sd t2, 0(t0)
    0x04a3_3023, // sd a0, 64(t1)
    0xff1f_f06f, // j loop
];
const WINDOW: Window = Window { skip: 2_000_000, warm: 500_000, measure: 1_000_003 };

/// Leaves the analyses' files in `dir`.
fn simulate(qemu: &str, accelerator: &str, dir: &Path) -> Output {
    std::fs::write(dir.join("plugin.so"), ANALYSIS_PLUGIN).unwrap();
    std::fs::write(dir.join("program"), PROGRAM.map(u32::to_le_bytes).concat()).unwrap();
    let mut command = Command::new("timeout");
    command.args(["60", qemu]).args("-machine virt -smp 2 -nodefaults -display none -bios program".split(' '));
    command.args(accelerator.split(' ')).args(["-plugin", "./plugin.so,out=."]);
    command.current_dir(dir).stdin(Stdio::null()).output().unwrap()
}

#[test]
fn a_window_follows_each_vcpu_and_ends_qemu() {
    for qemu in qemus(Arch::Riscv64) {
        let results = tempfile::tempdir().unwrap();
        let (dir, analyses) = (results.path().join("0"), ["count", "cache", "trace", "bbv"].map(String::from));
        let analyses = Analyses::parse(&analyses).unwrap();
        std::fs::create_dir(&dir).unwrap();
        analyses.prepare_window(&dir, 0, WINDOW).unwrap();
        // With this shift, a turn lasts some 100,000 instructions.
        let output = simulate(&qemu, "-accel tcg,thread=single -icount shift=10,sleep=off", &dir);
        assert!(output.status.success(), "{qemu}: {output:?}");

        let Phases { skipped, warmed, measured, complete } = Phases::read(&dir).unwrap();
        assert!((WINDOW.skip..WINDOW.skip + 50).contains(&skipped), "{skipped}");
        assert!((WINDOW.warm..WINDOW.warm + 5).contains(&warmed), "{warmed}");
        assert_eq!((measured, complete), (WINDOW.measure, true));
        let mut merger = Merger::new(&analyses, results.path()).unwrap();
        let figures = merger.absorb(&dir).unwrap();
        let merged = merger.finish(Arc::new(NoGuest)).unwrap().results;
        assert_eq!(figures["count"]["instructions"], measured);

        let (mut next_pcs, mut turns, mut cpu, mut first_count) = ([None; 2], 0u64, None, None);
        let read = Trace::open(results.path()).unwrap().read(0..u64::MAX, |record| {
            let pc = record.instruction.pc;
            turns += u64::from(cpu.replace(record.cpu) != cpu);
            match record.access {
                None => {
                    let next = if pc + 4 == LOOP.end { LOOP.start } else { pc + 4 };
                    assert!(next_pcs[record.cpu as usize].replace(next).is_none_or(|it| it == pc), "{record:?}");
                }
                Some(access) if access.paddr == SHARED => first_count = first_count.or(access.value),
                Some(access) => assert_eq!(access.paddr, SHARED + 4096 * u64::from(record.cpu) + 64),
            }
            Ok::<_, Error>(())
        });
        read.unwrap();
        assert!(turns > 5, "the vCPUs took only {turns} turns on {qemu}");
        // A turn that ends between the load and the store loses the other hart's counts, but never adds any.
        assert!(first_count.is_none_or(|count| (1..=(skipped + warmed) / 5 + 2).contains(&count.try_into().unwrap())));

        // Each turn finds the shared line taken, and everything else as it was left.
        let cache = &figures["cache"];
        for figure in [&cache["l1d"]["misses"], &cache["l2"]["misses"], &cache["invalidations"]] {
            assert!((turns - 2..=turns).contains(&figure.as_u64().unwrap()), "{turns} turns: {cache}");
        }
        assert!(cache["llc"]["misses"] == 0 && cache["l1i"]["misses"] == 0 && cache["l1d"]["unknown"] == 0, "{cache}");
        assert!(merged["bbv"]["blocks"].as_u64() <= Some(3), "turns split the loop: {}", merged["bbv"]);
    }
}

#[test]
fn vcpus_on_several_threads_are_refused() {
    for qemu in qemus(Arch::Riscv64) {
        let dir = tempfile::tempdir().unwrap();
        Analyses::default().prepare_window(dir.path(), 0, Window { measure: u64::MAX, ..Window::default() }).unwrap();
        let output = simulate(&qemu, "-accel tcg,thread=multi", dir.path());
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("thread=single"), "{output:?}");
    }
}
