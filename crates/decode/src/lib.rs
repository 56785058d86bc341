//! Tells what an instruction does from its machine code, where QEMU does not say: where it leads, which registers it
//! uses, and what it does to memory.

#![forbid(unsafe_code)]

mod completion;
mod effect;
mod registers;

pub use completion::Completion;
pub use effect::{Address, BLOCK_BYTES, Effect};
pub use registers::{Flow, Shape};
