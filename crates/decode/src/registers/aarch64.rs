//! The registers and branches of AArch64 instructions, by the groups of their encoding. Those of SVE and SME, and of
//! 32-bit programs, are not decoded.

use super::shape::{Decoded, FLAGS, Flow, STACK_POINTER, field, signed};

const FIRST_GENERAL: u8 = 32;
const FIRST_VECTOR: u8 = 64;
/// The places of the register fields: the result or transferred register, the two operands, and a third.
const D: u32 = 0;
const N: u32 = 5;
const M: u32 = 16;
const A: u32 = 10;

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn bit(self, at: u32) -> bool {
        self.0 >> at & 1 != 0
    }

    fn field(self, lowest: u32, bits: u32) -> u8 {
        field(self.0, lowest, bits)
    }

    /// A general register, where the last is the zero register.
    fn x(self, at: u32) -> u8 {
        when(self.field(at, 5) != 31, FIRST_GENERAL + self.field(at, 5))
    }

    /// A general register, where the last is the stack pointer.
    fn sp(self, at: u32) -> u8 {
        if self.field(at, 5) == 31 { STACK_POINTER } else { self.x(at) }
    }

    fn v(self, at: u32) -> u8 {
        FIRST_VECTOR + self.field(at, 5)
    }

    /// What is written by an instruction whose result can go to the stack pointer unless it sets the flags.
    fn result(self, sets_flags: bool) -> [u8; 2] {
        if sets_flags { [self.x(D), FLAGS] } else { [self.sp(D), 0] }
    }
}

fn when(condition: bool, register: u8) -> u8 {
    if condition { register } else { 0 }
}

pub fn decode(code: &[u8]) -> Option<Decoded> {
    let word = Word(u32::from_le_bytes(code.try_into().ok()?));
    match word.field(25, 4) {
        0b1000 | 0b1001 => Some(with_immediate(word)),
        0b1010 | 0b1011 => Some(branch_or_system(word)),
        0b0101 | 0b1101 => Some(with_registers(word)),
        0b0111 | 0b1111 if word.bit(28) && !word.bit(30) => Some(floating_point(word)),
        0b0111 | 0b1111 => Some(vector(word)),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => Some(load_or_store(word)),
        _ => None,
    }
}

fn with_immediate(w: Word) -> Decoded {
    let operation = w.field(29, 2);
    match w.field(23, 3) {
        // `adr`; addition; logic; `mov` and `movk`; bit fields; `extr`.
        0 | 1 => Decoded::plain(&[w.x(D)], &[]),
        2 | 3 => Decoded::plain(&w.result(w.bit(29)), &[w.sp(N)]),
        4 => Decoded::plain(&w.result(operation == 3), &[w.x(N)]),
        5 => Decoded::plain(&[w.x(D)], &[when(operation == 3, w.x(D))]),
        6 => Decoded::plain(&[w.x(D)], &[w.x(N), when(operation == 1, w.x(D))]),
        _ => Decoded::plain(&[w.x(D)], &[w.x(N), w.x(M)]),
    }
}

fn branch_or_system(w: Word) -> Decoded {
    let conditional = |bits, read| Decoded::new(Flow::Conditional(signed(w.0 >> 5, bits) << 2), &[], &[read]);
    match w.field(24, 8) {
        0x14..=0x17 => Decoded::new(Flow::Jump, &[], &[]),
        0x94..=0x97 => Decoded::new(Flow::Call, &[], &[]),
        0x34 | 0x35 | 0xb4 | 0xb5 => conditional(19, w.x(D)),
        0x36 | 0x37 | 0xb6 | 0xb7 => conditional(14, w.x(D)),
        0x54 => conditional(19, FLAGS),
        0xd4 => Decoded::new(Flow::Other, &[], &[]),
        0xd5 if w.bit(21) => Decoded::plain(&[w.x(D)], &[]),
        0xd5 => Decoded::plain(&[], &[w.x(D)]),
        0xd6 | 0xd7 => {
            let flows = [Flow::IndirectJump, Flow::IndirectCall, Flow::Return];
            Decoded::new(flows.get(usize::from(w.field(21, 3))).copied().unwrap_or(Flow::Other), &[], &[w.x(N)])
        }
        _ => Decoded::default(),
    }
}

