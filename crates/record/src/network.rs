//! The supervisor's switch, with a plug for each card of a run, and its ways to the outside.

use crate::NetworkOptions;
use simuboost_guest::NetworkSpec;
use simuboost_network::{Frames, Interface, Network, Plug, Port, Station, Switch};
use simuboost_qemu::{Program, Uplink};
use simuboost_run::{Contents, Context, Error, Result, on};
use simuboost_vm::embedded;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

/// All networks of a run, in one switch.
pub(crate) struct Networking {
    pub switch: Arc<Switch>,
    /// Each machine's plugs.
    plugs: Vec<Vec<usize>>,
    uplinks: Vec<Uplink>,
}

/// How a command's guest sets up these cards.
pub(crate) fn network_spec(name: &str, interfaces: &[Interface], networks: &[Network]) -> NetworkSpec {
    let placed = || interfaces.iter().map(|interface| (interface.address, &networks[interface.network]));
    let routed = placed().map(|(_, network)| network).find(|network| network.routed);
    NetworkSpec {
        name: name.into(),
        addresses: placed().map(|(address, network)| (address, network.subnet.prefix_len())).collect(),
        route: routed.map(|network| [network.gateway(), network.name_server()]),
        hosts: Vec::new(),
    }
}

impl NetworkOptions {
    /// For each uplink, the position of its network.
    pub(crate) fn uplinked(&self, networks: &[Network]) -> Result<Vec<usize>> {
        if networks.is_empty() && (self.pcap.is_some() || !self.uplinks.is_empty()) {
            return Err(Error::Usage("the guest has no network card; it gets one if it boots with --network".into()));
        }
        let mut positions = Vec::new();
        for (name, _) in &self.uplinks {
            let wanted = |network: &Network| name.as_ref().is_none_or(|name| *name == network.name);
            let position = networks.iter().position(wanted).filter(|position| !positions.contains(position));
            positions.push(position.ok_or_else(|| {
                let names = Vec::from_iter(networks.iter().map(|network| network.name.as_str())).join(", ");
                Error::Usage(format!("--network takes one uplink at most for each of these networks: {names}"))
            })?);
        }
        Ok(positions)
    }
}

impl Networking {
    /// `deliver` gets the frames for a machine's card. `qemu` is for the uplinks.
    pub(crate) fn new(
        contents: &Contents,
        options: &NetworkOptions,
        qemu: Option<&Path>,
        deliver: impl Fn(usize, usize, Frames) + Clone + Send + 'static,
    ) -> Result<Self> {
        let uplinked = options.uplinked(&contents.networks)?;
        let create = |path| File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let capture = options.pcap.as_ref().map(|path| create(path).map_err(on("create", path))).transpose()?;
        let switch = Arc::new(Switch::new(contents.networks.clone(), capture));
        let mut networking = Self { switch, plugs: Vec::new(), uplinks: Vec::new() };
        for (machine, description) in contents.machines.iter().enumerate() {
            let plug = |(card, Interface { network, address })| {
                let station = Some(Station { name: description.name().into(), address });
                let deliver = deliver.clone();
                let deliver = Box::new(move |frames| deliver(machine, card, frames));
                networking.switch.plug(Plug { network, station, deliver })
            };
            networking.plugs.push(description.interfaces().into_iter().enumerate().map(plug).collect());
        }
        let first_free = networking.plugs.iter().map(Vec::len).sum();
        for (plug, (network, (_, outside))) in (first_free..).zip(uplinked.into_iter().zip(&options.uplinks)) {
            let program = Program::find(qemu, contents.machines[0].machine.arch)?;
            let (uplink, socket) =
                Uplink::start(&program, &embedded::preload()?, outside, &contents.networks[network])?;
            let switch = Arc::downgrade(&networking.switch);
            let forward = move |frames| _ = switch.upgrade().inspect(|switch| switch.forward(plug, &frames));
            let port = Port::start(socket, None, forward).map_err(on("connect", "an uplink"))?;
            networking.switch.plug(Plug {
                network,
                station: None,
                deliver: Box::new(move |frames| port.deliver(&frames)),
            });
            networking.uplinks.push(uplink);
        }
        Ok(networking)
    }

    /// The function that takes what a card has sent, by the number of its machine and its own.
    pub(crate) fn input(&self) -> impl Fn(usize, usize, &Frames) + Send + Sync + use<> {
        let switch = Arc::downgrade(&self.switch);
        let plugs = self.plugs.clone();
        move |machine, card, frames| {
            if let (Some(switch), Some(&plug)) = (switch.upgrade(), plugs.get(machine).and_then(|own| own.get(card))) {
                switch.forward(plug, frames);
            }
        }
    }

    /// The guests go on without a capture or an uplink that has failed.
    pub(crate) fn check(&mut self, context: &Context) {
        if let Err(error) = self.switch.check_capture() {
            context.note(format!("the --pcap file ends here, because it cannot be written: {error}"));
        }
        let report = |error| context.note(format!("an uplink is gone: {error}"));
        self.uplinks.retain_mut(|uplink| uplink.check().map_err(report).is_ok());
    }
}
