//! Everything before a group's machines start: the refusals, the run's directory, their files and the store.

use super::host::Task;
use crate::candidate::{Built, Candidate};
use crate::directory::NewDirectory;
use crate::wiring::network_spec;
use crate::{CheckpointGuest, GroupGuest, GroupMachine, GuestSource, RecordOptions};
use simuboost_disk::Image;
use simuboost_guest::NetworkSpec;
use simuboost_network::{Mac, check_name};
use simuboost_run::{Contents, Context, Description, Error, MACHINES, MAX_MACHINES, Result, Run, on};
use simuboost_store::Writer;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

pub(super) struct Setup {
    pub writer: Writer,
    pub contents: Contents,
    /// What the machines start from: the new run, or the one that it continues.
    pub origin: Run,
    pub tasks: Vec<Task>,
    pub directory: NewDirectory,
}

impl CheckpointGuest {
    /// The same for each machine of its group.
    pub(super) fn machines(&self) -> impl Iterator<Item = Self> {
        self.run.machines().into_iter().map(|run| Self { run, ..self.clone() })
    }
}

fn task(machine: usize, description: Description, qemu: Option<&Path>) -> Result<Task> {
    // A path must mean the same on another host.
    let placed = |path: &Path| match path.components().count() {
        1 => Ok(path.into()),
        _ => std::path::absolute(path).map(Into::into).map_err(on("find", path)),
    };
    let (qemu, checkpoint, restore, tracking) = (qemu.map(placed).transpose()?, None, None, None);
    Ok(Task { machine, description, checkpoint, restore, tracking, qemu, trusted: true, home: None, guest: None })
}

/// For one machine that goes on from a checkpoint.
pub(super) fn task_from(guest: &CheckpointGuest, description: Description, qemu: Option<&Path>) -> Result<Task> {
    // Hosts get the files unchecked, and take the arguments on trust.
    guest.run.check_arguments(false)?;
    guest.run.boot_files()?;
    let task = task(guest.run.position.unwrap_or(0), description, qemu)?;
    Ok(Task { checkpoint: Some(guest.checkpoint), restore: guest.restore, trusted: guest.run.trusted, ..task })
}

impl Setup {
    pub(super) fn new(options: &RecordOptions, context: &Context) -> Result<Self> {
        if options.region {
            return Err(Error::Usage(
                "--roi is for one guest; `simuboost control` stops and starts a group's checkpoints".into(),
            ));
        }
        let mut setup = match &options.guest {
            GuestSource::Group(group) => Self::booting(group, options, context)?,
            GuestSource::Checkpoint(guest) => Self::continuing(guest, options, context)?,
            _ => unreachable!("it is no group"),
        };
        for task in &mut setup.tasks {
            task.tracking = Some(options.tracking(&task.description.machine));
            task.home = Some(setup.directory.path.join(task.description.home()));
        }
        Ok(setup)
    }

    fn continuing(guest: &CheckpointGuest, options: &RecordOptions, context: &Context) -> Result<Self> {
        let start = guest.run.whole_store()?.checkpoint(guest.checkpoint)?;
        let (directory, mut tasks) = (NewDirectory::claim(&options.output)?, Vec::new());
        for own in guest.machines() {
            let (description, restore) = own.to_record(options, context)?;
            let mut task = Task { restore, ..task_from(&own, description, options.qemu.as_deref())? };
            let home = directory.path.join(task.description.home());
            std::fs::create_dir_all(&home).map_err(on("create", &home))?;
            own.run.share_files(&mut task.description, &directory.path)?;
            tasks.push(task);
        }
        let descriptions = tasks.iter().map(|task| task.description.clone()).collect();
        let contents = Contents::group(guest.run.contents.networks.clone(), descriptions);
        let writer = Writer::fork(&start, &directory.path)?;
        contents.write(&directory.path)?;
        Ok(Self { writer, contents, origin: guest.run.clone(), tasks, directory })
    }

    fn booting(group: &GroupGuest, options: &RecordOptions, context: &Context) -> Result<Self> {
        let mut group = group.clone();
        for network in options.network.uplinked(&group.networks)? {
            group.networks[network].routed = true;
        }
        group.check(options.network.hosts.is_some()).map_err(Error::Usage)?;
        let check = |own: &GroupMachine| {
            let mut machine = own.machine.clone();
            machine.cards = own.member.interfaces.iter().map(|interface| Mac::of(interface.address)).collect();
            Candidate::check(&own.guest, machine, Some(group.network_spec(own)), options, context).map_err(of(own))
        };
        let candidates = group.machines.iter().map(check).collect::<Result<Vec<_>>>()?;
        let directory = NewDirectory::claim(&options.output)?;
        let (dir, mut tasks, mut images) = (&directory.path, Vec::<Task>::new(), Vec::<Arc<Image>>::new());
        for (position, (own, candidate)) in group.machines.iter().zip(candidates).enumerate() {
            let home = dir.join(MACHINES).join(&own.member.name);
            std::fs::create_dir_all(&home).map_err(on("create", &home))?;
            let Built { mut description, image, guest } = candidate.build(dir, &home, context).map_err(of(own))?;
            description.member = Some(own.member.clone());
            tasks.iter().try_for_each(|earlier| share(&mut description, &earlier.description, dir))?;
            let same = tasks.iter().position(|earlier| earlier.description.disk.path == description.disk.path);
            images.push(same.map_or_else(|| Arc::new(image), |earlier| Arc::clone(&images[earlier])));
            tasks.push(Task { guest, ..task(position, description, options.qemu.as_deref())? });
        }
        let contents = Contents::group(group.networks, tasks.iter().map(|task| task.description.clone()).collect());
        let writer = Writer::create(dir, contents.parts().1, Some(contents.join(images)))?;
        contents.write(dir)?;
        Ok(Self { writer, contents, origin: Run::open(dir)?.with_trust(true), tasks, directory })
    }
}

/// Names the machine in an error.
fn of(own: &GroupMachine) -> impl Fn(Error) -> Error {
    |error| match error {
        Error::Interrupted => error,
        Error::Usage(problem) => Error::Usage(format!("machine {}: {problem}", own.member.name)),
        other => Error::Run(format!("machine {}: {other}", own.member.name)),
    }
}

/// Removes the files in the run that an earlier machine has too, and names that one's instead.
fn share(description: &mut Description, earlier: &Description, dir: &Path) -> Result<()> {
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
    fn check(&self, elsewhere: bool) -> Result<(), String> {
        if !(1..=MAX_MACHINES).contains(&self.machines.len()) {
            return Err(format!("a group has from 1 to {MAX_MACHINES} machines"));
        }
        let (mut names, mut addresses) = (HashSet::new(), HashSet::new());
        for GroupMachine { member, guest, .. } in &self.machines {
            let name = &member.name;
            check_name(name)?;
            if !names.insert(name.to_ascii_lowercase()) {
                return Err(format!("two machines are called {name}"));
            }
            if elsewhere && matches!(guest, GuestSource::Command(command) if !command.copy_out.is_empty()) {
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