fn with_registers(w: Word) -> Decoded {
    let d = w.x(D);
    let n = w.x(N);
    let m = w.x(M);
    let flags = when(w.bit(29), FLAGS);
    match (w.bit(28), w.field(21, 4)) {
        // Logic; addition with an extended register, and with a shifted one.
        (false, 0..=7) => Decoded::plain(&[d, when(w.field(29, 2) == 3, FLAGS)], &[n, m]),
        (false, _) if w.bit(21) => Decoded::plain(&w.result(w.bit(29)), &[w.sp(N), m]),
        (false, _) => Decoded::plain(&[d, flags], &[n, m]),
        // With carry, and `csel`; `ccmp`; one or two operands; three.
        (true, 0 | 4) => Decoded::plain(&[d, flags], &[n, m, FLAGS]),
        (true, 2) => Decoded::plain(&[FLAGS], &[n, when(!w.bit(11), m), FLAGS]),
        (true, 6) => Decoded::plain(&[d], &[n, when(!w.bit(30), m)]),
        (true, _) => Decoded::plain(&[d], &[n, m, w.x(A)]),
    }
}

fn load_or_store(w: Word) -> Decoded {
    let is_vector = w.bit(26);
    let base = w.sp(N);
    let operation = w.field(22, 2);
    let data = |at| if is_vector { w.v(at) } else { w.x(at) };
    let transfer = |loads: bool, [first, second]: [u8; 2], updates: bool, index: u8| {
        let updated = when(updates, base);
        if loads {
            Decoded::plain(&[first, second, updated], &[base, index])
        } else {
            Decoded::plain(&[updated], &[base, index, first, second])
        }
    };
    let loads_one = if is_vector { w.bit(22) } else { operation != 0 };
    let one = [when(is_vector || (w.field(30, 2), operation) != (3, 2), data(D)), 0];
    match w.field(28, 2) {
        0 if is_vector => transfer(w.bit(22), [w.v(D), 0], w.bit(23), when(w.bit(23), w.x(M))),
        // `cas`; exclusive stores; other exclusive and ordered accesses.
        0 if w.bit(21) && (w.bit(23) || !w.bit(31)) => Decoded::plain(&[w.x(M)], &[base, w.x(M), w.x(D)]),
        0 if operation == 0 => Decoded::plain(&[w.x(M)], &[base, w.x(D), w.x(A)]),
        0 => transfer(w.bit(22), [w.x(D), w.x(A)], false, 0),
        // From a label, unless it is a prefetch.
        1 if !w.bit(24) => Decoded::plain(&[when(is_vector || w.field(30, 2) != 3, data(D))], &[]),
        2 => transfer(w.bit(22), [data(D), data(A)], w.bit(23), 0),
        _ if w.bit(24) => transfer(loads_one, one, false, 0),
        _ if !w.bit(21) => transfer(loads_one, one, w.bit(10), 0),
        _ if w.field(10, 2) == 2 => transfer(loads_one, one, false, w.x(M)),
        // Atomic operations, and loads through a signed pointer.
        _ => transfer(true, [w.x(D), 0], false, when(!w.bit(10), w.x(M))),
    }
}

fn floating_point(w: Word) -> Decoded {
    let d = w.v(D);
    let n = w.v(N);
    let m = w.v(M);
    match w.field(10, 2) {
        _ if w.bit(24) => Decoded::plain(&[d], &[n, m, w.v(A)]),
        // Conversions and moves, from a general register and to one.
        _ if !w.bit(21) || w.field(10, 6) == 0 => match w.field(16, 3) {
            2 | 3 | 7 => Decoded::plain(&[d], &[w.x(N)]),
            _ => Decoded::plain(&[w.x(D)], &[n]),
        },
        // `fccmp`; two operands; `fcsel`; a constant; `fcmp`; one operand.
        1 => Decoded::plain(&[FLAGS], &[n, m, FLAGS]),
        2 => Decoded::plain(&[d], &[n, m]),
        3 => Decoded::plain(&[d], &[n, m, FLAGS]),
        _ if w.bit(12) => Decoded::plain(&[d], &[]),
        _ if w.bit(13) => Decoded::plain(&[FLAGS], &[n, when(!w.bit(3), m)]),
        _ => Decoded::plain(&[d], &[n]),
    }
}

