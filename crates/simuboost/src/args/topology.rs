//! Combines the command line and a `--config` file into one guest, or a group with its networks. Each mistake in the
//! file is named with its line.

use super::config::{Config, Named, Source};
use super::guest::GuestArgs;
use super::usage;
use simuboost_engine::{
    Error, GroupGuest, GroupMachine, GuestSource, Interface, Ipv4Net, MAX_MACHINES, Machine, Member, Network, Outside,
};
use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::time::Duration;
use toml::Spanned;

pub type Uplinks = Vec<(Option<String>, Outside)>;

const MAX_NETWORKS: usize = 250;

/// What is to be recorded.
pub struct Workload {
    pub guest: GuestSource,
    pub machine: Machine,
    pub duration: Option<Duration>,
    /// Those that the file names.
    pub uplinks: Uplinks,
}

impl GuestArgs {
    pub fn resolve(mut self) -> Result<Workload, Error> {
        if let Some(source) = self.config.take().map(|path| Source::read(&path)).transpose()? {
            let config = source.parse()?;
            if !config.machine.is_empty() {
                return group(&self, &config, &source);
            }
            config.fill(&mut self);
        }
        let duration = self.duration;
        self.into_guest().map(|(guest, machine)| Workload { guest, machine, duration, uplinks: Uplinks::new() })
    }
}

fn in_order<T>(tables: &Named<T>) -> Vec<(&Spanned<String>, &T)> {
    let mut tables: Vec<_> = tables.iter().collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    tables
}

/// The command line goes before a machine's table, and that before the top of the file.
fn group(args: &GuestArgs, top: &Config, source: &Source) -> Result<Workload, Error> {
    if !args.command.is_empty() || args.disk.is_some() {
        return Err(usage("the file describes a group, so it names each machine's command or disk itself"));
    }
    let mut group = GroupGuest::default();
    let tables = in_order(&top.machine);
    let uplinks;
    (group.networks, uplinks) = networks(top, source)?;
    if let Some((name, _)) = tables.get(MAX_MACHINES) {
        return Err(source.at(name, format!("a group has {MAX_MACHINES} machines at most")));
    }
    let mut taken = HashSet::new();
    let addresses = tables.iter().map(|(_, table)| named_addresses(table, &group.networks, &mut taken, source));
    let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
    let mut names = HashSet::new();
    for ((name, table), addresses) in tables.iter().zip(addresses) {
        simuboost_engine::check_host_name(name.get_ref()).map_err(|problem| source.at(name, problem))?;
        if !names.insert(name.get_ref().to_ascii_lowercase()) {
            return Err(source.at(name, "host names ignore case, and another machine has this one"));
        }
        table.check_is_machine(name, source)?;
        let assign = |(network, named): (usize, Option<Ipv4Addr>)| {
            let Network { name: network_name, subnet, .. } = &group.networks[network];
            let address =
                named.or_else(|| group.networks[network].guest_addresses().find(|&free| taken.insert((network, free))));
            let full = || source.at(name, format!("{subnet}, the subnet of {network_name}, has no address left"));
            address.map(|address| Interface { network, address }).ok_or_else(full)
        };
        let mut member = Member::new(name.get_ref(), addresses.into_iter().map(assign).collect::<Result<_, _>>()?);
        member.background = table.background.as_ref().is_some_and(|background| background.get_ref().0);
        let mut own = args.clone();
        table.fill(&mut own);
        top.fill_machine(&mut own);
        let in_table = |error| source.at(name, format!("machine {}: {error}", name.get_ref()));
        let (guest, machine) = own.into_guest().map_err(in_table)?;
        group.machines.push(GroupMachine::new(member, guest, machine));
    }
    let machine = group.machines[0].machine.clone();
    Ok(Workload { guest: GuestSource::Group(group), machine, duration: args.duration.or(top.duration), uplinks })
}

