//! Checkpoints against what QEMU itself held at the cut, as `programs/tap.py` sees it.

use crate::sandbox::*;
use serde_json::Value;
use std::process::Command;

/// A command that records `script` into `r`, with `tap.py` between simuboost and QEMU. The tap counts the cuts of one
/// boot. A script whose last disk is compared has to sync, or the flush after the cut would add to it.
fn tap_command(sandbox: &Sandbox, qemu: &str, words: &str, script: &str, variables: &[(&str, &str)]) -> Command {
    let tap = source("tap.py");
    let mut command = sandbox
        .command(words, &["--json", "--isolate", "-o", "r", "--qemu", tap.to_str().unwrap(), "--", "sh", "-c", script]);
    command.env("TAP_QEMU", qemu).env("TAP_DIR", sandbox.path("")).envs(variables.iter().copied());
    command
}

/// Runs such a command to its end.
fn tapped(sandbox: &Sandbox, qemu: &str, words: &str, script: &str, variables: &[(&str, &str)]) -> Value {
    Outcome::of(&mut tap_command(sandbox, qemu, words, script, variables)).status(0).json()
}

fn has_gdb(sandbox: &Sandbox) -> bool {
    sandbox.program("gdb").arg("--version").output().inspect_err(|_| skip("gdb is not installed")).is_ok()
}

fn assert_exports_equal(sandbox: &Sandbox, checkpoints: impl IntoIterator<Item = usize>) {
    for index in checkpoints {
        sandbox.json(&format!("export r {index} --ram ram --disk image"), &[]);
        // Unlike cmp, it does not read holes.
        let compare = "qemu-img compare -q -f raw -F raw";
        sandbox.sh(&format!("{compare} ram.{index} ram; {compare} disk.{index} image"));
        assert_eq!(sandbox.sh(&format!("stat -c %s ram.{index}")), sandbox.sh("stat -c %s ram"));
    }
}

#[test]
fn every_tracker_gives_pmemsave_and_the_guests_disk() {
    needs_x86_64!();
    for qemu in &qemus() {
        for tracker in ["compare", "log", "cow"] {
            let sandbox = Sandbox::new();
            if tracker != "compare" && !sandbox.has(&format!("{tracker} tracker")) {
                continue;
            }
            let words = format!("record --memory 96M --interval 400ms --tracker {tracker}");
            let script = "for i in $(seq 4); do head -c 262144 /dev/urandom > f$i; sync; sleep 0.15; done";
            let run = tapped(&sandbox, qemu, &words, script, &[("TAP_DISK", "r/root.img")]);
            let count = items(&run, "checkpoints").len();
            assert!(count >= 3 && total(&run, "checkpoints", "dirty_disk_bytes") >= 1 << 20);
            assert_eq!(run["tracker"], tracker);
            assert_exports_equal(&sandbox, 0..count);
        }
    }
}

#[test]
fn ram_on_both_sides_of_the_pci_hole() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let words = "record --memory 4G --keep-free-pages --interval never";
    let variables = [("TAP_DISK", "r/root.img"), ("TAP_FROM", "1")];
    tapped(&sandbox, &qemus()[0], words, "head -c 1048576 /dev/urandom > /dev/shm/x; sync", &variables);
    assert_eq!(sandbox.path("ram.1").metadata().unwrap().len(), 4 << 30);
    assert_exports_equal(&sandbox, [1]);
    let difference = sandbox.json("diff r 0 1", &[]);
    let highest = items(&difference["ram"], "ranges").last().unwrap();
    let [address, offset, bytes] = ["address", "offset", "bytes"].map(|field| highest[field].as_u64().unwrap());
    assert_eq!(address, offset + (1 << 30));
    if has_gdb(&sandbox) {
        sandbox.json("export r 1 --core core", &[]);
        sandbox.sh(&format!("gdb -nx -batch -c core -ex 'dump binary memory seen {address} {}'", address + bytes));
        sandbox.sh(&format!("cmp -n {bytes} -i 0:{offset} seen ram"));
    }
    assert_exact(&sandbox.json("simulate r", &[]), 1);
}

