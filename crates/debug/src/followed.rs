//! The process that gdb follows, as the run's events tell of it.

use simuboost_analysis::events::Event;
use simuboost_run::Result;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

/// So many mapped files are kept for each process.
const MOST_MAPPED: usize = 1024;
const SHELLS: [&str; 5] = ["sh", "ash", "bash", "dash", "zsh"];

/// One process, for as long as it runs one program.
#[derive(Clone, Debug, Default)]
pub struct Followed {
    pub(crate) pid: u64,
    name: String,
    /// In instructions.
    pub(crate) life: Range<u64>,
    pub(crate) image: Image,
    pub(crate) crash: Option<Crash>,
    /// Whether the user has not named it.
    pub(crate) is_default: bool,
}

/// What a process has loaded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Image {
    pub program: String,
    /// It is empty if the program started before the first event.
    pub auxiliary_vector: Vec<[u64; 2]>,
    /// Each file whose start it has mapped, with the address.
    pub mapped: Vec<(String, u64)>,
}

/// A signal that ends the process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Crash {
    /// When the kernel acts on it.
    pub instruction: u64,
    pub signal: u64,
    pub tid: u64,
    pub pc: u64,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A command line on one line, with only the file name of its program.
fn without_directory(words: &[&str]) -> String {
    let program = words.first().map(|program| file_name(program));
    program.into_iter().chain(words.iter().skip(1).copied()).collect::<Vec<_>>().join(" ")
}

impl Image {
    /// An entry of the auxiliary vector.
    pub(crate) fn told(&self, kind: u64) -> Option<u64> {
        self.auxiliary_vector.iter().find(|entry| entry[0] == kind).map(|entry| entry[1])
    }

    fn note_mapping(&mut self, event: &Event) {
        let from_start = event.arguments.get(5).is_some_and(|offset| *offset == 0);
        if let Some((path, address)) =
            event.path.clone().zip(event.result).filter(|_| from_start && event.error.is_none())
            && self.mapped.len() < MOST_MAPPED
            && self.mapped.iter().all(|(known, _)| *known != path)
        {
            self.mapped.push((path, address.cast_unsigned()));
        }
    }
}

impl Followed {
    /// The first process that a user means by a name, with the program of that name. For a pid, with its last program.
    pub fn chosen(events: impl Iterator<Item = Result<Event>>, choice: &str) -> Result<Option<Self>> {
        Self::first(events, |event| event.is_of(choice), choice.parse::<u64>().is_ok())
    }

    /// The process that was started with this command line, with its last program.
    pub fn of_command(events: impl Iterator<Item = Result<Event>>, command: &str) -> Result<Option<Self>> {
        let typed = shlex::split(command).unwrap_or_default();
        let typed = without_directory(&typed.iter().map(String::as_str).collect::<Vec<_>>());
        let is_command = |event: &Event| {
            let words: Vec<_> = event.arguments.iter().filter_map(|word| word.as_str()).collect();
            // A script's interpreter comes before it, and a long list of arguments is cut short.
            let matches_from = |start: usize| typed.starts_with(&without_directory(&words[start..]));
            event.is("exec") && (0..words.len().min(3)).any(matches_from)
        };
        Ok(Self::first(events, is_command, true)?.map(|followed| Self { is_default: true, ..followed }))
    }

    fn first(
        events: impl Iterator<Item = Result<Event>>,
        is_wanted: impl Fn(&Event) -> bool,
        across_exec: bool,
    ) -> Result<Option<Self>> {
        let mut images = HashMap::<u64, Image>::new();
        let mut found: Option<Self> = None;
        for event in events {
            let event = event?;
            if let Some(own) = found.as_mut().filter(|own| own.pid == event.pid)
                && (event.is("exit") || event.is("exec") && !across_exec)
            {
                own.life.end = event.instruction;
                break;
            }
            track_images(&mut images, &event);
            if found.is_none() && is_wanted(&event) {
                let start = if event.is("start") { event.instruction } else { 0 };
                found = Some(Self {
                    pid: event.pid,
                    name: event.process.clone(),
                    life: start..u64::MAX,
                    ..Self::default()
                });
            }
            if let Some(own) = found.as_mut().filter(|own| own.pid == event.pid) {
                own.take(&event);
            }
        }
        Ok(found.map(|own| Self { image: images.remove(&own.pid).unwrap_or_default(), ..own }))
    }

    fn take(&mut self, event: &Event) {
        if event.is("exec") {
            self.life.start = event.instruction;
            self.name.clone_from(&event.process);
        } else if let Some((signal, pc)) = event.signal.zip(event.pc) {
            self.crash = self.crash.or(Some(Crash { instruction: event.instruction, signal, tid: event.tid, pc }));
        }
    }

    /// Whether it only starts other programs, which are then what a user wants to debug.
    pub fn is_shell(&self) -> bool {
        [self.name.as_str(), file_name(&self.image.program)].iter().any(|name| SHELLS.contains(name))
    }
}

fn track_images(images: &mut HashMap<u64, Image>, event: &Event) {
    if event.is("start") {
        let inherited = event.parent.and_then(|parent| images.get(&parent)).cloned();
        images.insert(event.pid, inherited.unwrap_or_default());
    } else if event.is("exec") {
        let auxiliary_vector = event.auxiliary_vector.clone();
        images.insert(event.pid, Image { program: event.program.clone(), auxiliary_vector, mapped: Vec::new() });
    } else if event.is("exit") {
        images.remove(&event.pid);
    } else if event.name == "mmap" {
        images.entry(event.pid).or_default().note_mapping(event);
    }
}

impl fmt::Display for Followed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} ({})", self.pid, self.name.escape_debug())
    }
}
