//! End-to-end tests on a real Slurm cluster and a real S3 server, which `scripts/cluster.sh` starts.
//!
//! They take turns with one cluster and one recording. `lab.rs` is what a test uses of them.

mod copies;
mod faults;
#[path = "../cli/released/fields.rs"]
mod fields;
mod hosts;
mod jobs;
mod joined;
mod lab;
mod logs;
mod manual;
#[path = "../cli/pages.rs"]
mod pages;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../cli/sandbox.rs"]
mod sandbox;
mod security;
mod slurm;
mod stores;
mod transports;
#[path = "../live/trio.rs"]
mod trio;
