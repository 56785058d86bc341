//! The analyses give the serial run's results on every architecture, whatever the guest does and wherever it is cut.

use crate::machines::{qemus, write_program};
use crate::sandbox::{Sandbox, assert_exact, items, needs_x86_64, number};
use simuboost_engine::Arch;

const SEED: u64 = 16;
const ANALYSES: &str =
    "-a count -a cache:by=process,traffic=dramsim3 -a branch:by=function -a reuse -a profile -a events";

/// What guests are made of. The first runs code from new pages and frees them, after which QEMU treats those pages
/// differently from a QEMU that has not seen it.
const PARTS: [&str; 6] = [
    "mkdir d; cp /usr/bin/busybox d/busybox; d/busybox echo hi; rm -r d",
    "i=0; while [ $i -lt 200 ]; do i=$((i+1)); done",
    "seq 300 | sort -r | gzip > f; sync",
    "dd if=/dev/zero of=g bs=4093 count=50 2>/dev/null; mv g h",
    "sleep 0.05 & sh -c 'kill -9 $$'; wait",
    "ls -l /proc/self/fd /missing 2>&1 | md5sum",
];

/// A linear congruential generator, which gives numbers below a bound.
fn numbers(mut state: u64) -> impl FnMut(usize) -> usize {
    move |bound| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        usize::try_from(state >> 33).unwrap() % bound
    }
}

fn parallel_equals_serial(arch: Arch, qemus: Vec<String>) {
    let mut below = numbers(SEED + u64::from(arch.elf_machine()));
    for qemu in qemus {
        let sandbox = Sandbox::new();
        let parts: Vec<_> = [0, below(6), below(6), below(6)].map(|part| PARTS[part]).into();
        let script = parts.join("; ");
        let words = format!("record --arch {arch} --isolate --memory 192M --interval {}ms -o r --qemu", 20 + below(40));
        sandbox.json(&words, &[&qemu, "--", "sh", "-c", &script]);
        let simulate = |how: &str| sandbox.json(&format!("simulate r {how} {ANALYSES} --qemu"), &[&qemu]);
        let serial = simulate("--serial");
        let parallel = simulate(&format!("--pieces {}", 3 + below(4)));
        assert_exact(&parallel, 3);

        let case = format!("on {qemu} for {script}");
        for (analysis, expected) in serial["results"].as_object().unwrap() {
            assert!(parallel["results"][analysis] == *expected, "{analysis} differs {case}");
        }
        for file in ["events.jsonl", "profile.folded", "callgrind.out", "cache.dramsim3.trace"] {
            let [one, other] =
                [&serial, &parallel].map(|it| sandbox.read(format!("{}/{file}", it["output_dir"].as_str().unwrap())));
            assert!(!one.is_empty() && one == other, "{file} differs {case}");
        }
        sandbox.simuboost("events r", &[]).status(0).says(&[
            "d/busybox\" [\"d/busybox\", \"echo\", \"hi\"]",
            "write(1, \"hi\\n\", 3) = 3",
            "file: remove",
        ]);
        assert!(items(&serial["results"]["cache"], "processes").iter().any(|process| process["name"] == "busybox"));
    }
}

#[test]
fn on_x86_64() {
    needs_x86_64!();
    parallel_equals_serial(Arch::X86_64, crate::sandbox::qemus());
}

#[test]
fn on_aarch64() {
    parallel_equals_serial(Arch::Aarch64, qemus(Arch::Aarch64));
}

#[test]
fn on_riscv64() {
    parallel_equals_serial(Arch::Riscv64, qemus(Arch::Riscv64));
}

#[test]
fn aarch64_zeroes_flushes_and_prefetches_lines() {
    const ROUNDS: u64 = 0xf000;
    const CODE: [u32; 12] = [
        0xd29e_0000, // mov x0, #ROUNDS
        0xd140_07ff, // sub sp, sp, #4096
        0x9100_03e1, // mov x1, sp
        0x9274_cc21, // and x1, x1, #~4095
        0xd50b_7421, // dc zva, x1
        0xd50b_7e21, // dc civac, x1
        0xf940_0022, // ldr x2, [x1]
        0xf980_4020, // prfm pldl1keep, [x1, #128]
        0xf100_0400, // subs x0, x0, #1
        0x54ff_ff61, // b.ne back to the dc zva
        0xd280_0ba8, // mov x8, #93
        0xd400_0001, // svc #0
    ];
    for qemu in qemus(Arch::Aarch64) {
        let sandbox = Sandbox::new();
        write_program(&sandbox, Arch::Aarch64, "lines", &CODE.map(u32::to_le_bytes).concat());
        let words = "run --arch aarch64 --memory 192M --copy lines -a count -a cache -o r --qemu";
        let results = &sandbox.json(words, &[&qemu, "--", "./lines"])["results"];
        let cache = &results["cache"];
        let once_each =
            [&results["count"]["user"]["stores"], &cache["llc"]["user"]["misses"], &cache["llc"]["writebacks"]];
        for count in once_each.into_iter().chain([&cache["flushes"], &cache["prefetches"]]) {
            assert!((ROUNDS..2 * ROUNDS).contains(&number(count)), "{count} on {qemu}: {results}");
        }
    }
}
