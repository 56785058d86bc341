//! The registers of each vCPU, read from the `cpu` sections of saved device state.
//!
//! A section has no field names, so this file follows the `vmstate_*_cpu` tables in QEMU's `target/*/machine.c`. It
//! leaves out what the guest's instructions do not determine: timers and counters, pending interrupts, reservations,
//! and the values that QEMU derives for its own use.

use crate::sections::Sections;
use crate::{Arch, Error};

/// The bits of `eflags` that can differ between two runs of the same instructions. Some instructions, such as `bt`,
/// leave PF, AF, SF and OF undefined, and what TCG then puts there depends on where its block began. So does RF.
const UNSTABLE_EFLAGS: u64 = 1 << 2 | 1 << 4 | 1 << 7 | 1 << 11 | 1 << 16;

/// AArch64's system registers, each with its `op0`, `op1`, `CRn`, `CRm` and `op2`.
const SYSTEM_REGISTERS: [(&str, [u64; 5]); 13] = [
    ("sctlr_el1", [3, 0, 1, 0, 0]),
    ("cpacr_el1", [3, 0, 1, 0, 2]),
    ("ttbr0_el1", [3, 0, 2, 0, 0]),
    ("ttbr1_el1", [3, 0, 2, 0, 1]),
    ("tcr_el1", [3, 0, 2, 0, 2]),
    ("esr_el1", [3, 0, 5, 2, 0]),
    ("far_el1", [3, 0, 6, 0, 0]),
    ("mair_el1", [3, 0, 10, 2, 0]),
    ("vbar_el1", [3, 0, 12, 0, 0]),
    ("contextidr_el1", [3, 0, 13, 0, 1]),
    ("tpidr_el1", [3, 0, 13, 0, 4]),
    ("tpidr_el0", [3, 3, 13, 0, 2]),
    ("tpidrro_el0", [3, 3, 13, 0, 3]),
];

/// One register.
#[derive(Clone, Debug)]
pub struct Register {
    /// As gdb or the architecture's manual calls it.
    pub name: String,
    /// As QEMU saves it: in words of at most 64 bits, each with its highest byte first.
    bytes: Vec<u8>,
}

impl Register {
    /// Its value, or the last word of a wider one.
    pub fn value(&self) -> u64 {
        self.bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    /// Its value as one number, however wide.
    pub fn hexadecimal(&self) -> String {
        let digits: String = self.bytes.chunks(8).rev().flatten().map(|byte| format!("{byte:02x}")).collect();
        format!("0x{:0>1}", digits.trim_start_matches('0'))
    }

    fn differs_from(&self, other: &Self) -> bool {
        match self.name.as_str() {
            "eflags" => (self.value() ^ other.value()) & !UNSTABLE_EFLAGS != 0,
            _ => self.bytes != other.bytes,
        }
    }
}

/// The registers of one vCPU.
#[derive(Clone, Debug)]
pub struct Registers(Vec<Register>);

impl Registers {
    /// Reads the fields of a `cpu` section, as far as they go. Gives `None` for a version whose layout is not known.
    pub fn parse(arch: Arch, version: u32, fields: &[u8]) -> Option<Self> {
        let mut reader = Reader { rest: fields, registers: Vec::new() };
        match (arch, version) {
            (Arch::X86_64, 12) => reader.x86_64(),
            (Arch::Aarch64, 22) => reader.aarch64(),
            (Arch::Riscv64, 5..=10) => reader.riscv64(version),
            _ => return None,
        }
        Some(Self(reader.registers))
    }

    /// Those of each vCPU in a stream of device state, unless they are saved in a form that is not known.
    pub fn of_each_cpu(arch: Arch, devices: &[u8]) -> Result<Option<Vec<Self>>, Error> {
        let mut sections = Sections::parse(devices)?;
        let all: Option<Vec<_>> = sections.all("cpu").map(|cpu| Self::parse(arch, cpu.version, &cpu.data)).collect();
        Ok(all.filter(|all| !all.is_empty()))
    }

    /// The register with this name.
    pub fn get(&self, name: &str) -> Option<&Register> {
        self.0.iter().find(|register| register.name == name)
    }

    /// Each register that has another value in `other`, first as it is here and then as it is there.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = [&'a Register; 2]> {
        let pairs = self.0.iter().filter_map(|own| Some([own, other.get(&own.name)?]));
        pairs.filter(|[own, other]| own.differs_from(other))
    }
}

