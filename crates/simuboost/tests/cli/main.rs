//! End-to-end tests: the real binary, real QEMU and real guests.
//!
//! `SIMUBOOST_TEST_QEMUS` lists the QEMU programs to test, separated by colons.

mod analyses;
mod cached_boot;
mod commands;
mod diagnoses;
mod disk_guests;
mod effects;
mod endings;
mod events;
mod exactness;
mod exports;
mod failures;
mod full_disk;
mod host_view;
mod hosts;
mod keeping;
mod manual;
mod named;
mod outputs;
mod packages;
mod pages;
mod permissions;
mod plugins;
mod readers;
mod refusals;
mod registers;
mod released;
mod resuming;
mod rights;
#[allow(dead_code, reason = "each test binary uses a part")]
mod sandbox;
mod strangers;
mod uploads;
mod versions;
