//! One Slurm job that runs some machines of a group.

use super::pack_bulk;
use crate::lock;
use crate::net::Channel;
use crate::node::{Link, Mirror, check_build};
use crate::protocol::{Placement, Request};
use crate::supply::Supply;
use simuboost_engine::{Host, Letter, Link as _, Post};
use std::io;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};

/// Returns when the coordinator ends the group, or is out of reach.
pub(crate) fn serve(link: &Arc<Link>) -> io::Result<()> {
    let (mirror, tasks) = prepare(link).inspect_err(|error| link.refuse(error))?;
    let run = mirror.run().inspect_err(|error| link.refuse(error))?;
    let mut orders = link.stream(&Request::Orders)?;
    let quick = Arc::new(Mutex::new(link.stream(&Request::Letters { bulk: false })?));
    let bulk = link.stream(&Request::Letters { bulk: true })?;
    // It waits for as long as the store does.
    bulk.set_timeout(None)?;
    let (bulk_closer, bulk, lane) = (bulk.closer(), Mutex::new(bulk), Arc::clone(&quick));
    let post: Post = Arc::new(move |letter: Letter| {
        let _the_coordinator_notices = match letter.is_bulk() {
            true => pack_bulk(&letter).and_then(|bytes| lock(&bulk).send(&[&bytes])),
            false => lock(&lane).send(&[&letter.encode()]),
        };
    });
    let host = Host::start(run, tasks, &post).map_err(io::Error::other)?;
    let ended = std::thread::scope(|scope| {
        let (_until_ended, ended) = channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(link.heartbeat()) == Err(RecvTimeoutError::Timeout) && !link.has_ended() {
                let _the_coordinator_notices = lock(&quick).send(&[]);
            }
        });
        obey(link, &mut orders, &host)
    });
    // No machine may go on waiting for the coordinator.
    bulk_closer();
    link.end("the group has ended".into());
    ended
}

fn prepare(link: &Arc<Link>) -> io::Result<(Mirror, Vec<simuboost_engine::Task>)> {
    let Placement { build, tasks, cache_bytes } = link.ask(&Request::Placement)?;
    check_build(&build)?;
    let mirror = Mirror::new(link, &Supply::new(Arc::clone(link) as _, cache_bytes), None, None)?;
    let start = tasks.iter().find_map(|task| task.checkpoint()).map(|id| id.0);
    mirror.update(start)?;
    // What differs in the next checkpoint is fetched first, if there is one.
    let _there_may_be_none = mirror.update(start.map(|id| id.saturating_add(1)));
    Ok((mirror, tasks))
}

fn obey(link: &Link, orders: &mut Channel, host: &Host) -> io::Result<()> {
    while !link.has_ended() {
        match orders.receive() {
            Ok(sign_of_life) if sign_of_life.is_empty() => {}
            Ok(bytes) => host.send(Letter::decode(&bytes)?),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