/// Goes through a section's fields in order. Past their end it finds nothing more.
struct Reader<'a> {
    rest: &'a [u8],
    registers: Vec<Register>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        let taken = self.rest.get(..bytes);
        self.rest = self.rest.get(bytes..).unwrap_or_default();
        taken
    }

    fn skip(&mut self, bytes: usize) {
        self.take(bytes);
    }

    /// Reads a register of `bytes` for each word of `names`.
    fn named(&mut self, names: &str, bytes: usize) {
        for name in names.split(' ') {
            let register = self.take(bytes).map(|bytes| Register { name: name.into(), bytes: bytes.into() });
            self.registers.extend(register);
        }
    }

    /// Reads `count` registers whose names are `pattern` with their number in place of `#`.
    fn numbered(&mut self, pattern: &str, count: usize, bytes: usize) {
        (0..count).for_each(|number| self.named(&pattern.replace('#', &number.to_string()), bytes));
    }

    /// Moves on to the fields of a subsection, and says whether the CPU has it.
    fn subsection(&mut self, name: &str) -> bool {
        const SUBSECTION: u8 = 5;
        const VERSION_BYTES: usize = 4;
        let length = u8::try_from(name.len()).expect("the name is short");
        let header = [&[SUBSECTION, length], name.as_bytes()].concat();
        let found = self.rest.windows(header.len()).position(|window| window == header);
        found.inspect(|at| self.skip(at + header.len() + VERSION_BYTES)).is_some()
    }

    fn x86_64(&mut self) {
        /// From `hflags2` to the banks for machine checks: the state of SVM, the MTRRs, the TSC and pending events.
        const UP_TO_TSC_AUX: usize = 645;
        self.named("rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rip eflags", 8);
        self.skip(4); // hflags
        self.named("fctrl fstat ftag", 2);
        self.skip(2); // The format of the next eight.
        self.numbered("fpr#", 8, 10);
        for segment in ["es", "cs", "ss", "ds", "fs", "gs", "ldt", "tr", "gdt", "idt"] {
            self.named(segment, 4);
            self.named(&format!("{segment}_base"), 8);
            self.named(&format!("{segment}_limit {segment}_flags"), 4);
        }
        self.named("sysenter_cs", 4);
        self.named("sysenter_esp sysenter_eip cr0 cr2 cr3 cr4", 8);
        self.numbered("dr#", 8, 8);
        self.named("a20_mask mxcsr", 4);
        self.numbered("xmm#", 16, 16);
        self.named("efer star lstar cstar fmask k_gs_base", 8);
        self.named("smbase", 4);
        self.named("pat", 8);
        self.skip(UP_TO_TSC_AUX);
        self.named("tsc_aux", 8);
        self.skip(16); // KVM's clock
        self.named("xcr0", 8);
        self.skip(8); // xstate_bv
        self.numbered("ymm#h", 16, 16);
    }

    fn aarch64(&mut self) {
        /// The SPSRs but EL1's, and the other banked registers of 32-bit modes.
        const BANKED_BYTES: usize = 7 * 8 + 2 * 8 * 4 + 2 * 5 * 4;
        self.numbered("r#", 16, 4);
        self.numbered("x#", 31, 8);
        self.named("sp pc", 8);
        self.named("cpsr spsr", 4);
        self.skip(8); // User mode has no SPSR.
        self.named("spsr_el1", 8);
        self.skip(BANKED_BYTES - 8);
        self.numbered("elr_el#", 4, 8);
        self.numbered("sp_el#", 4, 8);
        self.system_registers();
        if self.subsection("cpu/vfp") {
            self.numbered("v#", 32, 16);
            self.skip(15 * 4); // The identification of the floating-point unit.
            self.named("fpscr", 4);
        }
        if self.subsection("cpu/vfp/fpcr_fpsr") {
            self.named("fpcr fpsr", 8);
        }
        if self.subsection("cpu/sve") {
            self.numbered("z#h", 32, 14 * 8);
            self.numbered("p#", 16, 32);
            self.named("ffr", 32);
        }
    }

    /// They are saved as a count, a list of keys and a list of values.
    fn system_registers(&mut self) -> Option<()> {
        /// Says in a key: AArch64, 64 bits, a system register.
        const KEY_PREFIX: u64 = 0x6030_0000_0013_0000;
        let count = u32::from_be_bytes(self.take(4)?.try_into().ok()?) as usize;
        let keys = self.take(count * 8)?.chunks(8);
        let values = self.take(count * 8)?.chunks(8);
        for (name, [op0, op1, crn, crm, op2]) in SYSTEM_REGISTERS {
            let wanted = (KEY_PREFIX | op0 << 14 | op1 << 11 | crn << 7 | crm << 3 | op2).to_be_bytes();
            let found = keys.clone().zip(values.clone()).find(|(key, _)| *key == wanted);
            self.registers.extend(found.map(|(_, bytes)| Register { name: name.into(), bytes: bytes.into() }));
        }
        Some(())
    }

    fn riscv64(&mut self, version: u32) {
        self.numbered("x#", 32, 8);
        self.numbered("f#", 32, 8);
        self.skip(2 * 64); // The priorities of interrupts.
        self.named("pc", 8);
        self.skip(2 * 8); // The reservation of `lr`.
        self.named("frm", 8);
        // The fields between those below have changed with nearly every version.
        let (before_priv, before_mstatus, before_mideleg) = match version {
            5 => (52, 24, 0),
            10 => (48, 17, 24),
            _ => return,
        };
        self.skip(before_priv);
        self.named("priv", 8);
        self.skip(before_mstatus);
        self.named("mstatus", 8);
        self.skip(2 * 8); // The interrupts that are pending and claimed.
        self.named("mie", 8);
        self.skip(before_mideleg);
        self.named("mideleg satp stval medeleg stvec sepc scause mtvec mepc mcause mtval", 8);
        if self.subsection("cpu/vector") {
            // With the default length of 128 bits, the first 32 of these are `v0` to `v31`.
            self.numbered("vector[#]", 256, 16);
            self.named("vxrm vxsat vl vstart vtype", 8);
        }
    }
}