#[test]
fn discarded_ram_reads_as_zero() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    // The hole is in the kernel's text, and the guest does not run after it.
    tapped(
        &sandbox,
        &qemus()[0],
        "record --memory 128M --interval never",
        "sync",
        &[("TAP_DISK", "r/root.img"), ("TAP_DISCARD", "1")],
    );
    sandbox.sh("! cmp -s -n 1M -i 16M:0 ram.0 /dev/zero && cmp -n 1M -i 16M:0 ram.1 /dev/zero");
    assert_exports_equal(&sandbox, [0, 1]);

    // No replay can reach that checkpoint, and none is passed off as whole.
    let outcome = sandbox
        .simuboost("simulate r --json -a count", &[])
        .status(1)
        .says(&["Interval 0 did not verify", "0x1000000"]);
    let simulation = outcome.json();
    assert_eq!((&simulation["exact"], &simulation["results"]), (&false.into(), &serde_json::json!({})));
    sandbox.simuboost("verify r --replay", &[]).status(1);
}

#[test]
fn a_bad_checkpoint_is_stepped_over() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let words = "record --memory 128M --interval 200ms";
    let recorder = sandbox.spawn(tap_command(&sandbox, &qemus()[0], words, "sleep 999", &[("TAP_SPOIL", "2")]));
    recorder.end_after("r", 4).status(0);
    let joined = sandbox.json("simulate r -a count --intervals 0..4", &[]);
    let spans: Vec<_> =
        items(&joined, "intervals").iter().map(|span| (span["index"].as_u64(), span["end"].as_u64())).collect();
    assert_eq!(spans, [(0, 1), (1, 3), (3, 4)].map(|(start, end)| (Some(start), Some(end))));
    assert_eq!(joined["results"], sandbox.json("simulate r -a count --intervals 0..4 --serial", &[])["results"]);
}

#[test]
fn gdb_finds_registers_stack_and_variables_in_a_core() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    if !has_gdb(&sandbox) {
        return;
    }
    sandbox.compile(&source("marked.c"), "marked", "-g -static");
    let gdb = |commands: &str| sandbox.sh(&format!("gdb -nx -batch {commands} 2>&1 || true"));
    for (number, qemu) in qemus().iter().enumerate() {
        let words = format!("record --memory 128M --interval 200ms -o r{number} --qemu {qemu} -- ./marked");
        let _record = sandbox.spawn(sandbox.command(&words, &[]));
        // A cut can also fall before the program has started, or in an interrupt.
        let (index, seen) = wait_for("a cut in the program", || {
            let index = sandbox.checkpoints(&format!("r{number}")).checked_sub(1)?;
            sandbox.json(&format!("export r{number} {index} --core core --paging"), &[]);
            let seen = gdb("marked core -ex bt -ex 'print message' -ex 'info registers' -ex 'x/i $pc'");
            seen.contains("in main ()").then_some((index, seen.split_whitespace().collect::<Vec<_>>().join(" ")))
        });
        let names = "rax rbx rcx rdx rsi rdi rbp r8 r9 r10 r11 r12 r13 r14 r15".split(' ');
        let registers = (0..).zip(names).map(|(number, name)| format!("{name} 0x11223344556677{number:02x}"));
        for expected in registers.chain(["inner ()", "\"abcde\"", "[ CF ", "cs 0x33", "ss 0x2b", "jmp"].map(Into::into))
        {
            assert!(seen.contains(&expected), "no {expected:?} in {seen}");
        }
        sandbox.json(&format!("export r{number} {index} --core core --ram ram"), &[]);
        gdb("-c core -ex 'dump binary memory seen 0 0x8000000'");
        sandbox.sh("cmp seen ram");
    }
}

