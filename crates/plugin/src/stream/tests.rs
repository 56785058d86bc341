use std::sync::mpsc::{Sender, channel};

use super::*;

const NOP: &[u8] = &[0x90];
const MOVS: &[u8] = &[0xa4];
const REP_MOVS: &[u8] = &[0xf3, 0xa4];
const RET: &[u8] = &[0xc3];
const MOV_TO_CR3: &[u8] = &[0x0f, 0x22, 0xd8];

/// An instruction's pc, the addresses that it accessed, and its address space.
type Seen = (u64, Vec<u64>, Option<u64>);

struct Witness(Sender<Seen>);

impl Observer for Witness {
    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        batch.for_each(|_, _, instruction, range| {
            let addresses: Vec<_> = batch.accesses[range.clone()].iter().map(|access| access.vaddr).collect();
            assert!(batch.values[range].iter().copied().eq(addresses.iter().map(|&address| address.into())));
            self.0.send((instruction.pc, addresses, batch.address_space)).unwrap();
        });
        Ok(())
    }

    fn finish(self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        Ok(())
    }
}

/// Makes the calls that QEMU would.
struct Driver {
    stream: Stream,
    counter: u64,
    root: u64,
}

impl Driver {
    fn translate(&mut self, mut pc: u64, encodings: &[&[u8]]) -> Translation {
        let instruction = |bytes: &&[u8]| {
            let mut made = Instruction { pc, paddr: pc, len: bytes.len().try_into().unwrap(), encoding: [0; 15] };
            made.encoding[..bytes.len()].copy_from_slice(bytes);
            pc += bytes.len() as u64;
            made
        };
        self.stream.translate(Block { instructions: encodings.iter().map(instruction).collect() }, None)
    }

    fn run(&mut self, translation: Translation, instructions: u64) {
        self.stream.enter(translation, None, self.counter, || Some(self.root)).unwrap();
        self.counter += instructions;
    }

    fn access(&mut self, translation: Translation, vaddr: u64, size: u8, store: bool) {
        let access = Access { vaddr, size, store, ..Access::default() };
        self.stream.access(translation, self.counter, access, Some(vaddr.into()));
    }

    fn deliver_interrupt(&mut self, armed: Translation, switches_stack: bool) {
        [0x1000, 0x1004, 0x1008, 0x2010, 0x2014].into_iter().for_each(|at| self.access(armed, at, 4, false));
        if switches_stack {
            self.access(armed, 0x3004, 8, false);
        }
        (0..5).for_each(|word| self.access(armed, 0x9000 - 8 * word, 8, true));
    }
}

fn observe(script: impl FnOnce(&mut Driver)) -> Vec<Seen> {
    let (sender, seen) = channel();
    let mut driver = Driver { stream: Stream::new(Box::new(Witness(sender)), Arch::X86_64, true), counter: 0, root: 1 };
    script(&mut driver);
    driver.stream.finish(driver.counter, 0).unwrap();
    seen.iter().collect()
}

fn events(script: impl FnOnce(&mut Driver)) -> Vec<(u64, Vec<u64>)> {
    observe(script).into_iter().map(|(pc, addresses, _)| (pc, addresses)).collect()
}

#[test]
fn a_block_left_midway_counts_what_started() {
    let seen = events(|qemu| {
        let (block, handler) = (qemu.translate(10, &[NOP, MOVS, NOP]), qemu.translate(50, &[NOP]));
        qemu.run(block, 2);
        qemu.access(block, 7, 1, false);
        qemu.run(handler, 1);
    });
    assert_eq!(seen, [(10, vec![]), (11, vec![7]), (50, vec![])]);
}

#[test]
fn an_instruction_that_is_rerun_appears_once() {
    for enters_again in [false, true] {
        let seen = events(|qemu| {
            let (block, alone) = (qemu.translate(10, &[NOP, MOVS, NOP]), qemu.translate(11, &[MOVS]));
            qemu.run(block, 2);
            qemu.access(block, 7, 1, false);
            if enters_again {
                qemu.run(alone, 1);
            }
            qemu.access(alone, 7, 1, false);
            qemu.access(alone, 8, 1, true);
        });
        assert_eq!(seen, [(10, vec![]), (11, vec![7, 8])]);
    }
}

#[test]
fn instructions_that_follow_themselves_are_kept_across_batches() {
    for encoding in [REP_MOVS, RET] {
        let seen = events(|qemu| {
            let block = qemu.translate(10, &[encoding]);
            for address in 0..1000 {
                qemu.run(block, 1);
                qemu.access(block, address, 8, false);
            }
        });
        assert_eq!(seen, (0..1000).map(|address| (10, vec![address])).collect::<Vec<_>>());
    }
}

#[test]
fn the_delivery_of_an_interrupt_is_dropped() {
    let seen = events(|qemu| {
        let (armed, later) = (qemu.translate(10, &[RET]), qemu.translate(20, &[NOP]));
        for switches_stack in [false, true] {
            qemu.run(armed, 1);
            qemu.access(armed, 7, 8, false);
            qemu.deliver_interrupt(armed, switches_stack);
        }
        qemu.run(later, 1);
        qemu.deliver_interrupt(armed, true);
    });
    assert_eq!(seen, [(10, vec![7]), (10, vec![7]), (20, vec![])]);
}

#[test]
fn the_address_space_changes_after_the_instruction_that_writes_it() {
    let seen = observe(|qemu| {
        let (switch, after) = (qemu.translate(10, &[NOP, MOV_TO_CR3]), qemu.translate(14, &[NOP]));
        qemu.run(switch, 2);
        qemu.root = 2;
        qemu.run(after, 1);
    });
    assert_eq!(seen, [(10, vec![], Some(1)), (11, vec![], Some(1)), (14, vec![], Some(2))]);
}

#[test]
fn a_shared_translation_runs_where_it_is_mapped() {
    let seen = observe(|driver| {
        let shared = driver.translate(0x1010, &[NOP, RET]);
        for pc in [0x7010, 0x7010, 0x1010, 0x9010, 0x7010] {
            driver.stream.enter(shared, Some(pc), driver.counter, || None).unwrap();
            driver.counter += 2;
        }
    });
    let returns: Vec<_> = seen.iter().skip(1).step_by(2).map(|seen| seen.0).collect();
    assert_eq!(returns, [0x7011, 0x7011, 0x1011, 0x9011, 0x7011]);
}

#[test]
fn a_turn_that_ends_midway_keeps_its_instructions_and_its_address_space() {
    let seen = observe(|qemu| {
        let (block, rest) = (qemu.translate(10, &[NOP, MOVS, NOP]), qemu.translate(11, &[MOVS, NOP]));
        qemu.run(block, 2);
        qemu.access(block, 7, 1, false);
        // The other vCPU starts where the first one's last instruction is.
        qemu.stream.switch_cpu(1, qemu.counter).unwrap();
        qemu.root = 2;
        qemu.run(rest, 2);
    });
    assert_eq!(seen, [(10, vec![], Some(1)), (11, vec![7], Some(1)), (11, vec![], Some(2)), (12, vec![], Some(2))]);
}
