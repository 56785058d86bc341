//! Sums the events up by process and by file, for the results.

use rustc_hash::FxHashMap;

use super::{Event, EventKind};
use crate::results::{EventsResult, FileHistory, ProcessLife};

/// The results list so many processes, and so many files.
const MOST_LISTED: usize = 2000;
/// They keep so many arguments of a program.
const MOST_ARGUMENTS: usize = 20;

#[derive(Default)]
pub(super) struct Summary {
    pub result: EventsResult,
    /// The position of each living process in the list, by its pid.
    living: FxHashMap<u64, usize>,
    files: FxHashMap<String, usize>,
}

impl Summary {
    pub fn add(&mut self, event: &Event) {
        self.add_to_process(event);
        match event.kind {
            EventKind::Process => self.result.process_events += 1,
            EventKind::Syscall => self.result.syscall_events += 1,
            EventKind::File => {
                self.result.file_events += 1;
                [&event.path, &event.new_path].into_iter().flatten().for_each(|path| self.add_to_file(event, path));
            }
        }
    }

    fn add_to_process(&mut self, event: &Event) {
        let processes = &mut self.result.processes;
        if !self.living.contains_key(&event.pid) {
            if processes.len() == MOST_LISTED {
                self.result.truncated = true;
                return;
            }
            self.living.insert(event.pid, processes.len());
            processes.push(ProcessLife { pid: event.pid, program: event.program.clone(), ..ProcessLife::default() });
        }
        let life = &mut processes[self.living[&event.pid]];
        life.parent = life.parent.or(event.parent);
        if event.is("start") {
            life.start = Some(event.instruction);
        } else if event.is("exec") {
            life.program.clone_from(&event.program);
            life.arguments =
                event.arguments.iter().filter_map(|it| it.as_str().map(Into::into)).take(MOST_ARGUMENTS).collect();
        } else if event.is("exit") {
            life.end = Some(event.instruction);
            life.ending = Some(event.ending());
            self.living.remove(&event.pid);
        }
    }

    fn add_to_file(&mut self, event: &Event, path: &String) {
        let files = &mut self.result.files;
        if !self.files.contains_key(path) {
            if files.len() == MOST_LISTED {
                self.result.truncated = true;
                return;
            }
            self.files.insert(path.clone(), files.len());
            files.push(FileHistory {
                path: path.clone(),
                first: event.instruction,
                pid: event.pid,
                events: Vec::new(),
            });
        }
        let events = &mut files[self.files[path]].events;
        if !events.contains(&event.name) {
            events.push(event.name.clone());
        }
    }
}
