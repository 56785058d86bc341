//! Turns QEMU's callbacks into an event stream that does not depend on how QEMU split the code into blocks.
//!
//! A replay that starts at a checkpoint splits blocks at other places than one that runs through it, and QEMU shows a
//! plugin four things that depend on the splits:
//!
//! - A block can be left midway. The counter of started instructions says how far it got.
//! - An instruction that touches a device or its own block is abandoned and run again. Only the second run is kept.
//! - A block is reused wherever its physical page is mapped, but described only at the address where it was first met.
//!   Each other address gets a block of its own.
//! - QEMU 7.2 leaves a block's last access callback armed, so it may report the delivery of a later interrupt. Those
//!   accesses are dropped, as newer versions do not report them.
//!
//! Several vCPUs take turns. A turn can end anywhere, and ends the running block and the batch.

use rustc_hash::FxHashMap;
use simuboost_analysis::event::{Access, Batch, Block, BlockId, Instruction, PAGE_SIZE, Step};
use simuboost_analysis::note::{Deed, Note};
use simuboost_analysis::{Error, Observer, Part};
use simuboost_arch::Arch;
use simuboost_landmark::{Progress, Selection};
use simuboost_linux::KernelEvent;

use crate::renumber::Renumbered;
use crate::x86;

/// A batch ends at about this size, so that it stays in the host's first-level cache.
const BATCH_STEPS: usize = 256;
const BATCH_ACCESSES: usize = 512;
/// The fewest accesses that the delivery of an interrupt makes.
const INTERRUPT_ACCESSES: usize = 10;
const NO_PC: u64 = u64::MAX;
/// Where execution goes on when the running vCPU does not.
const ELSEWHERE: u64 = NO_PC - 1;

/// Why the guest is to run no further.
#[derive(Debug)]
pub enum Stop {
    SeenEnough,
    Failed(Box<Error>),
}

/// One translation of a block: a serial number above the block's id. QEMU hands it back in callbacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Translation(pub u64);

impl Translation {
    #[expect(clippy::cast_possible_truncation, reason = "the id is the lower half")]
    fn block(self) -> BlockId {
        BlockId(self.0 as u32)
    }
}

/// What is looked up about a block each time it runs.
#[derive(Clone, Copy, Default)]
struct Outline {
    pc: u64,
    /// Where its instructions start in [`Stream::restart_pcs`].
    first: u32,
    /// How far from `pc` its last instruction is.
    reach: u32,
    may_switch_address_space: bool,
    kernel: bool,
    /// The same code at the address where its translation last ran.
    latest: BlockId,
}

/// Saturates.
#[inline(always)]
fn distance(from: u64, to: u64) -> u32 {
    u32::try_from(to.wrapping_sub(from)).unwrap_or(u32::MAX)
}

/// The events of an interval, on their way to its observer.
pub struct Stream {
    /// There is none between two intervals.
    observer: Option<Box<dyn Observer>>,
    /// In a joined interval, it decides what the observer sees.
    pub selection: Option<Selection>,
    arch: Arch,
    drop_interrupt_delivery: bool,

    blocks: Vec<Block>,
    ids: FxHashMap<Block, BlockId>,
    /// Blocks at other addresses than they were translated for.
    moved: FxHashMap<(BlockId, u64), BlockId>,
    outlines: Vec<Outline>,
    /// For each instruction its pc, or `NO_PC` if it can follow itself without having been abandoned.
    restart_pcs: Vec<u64>,
    translations: u64,

    cpu: u32,
    running: Translation,
    running_block: BlockId,
    running_outline: Outline,
    /// QEMU's counter when the running block was entered, and the instructions in the batch by then.
    entered_at: u64,
    instructions: u32,

    first: u64,
    steps: Vec<Step>,
    accesses: Vec<Access>,
    values: Vec<u128>,
    notes: Vec<Note>,
    address_space: Option<u64>,
    /// Whether the selection has hidden the latest batch.
    is_hidden: bool,
}

