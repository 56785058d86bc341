//! The names of the system calls, and the kinds of their arguments.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use simuboost_arch::Arch;

/// The kind of an argument. Each comment starts with its letter in `signatures.txt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// `i`: a signed number of 32 bits.
    Int,
    /// `l`: a signed number of 64 bits.
    Long,
    /// `x`: flags, or a pointer that is not followed.
    Hexadecimal,
    /// `f`: a file descriptor.
    Descriptor,
    /// `d`: the descriptor of the directory that the next argument is relative to.
    Directory,
    /// `p`: a path.
    Path,
    /// `t`: any other text.
    Text,
    /// `v`: a list of texts.
    TextList,
    /// `o`: the flags of `open`.
    OpenFlags,
    /// `m`: a file's permissions.
    Mode,
    /// `b`: data that the kernel reads. The next argument is its length.
    Input,
    /// `B`: data that the kernel writes. The result is its length.
    Output,
    /// `a`: a socket address. The next argument is its length.
    SocketAddress,
    /// `A`: one that the kernel writes. The next argument points to its length.
    ReturnedSocketAddress,
}

impl Argument {
    fn of(letter: char) -> Self {
        match letter {
            'i' => Self::Int,
            'l' => Self::Long,
            'f' => Self::Descriptor,
            'd' => Self::Directory,
            'p' => Self::Path,
            't' => Self::Text,
            'v' => Self::TextList,
            'o' => Self::OpenFlags,
            'm' => Self::Mode,
            'b' => Self::Input,
            'B' => Self::Output,
            'a' => Self::SocketAddress,
            'A' => Self::ReturnedSocketAddress,
            _ => Self::Hexadecimal,
        }
    }

    /// Whether it is a pointer whose target is shown.
    pub fn is_decoded_pointer(self) -> bool {
        use Argument::*;
        matches!(self, Path | Text | TextList | Input | Output | SocketAddress | ReturnedSocketAddress)
    }
}

/// Each line of the file has the letters of the arguments, or `-`, and then the calls that take those.
static SIGNATURES: LazyLock<FxHashMap<&str, Vec<Argument>>> = LazyLock::new(|| {
    let lines = include_str!("signatures.txt").lines().filter_map(|line| line.split_once(' '));
    let kinds = |letters: &str| letters.trim_matches('-').chars().map(Argument::of).collect();
    lines.flat_map(|(letters, names)| names.split_whitespace().map(move |name| (name, kinds(letters)))).collect()
});

/// The name of a call, or `syscall_NUMBER` if it is unknown.
pub(crate) fn name(arch: Arch, number: i32) -> String {
    let known = usize::try_from(number).ok().and_then(|number| match arch {
        Arch::X86_64 => syscalls::x86_64::Sysno::new(number).map(|call| call.name()),
        Arch::Aarch64 => syscalls::aarch64::Sysno::new(number).map(|call| call.name()),
        Arch::Riscv64 => syscalls::riscv64::Sysno::new(number).map(|call| call.name()),
    });
    match known {
        // The kernel's tables and strace have this name on every architecture.
        Some("fstatat") => "newfstatat".into(),
        Some(name) => name.into(),
        None if (arch, number) == (Arch::Riscv64, 259) => "riscv_flush_icache".into(),
        None => format!("syscall_{number}"),
    }
}

/// The arguments of a call. One that is not listed has six numbers.
pub fn arguments(name: &str) -> &'static [Argument] {
    SIGNATURES.get(name).map_or(&[Argument::Hexadecimal; 6], Vec::as_slice)
}

/// Whether a call's result is the descriptor of the file at its path.
pub fn opens_file(name: &str) -> bool {
    matches!(name, "open" | "openat" | "openat2" | "creat")
}

/// The name of an error number, such as `ENOENT`.
pub fn error_name(number: i64) -> Option<&'static str> {
    syscalls::Errno::new(number.try_into().ok()?).name()
}

#[test]
fn every_listed_call_exists_and_has_one_signature() {
    let known: Vec<_> = Arch::ALL.into_iter().flat_map(|arch| (0..512).map(move |number| name(arch, number))).collect();
    let listed = include_str!("signatures.txt").lines().flat_map(|line| line.split_whitespace().skip(1));
    assert_eq!(listed.clone().filter(|name| !known.contains(&(*name).to_owned())).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(listed.count(), SIGNATURES.len());
    assert!(SIGNATURES.values().all(|kinds| kinds.len() <= 6));
    assert_eq!(
        [name(Arch::X86_64, 257), name(Arch::Riscv64, 56), name(Arch::Aarch64, -1)],
        ["openat", "openat", "syscall_-1"]
    );
}
