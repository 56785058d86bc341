//! The machines of a group, each of which can be used as a run of its own.

use super::description::MACHINES;
use super::{DESCRIPTION_FILE, Run};
use crate::error::on;
use crate::{Error, Result};
use std::path::{Path, PathBuf};

/// If `dir` is `GROUP/machines/NAME`: the group, and the name.
pub(crate) fn split(dir: &Path) -> Result<Option<(PathBuf, String)>> {
    let dir = dir.canonicalize().or_else(|_| std::path::absolute(dir)).map_err(on("find", dir))?;
    let group = dir.parent().filter(|parent| parent.ends_with(MACHINES)).and_then(Path::parent);
    let group = group.filter(|group| group.join(DESCRIPTION_FILE).exists() && !dir.join(DESCRIPTION_FILE).exists());
    Ok(group.map(|group| (group.into(), dir.file_name().unwrap_or_default().display().to_string())))
}

impl Run {
    /// Whether it is a whole group, rather than one machine.
    pub fn is_group(&self) -> bool {
        self.contents.is_group() && self.position.is_none()
    }

    /// Its name, if it is one machine of a group.
    pub fn machine_name(&self) -> Option<&str> {
        self.position.map(|_| self.description.name())
    }

    /// The machines of a group. Any other run has only itself.
    pub fn machines(&self) -> Vec<Run> {
        if !self.is_group() {
            return vec![self.clone()];
        }
        let machine = |(position, part)| Self {
            description: self.contents.machines.get(position).cloned().expect("each part is a machine's"),
            position: Some(position),
            index: self.index.clone().with_part(part),
            ..self.clone()
        };
        self.contents.parts().0.into_iter().enumerate().map(machine).collect()
    }

    /// One machine of a group.
    pub fn machine(&self, name: &str) -> Result<Run> {
        let found = self.machines().into_iter().find(|machine| machine.machine_name() == Some(name));
        found.ok_or_else(|| Error::Usage(format!("{:?} has no machine {name:?}; it has: {}", self.dir, self.names())))
    }

    /// Refuses a whole group, and says how to name one of its machines.
    pub fn require_one_machine(&self) -> Result<()> {
        if !self.is_group() {
            return Ok(());
        }
        let example = self.dir.join(self.description.home());
        let names = self.names();
        Err(Error::Usage(format!("this is for one machine of a group, such as {example:?}; the group has: {names}")))
    }

    /// Where its logs and results are.
    pub fn home(&self) -> PathBuf {
        if self.position.is_some() { self.dir.join(self.description.home()) } else { self.dir.clone() }
    }

    fn names(&self) -> String {
        self.contents.machines.iter().map(|description| description.name()).collect::<Vec<_>>().join(", ")
    }
}
