//! Writes costs by function and line in Callgrind's format, which `callgrind_annotate` and KCachegrind open.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::tables::{ByLine, Costs};
use crate::{Error, Place};

/// Callgrind's name for a source file that is not known.
const NO_FILE: &str = "???";

/// Gives each name a number when it is first used. A name after a number may hold anything but a line break, and
/// symbols have none.
#[derive(Default)]
struct Names<'a>(FxHashMap<&'a str, usize>);

impl<'a> Names<'a> {
    fn refer_to(&mut self, name: &'a str) -> String {
        let next = self.0.len() + 1;
        match *self.0.entry(name).or_insert(next) {
            number if number == next => format!("({number}) {name}"),
            number => format!("({number})"),
        }
    }
}

/// Returns the file's name.
pub(super) fn write(place: &Place, columns: &[&str], by_line: &ByLine) -> Result<String, Error> {
    let figures = |costs: &Costs| {
        let counts = [costs.instructions].into_iter().chain(costs.misses).take(1 + columns.len());
        counts.map(|count| count.to_string()).collect::<Vec<_>>().join(" ")
    };
    let mut total = Costs::default();
    by_line.values().for_each(|costs| total.add(costs));
    let mut text = format!(
        "# callgrind format\nversion: 1\ncreator: simuboost\ncmd: {}\npositions: line\nevents: Ir {}\nsummary: {}\n",
        place.key,
        columns.join(" "),
        figures(&total)
    );
    let [mut objects, mut files, mut functions] = [(); 3].map(|()| Names::default());
    let mut previous = None;
    for ((function, line), costs) in by_line {
        let file = line.as_ref().map_or(NO_FILE, |line| &line.file);
        if previous.replace((function, file)) != Some((function, file)) {
            let _ = writeln!(text, "\nob={}", objects.refer_to(&function.object));
            let _ = writeln!(text, "fl={}\nfn={}", files.refer_to(file), functions.refer_to(&function.name));
        }
        let _ = writeln!(text, "{} {}", line.as_ref().map_or(0, |line| line.line), figures(costs));
    }
    let name = if place.key == "cache" { "callgrind.out".into() } else { format!("callgrind.out.{}", place.key) };
    let path = place.dir.join(&name);
    std::fs::write(&path, text).map_err(Error::io(&path))?;
    Ok(name)
}
