//! What `simuboost-disk` exported.

use super::*;

function!(disk::Disk::new(base: Arc<dyn store::BaseImage>, scratch_dir: &Path) -> io::Result<disk::Disk>);
function!(disk::Disk::size(it: &disk::Disk) -> u64);
function!(disk::Disk::serve(it: &disk::Disk, socket: std::os::unix::net::UnixStream) -> io::Result<()>);
function!(disk::Disk::wait_idle(it: &disk::Disk, timeout: Duration) -> bool);
function!(disk::Disk::requests(it: &disk::Disk) -> u64);
function!(disk::Disk::read_at(it: &disk::Disk, offset: u64, buf: &mut [u8]) -> io::Result<()>);
function!(disk::Disk::freeze(it: &disk::Disk) -> disk::Frozen);
implements!(disk::Disk: Send + Sync + Clone);

variants!(disk::Error {
    Open { path: PathBuf, cause: io::Error },
    OtherFormat { path: PathBuf, format: String },
    Qcow2 { path: PathBuf, reason: String },
    Forbidden(value: PathBuf),
    Backing { path: PathBuf, cause: Box<disk::Error> },
});
implements!(disk::Error: Send + Sync + Debug + std::error::Error + Display);

variants!(disk::Format { Raw, Qcow2 });
implements!(disk::Format: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);

function!(disk::Frozen::blocks(it: &disk::Frozen) -> Vec<store::PageIndex>);
function!(disk::Frozen::read(it: &disk::Frozen, block: store::PageIndex, page: &mut store::Page) -> io::Result<()>);
function!(disk::Frozen::base_blocks_read(it: &disk::Frozen) -> Vec<store::PageIndex>);
function!(disk::Frozen::thaw(it: disk::Frozen));
implements!(disk::Frozen: Send + Sync);

function!(disk::Image::open(path: &Path, format: Option<disk::Format>) -> disk::Result<disk::Image>);
function!(disk::Image::open_with(
    path: &Path,
    format: Option<disk::Format>,
    allowed: &dyn Fn(&Path) -> bool,
) -> disk::Result<disk::Image>);
function!(disk::Image::format(it: &disk::Image) -> disk::Format);
function!(disk::Image::data_extents(it: &disk::Image) -> io::Result<Vec<Range<u64>>>);
function!(disk::Image::files(it: &disk::Image) -> Vec<PathBuf>);
implements!(disk::Image: Send + Sync + store::BaseImage);

function!(disk::Qcow2Writer::create(file: File, bytes: u64) -> io::Result<disk::Qcow2Writer>);
function!(disk::Qcow2Writer::write_at(it: &disk::Qcow2Writer, offset: u64, bytes: &[u8]) -> io::Result<()>);
function!(disk::Qcow2Writer::finish(it: disk::Qcow2Writer) -> io::Result<()>);
implements!(disk::Qcow2Writer: Send + Sync);

fn result_alias<T, E>(it: disk::Result<T, E>) { let _: Result<T, E> = it; }
function!(disk::data_extents(file: &File) -> io::Result<Vec<Range<u64>>>);
function!(disk::fingerprint(path: &Path) -> io::Result<String>);