fn networks(top: &Config, source: &Source) -> Result<(Vec<Network>, Uplinks), Error> {
    let mut networks = Vec::<Network>::new();
    let mut uplinks = Uplinks::new();
    for (name, table) in in_order(&top.network) {
        simuboost_engine::check_host_name(name.get_ref()).map_err(|problem| source.at(name, problem))?;
        let position = u8::try_from(networks.len()).ok().filter(|&position| usize::from(position) < MAX_NETWORKS);
        let position =
            position.ok_or_else(|| source.at(name, format!("a group has {MAX_NETWORKS} networks at most")))?;
        let mut network = Network::usual(name.get_ref(), position);
        if let Some(text) = &table.subnet {
            let subnet =
                text.get_ref().trim().parse::<Ipv4Net>().ok().filter(|subnet| (8..=30).contains(&subnet.prefix_len()));
            let wrong =
                || source.at(text, format!("{:?} is no subnet such as 10.0.2.0/24, from /8 to /30", text.get_ref()));
            network.subnet = subnet.ok_or_else(wrong)?.trunc();
        }
        let overlaps =
            |other: &&Network| other.subnet.contains(&network.subnet) || network.subnet.contains(&other.subnet);
        if let Some(other) = networks.iter().find(overlaps) {
            let problem = format!("{} overlaps {}, the subnet of {}", network.subnet, other.subnet, other.name);
            return Err(source.at(table.subnet.as_ref().unwrap_or(name), problem));
        }
        if let Some(text) = &table.uplink {
            uplinks.push((
                Some(network.name.clone()),
                text.get_ref().parse().map_err(|problem| source.at(text, problem))?,
            ));
            network.routed = true;
        }
        networks.push(network);
    }
    if networks.is_empty() {
        networks.push(Network::usual("lan", 0));
    }
    Ok((networks, uplinks))
}

/// A machine's networks, each with the address that it names there.
fn named_addresses(
    table: &Config,
    networks: &[Network],
    taken: &mut HashSet<(usize, Ipv4Addr)>,
    source: &Source,
) -> Result<Vec<(usize, Option<Ipv4Addr>)>, Error> {
    let mut reserve = |network: Option<usize>, text: &Spanned<String>| {
        let (address, prefix) = text.get_ref().trim().split_once('/').unwrap_or((text.get_ref().trim(), ""));
        if address == "auto" {
            return Ok((network.unwrap_or(0), None));
        }
        let wrong = |_| source.at(text, format!("{:?} is no IPv4 address, nor auto", text.get_ref()));
        let address: Ipv4Addr = address.parse().map_err(wrong)?;
        let position = network.or_else(|| networks.iter().position(|own| own.subnet.contains(&address))).unwrap_or(0);
        let Network { name, subnet, .. } = &networks[position];
        networks[position].check_address(address).map_err(|problem| source.at(text, problem))?;
        if !prefix.is_empty() && prefix.parse() != Ok(subnet.prefix_len()) {
            return Err(source.at(text, format!("the subnet of {name} is {subnet}, with another prefix")));
        }
        if !taken.insert((position, address)) {
            return Err(source.at(text, format!("another machine has {address}")));
        }
        Ok((position, Some(address)))
    };
    match (&table.address, &table.addresses) {
        (Some(text), Some(_)) => Err(source.at(text, "a machine has either address or addresses")),
        (Some(text), None) => Ok(vec![reserve(None, text)?]),
        (None, None) => Ok(vec![(0, None)]),
        (None, Some(addresses)) => {
            let in_network = |(name, text): (&Spanned<String>, _)| {
                let known = || Vec::from_iter(networks.iter().map(|network| network.name.as_str())).join(", ");
                let unknown =
                    || source.at(name, format!("there is no network {:?}, only: {}", name.get_ref(), known()));
                reserve(
                    Some(networks.iter().position(|network| network.name == *name.get_ref()).ok_or_else(unknown)?),
                    text,
                )
            };
            in_order(addresses.get_ref()).into_iter().map(in_network).collect()
        }
    }
}