impl Stream {
    pub fn new(observer: Box<dyn Observer>, arch: Arch, drop_interrupt_delivery: bool) -> Stream {
        Stream {
            observer: Some(observer),
            selection: None,
            arch,
            drop_interrupt_delivery,
            blocks: Vec::new(),
            ids: FxHashMap::default(),
            moved: FxHashMap::default(),
            outlines: Vec::new(),
            restart_pcs: Vec::new(),
            translations: 0,
            cpu: 0,
            running: Translation(0),
            running_block: BlockId(0),
            running_outline: Outline { may_switch_address_space: true, ..Outline::default() },
            entered_at: 0,
            instructions: 0,
            first: 0,
            steps: Vec::new(),
            accesses: Vec::new(),
            values: Vec::new(),
            notes: Vec::new(),
            address_space: None,
            is_hidden: false,
        }
    }

    /// Registers a translation. Equal blocks share an id, so tables grow with the code and not with time.
    pub fn translate(&mut self, block: Block, page: Option<&[u8; PAGE_SIZE]>) -> Translation {
        let id = self.ids.get(&block).copied().unwrap_or_else(|| {
            let id = self.announce(block.clone(), page);
            self.ids.insert(block, id);
            id
        });
        self.translations += 1;
        Translation(self.translations << 32 | u64::from(id.0))
    }

    fn announce(&mut self, block: Block, page: Option<&[u8; PAGE_SIZE]>) -> BlockId {
        let small = |count: usize| u32::try_from(count).expect("the tables of 2^32 instructions exceed any memory");
        let (id, code) = (BlockId(small(self.blocks.len())), self.arch.code());
        self.outlines.push(Outline {
            pc: block.instructions[0].pc,
            first: small(self.restart_pcs.len()),
            reach: block.instructions.iter().map(|it| distance(block.instructions[0].pc, it.pc)).max().unwrap_or(0),
            may_switch_address_space: block.instructions.iter().any(|it| (code.may_switch_address_space)(it.bytes())),
            kernel: block.is_kernel(),
            latest: id,
        });
        let restart_pc = |it: &Instruction| if (code.can_follow_itself)(it.bytes()) { NO_PC } else { it.pc };
        self.restart_pcs.extend(block.instructions.iter().map(restart_pc));
        if let Some(observer) = &mut self.observer {
            observer.block(id, &block, page);
        }
        self.blocks.push(block);
        id
    }

    /// The block that a translation is when it runs in the page of `pc`.
    #[inline(always)]
    fn block_at(&mut self, translated: BlockId, pc: u64) -> BlockId {
        let Outline { pc: first_met, latest, .. } = self.outlines[translated.index()];
        let same_page = |other: u64| (other ^ pc) < PAGE_SIZE as u64;
        if same_page(first_met) {
            translated
        } else if same_page(self.outlines[latest.index()].pc) {
            latest
        } else {
            let page = |address: u64| address & !(PAGE_SIZE as u64 - 1);
            self.moved_by(translated, page(pc).wrapping_sub(page(first_met)))
        }
    }

    #[cold]
    fn moved_by(&mut self, translated: BlockId, distance: u64) -> BlockId {
        let id = self.moved.get(&(translated, distance)).copied().unwrap_or_else(|| {
            let mut block = self.blocks[translated.index()].clone();
            block.instructions.iter_mut().for_each(|it| it.pc = it.pc.wrapping_add(distance));
            let id = self.announce(block, None);
            self.moved.insert((translated, distance), id);
            id
        });
        self.outlines[translated.index()].latest = id;
        id
    }

