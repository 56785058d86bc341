//! Commands start from one boot in the cache, which is made again whenever it cannot be used.

use crate::sandbox::*;
use std::time::SystemTime;

/// Records with the sandbox's own cache, and gives the number of boots that this took.
fn record(sandbox: &Sandbox, run: &str, script: &str) -> usize {
    let mut command = sandbox.command(&format!("-v record --memory 96M -o {run} -- sh -c"), &[script]);
    Outcome::of(command.env("SIMUBOOST_CACHE", sandbox.path("cache"))).status(0).stderr.matches("\"-initrd\"").count()
}

#[test]
fn one_boot_serves_many_commands_until_it_is_damaged_or_stale() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    // The kernel comes from the usual cache, so that it is not downloaded again.
    sandbox.json("record --memory 128M -o usual -- true", &[]);
    let usual = cache_directory().display().to_string();
    sandbox.sh(&format!("mkdir -p cache/guests-3; cp -a '{usual}/guests-3/kernel-distribution' cache/guests-3"));

    let script = "head -c 16 /dev/urandom | md5sum; date +%s";
    assert_eq!(record(&sandbox, "first", script), 1);
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert_eq!(record(&sandbox, "second", script), 0);
    let [first, second] = ["first", "second"].map(|run| sandbox.read(format!("{run}/console.log")));
    assert_ne!(first.lines().next(), second.lines().next(), "two guests have the same random numbers");
    assert!(second.lines().nth(1).unwrap().parse::<u64>().unwrap() >= before, "the clock is that of the boot");
    // A central store tells runs apart by this file.
    assert_ne!(sandbox.read("first/store.json"), sandbox.read("second/store.json"));

    let damage = "yes | dd of=$(ls cache/*/boot-*/packs/*) bs=1M seek=1 count=4 conv=notrunc iflag=fullblock";
    sandbox.sh(damage);
    assert_eq!(record(&sandbox, "after-damage", "true"), 1);
    sandbox.json("verify first", &[]);

    // Now the damage passes the cache's own check, as a boot does that this QEMU can no longer load.
    sandbox.sh(&format!("{damage}; sed -i /packs/d cache/*/boot-*/checksums"));
    assert_eq!(record(&sandbox, "after-failure", "true"), 1);
    sandbox.sh("rm -r cache");
    assert_exact(&sandbox.json("verify after-failure --replay", &[]), 1);
}

#[test]
fn a_kernel_that_cannot_mount_the_view_runs_the_command_isolated() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.json("record --isolate --memory 128M -o parts -- true", &[]);
    let usual = cache_directory().join("guests-3/kernel-distribution").display().to_string();
    sandbox.sh(&format!(
        "modules=lib/modules/$(cat '{usual}/release'); mkdir -p boot $modules; cp parts/kernel boot
         cp '{usual}'/*.ko $modules; rm -f $modules/erofs.ko"
    ));
    if !std::path::Path::new(&usual).join("erofs.ko").exists() {
        return skip("the distribution's kernel has erofs built in");
    }
    let mut command = sandbox.command("record --memory 128M --kernel boot/kernel -o r -- echo ran", &[]);
    Outcome::of(command.env("SIMUBOOST_CACHE", sandbox.path("cache"))).status(0).says(&["as with --isolate", "ran"]);
}
