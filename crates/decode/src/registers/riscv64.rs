//! The registers and branches of RV64GC instructions. Vector instructions are not decoded.

use super::shape::{Decoded, Flow, STACK_POINTER, field, signed};

const FIRST_GENERAL: u8 = 32;
const FIRST_FLOAT: u8 = 64;

fn x(number: u8) -> u8 {
    match number {
        0 => 0,
        2 => STACK_POINTER,
        _ => FIRST_GENERAL + number,
    }
}

fn f(number: u8) -> u8 {
    FIRST_FLOAT + number
}

/// By convention, `ra` and `t0` hold return addresses.
fn is_link(number: u8) -> bool {
    matches!(number, 1 | 5)
}

fn jump_to_register(link: u8, target: u8) -> Decoded {
    let flow = match (is_link(link), is_link(target)) {
        (true, _) => Flow::IndirectCall,
        (false, true) => Flow::Return,
        (false, false) => Flow::IndirectJump,
    };
    Decoded::new(flow, &[], &[x(target)])
}

/// A branch's distance from its scattered pieces, highest first, each as its lowest bit and its length.
fn distance(word: u32, pieces: &[(u32, u32)]) -> Flow {
    let join = |(all, bits): (u32, u32), &(at, more): &(u32, u32)| {
        (all << more | u32::from(field(word, at, more)), bits + more)
    };
    let (halves, bits) = pieces.iter().fold((0, 0), join);
    Flow::Conditional(signed(halves, bits) << 1)
}

pub fn decode(code: &[u8]) -> Option<Decoded> {
    match *code {
        [low, high] => compressed(u16::from_le_bytes([low, high]).into()),
        _ => full(u32::from_le_bytes(code.try_into().ok()?)),
    }
}

fn full(word: u32) -> Option<Decoded> {
    let [d, a, b, c] = [7, 15, 20, 27].map(|at| field(word, at, 5));
    let function = field(word, 12, 3);
    let is_scalar = (1..=4).contains(&function);
    Some(match field(word, 0, 7) {
        // `lui` and `auipc`; loads and operations with a constant; with two registers, and atomic ones; stores.
        0x37 | 0x17 => Decoded::plain(&[x(d)], &[]),
        0x03 | 0x13 | 0x1b => Decoded::plain(&[x(d)], &[x(a)]),
        0x33 | 0x3b | 0x2f => Decoded::plain(&[x(d)], &[x(a), x(b)]),
        0x23 => Decoded::plain(&[], &[x(a), x(b)]),
        // Floating point: loads, stores, multiply-add, and the rest by their function.
        0x07 if is_scalar => Decoded::plain(&[f(d)], &[x(a)]),
        0x27 if is_scalar => Decoded::plain(&[], &[x(a), f(b)]),
        0x43 | 0x47 | 0x4b | 0x4f => Decoded::plain(&[f(d)], &[f(a), f(b), f(c)]),
        0x53 => match c {
            0x08 | 0x0b => Decoded::plain(&[f(d)], &[f(a)]),
            0x14 => Decoded::plain(&[x(d)], &[f(a), f(b)]),
            0x18 | 0x1c => Decoded::plain(&[x(d)], &[f(a)]),
            0x1a | 0x1e => Decoded::plain(&[f(d)], &[x(a)]),
            _ => Decoded::plain(&[f(d)], &[f(a), f(b)]),
        },
        0x63 => Decoded::new(distance(word, &[(31, 1), (7, 1), (25, 6), (8, 4)]), &[], &[x(a), x(b)]),
        0x6f => Decoded::new(if is_link(d) { Flow::Call } else { Flow::Jump }, &[], &[]),
        0x67 => jump_to_register(d, a),
        // `ecall`, `ebreak`, `sret` and `mret`; accesses to control registers.
        0x73 if matches!(word >> 7, 0 | 0x2000 | 0x20_4000 | 0x60_4000) => Decoded::new(Flow::Other, &[], &[]),
        0x73 => Decoded::plain(&[x(d)], &[if function < 4 { x(a) } else { 0 }]),
        _ => return None,
    })
}

