//! A command that fails for a lack in its guest is told the cause, and the option that helps.

use crate::sandbox::*;

fn compile(sandbox: &Sandbox, name: &str, body: &str) {
    let source = sandbox.path(format!("{name}.c"));
    std::fs::write(&source, format!("#include <stdlib.h>\n#include <string.h>\nint main(void) {{ {body} }}")).unwrap();
    sandbox.compile(&source, name, "-fno-builtin");
}

#[test]
fn a_program_runs_if_tcg_has_its_instructions_and_otherwise_their_set_is_named() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    compile(
        &sandbox,
        "v3",
        r#"asm("vpaddd %ymm0, %ymm0, %ymm0; vfmadd132ps %ymm0, %ymm0, %ymm0; pdep %eax, %eax, %eax");"#,
    );
    compile(&sandbox, "v4", r#"asm("vpaddd %zmm0, %zmm0, %zmm0");"#);
    assert_exact(&sandbox.json("run --memory 128M -o runs -- ./v3", &[]), 1);
    sandbox
        .simuboost("record --memory 128M -o wide -- sh -c", &["./v4 || exit 1"])
        .status(3)
        .says(&["AVX-512F", "-march"]);
    sandbox.simuboost("record --memory 128M --isolate -o old -- ./v3", &[]).status(3).says(&["AVX2", "--cpu max"]);
}

#[test]
fn lack_of_memory_and_a_hidden_file_are_named() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let elsewhere = Sandbox::new();
    compile(&sandbox, "greedy", "for (;;) memset(malloc(1 << 20), 1, 1 << 20);");
    sandbox.simuboost("record --memory 128M -o oom -- ./greedy", &[]).status(3).says(&["out of memory", "--memory"]);

    let data = elsewhere.path("data").display().to_string();
    std::fs::write(&data, "found").unwrap();
    std::fs::write(sandbox.path("script"), format!("cat {data}")).unwrap();
    sandbox.simuboost("record --memory 128M -o hidden -- sh script", &[]).status(3).says(&[&format!("--copy {data}")]);
    sandbox
        .simuboost("record --memory 128M -o shown --copy", &[&data, "--", "sh", "script"])
        .status(0)
        .says(&["found"]);

    let plain = sandbox.simuboost("record --memory 128M -o plain -- false", &[]).status(3);
    assert!(!plain.stderr.contains("--"), "{plain:?}");
}

#[test]
fn a_command_that_never_started_is_not_simulated() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    // The kernel refuses a program without its program headers, which only the guest finds out.
    sandbox.sh("head -c 64 /bin/true > broken; chmod +x broken");
    // On a busy machine, an ordinary interval could end before that.
    let words = "run -a count --memory 128M --interval never -o r -- ./broken";
    sandbox.simuboost(words, &[]).status(1).says(&["cannot start", "broken"]);
    assert!(!sandbox.path("r/results").exists());
}
