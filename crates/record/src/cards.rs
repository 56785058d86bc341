//! A live machine's network cards, and their frames in a checkpoint.

use simuboost_network::{FrameCounts, Frames, Port};
use simuboost_qemu::{Card, Qemu};
use simuboost_run::{Result, frames_attachment, on};
use simuboost_store::Checkpoint;
use std::sync::{Arc, OnceLock};

/// They can be wired before their machine exists, and drop what comes until then.
#[derive(Clone, Default)]
pub(super) struct Cards(Arc<OnceLock<Vec<Port>>>);

/// Takes what a card, by its number, has sent.
pub(super) type Outlet = Arc<dyn Fn(usize, Frames) + Send + Sync>;

/// What is on its way to a machine at a cut.
#[derive(Default)]
pub(super) struct InFlight {
    /// For each card.
    pub frames: Vec<Frames>,
    /// `None` without cards.
    pub counts: Option<FrameCounts>,
}

impl Cards {
    /// The frames that were in flight at `start` are the first to arrive.
    pub(super) fn connect(&self, qemu: &mut Qemu, start: Option<&Checkpoint>, outlet: &Outlet) -> Result<()> {
        let connect = |(number, Card { socket, ring })| {
            let outlet = Arc::clone(outlet);
            let port = Port::start(socket, Some(ring), move |frames| outlet(number, frames));
            let port = port.map_err(on("connect", "a network card"))?;
            if let Some(start) = start {
                let stored = Frames::parse(start.attachment(&frames_attachment(number))?);
                port.deliver(&stored.map_err(on("read", "the checkpoint's frames"))?);
            }
            Ok(port)
        };
        let ports = qemu.take_cards()?.into_iter().enumerate().map(connect).collect::<Result<_>>()?;
        self.0.get_or_init(|| ports);
        Ok(())
    }

    fn ports(&self) -> &[Port] {
        self.0.get().map_or(&[], Vec::as_slice)
    }

    pub(super) fn deliver(&self, card: usize, frames: &Frames) {
        self.ports().get(card).inspect(|port| port.deliver(frames));
    }

    /// With the guest stopped: see [`Port::settle`].
    pub(super) fn settle(&self) -> Result<()> {
        Ok(self.ports().iter().try_for_each(Port::settle).map_err(|_| simuboost_qemu::Error::Gone)?)
    }

    /// Once every machine has settled, and before any resumes.
    pub(super) fn in_flight(&self) -> InFlight {
        let (frames, counts): (_, Vec<_>) = self.ports().iter().map(Port::in_flight).unzip();
        InFlight { frames, counts: (!counts.is_empty()).then(|| counts.into_iter().sum()) }
    }
}
