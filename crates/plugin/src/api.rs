//! The few functions of QEMU's plugin interface that are used, found at load time so that one library fits every
//! version. All knowledge of interface versions is here.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use simuboost_arch::Arch;

/// A pointer to one of QEMU's own structures.
pub type Handle = *mut c_void;
/// QEMU's packed description of a memory access.
pub type MemInfo = u32;

pub type BlockCallback = unsafe extern "C" fn(c_uint, u64);
pub type AccessCallback = unsafe extern "C" fn(c_uint, MemInfo, u64, u64);

/// Callback flag: reads no registers.
pub const NO_REGISTERS: c_int = 0;
/// Callback flag: may read registers.
pub const READS_REGISTERS: c_int = 1;
/// Access filter: everything.
pub const LOADS_AND_STORES: c_int = 3;
const INLINE_ADD: c_int = 0;

/// What QEMU tells a plugin about itself.
#[repr(C)]
pub struct Info {
    pub target: *const c_char,
    pub oldest_version: c_int,
    pub version: c_int,
    pub system_emulation: bool,
    pub cpus: c_int,
    pub max_cpus: c_int,
}

/// The interface version to declare. It is needed before QEMU says which it has, and no number suits two of 7.2, 10.0
/// and 11.1.
pub fn version_to_declare() -> c_int {
    // SAFETY: the pointer is only tested for presence.
    match unsafe { find::<Handle>(c"qemu_plugin_scoreboard_new") } {
        Ok(_) if release() >= Some((11, 1)) => 7,
        Ok(_) => 2,
        Err(_) => 1,
    }
}

/// The block among the arguments of a translation's callback, whose user data must be 0. Before interface version 7
/// they are the plugin's id and the block, and since then the block and the user data.
pub fn translated_block(first: Handle, second: Handle) -> Handle {
    if second.is_null() { first } else { second }
}

/// Looks a symbol up in the process. `T` must be a pointer of the symbol's real type.
pub unsafe fn find<T: Copy>(name: &CStr) -> Result<T, String> {
    // SAFETY: the caller vouches for `T`.
    unsafe { simuboost_lookup::find(name) }.ok_or_else(|| format!("this QEMU lacks {}", name.to_string_lossy()))
}

