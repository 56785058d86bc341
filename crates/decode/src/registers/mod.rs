//! The branches and registers of each architecture's instructions.

mod aarch64;
mod riscv64;
mod shape;
mod x86_64;

pub use shape::{Flow, Shape};
pub(crate) use shape::{field, signed};
pub(crate) use x86_64::instruction as x86_instruction;
