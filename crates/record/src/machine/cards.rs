//! A live machine's network cards, and their frames in a checkpoint.

use crate::message::{Message, Outbox};
use simuboost_network::{FrameCounts, Frames, Port};
use simuboost_qemu::{Card, Qemu};
use simuboost_run::{Result, frames_attachment, on};
use simuboost_store::Checkpoint;
use std::sync::{Arc, OnceLock};

/// The cards of one machine. Frames can be delivered before the machine has started, and are then dropped.
#[derive(Clone, Default)]
pub(crate) struct Cards(Arc<OnceLock<Vec<Port>>>);

/// What is on its way to a machine at a cut.
#[derive(Default)]
pub(crate) struct InFlight {
    /// For each card.
    pub frames: Vec<Frames>,
    /// `None` without cards.
    pub counts: Option<FrameCounts>,
}

impl Cards {
    /// Connects them to a QEMU that is ready. The frames that were in flight at `start` are the first to arrive.
    pub(crate) fn connect(&self, qemu: &mut Qemu, start: Option<&Checkpoint>, outbox: &Outbox) -> Result<()> {
        let connect = |(number, Card { socket, ring })| {
            let Outbox { machine, sink } = outbox.clone();
            let port = Port::start(socket, Some(ring), move |frames| sink(Message::frames(machine, number, &frames)));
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

    pub(crate) fn deliver(&self, card: usize, frames: &Frames) {
        self.ports().get(card).inspect(|port| port.deliver(frames));
    }

    /// Forwards all that the stopped guest has sent, and takes what it has received out of the queues.
    pub(crate) fn settle(&self) -> Result<()> {
        Ok(self.ports().iter().try_for_each(Port::settle).map_err(|_| simuboost_qemu::Error::Gone)?)
    }

    /// What is in the queues. This holds for a cut once every machine has settled, and until any resumes.
    pub(crate) fn in_flight(&self) -> InFlight {
        let (frames, counts): (_, Vec<_>) = self.ports().iter().map(Port::in_flight).unzip();
        InFlight { frames, counts: (!counts.is_empty()).then(|| counts.into_iter().sum()) }
    }
}
