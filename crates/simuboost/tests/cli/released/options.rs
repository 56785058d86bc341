//! The released commands, options and exit statuses.

use crate::sandbox::*;

/// `--help` comes after the words have been parsed, and before anything is done.
#[track_caller]
fn assert_accepted(sandbox: &Sandbox, words: &str) {
    let outcome = sandbox.simuboost(words, &["--help"]);
    assert_eq!(outcome.code, Some(0), "{words}: {}", outcome.stderr);
}

#[test]
fn every_command_takes_its_options_and_their_values() {
    let sandbox = Sandbox::new();
    // The check can fail: an unknown option or value is refused in spite of `--help`.
    for words in ["run --unknown", "run --mode=unknown", "run --roi=2", "list r extra"] {
        sandbox.simuboost(words, &["--help"]).status(2);
    }

    let sections: Vec<_> = include_str!("options.txt").split("\n[").skip(1).collect();
    assert!(sections.len() > 20);
    for section in sections {
        let (commands, options) = section.split_once(']').unwrap();
        for command in commands.split(' ') {
            for option in options.split_whitespace() {
                assert_accepted(&sandbox, &format!("{command} {option}"));
            }
        }
    }
}

#[test]
fn every_command_takes_its_arguments() {
    let sandbox = Sandbox::new();
    for command in ["simulate", "restore", "control", "list", "verify", "repair", "prune", "trace", "report", "plan"] {
        assert_accepted(&sandbox, &format!("{command} RUN"));
    }
    for action in ["status", "start", "stop", "checkpoint", "checkpoint NAME", "end", "screenshot FILE"] {
        assert_accepted(&sandbox, &format!("control RUN {action}"));
    }
    for words in ["restore RUN last", "export RUN 1", "diff RUN 1 NAME", "copy RUN TO", "manual DIR", "node TICKET"] {
        assert_accepted(&sandbox, words);
    }
    sandbox.simuboost("--version", &[]).status(0).says(&["simuboost "]);
}

#[test]
fn exit_statuses_tell_success_failure_wrong_usage_and_a_failed_guest_apart() {
    let sandbox = Sandbox::new();
    sandbox.simuboost("plan", &[]).status(0);
    sandbox.simuboost("list absent", &[]).status(1);
    sandbox.simuboost("list", &[]).status(2);
    sandbox.simuboost("record -o r", &[]).status(2);
    needs_x86_64!();
    sandbox.simuboost("record --memory 128M -o r -- false", &[]).status(3);
}
