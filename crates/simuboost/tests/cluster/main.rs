//! End-to-end tests on a real Slurm cluster and a real S3 server, which `scripts/cluster.sh` starts.
//!
//! They share one cluster and one recording, and take turns.

mod copies;
mod faults;
mod jobs;
mod lab;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../cli/sandbox.rs"]
mod sandbox;
mod security;
mod stores;
mod transports;
