//! `simuboost report`: writes a run as an HTML page.

use crate::Status;
use crate::show::Output;
use serde::Serialize;
use simuboost_engine::Run;
use simuboost_model::RunDocument;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The run's directory
    run: PathBuf,
    /// Where to write the page [default: RUN/report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Written {
    path: String,
    machine_paths: Vec<String>,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let run = Run::open(&args.run)?;
    let path = args.output.clone().unwrap_or_else(|| args.run.join("report.html"));
    let mut document = run.report_document()?;
    let mut machine_paths = Vec::new();
    // A group's page links to one beside it for each machine.
    for (row, machine) in document.machines.iter_mut().zip(run.machines()) {
        row.page = format!("{}-{}.html", path.file_stem().unwrap_or_default().display(), row.name);
        let own_path = path.with_file_name(&row.page);
        replace(&own_path, &machine.report_document()?)?;
        machine_paths.push(own_path.display().to_string());
    }
    match args.output {
        Some(_) => write(&path, &document)?,
        None => replace(&path, &document)?,
    }
    let written = Written { path: path.display().to_string(), machine_paths };
    output.print(&written, || format!("Wrote {}\n", written.path))?;
    Ok(Status::Done)
}

/// Writes to a path that the user has not named, where a stranger may have put a link to any file.
fn replace(path: &Path, document: &RunDocument) -> anyhow::Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => anyhow::bail!("cannot write {path:?}: {error}"),
        _ => write(path, document),
    }
}

fn write(path: &Path, document: &RunDocument) -> anyhow::Result<()> {
    let page = simuboost_report::render(document);
    std::fs::write(path, page).map_err(|error| anyhow::anyhow!("cannot write {path:?}: {error}"))
}
