//! Uses every public item of the released libraries, so that this file stops compiling when one is lost or changed.
//!
//! Nothing here runs. Each function calls one item with its released types, or takes one type apart. A pattern without
//! `..` and a `match` without `_` are of types that users can write out in full, so those cannot grow either.
//! To rename an item, leave a `#[deprecated]` alias in its crate's `deprecated` module.
#![allow(deprecated, dead_code, unused_imports, clippy::all, reason = "the code is only a list of names and types")]

use simuboost_analysis as analysis;
use simuboost_arch as arch;
use simuboost_cluster as cluster;
use simuboost_disk as disk;
use simuboost_engine as engine;
use simuboost_guest as guest;
use simuboost_memory as memory;
use simuboost_network as network;
use simuboost_plan as plan;
use simuboost_qemu as qemu;
use simuboost_report as report;
use simuboost_store as store;
use simuboost_symbols as symbols;
use simuboost_tracefile as tracefile;

/// Compiles only if the type implements the traits.
macro_rules! implements {
    ($type:ty: $($traits:tt)+) => {
        const _: () = {
            const fn check<T: $($traits)+>() {}
            check::<$type>();
        };
    };
}

#[rustfmt::skip]
mod of_analysis;
#[rustfmt::skip]
mod of_arch;
#[rustfmt::skip]
mod of_cluster;
#[rustfmt::skip]
mod of_disk;
#[rustfmt::skip]
mod of_engine;
#[rustfmt::skip]
mod of_guest;
#[rustfmt::skip]
mod of_memory;
#[rustfmt::skip]
mod of_network;
#[rustfmt::skip]
mod of_plan;
#[rustfmt::skip]
mod of_qemu;
#[rustfmt::skip]
mod of_report;
#[rustfmt::skip]
mod of_store;
#[rustfmt::skip]
mod of_symbols;
#[rustfmt::skip]
mod of_tracefile;