    /// A block is entered, at `pc` if that is known, after `counter` instructions have started. `address_space` is
    /// asked when it may have changed.
    #[inline]
    pub fn enter(
        &mut self,
        translation: Translation,
        pc: Option<u64>,
        counter: u64,
        address_space: impl FnOnce() -> Option<u64>,
    ) -> Result<(), Stop> {
        let block = pc.map_or(translation.block(), |pc| self.block_at(translation.block(), pc));
        let outline = self.outlines[block.index()];
        self.leave(counter, outline.pc);
        let may_have_switched = self.running_outline.may_switch_address_space;
        (self.running, self.running_block, self.running_outline) = (translation, block, outline);
        if may_have_switched {
            self.switch(address_space())
        } else if self.steps.len() >= BATCH_STEPS || self.accesses.len() >= BATCH_ACCESSES {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// An access reported by the callback of `translation`. Returns the position of its instruction in the block,
    /// unless it is dropped.
    #[inline]
    pub fn access(
        &mut self,
        translation: Translation,
        counter: u64,
        access: Access,
        value: Option<u128>,
    ) -> Option<u32> {
        let started = self.started(counter);
        if translation != self.running && !self.adopt(translation, started) {
            return None;
        }
        let position = started.checked_sub(1)?;
        self.access_at(position, access, value);
        Some(position)
    }

    /// An access of the running block's instruction at `position`. Its `instruction` and `kernel` are filled in here.
    #[inline]
    pub fn access_at(&mut self, position: u32, access: Access, value: Option<u128>) {
        self.accesses.push(Access {
            instruction: self.instructions + position,
            kernel: self.running_outline.kernel,
            ..access
        });
        if let Some(value) = value {
            self.values.push(value);
        }
    }

    /// Something else that this instruction does.
    #[inline]
    pub fn note_at(&mut self, position: u32, deed: Deed) {
        self.notes.push(Note { instruction: self.instructions + position, deed });
    }

    /// Its address.
    pub fn pc_at(&self, position: u32) -> u64 {
        self.blocks[self.running_block.index()].instructions[position as usize].pc
    }

    /// Tells the observer what the kernel has done. An event that `divides` the batches has to come at the entry of a
    /// block.
    pub fn kernel_event(&mut self, event: KernelEvent, divides: bool) -> Result<(), Stop> {
        if divides {
            self.flush()?;
        }
        let event = KernelEvent { is_hidden: self.is_hidden, ..event };
        self.observer.iter_mut().try_for_each(|it| it.kernel_event(&event)).map_err(|error| Stop::Failed(error.into()))
    }

    /// An access without a value, if that takes nothing unusual. Says whether it did.
    #[inline(always)]
    pub fn try_plain_access(&mut self, translation: Translation, counter: u64, access: Access) -> bool {
        let is_plain = translation == self.running && self.accesses.len() != self.accesses.capacity();
        if is_plain {
            let (instruction, kernel) = (self.instructions + self.started(counter) - 1, self.running_outline.kernel);
            self.accesses.push(Access { instruction, kernel, ..access });
        }
        is_plain
    }

    /// The running vCPU.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// Another vCPU is about to enter a block, after `counter` instructions have started.
    #[cold]
    pub fn switch_cpu(&mut self, cpu: u32, counter: u64) -> Result<(), Stop> {
        self.leave(counter, ELSEWHERE);
        let flushed = self.flush();
        (self.cpu, self.running_outline.may_switch_address_space) = (cpu, true);
        flushed
    }

    /// Lets `tell` tell the selection of the block that has just been entered, once it has seen all before that block.
    pub fn tell_selection(&mut self, tell: impl FnOnce(&mut Selection, usize)) -> Result<(), Stop> {
        self.flush()?;
        let Some(selection) = &mut self.selection else { return Ok(()) };
        tell(selection, self.cpu as usize);
        if selection.is_over() { Err(Stop::SeenEnough) } else { Ok(()) }
    }

    /// Ends the interval after `counter` instructions have started, and `skipped` ran before those. Says how far the
    /// selection got, if there is one.
    pub fn finish(&mut self, counter: u64, skipped: u64) -> Result<Option<Progress>, Error> {
        self.leave(counter, ELSEWHERE);
        if let Err(Stop::Failed(error)) = self.flush() {
            return Err(*error);
        }
        if let Some(mut observer) = self.observer.take() {
            observer.skipped(skipped);
            observer.finish(&self.blocks)?;
        }
        Ok(self.selection.as_ref().map(Selection::progress))
    }

    /// Starts the interval after the one that has finished. QEMU's translations stay valid.
    pub fn start_next(&mut self, observer: impl Observer + 'static) {
        self.observer = Some(Box::new(Renumbered::new(observer)));
        self.running = Translation(0);
        self.running_outline.may_switch_address_space = true;
        self.first = 0;
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "a block has at most 512 instructions")]
    fn started(&self, counter: u64) -> u32 {
        (counter - self.entered_at) as u32
    }

    /// Closes the running block's step, given where execution goes on.
    #[inline(always)]
    fn leave(&mut self, counter: u64, next_pc: u64) {
        let mut executed = self.started(counter);
        self.entered_at = counter;
        if executed == 0 {
            return;
        }
        let last = self.instructions + executed - 1;
        // The table is rarely in the host's cache.
        let stays = distance(self.running_outline.pc, next_pc) <= self.running_outline.reach;
        if stays && self.restart_pcs[(self.running_outline.first + executed - 1) as usize] == next_pc {
            self.abandon(last);
            executed -= 1;
            if executed == 0 {
                return;
            }
        } else if self.drop_interrupt_delivery
            && self.accesses.last_chunk::<INTERRUPT_ACCESSES>().is_some_and(|tail| tail[0].instruction == last)
        {
            self.drop_interrupts_after(last);
        }
        self.steps.push(Step { block: self.running_block, executed });
        self.instructions += executed;
    }

    #[cold]
    fn drop_interrupts_after(&mut self, instruction: u32) {
        let own = self.accesses_before(instruction);
        while let count @ 1.. = x86::interrupt_delivery(&self.accesses[own..]) {
            self.keep_accesses(self.accesses.len() - count);
        }
    }

    /// Decides on an access from a block that was not entered. To rerun an instruction that touches a device, QEMU
    /// makes a block of it alone that has access callbacks only; any other such access is from a stale callback.
    #[cold]
    fn adopt(&mut self, translation: Translation, started: u32) -> bool {
        let Some(position) = started.checked_sub(1) else { return false };
        let current = self.blocks[self.running_block.index()].instructions[position as usize];
        let is_rerun = matches!(*self.blocks[translation.block().index()].instructions, [only] if Instruction { pc: current.pc, ..only } == current);
        if is_rerun {
            // That block has no callback before its instruction, so only the notes of accesses will come again.
            let instruction = self.instructions + position;
            self.keep_accesses(self.accesses_before(instruction));
            self.notes.retain(|note| note.instruction < instruction || !matches!(note.deed, Deed::NextPage(_)));
            self.running = translation;
        }
        is_rerun
    }

    #[cold]
    fn accesses_before(&self, instruction: u32) -> usize {
        self.accesses.partition_point(|access| access.instruction < instruction)
    }

    /// Forgets what the latest instruction has done, since it will be run again.
    #[cold]
    fn abandon(&mut self, instruction: u32) {
        self.keep_accesses(self.accesses_before(instruction));
        self.notes.retain(|note| note.instruction < instruction);
    }

    fn keep_accesses(&mut self, count: usize) {
        self.accesses.truncate(count);
        self.values.truncate(count);
    }

    #[cold]
    fn switch(&mut self, address_space: Option<u64>) -> Result<(), Stop> {
        self.flush()?;
        self.address_space = address_space;
        Ok(())
    }

    #[inline(never)]
    fn flush(&mut self) -> Result<(), Stop> {
        let Some(observer) = self.observer.as_mut().filter(|_| !self.steps.is_empty()) else { return Ok(()) };
        let batch = Batch {
            blocks: &self.blocks,
            cpu: self.cpu,
            first: self.first,
            instructions: self.instructions,
            steps: &self.steps,
            accesses: &self.accesses,
            values: &self.values,
            address_space: self.address_space,
        };
        let all = (0, u64::from(batch.instructions));
        let selected = self.selection.as_mut().map_or(all, |selection| {
            let in_user_code = |step: &Step| step.executed * u32::from(!self.outlines[step.block.index()].kernel);
            selection.select(&batch, batch.steps.iter().map(in_user_code).sum::<u32>().into())
        });
        let observed = match selected {
            _ if selected == all => observer.batch_with_notes(&batch, &self.notes),
            (_, 0) => Ok(()),
            (first_step, instructions) => {
                let part = Part::of(&batch, first_step, instructions);
                observer.batch_with_notes(&part.batch(), &part.notes(&self.notes))
            }
        };
        self.is_hidden = selected.1 == 0;
        observed.map_err(|error| Stop::Failed(error.into()))?;
        let is_over = observer.has_seen_enough() || self.selection.as_ref().is_some_and(Selection::is_over);
        self.first += u64::from(std::mem::take(&mut self.instructions));
        self.steps.clear();
        self.notes.clear();
        self.keep_accesses(0);
        if is_over { Err(Stop::SeenEnough) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests;
