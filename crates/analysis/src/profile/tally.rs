//! A finished profile, and its totals by function, object, program and process.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use simuboost_symbols::{Function, UNKNOWN};

use super::stacks::{ChainId, Chains};
use crate::attribution::{KnownProcess, ProcessId};
use crate::results::{FunctionCount, ObjectCount, PrivilegeSplit, ProcessCount, ProfileResult, ProgramCount};

/// One process, or the small processes of one program.
#[derive(Default)]
pub(super) struct Group {
    /// Never empty.
    pub processes: Vec<ProcessId>,
    /// Instructions by the chain that has entered the kernel, if any, and the chain that ran.
    pub counts: FxHashMap<[ChainId; 2], u64>,
}

pub(super) struct Profile<'a> {
    pub functions: &'a [Function],
    pub chains: &'a Chains,
    /// In order of first appearance, which the cuts have no part in.
    pub processes: &'a [KnownProcess],
    /// By process.
    pub sizes: &'a [PrivilegeSplit],
    pub groups: Vec<Group>,
    pub has_stacks: bool,
}

impl PrivilegeSplit {
    pub(super) fn add(&mut self, kernel: bool, count: u64) {
        let part = if kernel { &mut self.kernel } else { &mut self.user };
        *part = part.saturating_add(count);
        self.instructions = self.instructions.saturating_add(count);
    }

    fn add_all(&mut self, other: Self) {
        self.add(false, other.user);
        self.add(true, other.kernel);
    }
}

/// The `top` largest of `totals`; equals stay in the order of their keys.
fn largest<K>(totals: BTreeMap<K, PrivilegeSplit>, top: usize) -> impl Iterator<Item = (K, PrivilegeSplit)> {
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(_, split)| Reverse(split.instructions));
    totals.into_iter().take(top)
}

impl<'a> Profile<'a> {
    /// The positions of a stack's functions, from the innermost on. There is at least one.
    pub fn stack(&self, [entered_from, running]: [ChainId; 2]) -> impl Iterator<Item = usize> {
        self.chains.walk(running).chain(self.chains.walk(entered_from)).map(|(_, function)| function.0)
    }

    fn innermost(&self, stack: [ChainId; 2]) -> usize {
        self.stack(stack).next().expect("a count belongs to a function")
    }

    /// The path of the program that a group ran, or `None` if processes are not told apart. For a bare address space,
    /// it is the executable file whose code it ran most.
    pub fn program(&self, group: &Group) -> Option<&'a str> {
        match &self.processes[group.processes[0]] {
            KnownProcess::Linux(process) => return Some(&process.program),
            KnownProcess::All => return None,
            KnownProcess::AddressSpace(_) => {}
        }
        let mut programs = BTreeMap::<&str, PrivilegeSplit>::new();
        for (&stack, &count) in &group.counts {
            let function = &self.functions[self.innermost(stack)];
            if function.in_program {
                programs.entry(&function.object).or_default().add(false, count);
            }
        }
        Some(largest(programs, 1).next().map_or(UNKNOWN, |(path, _)| path))
    }

    /// The totals, with the `top` entries of each list.
    pub fn result(&self, top: usize) -> ProfileResult {
        let mut result = ProfileResult::default();
        self.list_code(&mut result, top);
        self.list_processes(&mut result, top);
        result
    }

    fn list_code(&self, result: &mut ProfileResult, top: usize) {
        let mut own = vec![0_u64; self.functions.len()];
        let mut inclusive = own.clone();
        for (&stack, &count) in self.groups.iter().flat_map(|group| &group.counts) {
            let innermost = &mut own[self.innermost(stack)];
            *innermost = innermost.saturating_add(count);
            self.stack(stack).for_each(|function| inclusive[function] = inclusive[function].saturating_add(count));
        }
        let mut functions = BTreeMap::<(&Function, u64), PrivilegeSplit>::new();
        let mut objects = BTreeMap::<(&str, bool), PrivilegeSplit>::new();
        for ((function, count), inclusive) in
            self.functions.iter().zip(own).zip(inclusive).filter(|((_, own), _)| *own > 0)
        {
            result.split.add(function.kernel, count);
            functions.entry((function, inclusive)).or_default().add(function.kernel, count);
            objects.entry((&function.object, function.kernel)).or_default().add(function.kernel, count);
        }
        let function = |((function, inclusive), split): ((&Function, u64), PrivilegeSplit)| FunctionCount {
            name: function.name.clone(),
            object: function.object.clone(),
            kernel: function.kernel,
            instructions: split.instructions,
            inclusive: self.has_stacks.then_some(inclusive),
        };
        let object = |((name, kernel), split): ((&str, bool), PrivilegeSplit)| ObjectCount {
            name: name.into(),
            kernel,
            instructions: split.instructions,
        };
        result.function_count = functions.len() as u64;
        result.functions = largest(functions, top).map(function).collect();
        result.objects = largest(objects, top).map(object).collect();
    }

    fn list_processes(&self, result: &mut ProfileResult, top: usize) {
        let mut programs = BTreeMap::<&str, PrivilegeSplit>::new();
        let mut starts = BTreeMap::<&str, u64>::new();
        let mut processes = BTreeMap::<(ProcessId, &str), PrivilegeSplit>::new();
        for group in &self.groups {
            let Some(program) = self.program(group) else { continue };
            for &id in group.processes.iter().filter(|&&id| self.sizes[id].instructions > 0) {
                programs.entry(program).or_default().add_all(self.sizes[id]);
                *starts.entry(program).or_default() += 1;
                processes.insert((id, program), self.sizes[id]);
            }
        }
        let program = |(path, split): (&str, _)| ProgramCount { program: path.into(), processes: starts[path], split };
        let process = |((id, path), split): ((ProcessId, &str), _)| {
            let (root, linux) = match &self.processes[id] {
                KnownProcess::Linux(process) => (process.page_table, Some(process)),
                KnownProcess::AddressSpace(root) => (*root, None),
                KnownProcess::All => (0, None),
            };
            ProcessCount {
                process: id as u64 + 1,
                program: path.into(),
                pid: linux.map(|process| process.key.pid),
                name: linux.map(|process| process.name.clone()),
                cr3: format!("{root:#x}"),
                split,
            }
        };
        result.process_count = processes.len() as u64;
        result.programs = largest(programs, top).map(program).collect();
        result.processes = largest(processes, top).map(process).collect();
    }
}
