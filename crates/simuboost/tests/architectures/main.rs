//! AArch64 and RISC-V guests, with the real binary, the distribution's kernels and every QEMU under test.

mod cuts;
mod linux;
mod machines;
mod refusals;
#[path = "../cli/sandbox.rs"]
#[allow(unused, reason = "it also serves the other tests")]
mod sandbox;
mod vcpus;
