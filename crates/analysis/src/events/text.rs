//! An event as a line of text, in the manner of strace. Whatever the guest has chosen is quoted and escaped.

use std::fmt;

use serde_json::Value;
use simuboost_linux::signatures::{self, Argument};

use super::{Event, EventKind, signal_name};

/// The flags of `open` that have the same bits on all architectures of guests.
const OPEN_FLAGS: [(u64, &str); 6] = [
    (0o100, "O_CREAT"),
    (0o200, "O_EXCL"),
    (0o1000, "O_TRUNC"),
    (0o2000, "O_APPEND"),
    (0o4000, "O_NONBLOCK"),
    (0o2_000_000, "O_CLOEXEC"),
];

fn open_flags(flags: u64) -> String {
    let mode = ["O_RDONLY", "O_WRONLY", "O_RDWR", "O_ACCMODE"][usize::from(flags.to_le_bytes()[0] & 3)];
    let named = OPEN_FLAGS.iter().filter(|(bit, _)| flags & bit != 0);
    let rest = named.clone().fold(flags & !3, |rest, (bit, _)| rest & !bit);
    let names = [mode].into_iter().chain(named.map(|&(_, name)| name)).map(String::from);
    names.chain((rest != 0).then(|| format!("{rest:#x}"))).collect::<Vec<_>>().join("|")
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn argument(kind: Argument, value: &Value) -> String {
    match (kind, value) {
        (Argument::Input | Argument::Output, Value::String(data)) => {
            let bytes: Vec<u8> = data.chars().map(|character| u8::try_from(character).unwrap_or(b'?')).collect();
            format!("\"{}\"", bytes.escape_ascii())
        }
        (_, Value::String(text)) => format!("{text:?}"),
        (_, Value::Array(items)) => format!("[{}]", list(items.iter().map(|item| argument(Argument::Text, item)))),
        (_, Value::Object(fields)) => {
            let field =
                |(name, value): (&String, _)| format!("{}={}", name.escape_debug(), argument(Argument::Int, value));
            format!("{{{}}}", list(fields.iter().map(field)))
        }
        (Argument::Directory, _) if *value == -100 => "AT_FDCWD".into(),
        (Argument::Int | Argument::Long | Argument::Descriptor | Argument::Directory, _) => value.to_string(),
        _ => match (kind, value.as_u64().unwrap_or(0)) {
            (Argument::OpenFlags, flags) => open_flags(flags),
            (_, 0) => "0".into(),
            (Argument::Mode, mode) => format!("0{mode:o}"),
            (_, number) => format!("{number:#x}"),
        },
    }
}

impl Event {
    fn call(&self) -> String {
        let kinds = signatures::arguments(&self.name).iter();
        let arguments = list(kinds.zip(&self.arguments).map(|(&kind, value)| argument(kind, value)));
        let result = match (self.result, &self.error) {
            (None, _) => "?".into(),
            (_, Some(error)) => format!("-1 {}", error.escape_debug()),
            (Some(address), _) if ["mmap", "mremap", "brk", "shmat"].contains(&&*self.name) => format!("{address:#x}"),
            (Some(result), _) => result.to_string(),
        };
        format!("{}({arguments}) = {result}", self.name.escape_debug())
    }

    fn description(&self) -> String {
        let path = self.path.as_deref().unwrap_or_default();
        match (self.kind, self.name.as_str()) {
            (EventKind::Syscall, _) => self.call(),
            (EventKind::File, "rename") => {
                format!("file: rename {path:?} to {:?}", self.new_path.as_deref().unwrap_or_default())
            }
            (EventKind::File, name) => format!("file: {} {path:?}", name.escape_debug()),
            (EventKind::Process, "start") => format!("+++ started by {} +++", self.parent.unwrap_or(0)),
            (EventKind::Process, "thread") => format!("+++ new thread {} +++", self.tid),
            (EventKind::Process, "exec") => {
                format!("+++ runs {path:?} {} +++", argument(Argument::TextList, &self.arguments.clone().into()))
            }
            (EventKind::Process, "signal") => {
                let cause = self.address.map(|address| format!(", for address {address:#x}")).unwrap_or_default();
                format!("--- {} at pc {:#x}{cause} ---", signal_name(self.signal.unwrap_or(0)), self.pc.unwrap_or(0))
            }
            (EventKind::Process, _) => format!("+++ {} +++", self.ending()),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.process.escape_debug().to_string();
        write!(f, "{:>12} {:>6} {name:<12} {}", self.instruction, self.tid, self.description())
    }
}
