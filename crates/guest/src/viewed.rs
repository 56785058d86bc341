//! Decides what a command with a host view sees, and writes the job that its guest finds there.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use simuboost_hostview::{Discovery, ExtraFile, Rules, guest_environment, layout};
use tempfile::NamedTempFile;

use crate::busybox::Busybox;
use crate::cache::{Cache, cache_directory};
use crate::error::At;
use crate::program::Program;
use crate::protocol::{BUSYBOX_IN_VIEW, JOB_PATH, Job, STDIN_PATH, VIEW_PARTITION};
use crate::tool::STANDARD_PATH;
use crate::userland::{copied, hash_seeds, needed_to_start, working_directory};
use crate::{CommandSpec, CopyOut, Result};

// The first process is compiled without any other crate, so it has this place a second time.
const _: () = assert!(VIEW_PARTITION.start == layout::IMAGE.start && VIEW_PARTITION.end == layout::IMAGE.end);

/// A guest has no keyboard, so a pager would wait for ever.
const FIXED_VARIABLES: [(&str, &str); 3] = [("TERM", "dumb"), ("PAGER", "cat"), ("GIT_PAGER", "cat")];

/// What a command's standard output and error are. Many programs print differently to a terminal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutputKind {
    /// One pipe.
    #[default]
    Pipe,
    /// One terminal, which passes every byte unchanged.
    Terminal,
}

/// A command for a guest that has booted the [`BaseSystem`](crate::BaseSystem).
pub struct ViewedCommand {
    /// Which of the host's files it sees.
    pub rules: Rules,
    /// What the view has to hold beside those.
    pub extra_files: Vec<ExtraFile>,
    /// The files that it is to hand back.
    pub copy_out: CopyOut,
    /// One of the extra files.
    _job: NamedTempFile,
}

impl ViewedCommand {
    /// `run_dir` is hidden from the command, and gets a temporary file that lasts as long as the result.
    pub fn new(spec: &CommandSpec, output: OutputKind, run_dir: &Path) -> Result<Self> {
        let program = Program::find(spec)?;
        let directory = working_directory();
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let job = Job {
            program: program.path.clone(),
            argv: spec.argv.clone(),
            env: environment(spec, &directory),
            directory,
            stdin_continues: spec.stdin_continues,
            copy_out: spec.copy_out.clone(),
            archive_offset: layout::ARCHIVE.start,
            network_script: spec.network.as_ref().map(|it| it.script(BUSYBOX_IN_VIEW)).unwrap_or_default().into(),
            output_is_pipe: output == OutputKind::Pipe,
            time: since_1970.as_nanos().try_into().unwrap_or(u64::MAX),
            seed: random_seed().at("read", "/dev/urandom".as_ref())?,
        };
        let job_file = write_job(&job, run_dir).at("write in", run_dir)?;

        let mut extra_files = vec![extra_file(JOB_PATH, job_file.path().into())];
        extra_files.extend(spec.stdin.clone().map(|stdin| extra_file(STDIN_PATH, stdin)));
        if spec.network.is_some() {
            extra_files.push(extra_file(BUSYBOX_IN_VIEW, Busybox::find(spec.arch, &Cache::open()?)?.path));
        }
        Ok(Self {
            rules: rules(spec, &program, &job, run_dir)?,
            extra_files,
            copy_out: CopyOut { requested: job.copy_out, archive: layout::ARCHIVE },
            _job: job_file,
        })
    }
}

/// Of two values for one name, the later holds.
fn environment(spec: &CommandSpec, directory: &Path) -> Vec<(OsString, OsString)> {
    let mut variables = vec![("PATH".into(), STANDARD_PATH.into())];
    variables.extend(hash_seeds(spec));
    variables.extend(guest_environment(env::vars_os()));
    variables.extend(FIXED_VARIABLES.map(|(name, value)| (name.into(), value.into())));
    // A shell's PWD has the links through which the user came. Other parents leave an outdated one.
    if env::var_os("PWD").and_then(|path| Path::new(&path).canonicalize().ok()).as_deref() != Some(directory) {
        variables.push(("PWD".into(), directory.into()));
    }
    variables.extend(spec.env.iter().cloned());
    variables
}

fn rules(spec: &CommandSpec, program: &Program, job: &Job, run_dir: &Path) -> Result<Rules> {
    let mut discovery = Discovery::new(&job.directory, &job.env);
    program.files.iter().for_each(|file| discovery.add_program(file));
    needed_to_start(spec, program)?.leaves().for_each(|file| discovery.add_named(file));
    spec.argv[1..].iter().for_each(|argument| discovery.add_argument(argument));
    spec.copy.iter().for_each(|path| discovery.add_named(path));
    let tops: Vec<_> = spec.copy.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let is_elsewhere = |file: &&Path| !tops.iter().any(|top| file.starts_with(top));
    copied(spec, run_dir)?.leaves().filter(is_elsewhere).for_each(|file| discovery.add_named(file));
    discovery.hide(run_dir);
    discovery.hide(&cache_directory()?);
    Ok(discovery.finish())
}

fn extra_file(path_in_guest: &str, source: PathBuf) -> ExtraFile {
    ExtraFile { name: path_in_guest.trim_start_matches('/').into(), source }
}

fn random_seed() -> io::Result<OsString> {
    let mut seed = vec![0; 32];
    File::open("/dev/urandom")?.read_exact(&mut seed)?;
    Ok(OsString::from_vec(seed))
}

fn write_job(job: &Job, directory: &Path) -> io::Result<NamedTempFile> {
    let mut encoded = Vec::new();
    job.write(&mut encoded)?;
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(&encoded)?;
    Ok(file)
}
