//! What `simuboost-guest` exported.

use super::*;

use guest::Arch as _;

fields!(guest::CommandSpec {
    arch: arch::Arch,
    argv: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    copy: Vec<PathBuf>,
    copy_out: Vec<PathBuf>,
    kernel: Option<PathBuf>,
    stdin: Option<PathBuf>,
    stdin_continues: bool,
    zero_free_pages: bool,
    on_host_time: bool,
    network: Option<guest::NetworkSpec>,
});
implements!(guest::CommandSpec: Send + Sync + Clone + Debug + Default);

variants!(guest::Error {
    NeedsKernel(value: arch::Arch),
    ForeignProgramNotFound { program: String, arch: arch::Arch },
    NoCommand,
    ProgramNotFound(value: PathBuf),
    NotRunnable { program: PathBuf, reason: String },
    LibraryNotFound { library: String, needed_by: PathBuf },
    NotCopyable { path: PathBuf, reason: String },
    BadKernel { path: PathBuf, reason: String },
    Package { what: &'static str, reason: String, fix: String },
    ToolNotFound { name: &'static str, package: &'static str },
    ToolFailed { name: &'static str, message: String },
    NoCacheDirectory,
    NamelessCopyOut(value: PathBuf),
    MissingInGuest { missing: Vec<PathBuf>, copied: Vec<PathBuf> },
    BadArchive(value: String),
    Io { action: &'static str, path: PathBuf, cause: io::Error },
});
implements!(guest::Error: Send + Sync + Debug + std::error::Error + Display);

fields!(guest::Guest {
    kernel: PathBuf,
    initrd: PathBuf,
    disk: PathBuf,
    append: String,
    output_on_second_port: bool,
    ..
});
function!(guest::Guest::copies_out(it: &guest::Guest) -> bool);
function!(guest::Guest::copy_out(
    it: &guest::Guest,
    read_at: &dyn Fn(u64, &mut [u8]) -> io::Result<()>,
    into: &Path,
) -> guest::Result<Vec<PathBuf>>);
implements!(guest::Guest: Send + Sync + Clone + Debug);

fields!(guest::NetworkSpec {
    name: String,
    addresses: Vec<(Ipv4Addr, u8)>,
    route: Option<[Ipv4Addr; 2]>,
    hosts: Vec<(Ipv4Addr, String)>,
});
implements!(guest::NetworkSpec: Send + Sync + Clone + Debug + Default);

const _: &[u8] = guest::PROCEED;

fields!(guest::Prerequisite { name: String, found: Option<String>, fix: String });
implements!(guest::Prerequisite: Send + Sync + Clone + Debug);

fn result_alias<T, E>(it: guest::Result<T, E>) { let _: Result<T, E> = it; }

variants!(guest::Signal { Ready, Exited(value: i32), Finished, Failed(value: String) });
function!(guest::Signal::from_line(line: &[u8]) -> Option<guest::Signal>);
implements!(guest::Signal: Send + Sync + Clone + Debug + PartialEq + Eq);

function!(guest::build(spec: &guest::CommandSpec, run_dir: &Path) -> guest::Result<guest::Guest>);
function!(guest::check(spec: &guest::CommandSpec) -> guest::Result<()>);
function!(guest::check_boot(arch: arch::Arch, kernel: Option<&Path>) -> guest::Result<()>);
function!(guest::copy_sparse(from: &File, to: &Path) -> io::Result<File>);
function!(guest::disk_arguments(arch: arch::Arch, on_host_time: bool) -> String);
function!(guest::frame_input(bytes: &[u8]) -> Vec<u8>);
function!(guest::prerequisites(arch: arch::Arch) -> Vec<guest::Prerequisite>);
