//! The results of `profile`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::figures::{grouped, percent, printable};

const SUMMARY_FUNCTIONS: usize = 10;
const SUMMARY_PROGRAMS: usize = 5;

/// Instructions in user and in kernel code. An interval's results have only this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PrivilegeSplit {
    /// The sum of both.
    pub instructions: u64,
    /// In user code.
    pub user: u64,
    /// In kernel code.
    pub kernel: u64,
}

/// The instructions of one function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FunctionCount {
    /// Its symbol.
    pub name: String,
    /// The file that holds it.
    pub object: String,
    /// Whether it is the kernel's.
    pub kernel: bool,
    /// How many ran in it.
    pub instructions: u64,
    /// With call stacks: those, and those of all that it called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inclusive: Option<u64>,
}

/// The instructions of one executable, library or kernel module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectCount {
    /// Its path in the guest.
    pub name: String,
    /// Whether it is the kernel's.
    pub kernel: bool,
    /// How many ran in it.
    pub instructions: u64,
}

/// The instructions of all processes that ran one program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramCount {
    /// Its path in the guest.
    pub program: String,
    /// How many processes ran it.
    pub processes: u64,
    /// What they ran.
    #[serde(flatten)]
    pub split: PrivilegeSplit,
}

/// The instructions of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessCount {
    /// Its number, from 1 in the order of first appearance.
    pub process: u64,
    /// The path of its program in the guest.
    pub program: String,
    /// Its id, if the guest's kernel is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u64>,
    /// The kernel's short name for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The address of its page table, in hexadecimal.
    pub cr3: String,
    /// What it ran.
    #[serde(flatten)]
    pub split: PrivilegeSplit,
}

/// The results of `profile` for a whole simulation. Each list has only its largest entries, by falling size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileResult {
    /// All instructions.
    #[serde(flatten)]
    pub split: PrivilegeSplit,
    /// How many functions ran.
    pub function_count: u64,
    /// How many processes ran.
    pub process_count: u64,
    /// By function.
    pub functions: Vec<FunctionCount>,
    /// By file.
    pub objects: Vec<ObjectCount>,
    /// By program.
    pub programs: Vec<ProgramCount>,
    /// By process.
    pub processes: Vec<ProcessCount>,
    /// Whether the kernel's symbols were found.
    pub kernel_symbols: bool,
    /// The files for pprof and for flame graphs.
    pub files: Vec<String>,
}

impl fmt::Display for ProfileResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = |instructions| percent(instructions, self.split.instructions);
        writeln!(f, "{} instructions, {:.1}% kernel", grouped(self.split.instructions), share(self.split.kernel))?;
        for FunctionCount { name, object, instructions, .. } in self.functions.iter().take(SUMMARY_FUNCTIONS) {
            writeln!(f, "{:5.1}%  {:<36}  {}", share(*instructions), printable(name), printable(object))?;
        }
        for ProgramCount { program, processes, split } in self.programs.iter().take(SUMMARY_PROGRAMS) {
            let noun = if *processes == 1 { "process" } else { "processes" };
            writeln!(f, "{:5.1}%  in {processes} {noun} of {}", share(split.instructions), printable(program))?;
        }
        if !self.kernel_symbols && self.split.kernel > 0 {
            writeln!(f, "the kernel's functions are unnamed: its RAM holds no kallsyms table")?;
        }
        Ok(())
    }
}
