//! Finds QEMU's own functions and variables, for the two libraries that run inside it.
//!
//! A QEMU with modules, as distributions build it, exports them all. One that is built with the defaults exports only
//! the plugin interface, but is not stripped, so the rest is in the symbol table of its file.

use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

/// The address of a function or variable in this process. For a thread-local variable it is the calling thread's.
///
/// # Safety
///
/// `T` must be a pointer of the symbol's real type.
pub unsafe fn find<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: `name` is a C string.
    let exported = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    let address = if exported.is_null() { in_symbol_table(name)? } else { exported as usize };
    // SAFETY: the caller vouches for `T`.
    Some(unsafe { std::mem::transmute_copy(&address) })
}

/// The addresses of the main program's segments of one type, such as `PT_LOAD`.
pub fn segments(kind: u32) -> Vec<Range<usize>> {
    let program = main_program();
    // SAFETY: the program's headers stay loaded as long as the process lives.
    let headers = unsafe { std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into()) };
    let addresses = |header: &libc::Elf64_Phdr| {
        let start = usize::try_from(program.dlpi_addr + header.p_vaddr).ok()?;
        Some(start..start + usize::try_from(header.p_memsz).ok()?)
    };
    headers.iter().filter(|header| header.p_type == kind).filter_map(addresses).collect()
}

/// Where the loader has put the main program, and the calling thread's variables of it.
fn main_program() -> libc::dl_phdr_info {
    unsafe extern "C" fn take_first(info: *mut libc::dl_phdr_info, _: usize, first: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid description, and the pointer that it was given.
        unsafe { first.cast::<libc::dl_phdr_info>().write(*info) };
        1
    }
    let mut first = std::mem::MaybeUninit::<libc::dl_phdr_info>::uninit();
    // SAFETY: every process has a main program, so the callback fills `first`.
    unsafe {
        libc::dl_iterate_phdr(Some(take_first), first.as_mut_ptr().cast());
        first.assume_init()
    }
}

struct Symbol {
    offset: u64,
    is_thread_local: bool,
}

type SymbolTable = FxHashMap<&'static [u8], Symbol>;

fn in_symbol_table(name: &CStr) -> Option<usize> {
    static TABLE: OnceLock<Option<SymbolTable>> = OnceLock::new();
    let symbol = TABLE.get_or_init(read_symbol_table).as_ref()?.get(name.to_bytes())?;
    let program = main_program();
    let base = if symbol.is_thread_local { program.dlpi_tls_data as u64 } else { program.dlpi_addr };
    usize::try_from(base + symbol.offset).ok()
}

/// The global symbols that the main program defines. A stripped program has none.
fn read_symbol_table() -> Option<SymbolTable> {
    let file = File::open("/proc/self/exe").ok()?;
    // SAFETY: Linux lets nobody write to the file of a running program.
    let mapping = Box::leak(Box::new(unsafe { memmap2::Mmap::map(&file) }.ok()?));
    let elf = ElfFile64::<NativeEndian>::parse(&mapping[..]).ok()?;
    let defined = elf.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined());
    let entries = defined.filter_map(|symbol| {
        let is_thread_local = symbol.kind() == SymbolKind::Tls;
        Some((symbol.name_bytes().ok()?, Symbol { offset: symbol.address(), is_thread_local }))
    });
    Some(entries.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    // Like QEMU without modules, a test program exports neither of these. `R` keeps the linker from dropping them.
    std::arch::global_asm!(
        ".pushsection .data.shared_word, \"awR\"",
        ".globl shared_word",
        ".balign 4",
        "shared_word: .long 7",
        ".popsection",
        ".pushsection .tdata.own_word, \"awTR\"",
        ".globl own_word",
        ".type own_word, %tls_object",
        ".balign 4",
        "own_word: .long 9",
        ".popsection",
    );

    #[test]
    fn variables_that_are_not_exported_are_found_for_each_thread() {
        // SAFETY: both are 32-bit words, and only this test uses them.
        let add_one = |name: &CStr| unsafe {
            assert!(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()).is_null());
            let word = find::<*mut u32>(name).unwrap();
            *word += 1;
            *word
        };
        let add_to_both = move || [c"shared_word", c"own_word"].map(add_one);
        assert_eq!(add_to_both(), [8, 10]);
        assert_eq!(std::thread::spawn(add_to_both).join().unwrap(), [9, 10]);
        assert_eq!(in_symbol_table(c"absent_word"), None);
    }
}
