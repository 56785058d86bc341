//! `profile`: instructions by function and by process.
//!
//! An interval only counts instructions by address. The merge names them, from the guest's RAM and disk at the end.

#[cfg(feature = "merge")]
mod export;
#[cfg(feature = "merge")]
mod join;
mod log;
#[cfg(feature = "merge")]
mod tally;

use std::fmt::Write;
use std::sync::Arc;

use serde_json::Value;

use crate::figures::{grouped, percent};
use crate::registry::Kind;
use crate::{Analysis, Error, Merge, Needs, Observer, Options, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "profile",
    help: "Instructions by function and process, also for pprof and speedscope\n  \
           top=100  entries in each list of the results\n  \
           processes=on|off  off is faster",
    repeatable: false,
    parse,
    summary,
};

const SUMMARY_FUNCTIONS: usize = 10;
const SUMMARY_PROGRAMS: usize = 5;

struct Request {
    #[cfg_attr(not(feature = "merge"), expect(dead_code))]
    top: usize,
    by_process: bool,
}

fn parse(options: &mut Options) -> Result<Arc<dyn Analysis>, Error> {
    let top = usize::try_from(options.count("top")?.unwrap_or(100)).unwrap_or(usize::MAX);
    Ok(Arc::new(Request { top, by_process: options.switch("processes")?.unwrap_or(true) }))
}

impl Analysis for Request {
    fn needs(&self) -> Needs {
        // Stores show when a page table passes to another process.
        Needs { accesses: self.by_process, physical: self.by_process, address_space: self.by_process, values: false }
    }

    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error> {
        Ok(Box::new(log::Counter::new(place, self.by_process, setting)))
    }

    #[cfg(feature = "merge")]
    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        Ok(Box::new(join::Joiner::new(place, self.top)))
    }

    #[cfg(not(feature = "merge"))]
    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        Err(Error::io(&place.dir)(std::io::Error::other("this build lacks the `merge` feature")))
    }
}

fn summary(results: &Value) -> String {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    // Stored results are as untrusted as the guest.
    let name =
        |value: &Value| value.as_str().unwrap_or("").chars().filter(|c| !c.is_control()).take(60).collect::<String>();
    let all = count(&results["instructions"]);
    let list = |key: &str, most| results[key].as_array().into_iter().flatten().take(most);
    let share = |entry: &Value| percent(count(&entry["instructions"]), all);

    let mut text = format!("{} instructions, {:.1}% kernel\n", grouped(all), percent(count(&results["kernel"]), all));
    for function in list("functions", SUMMARY_FUNCTIONS) {
        let _ =
            writeln!(text, "{:5.1}%  {:<36}  {}", share(function), name(&function["name"]), name(&function["object"]));
    }
    for program in list("programs", SUMMARY_PROGRAMS) {
        let processes = count(&program["processes"]);
        let noun = if processes == 1 { "process" } else { "processes" };
        let _ = writeln!(text, "{:5.1}%  in {processes} {noun} of {}", share(program), name(&program["program"]));
    }
    if results["kernel_symbols"] == false && count(&results["kernel"]) > 0 {
        text += "the kernel's functions are unnamed: its RAM holds no kallsyms table\n";
    }
    text
}
