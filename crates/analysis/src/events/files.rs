//! Tells from a system call that has succeeded what happened to a file.

use rustc_hash::{FxHashMap, FxHashSet};
use simuboost_linux::{Call, signatures};

use super::{Event, EventKind};

/// So many written files are remembered for each process.
const MOST_WRITTEN: usize = 4096;

#[derive(Default)]
pub(super) struct FileEvents {
    /// By pid, the files whose writing has been reported since the process last opened them.
    written: FxHashMap<u64, FxHashSet<String>>,
}

impl FileEvents {
    /// The event of the file, given that of the call.
    pub fn of(&mut self, event: &Event, call: &Call) -> Option<Event> {
        let result = event.result.filter(|_| event.error.is_none())?;
        let path = call.paths.first()?;
        let (name, path, new_path) = match call.name.as_str() {
            name if signatures::opens_file(name) => {
                self.written.entry(event.pid).or_default().remove(path);
                (if call.has_created { "create" } else { "open" }, path, None)
            }
            "mkdir" | "mkdirat" | "mknod" | "mknodat" | "symlink" | "symlinkat" => ("create", path, None),
            "link" | "linkat" => ("create", call.paths.get(1)?, None),
            "rename" | "renameat" | "renameat2" => ("rename", path, call.paths.get(1)),
            "unlink" | "unlinkat" | "rmdir" => ("remove", path, None),
            "truncate" => ("write", path, None),
            "ftruncate" | "fallocate" if self.is_first_write(event, call) => ("write", path, None),
            "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendfile" | "splice" | "copy_file_range"
                if result > 0 && self.is_first_write(event, call) =>
            {
                ("write", path, None)
            }
            _ => return None,
        };
        let own =
            Event { kind: EventKind::File, name: name.into(), arguments: Vec::new(), result: None, ..event.clone() };
        Some(Event { path: Some(path.clone()), new_path: new_path.cloned(), ..own })
    }

    fn is_first_write(&mut self, event: &Event, call: &Call) -> bool {
        let written = self.written.entry(event.pid).or_default();
        if written.len() == MOST_WRITTEN {
            written.clear();
        }
        call.is_regular_file && written.insert(call.paths[0].clone())
    }

    pub fn forget(&mut self, pid: u64) {
        self.written.remove(&pid);
    }
}
