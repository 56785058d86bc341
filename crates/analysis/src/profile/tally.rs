//! A finished profile, and its totals by function, object, program and process.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};
use simuboost_symbols::{Function, UNKNOWN};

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

/// Instructions in user and in kernel code.
#[derive(Clone, Copy, Default)]
struct Split([u64; 2]);

impl Split {
    fn add(&mut self, function: &Function, count: u64) {
        let part = &mut self.0[usize::from(function.kernel)];
        *part = part.saturating_add(count);
    }

    fn total(self) -> u64 {
        self.0[0].saturating_add(self.0[1])
    }

    fn describe(self, mut entry: Value) -> Value {
        (entry["instructions"], entry["user"], entry["kernel"]) =
            (self.total().into(), self.0[0].into(), self.0[1].into());
        entry
    }
}

/// The `top` largest of `totals`; equals stay in the order of their keys.
fn largest<K>(totals: BTreeMap<K, Split>, top: usize) -> impl Iterator<Item = (K, Split)> {
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(_, split)| Reverse(split.total()));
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
        let mut programs = BTreeMap::<&str, Split>::new();
        for &(function, count) in &process.counts {
            let function = self.functions[function];
            if function.in_program {
                programs.entry(&function.object).or_default().add(function, count);
            }
        }
        Some(largest(programs, 1).next().map_or(UNKNOWN, |(path, _)| path))
    }

    pub fn to_json(&self, top: usize) -> Value {
        let mut all = Split::default();
        let mut functions = BTreeMap::<usize, Split>::new();
        let mut objects = BTreeMap::<(&str, bool), Split>::new();
        let mut programs = BTreeMap::<&str, Split>::new();
        let mut processes = BTreeMap::<(usize, u64, &str), Split>::new();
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
        let mut starts = BTreeMap::<&str, usize>::new();
        processes.keys().for_each(|(_, _, program)| *starts.entry(program).or_default() += 1);

        let mut results = all.describe(json!({}));
        results["function_count"] = functions.len().into();
        results["process_count"] = processes.len().into();
        let functions = largest(functions, top).map(|(index, split)| {
            let Function { name, object, kernel, .. } = self.functions[index];
            json!({"name": name, "object": object, "kernel": kernel, "instructions": split.total()})
        });
        results["functions"] = functions.collect();
        let objects = largest(objects, top)
            .map(|((name, kernel), split)| json!({"name": name, "kernel": kernel, "instructions": split.total()}));
        results["objects"] = objects.collect();
        let programs = largest(programs, top)
            .map(|(program, split)| split.describe(json!({"program": program, "processes": starts[program]})));
        results["programs"] = programs.collect();
        let processes = largest(processes, top).map(|((number, root, program), split)| {
            split.describe(json!({"process": number, "program": program, "cr3": format!("{root:#x}")}))
        });
        results["processes"] = processes.collect();
        results
    }
}
