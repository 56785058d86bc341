//! `simuboost manual`: writes the man pages and the shell completions.

use crate::Status;
use crate::show::Output;
use anyhow::anyhow;
use clap_complete::{Generator, Shell};
use std::path::{Path, PathBuf};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/simuboost"),
    (Shell::Zsh, "zsh/site-functions/_simuboost"),
    (Shell::Fish, "fish/vendor_completions.d/simuboost.fish"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Where they go, such as ~/.local/share or /usr/local/share
    #[arg(value_name = "DIRECTORY")]
    share: PathBuf,
}

pub fn run(args: &Args, mut command: clap::Command, output: Output) -> anyhow::Result<Status> {
    command = command.bin_name("simuboost").disable_help_subcommand(true);
    command.build();
    let mut files = Vec::new();
    let mut write = |name: &Path, fill: &dyn Fn(&mut Vec<u8>) -> std::io::Result<()>| {
        let path = args.share.join(name);
        let mut text = Vec::new();
        files.push(path.display().to_string());
        fill(&mut text)
            .and_then(|()| path.parent().map_or(Ok(()), std::fs::create_dir_all))
            .and_then(|()| std::fs::write(&path, text))
            .map_err(|error| anyhow!("cannot write {path:?}: {error}"))
    };
    for page in [&command].into_iter().chain(command.get_subcommands().filter(|verb| !verb.is_hide_set())) {
        let page = clap_mangen::Man::new(page.clone()).source(concat!("simuboost ", env!("CARGO_PKG_VERSION")));
        write(&Path::new("man/man1").join(page.get_filename()), &|text| page.render(text))?;
    }
    for (shell, name) in COMPLETIONS {
        write(Path::new(name), &|text| shell.try_generate(&command, text))?;
    }
    output.print(&serde_json::json!({"files": files}), || {
        format!("Wrote {} files under {:?}.\n", files.len(), args.share)
    })?;
    Ok(Status::Done)
}