macro_rules! functions {
    ($($field:ident = $symbol:literal: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions that one signature serves in all versions. In C, further arguments are ignored.
        pub struct Functions {
            $(pub $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            pub fn find() -> Result<Functions, String> {
                // SAFETY: the signatures are those of QEMU's plugin header, with 64-bit integers for user data.
                unsafe { Ok(Functions { $($field: find($symbol)?,)* }) }
            }
        }
    };
}

functions! {
    on_translation = c"qemu_plugin_register_vcpu_tb_trans_cb": fn(u64, unsafe extern "C" fn(Handle, Handle), u64);
    on_exit = c"qemu_plugin_register_atexit_cb": fn(u64, unsafe extern "C" fn(), u64);
    reset = c"qemu_plugin_reset": fn(u64, unsafe extern "C" fn(), u64);
    on_block = c"qemu_plugin_register_vcpu_tb_exec_cb": fn(Handle, BlockCallback, c_int, u64);
    on_instruction = c"qemu_plugin_register_vcpu_insn_exec_cb": fn(Handle, BlockCallback, c_int, u64);
    on_access = c"qemu_plugin_register_vcpu_mem_cb": fn(Handle, AccessCallback, c_int, c_int, u64);
    block_length = c"qemu_plugin_tb_n_insns": fn(Handle) -> usize;
    block_instruction = c"qemu_plugin_tb_get_insn": fn(Handle, usize) -> Handle;
    instruction_size = c"qemu_plugin_insn_size": fn(Handle) -> usize;
    instruction_pc = c"qemu_plugin_insn_vaddr": fn(Handle) -> u64;
    instruction_host_address = c"qemu_plugin_insn_haddr": fn(Handle) -> *const u8;
    size_shift = c"qemu_plugin_mem_size_shift": fn(MemInfo) -> c_uint;
    is_store = c"qemu_plugin_mem_is_store": fn(MemInfo) -> bool;
    target = c"qemu_plugin_get_hwaddr": fn(MemInfo, u64) -> Handle;
    target_is_io = c"qemu_plugin_hwaddr_is_io": fn(Handle) -> bool;
    target_address = c"qemu_plugin_hwaddr_phys_addr": fn(Handle) -> u64;
}

/// Faults of older versions that the plugin makes up for.
#[derive(Clone, Copy)]
pub struct Quirks {
    /// An instruction's access callback can stay armed after it, and then reports the delivery of an interrupt.
    pub reports_interrupt_delivery: bool,
    /// Before 8.2, the "physical address" of an access to RAM is its offset in RAM plus the address of RAM's start.
    pub gives_ram_offsets: bool,
    /// Whether it is known how an access's description shows the privilege, which the interface does not offer.
    shows_privilege: bool,
}

impl Quirks {
    pub fn of(info: &Info, arch: Arch) -> Quirks {
        let old = info.version < 2;
        Quirks {
            reports_interrupt_delivery: old && arch == Arch::X86_64,
            gives_ram_offsets: old && release().is_none_or(|it| it < (8, 2)),
            shows_privilege: arch == Arch::X86_64 && release() == Some((10, 0)),
        }
    }

    /// Whether an access is known to be made without privilege.
    pub fn is_user(&self, info: MemInfo) -> bool {
        const MMU_INDEX: MemInfo = 0xf;
        const USER_INDICES: [MemInfo; 2] = [2, 3];
        self.shows_privilege && USER_INDICES.contains(&(info & MMU_INDEX))
    }
}

/// QEMU's major and minor version, unless its build hides them.
pub fn release() -> Option<(i64, i64)> {
    // SAFETY: the function cannot fail, and needs nothing to be set up. Its result starts with a pointer to the numbers.
    unsafe {
        let query = find::<unsafe extern "C" fn(Handle) -> *const *const [i64; 2]>(c"qmp_query_version").ok()?;
        Some((**query(null_mut())).into())
    }
}

/// Reads an instruction's bytes.
pub enum Encodings {
    Borrowed(unsafe extern "C" fn(Handle) -> *const u8),
    Copied(unsafe extern "C" fn(Handle, *mut u8, usize) -> usize),
}

impl Encodings {
    pub fn find(info: &Info) -> Result<Encodings, String> {
        let name = c"qemu_plugin_insn_data";
        // SAFETY: the signature changed with interface version 3.
        unsafe {
            if info.version < 3 { find(name).map(Encodings::Borrowed) } else { find(name).map(Encodings::Copied) }
        }
    }

    /// Fills `bytes`, which must be no longer than the instruction. Only for use during its translation.
    pub unsafe fn read(&self, instruction: Handle, bytes: &mut [u8]) {
        // SAFETY: the caller vouches for the handle and the length.
        unsafe {
            match self {
                Encodings::Borrowed(_) if bytes.is_empty() => {}
                Encodings::Borrowed(data) => bytes.as_mut_ptr().copy_from(data(instruction), bytes.len()),
                Encodings::Copied(data) => drop(data(instruction, bytes.as_mut_ptr(), bytes.len())),
            }
        }
    }
}

/// A counter's place in a scoreboard, QEMU's per-CPU storage.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Entry {
    scoreboard: Handle,
    offset: usize,
}

/// The number of instructions started, kept up by code that QEMU inlines before each one.
///
/// Newer versions insist on a scoreboard, and add the CPU's number times its element size to the address. With all
/// vCPUs on one thread, QEMU 10.0 does that multiplication again on its own result for each instruction, and writes far
/// outside. Only a size of one byte is safe. The CPUs' counts thus overlap, and each is good only for the difference that
/// it shows while no other is added to.
pub struct Counter {
    counts: *mut u8,
    adder: Adder,
}

enum Adder {
    Plain(unsafe extern "C" fn(Handle, c_int, *mut u8, u64)),
    PerCpu {
        scoreboard: Handle,
        add: unsafe extern "C" fn(Handle, c_int, Entry, u64),
        locate: unsafe extern "C" fn(Handle, c_uint) -> *mut u8,
    },
}

impl Counter {
    pub fn new(info: &Info) -> Result<Counter, String> {
        let counts = vec![0u64; 1 + info.max_cpus.unsigned_abs() as usize].leak().as_mut_ptr().cast();
        // SAFETY: the signatures are those of QEMU's plugin header for this version.
        let adder = unsafe {
            if info.version < 2 {
                Adder::Plain(find(c"qemu_plugin_register_vcpu_insn_exec_inline")?)
            } else {
                Adder::PerCpu {
                    scoreboard: find::<unsafe extern "C" fn(usize) -> Handle>(c"qemu_plugin_scoreboard_new")?(1),
                    add: find(c"qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu")?,
                    locate: find(c"qemu_plugin_scoreboard_find")?,
                }
            }
        };
        Ok(Counter { counts, adder })
    }

    /// Makes an instruction that is being translated count itself.
    pub unsafe fn attach(&self, instruction: Handle) {
        // SAFETY: the caller vouches for the handle. The counts are never freed, and the offset leads to them from the
        // scoreboard, which has no room for the last one and does not move without a flush of all translations.
        unsafe {
            match self.adder {
                Adder::Plain(add) => add(instruction, INLINE_ADD, self.counts, 1),
                Adder::PerCpu { scoreboard, add, locate } => {
                    let offset = self.counts.addr().wrapping_sub(locate(scoreboard, 0).addr());
                    add(instruction, INLINE_ADD, Entry { scoreboard, offset }, 1);
                }
            }
        }
    }

    /// Where the count is for the CPU number that a callback gets. It need not be aligned.
    pub fn address(&self, cpu: c_uint) -> *const u64 {
        let offset = if matches!(self.adder, Adder::Plain(_)) { 0 } else { cpu as usize };
        self.counts.wrapping_add(offset).cast()
    }
}

/// A tag, then a union whose bytes beyond the access's size are undefined.
#[repr(C)]
struct RawValue {
    _width: c_int,
    data: std::mem::MaybeUninit<[u64; 2]>,
}

/// Reads the value of an access, which QEMU offers from 9.2 on.
pub struct Values(unsafe extern "C" fn(MemInfo) -> RawValue);

impl Values {
    pub fn find() -> Option<Values> {
        // SAFETY: the signature is that of QEMU's plugin header.
        unsafe { find(c"qemu_plugin_mem_get_value") }.ok().map(Values)
    }

    /// Only for use in the callback of an access of `size` bytes.
    #[inline]
    pub unsafe fn read(&self, info: MemInfo, size: u8) -> u128 {
        // SAFETY: each arm reads the member of the union that QEMU sets for that size.
        unsafe {
            let value = self.0(info);
            let data = value.data.as_ptr();
            match size {
                1 => data.cast::<u8>().read().into(),
                2 => data.cast::<u16>().read().into(),
                4 => data.cast::<u32>().read().into(),
                8 => data.cast::<u64>().read().into(),
                _ => u128::from((*data)[0]) | u128::from((*data)[1]) << 64,
            }
        }
    }
}

/// The public part of GLib's arrays.
#[repr(C)]
pub struct Array<T> {
    pub data: *mut T,
    pub len: c_uint,
}

/// Reads a 64-bit register, on a QEMU that offers registers (9.0 and later).
pub struct Register {
    wanted: Wanted,
    list: unsafe extern "C" fn() -> *mut Array<u8>,
    element_size: unsafe extern "C" fn(*mut Array<u8>) -> c_uint,
    read: unsafe extern "C" fn(Handle, *mut Array<u8>),
    buffer: *mut Array<u8>,
    /// Found at the first read. Before QEMU 9.1, the handle of the first register is a null pointer.
    register: Option<Handle>,
}

enum Wanted {
    Name(&'static CStr),
    /// A debugger's number, which is the position in QEMU's list.
    Number(u8),
}

impl Register {
    pub fn find(name: &'static CStr) -> Option<Register> {
        Self::new(Wanted::Name(name))
    }

    pub fn numbered(number: u8) -> Option<Register> {
        Self::new(Wanted::Number(number))
    }

    fn new(wanted: Wanted) -> Option<Register> {
        // SAFETY: the signatures are those of QEMU's plugin header and of GLib.
        unsafe {
            Some(Register {
                wanted,
                list: find(c"qemu_plugin_get_registers").ok()?,
                element_size: find(c"g_array_get_element_size").ok()?,
                read: find(c"qemu_plugin_read_register").ok()?,
                buffer: find::<unsafe extern "C" fn() -> *mut Array<u8>>(c"g_byte_array_new").ok()?(),
                register: None,
            })
        }
    }

    /// Only for use in a callback that may read registers.
    pub unsafe fn read(&mut self) -> Option<u64> {
        // SAFETY: a register's descriptor starts with its handle and its name; the buffer is ours alone.
        unsafe {
            if self.register.is_none() {
                let list = (self.list)();
                let stride = (self.element_size)(list) as usize;
                let mut descriptors =
                    (0..(*list).len as usize).map(|at| *(*list).data.add(at * stride).cast::<[Handle; 2]>());
                self.register = Some(match self.wanted {
                    Wanted::Name(name) => descriptors.find(|it| CStr::from_ptr(it[1].cast()) == name)?[0],
                    Wanted::Number(number) => descriptors.nth(number.into())?[0],
                });
            }
            (*self.buffer).len = 0;
            (self.read)(self.register?, self.buffer);
            ((*self.buffer).len == 8).then(|| u64::from_le_bytes((*self.buffer).data.cast::<[u8; 8]>().read()))
        }
    }
}
