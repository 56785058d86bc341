//! Every public item of the released libraries, one file for each crate. Nothing here runs: the test is that it compiles.
//!
//! | Entry | Compiles only while |
//! |---|---|
//! | `function!` | The function takes these arguments and gives this result |
//! | `fields!`, `variants!` | The type has these members. Without a closing `..` it may have no others, because users can write it out in full |
//! | `implements!` | The type has these traits |
//! | `use ... as _` | The name exists. Its members are listed under the crate that declares it |
//! | `impl ... for Own...` | A user's implementation of the trait is still complete |
//!
//! Constants, aliases and generic items are written out as ordinary Rust. A function named `..._object` keeps a trait
//! usable as `dyn Trait`.
//!
//! If a change makes this fail, it would break users too, so change the library and leave the list alone. To rename an
//! item, keep a `#[deprecated]` alias in its crate's `deprecated` module. New items need no entry.
#![allow(deprecated, dead_code, unused_imports, clippy::all, reason = "the code is only a list of names and types")]

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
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
use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

macro_rules! function {
    ($($path:ident)::+($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?) => {
        const _: () = {
            fn check($($argument: $type),*) {
                let _ $(: $result)? = $($path)::+($($argument),*);
            }
        };
    };
}

macro_rules! fields {
    ($($path:ident)::+ { $($field:ident: $type:ty,)* .. }) => {
        fields!(@check $($path)::+ { $($field: $type),* } ..);
    };
    ($($path:ident)::+ { $($field:ident: $type:ty),* $(,)? }) => {
        fields!(@check $($path)::+ { $($field: $type),* });
    };
    (@check $($path:ident)::+ { $($field:ident: $type:ty),* } $($others:tt)?) => {
        const _: () = {
            fn check($($path)::+ { $($field,)* $($others)? }: &$($path)::+) {
                $(let _: &$type = $field;)*
            }
        };
    };
}

macro_rules! variants {
    ($($path:ident)::+ { $($name:ident $(($($tuple:tt)*))? $({ $($fields:tt)* })?,)* .. }) => {
        variants!(@check $($path)::+ { $($name $(($($tuple)*))? $({ $($fields)* })?),* } _);
    };
    ($($path:ident)::+ { $($variants:tt)* }) => {
        variants!(@check $($path)::+ { $($variants)* });
    };
    (@check $($path:ident)::+ {
        $($name:ident $(($($value:ident: $value_type:ty),*))? $({ $($field:ident: $field_type:ty),* })?),* $(,)?
    } $($others:pat)?) => {
        const _: () = {
            use $($path)::+ as Enum;
            fn check(it: &Enum) {
                match it {
                    $(Enum::$name $(($($value),*))? $({ $($field),* })? => {
                        $($(let _: &$value_type = $value;)*)?
                        $($(let _: &$field_type = $field;)*)?
                    })*
                    $($others => {})?
                }
            }
        };
    };
}

macro_rules! implements {
    ($type:ty: $($traits:tt)+) => {
        const _: () = {
            const fn check<T: $($traits)+>() {}
            check::<$type>();
        };
    };
}

mod of_analysis;
mod of_arch;
mod of_cluster;
mod of_disk;
mod of_engine;
mod of_guest;
mod of_memory;
mod of_network;
mod of_plan;
mod of_qemu;
mod of_report;
mod of_store;
mod of_symbols;
mod of_tracefile;
