//! Runs the commands that the manual shows. The cluster's tests run those of its own page.

use crate::pages::{self, commands};
use crate::sandbox::*;

/// A command with one of these is not run. If it is simuboost's, its options are still checked.
const NOT_RUN: [(&str, &str); 14] = [
    ("make ", "they contain these tests, or are benchmarks"),
    ("cargo ", "a release build; the example runs below, and `make bench B=install` installs"),
    ("sudo ", "it changes the machine; `make bench B=install` does so in a fresh one"),
    ("simuboost setup", "it installs into the user's home; the tests of hosts do so in one of their own"),
    ("simuboost-*.tar.gz", "it installs into the user's home; the tests of packages unpack it elsewhere"),
    ("QEMU/", "it needs QEMU's source"),
    ("champsim --", "it needs ChampSim"),
    ("matrix", "it needs a cross-compiler"),
    ("--arch riscv64", "it takes minutes; the tests of architectures do the same with less work"),
    ("system.run", "it needs an installed system; the tests of machines use memtest86+"),
    ("1234", "it needs a terminal and this port; the tests of gdb type the same"),
    ("&3", "it runs inside a guest"),
    ("ttyS1", "it runs inside a guest"),
    ("--on slurm", "it needs a cluster"),
];

/// `given` makes what the pages take for granted.
fn follow(pages: &[&str], given: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(repository().join("examples"), sandbox.path("examples")).unwrap();
    for page in pages {
        let text = std::fs::read_to_string(repository().join(page)).unwrap();
        for block in text.split("```toml\n").skip(1) {
            let (file, name) = (block.split("```").next().unwrap(), block.lines().next().unwrap());
            std::fs::write(sandbox.path(name.strip_prefix("# ").unwrap()), file).unwrap();
        }
    }
    pages::run(sandbox.program("env"), given);
    let lines: Vec<_> = pages.iter().flat_map(|page| commands(page)).collect();
    assert!(lines.len() > pages.len());
    for line in lines {
        let lacking = line.split(" --copy ").skip(1).filter_map(|rest| rest.split(' ').next());
        if let Some(path) = lacking.into_iter().find(|path| !sandbox.path(path).exists() && path.starts_with('/')) {
            skip(&format!("the manual copies {path}, which this machine lacks"));
        } else if !NOT_RUN.iter().any(|(mark, _why)| line.contains(mark)) {
            pages::run(sandbox.program("env"), &line);
        } else if line.starts_with("simuboost ") {
            let options = line.split(" -- ").next().unwrap().trim_end_matches('&');
            pages::run(sandbox.program("env"), &format!("{options} --help"));
        }
    }
    sandbox
}

#[test]
fn every_page_with_commands_is_followed() {
    let tests = include_str!("manual.rs").to_owned() + include_str!("../cluster/manual.rs");
    for page in std::fs::read_dir(repository().join("docs")).unwrap().map(|page| page.unwrap().file_name()) {
        let page = format!("docs/{}", page.display());
        assert!(!page.ends_with(".md") || commands(&page).is_empty() || tests.contains(&page), "{page}");
    }
}

#[test]
fn every_message_in_troubleshooting_is_one_that_simuboost_prints() {
    let mut sources = Sandbox::new().program("sh");
    sources.args(["-c", "find crates/*/src -name '*.rs' -exec cat {} +"]).current_dir(repository());
    // A long message is continued on the next line after a backslash.
    let source: String = Outcome::of(&mut sources).stdout.split("\\\n").map(str::trim_start).collect();
    let page = std::fs::read_to_string(repository().join("docs/troubleshooting.md")).unwrap();
    let first_cells = page.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let messages: Vec<_> = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(messages.len() > 30);
    let parts = messages.iter().flat_map(|message| message.split("...")).map(str::trim);
    assert_eq!(Vec::from_iter(parts.filter(|part| !source.contains(part))), [""; 0]);
}

#[test]
fn first_steps_and_guests() {
    needs_x86_64!();
    let given = "printf 'b\\na\\n' >words.txt; echo 'int main(void) { return 0; }' >main.c
                 cc -c -o boot.o \"$0\"; objcopy -O binary -j .text boot.o boot.img; truncate -s 1M boot.img
                 qemu-img convert -O qcow2 boot.img debian.qcow2";
    let given = given.replace("$0", &source("boot_sector.s").to_string_lossy());
    let sandbox = follow(
        &["README.md", "docs/install.md", "docs/usage.md", "docs/json.md", "docs/guests.md", "docs/architectures.md"],
        &given,
    );
    assert_eq!(sandbox.read("sorted.txt"), "a\nb\n");
}

#[test]
fn analyses() {
    needs_x86_64!();
    let sandbox =
        follow(&["docs/traces.md", "docs/profiles.md", "docs/plugins.md", "docs/fast.md", "docs/sampling.md"], "true");
    assert!(sandbox.read("db.parquet").starts_with("PAR1"));
}

#[test]
fn answers() {
    needs_x86_64!();
    let sandbox = follow(&["docs/tutorial.md", "docs/misses.md", "docs/cycles.md", "docs/events.md"], "true");
    assert!(sandbox.read("comparison.html").contains("add_up"));
    assert!(sandbox.read("points/weights.csv").contains("point-0"));
}

#[test]
fn going_back_and_keeping() {
    needs_x86_64!();
    let given = "echo 'int main(void) { for (int i = 0; i < 9; i++) usleep(99999); }' | cc -w -include unistd.h -xc -o app -
                 simuboost record --memory 96M --interval 50ms -o app.run -- ./app; cp -a app.run build.run; touch benchmark
                 chmod +x benchmark";
    let sandbox = follow(&["docs/analyses.md", "docs/restore.md", "docs/keeping.md"], given);
    assert!(sandbox.checkpoints("again.run") > 1 && sandbox.read("disk.qcow2").starts_with("QFI"));
}

#[test]
fn networks() {
    needs_x86_64!();
    let sandbox = follow(&["docs/network.md"], "true");
    assert!(sandbox.read("pair.run/machines/client/console.log").contains("100000"));
}

#[test]
fn the_example_of_the_library() {
    needs_x86_64!();
    let example = std::path::Path::new(BINARY).with_file_name("examples/misses");
    if !example.exists() {
        return skip("the example is built only when the whole workspace is tested");
    }
    Outcome::of(Sandbox::new().program(example).args(["sort", "/etc/passwd"])).status(0).says(&["root:", "L1D misses"]);
}
