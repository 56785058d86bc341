//! What `make dist` packs. `make bench B=install` also installs it in a fresh system.

use crate::sandbox::*;
use std::os::unix::process::CommandExt;

#[test]
fn an_ordinary_user_runs_the_main_job_from_each_package() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let packed = Outcome::of(sandbox.program(source("../../../../scripts/dist.sh")).args([BINARY, "."])).status(0);
    let too_old = Outcome::of(sandbox.program(source("../../../../scripts/dist.sh")).args([BINARY, "old", "2.2"]));
    too_old.status(1).says(&["newer than 2.2"]);
    sandbox.sh("mkdir tar; tar --strip-components=1 -C tar -xf *.tar.gz; chmod 777 .");
    let mut prefixes = vec!["tar"];
    if packed.stdout.contains(".deb") {
        assert!(sandbox.sh("dpkg-deb -x *.deb deb; dpkg-deb -f *.deb Recommends").contains("qemu-system-x86"));
        prefixes.push("deb/usr");
    } else {
        skip("this machine cannot build a .deb");
    }
    for prefix in prefixes {
        assert!(sandbox.sh(&format!("zcat {prefix}/share/man/man1/simuboost-run.1.gz")).contains("\\-\\-analysis"));
        let complete = format!(
            ". {prefix}/share/bash-completion/completions/simuboost; COMP_WORDS=(simuboost run --anal); COMP_CWORD=2
             _simuboost simuboost --anal run; echo ${{COMPREPLY[@]}}; ls {prefix}/share/{{zsh,fish}}/*/*simuboost* | wc -l"
        );
        assert_eq!(Outcome::of(sandbox.program("bash").args(["-c", &complete])).stdout, "--analysis\n2\n");

        let mut command = sandbox.program(sandbox.path(prefix).join("bin/simuboost"));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY).env("HOME", sandbox.path("")).env("PATH", "/usr/bin:/bin");
            command.env("SIMUBOOST_CACHE", sandbox.path("cache"));
        }
        command
            .args("run --json -a cache --memory 128M --interval 200ms -o".split(' '))
            .arg(prefix.replace('/', "-") + ".run");
        let outcome = Outcome::of(command.args(["--", "sh", "-c", "seq 3000 > f; sync; sleep 0.5"])).status(0);
        let run = outcome.json();
        assert_exact(&run, 2);
        assert_eq!(outcome.stderr.contains("lazy restore is not available"), run["restore"] == "eager");
        assert!(run["tracker"] == "log" || !sandbox.has("log tracker"));
    }
}
