//! The run of a group that boots: its checks, each machine's files, and one store for all of them.

use super::{NewDirectory, NewRun, NewStore};
use crate::candidate::{Built, Candidate};
use crate::network::network_spec;
use crate::task::{Source, Task};
use crate::{GroupGuest, GroupMachine, GuestSource, NetworkOptions, RecordOptions};
use simuboost_disk::Image;
use simuboost_guest::NetworkSpec;
use simuboost_network::{Mac, check_name};
use simuboost_run::{Contents, Context, Description, Error, MACHINES, MAX_MACHINES, Result, Run, on};
use simuboost_store::Writer;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

pub(super) fn prepare(group: &GroupGuest, options: &RecordOptions, context: &Context) -> Result<NewRun> {
    let mut group = group.clone();
    for network in options.network.uplinked(&group.networks)? {
        group.networks[network].routed = true;
    }
    group.check(&options.network).map_err(Error::Usage)?;
    let check = |own: &GroupMachine| {
        let mut machine = own.machine.clone();
        machine.cards = own.member.interfaces.iter().map(|interface| Mac::of(interface.address)).collect();
        Candidate::check(&own.guest, machine, Some(group.network_spec(own)), options, context).map_err(naming(own))
    };
    let candidates = group.machines.iter().map(check).collect::<Result<Vec<_>>>()?;

    let directory = NewDirectory::claim(&options.output)?;
    let dir = &directory.path;
    let mut tasks: Vec<Task> = Vec::new();
    let mut images: Vec<Arc<Image>> = Vec::new();
    for (position, (own, candidate)) in group.machines.iter().zip(candidates).enumerate() {
        let home = dir.join(MACHINES).join(&own.member.name);
        std::fs::create_dir_all(&home).map_err(on("create", &home))?;
        let Built { mut description, image, copy_out } = candidate.build(dir, &home, context).map_err(naming(own))?;
        description.member = Some(own.member.clone());
        tasks.iter().try_for_each(|earlier| share_files(&mut description, &earlier.description, dir))?;
        let same_image = tasks.iter().position(|earlier| earlier.description.disk.path == description.disk.path);
        images.push(same_image.map_or_else(|| Arc::new(image), |earlier| Arc::clone(&images[earlier])));
        let mut task = Task::booting(position, description);
        task.local.copy_out = copy_out;
        tasks.push(task);
    }
    let contents = Contents::group(group.networks, tasks.iter().map(|task| task.description.clone()).collect());
    let writer = Writer::create(dir, contents.parts().1, Some(contents.join(images)))?;
    contents.write(dir)?;
    let source = Source::Run(Run::open(dir)?.with_trust(true).into());
    Ok(NewRun { contents, source, tasks, store: NewStore::Created(Some(writer.into())), directory })
}

/// Names the machine in an error.
fn naming(own: &GroupMachine) -> impl Fn(Error) -> Error {
    |error| match error {
        Error::Interrupted => error,
        Error::Usage(problem) => Error::Usage(format!("machine {}: {problem}", own.member.name)),
        cause => Error::Machine { name: own.member.name.clone(), host: None, cause: cause.into() },
    }
}

/// Removes the files in the run that an earlier machine has too, and names that one's instead.
fn share_files(description: &mut Description, earlier: &Description, dir: &Path) -> Result<()> {
    let Description { kernel, initrd, disk, .. } = description;
    let own = [kernel.as_mut(), initrd.as_mut(), Some(disk)];
    let theirs = [earlier.kernel.as_ref(), earlier.initrd.as_ref(), Some(&earlier.disk)];
    for (own, theirs) in own.into_iter().zip(theirs).filter_map(|(own, theirs)| own.zip(theirs)) {
        if own.path.is_relative() && theirs.path.is_relative() && own.path != theirs.path && own.has_content_of(theirs)
        {
            let path = dir.join(std::mem::replace(own, theirs.clone()).path);
            std::fs::remove_file(&path).map_err(on("remove", &path))?;
        }
    }
    Ok(())
}

impl GroupGuest {
    fn check(&self, options: &NetworkOptions) -> Result<(), String> {
        if !(1..=MAX_MACHINES).contains(&self.machines.len()) {
            return Err(format!("a group has from 1 to {MAX_MACHINES} machines"));
        }
        let mut names = HashSet::new();
        let mut addresses = HashSet::new();
        for GroupMachine { member, guest, .. } in &self.machines {
            let name = &member.name;
            check_name(name)?;
            if !names.insert(name.to_ascii_lowercase()) {
                return Err(format!("two machines are called {name}"));
            }
            if options.hosts.is_some() && matches!(guest, GuestSource::Command(command) if !command.copy_out.is_empty())
            {
                return Err(format!("machine {name} has copy-out, which works only for machines on this host"));
            }
            for interface in &member.interfaces {
                let network = self.networks.get(interface.network).ok_or_else(|| format!("{name} is in no network"))?;
                network.check_address(interface.address).map_err(|problem| format!("machine {name}: {problem}"))?;
                if !addresses.insert((interface.network, interface.address)) {
                    return Err(format!("two machines have the address {}", interface.address));
                }
            }
        }
        Ok(())
    }

    /// A machine knows each other one by its address in the first network that they share.
    fn network_spec(&self, own: &GroupMachine) -> NetworkSpec {
        let interfaces = &own.member.interfaces;
        let host = |other: &GroupMachine| {
            let theirs = |network| other.member.interfaces.iter().find(|theirs| theirs.network == network);
            interfaces
                .iter()
                .find_map(|own| theirs(own.network))
                .map(|found| (found.address, other.member.name.clone()))
        };
        let hosts = self.machines.iter().filter_map(host).collect();
        NetworkSpec { hosts, ..network_spec(&own.member.name, interfaces, &self.networks) }
    }
}
