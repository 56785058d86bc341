//! Misses by function, source line and process, as `cache` and `branch` list them.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::figures::{grouped, printable};

const SUMMARY_ROWS: usize = 10;

/// What a user has asked to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum By {
    /// Functions.
    Function,
    /// Source lines, and functions too.
    Line,
    /// Processes, and functions too.
    Process,
}

/// What one function, line or process has caused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    /// The function's symbol, or the process's name.
    pub name: String,
    /// The file that holds the function, or the process's program.
    pub object: String,
    /// For code: whether it is the kernel's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<bool>,
    /// For a line: its source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Its number there, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// For a process: its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u64>,
    /// The instructions that ran in it.
    pub instructions: u64,
    /// By level of the caches, or by kind of branch.
    pub misses: Map<String, Value>,
}

impl Row {
    /// The misses of each kind, with its name.
    pub fn columns(&self) -> impl Iterator<Item = (&str, u64)> {
        self.misses.iter().map(|(column, count)| (column.as_str(), count.as_u64().unwrap_or(0)))
    }

    /// Their sum.
    pub fn all_misses(&self) -> u64 {
        self.columns().fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    /// A short name for people, and a remark on where it is.
    pub fn label(&self) -> (String, &str) {
        match (&self.file, self.pid) {
            (Some(file), _) => (format!("{}:{}", file_name(file), self.line.unwrap_or(0)), &self.name),
            (None, Some(pid)) => (format!("{} ({pid})", self.name), &self.object),
            (None, None) => (self.name.clone(), file_name(&self.object)),
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The rows with the most misses. All of it is empty unless an attribution was asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Breakdown {
    /// What was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<By>,
    /// How many functions ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_count: Option<u64>,
    /// By function.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Row>,
    /// By source line, where that is known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<Row>,
    /// By process.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<Row>,
    /// The file in Callgrind's format, which has all functions and lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

impl fmt::Display for Breakdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (heading, rows) = match self.by {
            None => return Ok(()),
            Some(By::Line) if self.lines.is_empty() => {
                writeln!(f, "no source line is known; compile with -g")?;
                ("function", &self.functions)
            }
            Some(By::Process) if self.processes.is_empty() => {
                writeln!(f, "processes cannot be told apart in this guest")?;
                ("function", &self.functions)
            }
            Some(By::Function) => ("function", &self.functions),
            Some(By::Line) => ("line", &self.lines),
            Some(By::Process) => ("process", &self.processes),
        };
        // The TLBs' columns would make the table too wide.
        fn shown(row: &Row) -> impl Iterator<Item = (&str, u64)> {
            row.columns().filter(|(column, _)| !column.ends_with("tlb"))
        }
        writeln!(f)?;
        rows.iter().take(1).flat_map(shown).try_for_each(|(column, _)| write!(f, "{column:>12} "))?;
        writeln!(f, " misses by {heading}")?;
        for row in rows.iter().take(SUMMARY_ROWS) {
            shown(row).try_for_each(|(_, count)| write!(f, "{:>12} ", grouped(count)))?;
            let (name, remark) = row.label();
            writeln!(f, " {}  {}", printable(&name), printable(remark))?;
        }
        Ok(())
    }
}