fn compressed(word: u32) -> Option<Decoded> {
    // The wide register fields, and the narrow ones that name x8 to x15.
    let d = field(word, 7, 5);
    let b = field(word, 2, 5);
    let high = 8 + field(word, 7, 3);
    let low = 8 + field(word, 2, 3);
    let sp = STACK_POINTER;
    let bit_12 = field(word, 12, 1) == 1;
    Some(match (word & 3, word >> 13) {
        // `addi4spn`; loads; stores.
        (0, 0) => Decoded::plain(&[x(low)], &[sp]),
        (0, 1) => Decoded::plain(&[f(low)], &[x(high)]),
        (0, 2 | 3) => Decoded::plain(&[x(low)], &[x(high)]),
        (0, 5) => Decoded::plain(&[], &[x(high), f(low)]),
        (0, 6 | 7) => Decoded::plain(&[], &[x(high), x(low)]),
        // `addi`, `addiw` and `slli`; `addi16sp`; `li` and `lui`; arithmetic; `j`; `beqz` and `bnez`.
        (1, 0 | 1) | (2, 0) => Decoded::plain(&[x(d)], &[x(d)]),
        (1, 3) if d == 2 => Decoded::plain(&[sp], &[sp]),
        (1, 2 | 3) => Decoded::plain(&[x(d)], &[]),
        (1, 4) => Decoded::plain(&[x(high)], &[x(high), if field(word, 10, 2) == 3 { x(low) } else { 0 }]),
        (1, 5) => Decoded::new(Flow::Jump, &[], &[]),
        (1, _) => Decoded::new(distance(word, &[(12, 1), (5, 2), (2, 1), (10, 2), (3, 2)]), &[], &[x(high)]),
        // Loads from the stack; `mv` and `add`; `ebreak`; `jr` and `jalr`; stores to the stack.
        (2, 1) => Decoded::plain(&[f(d)], &[sp]),
        (2, 2 | 3) => Decoded::plain(&[x(d)], &[sp]),
        (2, 4) if b != 0 => Decoded::plain(&[x(d)], &[x(b), if bit_12 { x(d) } else { 0 }]),
        (2, 4) if d == 0 => Decoded::new(Flow::Other, &[], &[]),
        (2, 4) => jump_to_register(bit_12.into(), d),
        (2, 5) => Decoded::plain(&[], &[sp, f(b)]),
        (2, _) => Decoded::plain(&[], &[sp, x(b)]),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use simuboost_arch::Arch;

    use super::super::shape::Shape;
    use super::*;

    fn shape(word: u32) -> Shape {
        Shape::of(Arch::Riscv64, &word.to_le_bytes()[..if word & 3 == 3 { 4 } else { 2 }])
    }

    #[test]
    fn champsim_infers_the_kind_of_every_branch() {
        for (name, word, kind) in [
            ("j", 0x0080_006f, "jump"),
            ("c.j", 0xa001, "jump"),
            ("c.jr a5", 0x8782, "indirect jump"),
            ("bne a0, a1", 0xfeb5_1ee3, "conditional"),
            ("beq sp, zero", 0x0001_0463, "conditional"),
            ("c.bnez a0", 0xfd7d, "conditional"),
            ("jal", 0x0080_00ef, "call"),
            ("jalr a5", 0x0007_80e7, "indirect call"),
            ("c.jalr a5", 0x9782, "indirect call"),
            ("c.ret", 0x8082, "return"),
            ("ecall", 0x0000_0073, "other"),
            ("sret", 0x1020_0073, "other"),
            ("mret", 0x3020_0073, "other"),
            ("wfi", 0x1050_0073, "none"),
        ] {
            assert_eq!(shape(word).inferred(), kind, "{name}");
        }
        let flows = [0xfeb5_1ee3, 0x0001_0463, 0xfd7d].map(|word| shape(word).flow);
        assert_eq!(flows, [-4i64, 8, -2].map(|distance| Flow::Conditional(distance.cast_unsigned())));
    }

    #[test]
    fn registers_carry_dependencies() {
        for (name, word, written, read) in [
            ("add a0, a1, a2", 0x00c5_8533, [x(10), 0], [x(11), x(12), 0, 0]),
            ("ld a0, 8(a1)", 0x0085_b503, [x(10), 0], [x(11), 0, 0, 0]),
            ("fmadd.d fa0, fa1, fa2, fa3", 0x6ac5_f543, [f(10), 0], [f(11), f(12), f(13), 0]),
            ("fcvt.d.l fa0, a1", 0xd225_f553, [f(10), 0], [x(11), 0, 0, 0]),
            ("c.mv a0, a1", 0x852e, [x(10), 0], [x(11), 0, 0, 0]),
            ("c.sdsp ra, 8(sp)", 0xe406, [0, 0], [STACK_POINTER, x(1), 0, 0]),
            ("c.sw a1, (a0)", 0xc10c, [0, 0], [x(10), x(11), 0, 0]),
        ] {
            assert_eq!((shape(word).written, shape(word).read), (written, read), "{name}");
        }
    }
}
