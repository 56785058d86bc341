//! `simuboost plugin`: gives the author of a plugin the header and an example, and builds that.

use crate::Status;
use crate::show::Output;
use anyhow::anyhow;
use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const HEADER: &str = "simuboost-plugin.h";
const SOURCE: &str = "opcodes.c";
const LIBRARY: &str = "opcodes.so";
/// Each with its content and its permissions.
const FILES: [(&str, &str, u32); 3] = [
    (HEADER, include_str!("../../../../examples/plugin/simuboost-plugin.h"), 0o666),
    (SOURCE, include_str!("../../../../examples/plugin/opcodes.c"), 0o666),
    ("merge.py", include_str!("../../../../examples/plugin/merge.py"), 0o777),
];

#[derive(clap::Args)]
pub struct Args {
    /// Where to put them. Files that are there already stay, so this also builds a changed example again
    directory: PathBuf,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let dir = &args.directory;
    fs::create_dir_all(dir).map_err(|error| anyhow!("cannot create {dir:?}: {error}"))?;
    for (name, content, mode) in FILES {
        write_if_missing(&dir.join(name), content, mode)?;
    }
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-shared", "-fPIC", "-o", LIBRARY, SOURCE]).current_dir(dir);
    let status = compiler.status().map_err(|error| anyhow!("cannot run the C compiler `cc`: {error}"))?;
    anyhow::ensure!(status.success(), "{:?} does not compile", dir.join(SOURCE));

    let [header, library] = [HEADER, LIBRARY].map(|name| dir.join(name).display().to_string());
    let plugin = shlex::try_quote(&format!("{library},out={{out}}")).unwrap_or_default().into_owned();
    output.print(&serde_json::json!({"header": header, "library": library}), || {
        format!("Built {library} against {header}.\nRun it with: simuboost simulate RUN --plugin {plugin}\n")
    })?;
    Ok(Status::Done)
}

fn write_if_missing(path: &Path, content: &str, mode: u32) -> anyhow::Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    match file.and_then(|mut file| file.write_all(content.as_bytes())) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(anyhow!("cannot write {path:?}: {error}")),
        _ => Ok(()),
    }
}
