//! A finished profile, and its totals by function, object, program and process.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use simuboost_symbols::{Function, UNKNOWN};

use crate::results::{FunctionCount, ObjectCount, PrivilegeSplit, ProcessCount, ProfileResult, ProgramCount};

/// An address space, from its creation to its end.
pub(super) struct Process {
    /// The address of its page table. Without one, this stands for all processes.
    pub root: Option<u64>,
    /// Instructions by index of the function.
    pub counts: Vec<(usize, u64)>,
}

/// Everything is in an order that the cuts have no part in: functions by name, processes by first appearance.
pub(super) struct Profile<'a> {
    pub functions: Vec<&'a Function>,
    pub processes: Vec<Process>,
}

impl PrivilegeSplit {
    fn add(&mut self, function: &Function, count: u64) {
        let part = if function.kernel { &mut self.kernel } else { &mut self.user };
        *part = part.saturating_add(count);
        self.instructions = self.instructions.saturating_add(count);
    }
}

/// The `top` largest of `totals`; equals stay in the order of their keys.
fn largest<K>(totals: BTreeMap<K, PrivilegeSplit>, top: usize) -> impl Iterator<Item = (K, PrivilegeSplit)> {
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(_, split)| Reverse(split.instructions));
    totals.into_iter().take(top)
}

impl<'a> Profile<'a> {
    pub fn new(functions: &'a [Function], mut processes: Vec<Process>) -> Self {
        let mut sorted: Vec<&Function> = functions.iter().collect();
        sorted.sort_unstable();
        let places: Vec<_> =
            functions.iter().map(|function| sorted.partition_point(|&other| other < function)).collect();
        for process in &mut processes {
            process.counts.iter_mut().for_each(|(function, _)| *function = places[*function]);
            process.counts.sort_unstable();
        }
        Self { functions: sorted, processes }
    }

    /// The path of the program that a process ran, or `None` if processes are not told apart.
    pub fn program(&self, process: &Process) -> Option<&'a str> {
        process.root?;
        let mut programs = BTreeMap::<&str, PrivilegeSplit>::new();
        for &(function, count) in &process.counts {
            let function = self.functions[function];
            if function.in_program {
                programs.entry(&function.object).or_default().add(function, count);
            }
        }
        Some(largest(programs, 1).next().map_or(UNKNOWN, |(path, _)| path))
    }

    /// The totals, with the `top` entries of each list.
    pub fn result(&self, top: usize) -> ProfileResult {
        let mut all = PrivilegeSplit::default();
        let mut functions = BTreeMap::<usize, PrivilegeSplit>::new();
        let mut objects = BTreeMap::<(&str, bool), PrivilegeSplit>::new();
        let mut programs = BTreeMap::<&str, PrivilegeSplit>::new();
        let mut processes = BTreeMap::<(u64, u64, &str), PrivilegeSplit>::new();
        for (number, process) in (1..).zip(&self.processes) {
            let identity = process.root.zip(self.program(process));
            for &(index, count) in &process.counts {
                let function = self.functions[index];
                all.add(function, count);
                functions.entry(index).or_default().add(function, count);
                objects.entry((&function.object, function.kernel)).or_default().add(function, count);
                if let Some((root, program)) = identity {
                    programs.entry(program).or_default().add(function, count);
                    processes.entry((number, root, program)).or_default().add(function, count);
                }
            }
        }
        let mut starts = BTreeMap::<&str, u64>::new();
        processes.keys().for_each(|(_, _, program)| *starts.entry(program).or_default() += 1);

        let function = |(index, split): (usize, PrivilegeSplit)| {
            let Function { name, object, kernel, .. } = self.functions[index];
            FunctionCount {
                name: name.clone(),
                object: object.clone(),
                kernel: *kernel,
                instructions: split.instructions,
            }
        };
        let object = |((name, kernel), split): ((&str, bool), PrivilegeSplit)| ObjectCount {
            name: name.into(),
            kernel,
            instructions: split.instructions,
        };
        let program = |(path, split): (&str, _)| ProgramCount { program: path.into(), processes: starts[path], split };
        let process = |((process, root, path), split): ((u64, u64, &str), _)| ProcessCount {
            process,
            program: path.into(),
            cr3: format!("{root:#x}"),
            split,
        };
        ProfileResult {
            split: all,
            function_count: functions.len() as u64,
            process_count: processes.len() as u64,
            functions: largest(functions, top).map(function).collect(),
            objects: largest(objects, top).map(object).collect(),
            programs: largest(programs, top).map(program).collect(),
            processes: largest(processes, top).map(process).collect(),
            ..ProfileResult::default()
        }
    }
}