fn vector(w: Word) -> Decoded {
    let d = w.v(D);
    let n = w.v(N);
    let m = w.v(M);
    let is_copy = w.field(21, 4) == 0 && !w.bit(15) && w.bit(10);
    match (w.bit(24), w.bit(21), w.field(10, 2)) {
        _ if is_copy => match w.field(11, 4) {
            _ if w.bit(29) => Decoded::plain(&[d], &[n, d]),
            1 => Decoded::plain(&[d], &[w.x(N)]),
            3 => Decoded::plain(&[d], &[w.x(N), d]),
            5 | 7 => Decoded::plain(&[w.x(D)], &[n]),
            _ => Decoded::plain(&[d], &[n]),
        },
        // A constant or a shift; by an element, where `mla` and `fmla` accumulate.
        (true, _, 1 | 3) => Decoded::plain(&[d], &[when(w.field(19, 4) != 0, n)]),
        (true, _, _) => Decoded::plain(&[d], &[n, m, when(w.field(12, 4) < 8, d)]),
        // One operand; two of one size, where `mla` and `fmla` accumulate; any other two.
        (false, true, 2) => Decoded::plain(&[d], &[n]),
        (false, true, 1 | 3) => Decoded::plain(&[d], &[n, m, when(matches!(w.field(11, 5), 0b10010 | 0b11001), d)]),
        (false, _, _) => Decoded::plain(&[d], &[n, m]),
    }
}

#[cfg(test)]
mod tests {
    use simuboost_arch::Arch;

    use super::super::shape::Shape;
    use super::*;

    fn shape(word: u32) -> Shape {
        Shape::of(Arch::Aarch64, &word.to_le_bytes())
    }

    #[test]
    fn champsim_infers_the_kind_of_every_branch() {
        for (name, word, kind) in [
            ("b", 0x1400_0004, "jump"),
            ("br x16", 0xd61f_0200, "indirect jump"),
            ("b.ne", 0x54ff_ffe1, "conditional"),
            ("cbz xzr", 0xb400_005f, "conditional"),
            ("bl", 0x97ff_ffff, "call"),
            ("blr x1", 0xd63f_0020, "indirect call"),
            ("ret", 0xd65f_03c0, "return"),
            ("svc #0", 0xd400_0001, "other"),
            ("eret", 0xd69f_03e0, "other"),
            ("nop", 0xd503_201f, "none"),
        ] {
            assert_eq!(shape(word).inferred(), kind, "{name}");
        }
        assert_eq!(shape(0x54ff_ffe1).flow, Flow::Conditional(4u64.wrapping_neg()));
        assert_eq!(shape(0x3718_0041).flow, Flow::Conditional(8), "tbnz");
    }

    #[test]
    fn registers_carry_dependencies() {
        let x = |n: u8| FIRST_GENERAL + n;
        let v = |n: u8| FIRST_VECTOR + n;
        let sp = STACK_POINTER;
        for (name, word, written, read) in [
            ("subs x0, x0, #1", 0xf100_0400, [x(0), FLAGS], [x(0), 0, 0, 0]),
            ("mov x29, sp", 0x9100_03fd, [x(29), 0], [sp, 0, 0, 0]),
            ("mov x0, x1", 0xaa01_03e0, [x(0), 0], [x(1), 0, 0, 0]),
            ("madd x0, x1, x2, x3", 0x9b02_0c20, [x(0), 0], [x(1), x(2), x(3), 0]),
            ("csel x0, x1, x2, eq", 0x9a82_0020, [x(0), 0], [x(1), x(2), FLAGS, 0]),
            ("ldr x0, [x1, x2]", 0xf862_6820, [x(0), 0], [x(1), x(2), 0, 0]),
            ("ldr x0, [x1], #8", 0xf840_8420, [x(0), x(1)], [x(1), 0, 0, 0]),
            ("stp x29, x30, [sp, #-16]!", 0xa9bf_7bfd, [sp, 0], [sp, x(29), x(30), 0]),
            ("str q0, [x0]", 0x3d80_0000, [0, 0], [x(0), v(0), 0, 0]),
            ("stxr w2, x1, [x0]", 0xc802_7c01, [x(2), 0], [x(0), x(1), 0, 0]),
            ("fadd d0, d1, d2", 0x1e62_2820, [v(0), 0], [v(1), v(2), 0, 0]),
            ("scvtf d0, x1", 0x9e62_0020, [v(0), 0], [x(1), 0, 0, 0]),
            ("fmla v0.4s, v1.4s, v2.4s", 0x4e22_cc20, [v(0), 0], [v(1), v(2), v(0), 0]),
            ("dup v0.16b, w1", 0x4e01_0c20, [v(0), 0], [x(1), 0, 0, 0]),
        ] {
            assert_eq!((shape(word).written, shape(word).read), (written, read), "{name}");
        }
    }
}
