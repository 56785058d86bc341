//! Prepares a node for a simulation: what its workers share, and whether it can do the work at all.

use super::client::Client;
use super::mirror::Mirror;
use super::push::PushReceiver;
use crate::fetch::{BlobReader, Origin, StoreOrigin};
use crate::protocol::{Request, Setup, Traffic};
use simuboost_engine::{Analyses, Context, Event, SimulateOptions, StandaloneWorker};
use simuboost_store::CheckpointId;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(super) struct Node {
    pub client: Arc<Client>,
    reader: Arc<BlobReader>,
    pub push: Option<PushReceiver>,
    pub mirror: Mirror,
    pub options: SimulateOptions,
    /// The earliest checkpoint at which a warm-up may start.
    pub oldest: CheckpointId,
}

impl Node {
    /// Ends by telling the producer that the node is ready.
    pub fn prepare(client: &Arc<Client>) -> io::Result<Self> {
        let setup: Setup = client.ask(&Request::Setup)?;
        crate::protocol::check_build(&setup.build)?;
        let store = setup.store.as_ref().map(|access| access.open()).transpose()?;
        let origin: Arc<dyn Origin> = match &store {
            Some(store) => Arc::new(StoreOrigin(Arc::clone(store))),
            None => client.clone(),
        };
        let reader = BlobReader::new(origin, setup.cache_bytes);
        let mirror = Mirror::new(client, &reader, store, setup.machine.as_deref())?;

        let mut options = SimulateOptions::new(Analyses::parse(&setup.analyses).map_err(io::Error::other)?);
        options.plugins = mirror.fetch_plugins(&setup.plugins)?;
        options.sampling = setup.sampling;
        options.pipe = setup.pipe;
        options.warmup = setup.warmup;
        options.qemu = setup.qemu.map(Into::into);
        options.restore = setup.restore;
        options.trust = setup.trust;
        options.stall_timeout = setup.stall_timeout;
        options.keep = false;
        let relay = Arc::clone(client);
        let context = Context::new(move |event| {
            if let Event::Note(text) = event {
                relay.note(text.to_owned());
            }
        });
        let restore = StandaloneWorker::check(&mirror.described, &options, &context).map_err(io::Error::other)?;

        let push = setup.multicast.and_then(|multicast| PushReceiver::start(client, &reader, multicast));
        client.ask::<()>(&Request::Ready { multicast: push.is_some(), restore })?;
        tracing::info!(multicast = push.is_some(), ?restore, "the node is ready");
        Ok(Self { client: Arc::clone(client), reader, push, mirror, options, oldest: setup.oldest })
    }

    pub fn traffic(&self) -> Traffic {
        let pushed = self.push.as_ref().map(PushReceiver::traffic).unwrap_or_default();
        Traffic { fetched_bytes: self.reader.fetched_bytes.load(Relaxed), ..pushed }
    }

    /// Counts the requests for data that failed, even if they succeeded later.
    pub fn fetch_failures(&self) -> u64 {
        self.client.failures.load(Relaxed) + self.reader.failures.load(Relaxed)
    }
}
