//! Says why a command has failed, if the cause may lie in its guest: a file that it could not see, an instruction that
//! its CPU lacks, or too little memory. The evidence is the end of its output and of the kernel's.

use iced_x86::{Decoder, DecoderOptions};
use simuboost_guest::KERNEL_SAID;
use simuboost_hostview::{Rules, is_virtual, paths_in};
use simuboost_qemu::Arch;
use simuboost_run::{Context, Ending, Run};
use simuboost_vm::{CONSOLE_LOG, KERNEL_LOG};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

const TAIL_BYTES: u64 = 16 << 10;
const OUTPUT_LINES: usize = 30;
/// A shell's status for a process that SIGILL has ended.
const STATUS_OF_SIGILL: i32 = 128 + 4;
/// How programs and the kernel say that memory has run out, in lower case.
const MEMORY_PHRASES: [&str; 8] = [
    "out of memory",
    "outofmemory",
    "cannot allocate memory",
    "memory exhausted",
    "memoryerror",
    "memory allocation of",
    "insufficient memory",
    "bad_alloc",
];
/// And that a file is missing.
const MISSING_PHRASES: [&str; 7] =
    ["no such file", "not found", "notfound", "cannot find", "can't find", "could not find", "no rule to make"];

/// Makes a note of the cause, if the machine's command has failed and one is found. `visible_files` are the rules of its
/// host view, if they are known.
pub(crate) fn explain_failure(machine: &Run, visible_files: Option<&Rules>, context: &Context) {
    let description = &machine.description;
    let Some(command) = &description.command else { return };
    let Ok(last) = machine.last().and_then(|id| machine.cut(id)) else { return };
    if !last.ending.unwrap_or(Ending::Unfinished).is_failure(last.command_status, true) {
        return;
    }
    // A log that cannot be read only costs the hint.
    let read = |name| tail(&machine.home().join(name)).unwrap_or_default();
    let kernel = read(KERNEL_LOG);
    let console = read(CONSOLE_LOG);
    let output: Vec<_> = console.lines().rev().take(OUTPUT_LINES).collect();
    let directory = Path::new(&command.directory);

    let missing_file = || match (visible_files, &description.host_view) {
        (Some(rules), _) => file_outside_view(&output, directory, rules),
        (None, Some(_)) => None,
        (None, None) => file_not_copied(&output, directory),
    };
    let cause = illegal_instruction(&kernel, last.command_status, description.machine.arch)
        .or_else(|| lack_of_memory(&kernel, &output, description.machine.memory_bytes))
        .or_else(missing_file);
    if let Some(cause) = cause {
        let whose = machine.machine_name().map(|name| format!("machine {name}: ")).unwrap_or_default();
        context.note(whose + &cause);
    }
}

fn tail(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn says(line: &str, phrases: &[&str]) -> bool {
    let line = line.to_lowercase();
    phrases.iter().any(|phrase| line.contains(phrase))
}

fn illegal_instruction(kernel: &str, status: Option<i32>, arch: Arch) -> Option<String> {
    let crash = kernel.rsplit_once(&format!("{KERNEL_SAID}potentially unexpected fatal signal 4."));
    if crash.is_none() && status != Some(STATUS_OF_SIGILL) {
        return None;
    }
    let code = crash.and_then(|(_, rest)| rest.lines().find_map(|line| line.split_once("Code: ")));
    let sets = code.filter(|_| arch == Arch::X86_64).and_then(|(_, code)| instruction_sets(code));
    Some(match sets {
        Some(sets) if sets.starts_with("INTEL") => {
            "a process died of an illegal instruction that no processor runs, as a failed check in a program does"
                .into()
        }
        Some(sets) => format!(
            "a process died of an illegal instruction from {sets}, which the guest's CPU lacks; --cpu max has all that \
             QEMU can emulate, and for anything else, such as AVX-512, build the program with -march=x86-64-v3"
        ),
        None => "a process died of an illegal instruction; --cpu max has all that QEMU can emulate".into(),
    })
}

/// `code` is the kernel's dump of the bytes around an instruction, whose first byte is in angle brackets.
fn instruction_sets(code: &str) -> Option<String> {
    let digits = code.split_once('<')?.1.split([' ', '>']).filter(|digits| !digits.is_empty());
    let bytes: Vec<_> = digits.map_while(|digits| u8::from_str_radix(digits, 16).ok()).collect();
    let instruction = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
    let names = instruction.cpuid_features().iter().map(|set| format!("{set:?}").replace("AVX512", "AVX-512"));
    (!instruction.is_invalid()).then(|| names.collect::<Vec<_>>().join(" and "))
}

fn lack_of_memory(kernel: &str, output: &[&str], memory_bytes: u64) -> Option<String> {
    let mebibytes = memory_bytes >> 20;
    let ran_out = kernel.lines().chain(output.iter().copied()).any(|line| says(line, &MEMORY_PHRASES));
    let example = (4 * mebibytes).div_ceil(1024);
    ran_out.then(|| {
        format!(
            "the command ran out of memory in a guest of {mebibytes} MiB; give it more, as with --memory {example}G"
        )
    })
}

fn paths_named(line: &str, directory: &Path) -> Vec<PathBuf> {
    // A message may end its sentence right after the path.
    paths_in(line.trim_end().trim_end_matches('.').as_ref(), directory)
}

fn file_outside_view(output: &[&str], directory: &Path, rules: &Rules) -> Option<String> {
    let mut named = output.iter().flat_map(|line| paths_named(line, directory));
    if let Some(path) = named.find(|path| rules.hides(path)) {
        let path = path.display();
        return Some(format!(
            "the command names {path}, which is on this host but hidden from the guest; --copy {path} shows it"
        ));
    }
    output.iter().any(|line| says(line, &MISSING_PHRASES)).then(|| {
        "the command missed a file; if this host has it outside the system, PATH and the current directory, \
         --copy PATH shows it to the guest"
            .into()
    })
}

fn file_not_copied(output: &[&str], directory: &Path) -> Option<String> {
    let complaints: Vec<_> = output.iter().filter(|line| says(line, &MISSING_PHRASES)).collect();
    let mut named = complaints.iter().flat_map(|line| paths_named(line, directory));
    match named.find(|path| path.exists() && !is_virtual(path)) {
        Some(path) => Some(format!(
            "the command missed a file, and an isolated guest has only what is copied into it; try --copy {}",
            path.display()
        )),
        None if complaints.is_empty() => None,
        None => Some("the command missed a file, and an isolated guest has only what --copy PATH puts into it".into()),
    }
}
