//! What runs inside a Slurm job (`simuboost node`): workers that replay intervals, or some machines of a group.

mod client;
mod group_host;
mod mirror;
mod push;
mod setup;
mod worker;

use crate::error::fatal;
use crate::key_file::{KeyFile, Role};
use crate::net::{host_name, random};
use crate::protocol::Hello;
use client::Client;
use setup::Node;
use simuboost_engine::{Context, Error};
use std::path::Path;
use std::sync::Arc;

/// Works for the producer that the key file names, until that has no more to do or is gone.
pub fn serve(key_file: &Path, workers: u32, context: &Context) -> Result<(), Error> {
    let key_file = KeyFile::read(key_file).map_err(fatal)?;
    let hello = Hello {
        id: u64::from_le_bytes(random()),
        name: std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| host_name()),
        job: std::env::var("SLURM_JOB_ID").unwrap_or_default(),
    };
    let role = key_file.role;
    let client = Arc::new(Client::connect(key_file, hello, context.clone()).map_err(fatal)?);
    match role {
        Role::GroupHost => group_host::serve(&client).map_err(fatal),
        Role::Simulation => {
            let node = Node::prepare(&client).inspect_err(|error| client.refuse(error));
            let served = node.and_then(|node| worker::run_all(&node, workers, context));
            served.map_err(|error| fatal(client.why_it_ended().unwrap_or(error)))
        }
    }
}
