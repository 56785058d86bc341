use crate::Status;
use crate::show::Output;
use simuboost_engine::Run;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The run's directory
    run: PathBuf,
    /// Where to write the page [default: RUN/report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let page = simuboost_report::html(&Run::open(&args.run)?.document()?)?;
    let path = args.output.unwrap_or_else(|| {
        let path = args.run.join("report.html");
        // In a stranger's run it could be a link to any file.
        let _it_may_not_exist = std::fs::remove_file(&path);
        path
    });
    std::fs::write(&path, page).map_err(|error| anyhow::anyhow!("cannot write {path:?}: {error}"))?;
    output.print(&serde_json::json!({"path": path.to_string_lossy()}), || format!("Wrote {}\n", path.display()))?;
    Ok(Status::Done)
}
