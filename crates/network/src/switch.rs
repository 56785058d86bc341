//! A learning switch for each network. It passes a frame on at once, and so never holds one.

use crate::pcap::Pcap;
use crate::{Frames, Mac, Network, dhcp, lock};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Mutex;

/// A guest can make up any number of addresses. Frames for those that are not learnt go to all.
const MAX_LEARNT: usize = 1 << 16;

/// A guest's card, as the topology has it.
#[derive(Clone, Debug)]
pub struct Station {
    /// Its machine.
    pub name: String,
    /// Its address, from which its Ethernet address follows.
    pub address: Ipv4Addr,
}

/// What is connected to one port of the switch: a card or an uplink.
pub struct Plug {
    /// The position of its network.
    pub network: usize,
    /// `None` for an uplink.
    pub station: Option<Station>,
    /// Takes the frames for it, and must not wait for anything that forwards.
    pub deliver: Box<dyn Fn(Frames) + Send>,
}

/// All networks of a run.
pub struct Switch(Mutex<State>);

struct State {
    networks: Vec<Network>,
    plugs: Vec<Plug>,
    /// The plug behind which an address was last seen in a network.
    learnt: HashMap<(usize, Mac), usize>,
    pcap: io::Result<Option<Pcap>>,
}

impl Switch {
    /// With a `capture`, every frame is also written there.
    pub fn new(networks: Vec<Network>, capture: Option<File>) -> Self {
        let pcap = capture.map(Pcap::start).transpose();
        Self(Mutex::new(State { networks, plugs: Vec::new(), learnt: HashMap::new(), pcap }))
    }

    /// Gives the plug's number. They count from 0.
    pub fn plug(&self, plug: Plug) -> usize {
        let state = &mut *lock(&self.0);
        let number = state.plugs.len();
        state.learnt.extend(plug.station.as_ref().map(|station| ((plug.network, Mac::of(station.address)), number)));
        state.plugs.push(plug);
        number
    }

    /// Passes on what came from a plug.
    pub fn forward(&self, from: usize, frames: &Frames) {
        let state = &mut *lock(&self.0);
        let Some(Plug { network, station, .. }) = state.plugs.get(from) else { return };
        let mut outgoing = vec![Frames::default(); state.plugs.len()];
        for frame in frames.iter() {
            let [to, source] = [0, 6].map(|at| Mac(*frame[at..].first_chunk().expect("a frame has a header")));
            let answer = station.as_ref().and_then(|station| dhcp::answer(frame, station, &state.networks[*network]));
            if let Some(answer) = answer {
                outgoing[from].push(&answer);
                continue;
            }
            let is_group = source.0[0] & 1 == 1;
            if !is_group && (state.learnt.len() < MAX_LEARNT || state.learnt.contains_key(&(*network, source))) {
                state.learnt.insert((*network, source), from);
            }
            let known = state.learnt.get(&(*network, to));
            for (number, out) in outgoing.iter_mut().enumerate().filter(|&(number, _)| number != from) {
                if known.map_or(state.plugs[number].network == *network, |&known| known == number) {
                    out.push(frame);
                }
            }
        }
        if let Ok(Some(pcap)) = &mut state.pcap
            && let Err(error) = pcap.write(frames).and_then(|()| pcap.write(&outgoing[from]))
        {
            state.pcap = Err(error);
        }
        for (plug, frames) in state.plugs.iter().zip(outgoing).filter(|(_, frames)| !frames.bytes().is_empty()) {
            (plug.deliver)(frames);
        }
    }

    /// Does something at one moment for all plugs: each frame is delivered wholly before it, or wholly after.
    pub fn between_frames<T>(&self, work: impl FnOnce() -> T) -> T {
        let _guard = lock(&self.0);
        work()
    }

    /// Fails once, if the capture could not be written. It has then ended.
    pub fn check_capture(&self) -> io::Result<()> {
        let pcap = &mut lock(&self.0).pcap;
        if pcap.is_ok() { Ok(()) } else { std::mem::replace(pcap, Ok(None)).map(drop) }
    }
}
