//! Gets the files of Debian's archive, from a mirror or from a file that an earlier setup saved.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest::{SHA256, digest};

use crate::error::on;
use crate::{Error, Result};

/// Debian's own.
pub const DEFAULT_MIRROR: &str = "http://deb.debian.org/debian";
/// Several times the largest package, which is the kernel.
const MAX_FILE_BYTES: u64 = 1 << 30;
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

/// Where the packages come from. Neither is trusted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Source {
    /// The URL of a mirror.
    Mirror(String),
    /// A file that [`Options::save`](crate::Options::save) named.
    Saved(PathBuf),
}

pub(crate) struct Archive {
    /// Holds each file that has been got, under a name without directories.
    dir: PathBuf,
    mirror: Option<(ureq::Agent, String)>,
}

impl Archive {
    /// `dir` must not exist yet.
    pub fn open(source: &Source, dir: PathBuf) -> Result<Self> {
        fs::create_dir(&dir).map_err(on("create", &dir))?;
        let mirror = match source {
            Source::Mirror(url) if !url.to_lowercase().starts_with("http://") => {
                return Err(Error::BadMirror(url.clone()));
            }
            Source::Mirror(url) => {
                let limit = Some(SILENCE_LIMIT);
                let config = ureq::Agent::config_builder().timeout_connect(limit).timeout_per_read(limit);
                Some((config.max_redirects(0).build().new_agent(), url.trim_end_matches('/').to_owned()))
            }
            Source::Saved(path) => {
                let unpacked = File::open(path).and_then(|file| tar::Archive::new(file).unpack(&dir));
                unpacked.map_err(on("unpack", path))?;
                None
            }
        };
        Ok(Self { dir, mirror })
    }

    /// The local copy of the file at this path in the archive. Nothing has checked it.
    pub fn get(&self, path: &str) -> Result<PathBuf> {
        let copy = self.dir.join(path.replace('/', "_"));
        match &self.mirror {
            _ if copy.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) => {}
            None => return Err(Error::NotSaved(path.into())),
            Some((agent, mirror)) => {
                let url = format!("{mirror}/{path}");
                download(agent, &url, &copy).map_err(|cause| Error::Download { url, cause })?;
            }
        }
        Ok(copy)
    }

    /// The same for a file that must have this SHA-256 hash.
    pub fn get_checked(&self, path: &str, hash: &str) -> Result<PathBuf> {
        let copy = self.get(path)?;
        let content = fs::read(&copy).map_err(on("read", &copy))?;
        if hex::encode(digest(&SHA256, &content)) == hash { Ok(copy) } else { Err(Error::WrongHash(path.into())) }
    }

    /// Packs all files that have been got.
    pub fn save(&self, path: &Path) -> Result<()> {
        let pack = || {
            let mut packed = tar::Builder::new(File::create(path)?);
            packed.append_dir_all(".", &self.dir)?;
            packed.into_inner()?.sync_all()
        };
        pack().map_err(on("write", path))
    }
}

fn download(agent: &ureq::Agent, url: &str, into: &Path) -> io::Result<()> {
    let response = agent.get(url).call().map_err(ureq::Error::into_io)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("the server says {}", response.status())));
    }
    let mut body = response.into_body().into_with_config().limit(MAX_FILE_BYTES).reader();
    io::copy(&mut body, &mut File::create(into)?).map(drop)
}