#[test]
fn qcow2_and_diff_agree_with_the_raw_exports() {
    needs_x86_64!();
    let sandbox = crate::keeping::churn();
    sandbox.sh("mv churn.img base; qemu-img create -q -f qcow2 -b base -F raw churn.img 1000000512");
    let last = crate::keeping::recorded(&sandbox, 4);
    let before = 1;
    sandbox.json(&format!("export r {before} --ram ram.a --disk disk.a"), &[]);
    sandbox.json(&format!("export r {last} --ram ram.b --disk disk.b"), &[]);
    sandbox.json(&format!("export r {last} --disk out.qcow2"), &[]);
    sandbox.sh("qemu-img check -q out.qcow2; qemu-img compare -q -f qcow2 -F raw out.qcow2 disk.b");
    let image: Value = serde_json::from_str(&sandbox.sh("qemu-img info --output json out.qcow2")).unwrap();
    assert!(image["virtual-size"] == 1_000_000_512 && image["actual-size"].as_u64() < Some(2 << 20), "{image}");
    assert!(image["backing-filename"].is_null());
    sandbox.simuboost("export r 0 --disk /dev/null --disk-format qcow2", &[]).status(2).says(&["regular file"]);
    sandbox.simuboost("export r 0 --core core --paging", &[]).status(2).says(&["long mode"]);

    let difference = sandbox.json(&format!("diff r {before} {last}"), &[]);
    for part in ["ram", "disk"] {
        let compared =
            sandbox.sh(&format!("cmp -l -n 16M {part}.a {part}.b | awk '{{print int(($1 - 1) / 4096)}}' | uniq"));
        let listed = items(&difference[part], "ranges").iter().flat_map(|range| {
            let [offset, bytes] = ["offset", "bytes"].map(|field| range[field].as_u64().unwrap() / 4096);
            (offset..offset + bytes).map(|page| format!("{page}\n"))
        });
        assert!(!compared.is_empty() && difference[part]["pages"] == compared.lines().count(), "{part}: {compared}");
        assert_eq!(listed.collect::<String>(), compared);
    }
    assert!(items(&difference, "registers").iter().any(|register| register["name"] == "rbx"), "{difference}");
    sandbox.simuboost(&format!("diff r {last} {last}"), &[]).status(0).says(&["0 pages of RAM and 0 disk blocks"]);
    sandbox.simuboost("diff r 0 9999", &[]).status(2).says(&["no checkpoint 9999"]);
}

#[test]
fn cores_of_other_architectures_have_their_registers_and_addresses() {
    // Each sets a low and the last general register, and then jumps to itself. The numbers are places in the core's note.
    for (arch, code, low, last, pc) in [
        ("aarch64", [0xd280_2465_u32, 0xd280_0efe, 0x1400_0000], 5, 30, 32),
        ("riscv64", [0x1230_0293, 0x0770_0f93, 0x0000_006f], 5, 31, 0),
    ] {
        let sandbox = Sandbox::new();
        if sandbox.program(format!("qemu-system-{arch}")).arg("--version").output().is_err() {
            skip(&format!("qemu-system-{arch} is not installed"));
            continue;
        }
        std::fs::write(sandbox.path("kernel"), code.map(u32::to_le_bytes).concat()).unwrap();
        sandbox.sh("truncate -s 1M disk.img");
        let words = format!("record --arch {arch} --memory 64M --disk disk.img --kernel kernel --interval 100ms -o r");
        let _record = sandbox.spawn(sandbox.command(&words, &[]));
        let index = wait_for("the guest's code to run", || {
            let index = sandbox.checkpoints("r").checked_sub(1)?;
            let difference = sandbox.json(&format!("diff r 0 {index}"), &[]);
            let changed = |register: &Value| register["name"] == format!("x{last}") && register["to"] == "0x77";
            items(&difference, "registers").iter().any(changed).then_some(index)
        });
        sandbox.json(&format!("export r {index} --core core"), &[]);
        let core = std::fs::read(sandbox.path("core")).unwrap();
        let word = |at: usize| usize::from_le_bytes(*core[at..].first_chunk().unwrap());
        let (note, ram) = (word(32), word(32) + 56);
        let register = |number: usize| word(word(note + 8) + 20 + 112 + 8 * number);
        assert_eq!([register(low), register(last)], [0x123, 0x77]);
        assert_eq!(core[word(ram + 8) + register(pc) - word(ram + 16)..][..4], code[2].to_le_bytes());
    }
}
