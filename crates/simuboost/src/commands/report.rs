use crate::Status;
use crate::show::Output;
use simuboost_engine::Run;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The run's directory
    run: PathBuf,
    /// Where to write the page [default: RUN/report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let (run, in_run) = (Run::open(&args.run)?, args.output.is_none());
    let path = args.output.unwrap_or_else(|| args.run.join("report.html"));
    let (mut document, mut pages) = (run.document()?, Vec::new());
    // A group's page links to one beside it for each machine.
    for (number, machine) in run.machines().iter().enumerate().filter(|_| run.is_group()) {
        let (stem, name) = (path.file_stem().unwrap_or_default().display(), machine.machine_name().unwrap_or_default());
        let own = format!("{stem}-{name}.html");
        write(&path.with_file_name(&own), &machine.document()?, true)?;
        pages.push(path.with_file_name(&own).display().to_string());
        document["machines"][number]["page"] = own.into();
    }
    write(&path, &document, in_run)?;
    let written = serde_json::json!({"path": path.to_string_lossy(), "machine_paths": pages});
    output.print(&written, || format!("Wrote {}\n", path.display()))?;
    Ok(Status::Done)
}

/// A path that the user has not named could be a stranger's link to any file.
fn write(path: &Path, document: &serde_json::Value, unnamed: bool) -> anyhow::Result<()> {
    let page = simuboost_report::html(document)?;
    if unnamed {
        let _it_may_not_exist = std::fs::remove_file(path);
    }
    std::fs::write(path, page).map_err(|error| anyhow::anyhow!("cannot write {path:?}: {error}"))
}
