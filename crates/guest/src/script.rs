//! The first process as scripts for busybox, for the guests that the compiled one is not built for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use simuboost_arch::Arch;

use crate::kernel;
use crate::protocol::Job;

pub const FIRST: &[u8] = include_bytes!("../init/first.sh");
const SECOND: &[u8] = include_bytes!("../init/second.sh");

/// The second script, with the job in front.
pub fn second(arch: Arch, job: &Job) -> Vec<u8> {
    let [data, control] = kernel::ports(arch);
    let continues = job.stdin_continues;
    let archive_mib = job.archive_offset >> 20;
    let variables = job.env.iter().map(|(name, value)| [name.as_os_str(), value].join(OsStr::new("=")));
    let command = [job.argv[0].as_os_str(), job.program.as_os_str()].into_iter();
    [
        format!("data_port=/dev/{data} control_port=/dev/{control}\n").as_bytes(),
        format!("stdin_continues={continues} archive_mib={archive_mib} directory=").as_bytes(),
        &quoted([&job.directory]),
        b" network_script=",
        &quoted([&job.network_script]),
        b"\nwith_command() { exec $bb env -i -- ",
        &quoted(variables),
        b" $bb sh -c \"$1\" ",
        &quoted(command.chain(job.argv[1..].iter().map(AsRef::as_ref))),
        b"; }\nwith_requests() { \"$1\" ",
        &quoted(&job.copy_out),
        b"; }\n",
        SECOND,
    ]
    .concat()
}

/// Words that a shell takes as they are.
fn quoted(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let quote = |word: &[u8]| {
        [b"'", &word.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..])[..], b"'"].concat()
    };
    words.into_iter().map(|word| quote(word.as_ref().as_bytes())).collect::<Vec<_>>().join(&b' ')
}
