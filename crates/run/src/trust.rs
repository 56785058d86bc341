//! Which files of the host a run may name: those inside it, and those that this user recorded it with.
//!
//! The recorder signs each path outside the run with a secret of the user's, which a stranger does not have.

use super::{HostView, MACHINES, NeededFile, Run};
use crate::error::on;
use crate::{Error, FileRole, Result, Unusable};
use etcetera::BaseStrategy;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

type Secret = [u8; blake3::KEY_LEN];

fn secret_path() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.state_dir()?.join("simuboost/secret"))
}

fn read_secret(path: &Path) -> io::Result<Secret> {
    let mut secret = Secret::default();
    File::open(path)?.read_exact(&mut secret).map(|()| secret)
}

/// Of several recorders that start together, one wins.
fn create_secret(path: &Path) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(&read_secret(Path::new("/dev/urandom"))?)?;
    file.as_file().sync_all()?;
    Ok(file.persist_noclobber(path).map(drop)?)
}

/// Gives `None` if the user has no secret and cannot get one.
pub(crate) fn sign(text: &str) -> Option<String> {
    let path = secret_path()?;
    if !path.exists() {
        // Another recorder may have been faster. Any other failure shows when the secret is read.
        let _ = create_secret(&path);
    }
    Some(blake3::keyed_hash(&read_secret(&path).ok()?, text.as_bytes()).to_string())
}

pub(crate) fn is_signed(text: &str, signature: &str) -> bool {
    let secret = secret_path().and_then(|path| read_secret(&path).ok());
    secret.is_some_and(|secret| signature.parse().ok() == Some(blake3::keyed_hash(&secret, text.as_bytes())))
}

/// Any copy of a run has another inode and change time for its `store.json`.
fn identity_of_run(dir: &Path) -> Option<String> {
    let path = dir.join("store.json");
    let stamp = crate::files::stamp(&path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?);
    Some(format!("host view {stamp} {}", blake3::hash(&fs::read(path).ok()?)))
}

impl HostView {
    /// For the user's own new run in `dir`, which has its store.
    pub fn signed(dir: &Path) -> Self {
        Self { signature: identity_of_run(dir).and_then(|identity| sign(&identity)) }
    }
}

impl Run {
    /// Whether a guest that goes on from one of its checkpoints may read host files that the recording did not. The run
    /// says which are visible, so a stranger's run must not.
    pub fn may_read_host_files(&self) -> bool {
        let signature = self.description.host_view.as_ref().and_then(|view| view.signature.as_deref());
        self.trusted || identity_of_run(&self.dir).zip(signature).is_some_and(|(text, sent)| is_signed(&text, sent))
    }

    /// Lets the run name any file of the host, as `--trust` does.
    #[must_use]
    pub fn with_trust(self, trusted: bool) -> Self {
        Self { trusted, ..self }
    }

    /// Raw arguments for QEMU need trust, which the caller may have been `given` too.
    pub fn check_arguments(&self, given: bool) -> Result<()> {
        let arguments = &self.description.machine.qemu_args;
        if given || self.trusted || arguments.is_empty() {
            return Ok(());
        }
        Err(Unusable::QemuArguments { arguments: arguments.clone() }.into())
    }

    /// Whether `path` leads to a regular file in the run, or is a place there that holds nothing.
    pub(crate) fn holds(&self, path: &Path) -> bool {
        match (path.canonicalize(), self.dir.canonicalize()) {
            (Ok(real), Ok(dir)) => real.starts_with(dir) && real.is_file(),
            _ => path
                .strip_prefix(&self.dir)
                .is_ok_and(|inside| inside.components().all(|part| matches!(part, Component::Normal(_)))),
        }
    }

    /// Where `file` is, if the run may name that place. Nothing is opened to find out.
    pub(crate) fn locate(&self, file: &NeededFile, role: FileRole) -> Result<PathBuf> {
        let path = self.dir.join(&file.path);
        if self.trusted || self.holds(&path) || file.is_signed() { Ok(path) } else { Err(refusal(&path, role)) }
    }

    /// Refuses links and special files among the results, which would lead a reader or a simulation out of the run.
    pub fn check_results(&self) -> Result<()> {
        let found = |name| {
            let path = self.dir.join(name);
            path.symlink_metadata().ok().filter(|_| !self.trusted).map(|metadata| (path, metadata.file_type()))
        };
        let mut waiting = Vec::from_iter(found(if self.contents.is_group() { MACHINES } else { "results" }));
        while let Some((path, kind)) = waiting.pop() {
            if !kind.is_dir() {
                return Err(Error::Untrusted(format!("{path:?} is a link or a special file; remove it")));
            }
            let entries = match fs::read_dir(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                entries => entries.map_err(on("list", &path))?,
            };
            let kinds = entries.flatten().filter_map(|entry| Some((entry.file_type().ok()?, entry)));
            waiting.extend(kinds.filter(|(kind, _)| !kind.is_file()).map(|(kind, entry)| (entry.path(), kind)));
        }
        Ok(())
    }
}

pub(crate) fn refusal(path: &Path, role: FileRole) -> Error {
    let way_out = if role == FileRole::BaseImage { "name the image with --base-image" } else { "leave the run alone" };
    Error::Untrusted(format!(
        "the run's {role} is {path:?}, which is no regular file inside the run, nor one that you recorded it with; \
         {way_out}"
    ))
}
