//! Tells whether the followed process is the one that is running, and reads its memory when it is not.

use crate::followed::Followed;
use crate::player::{Player, Stop};
use crate::recording::Recording;
use simuboost_arch::Arch;
use simuboost_linux::{PhysicalMemory, ProcessLayout, Processes, TaskAddress};
use simuboost_run::{Error, Result, View};
use std::cell::RefCell;

/// A program that is not position-independent lies below this, and one that is lies above.
const LOW_ADDRESSES: u64 = 1 << 32;
/// The entry of the auxiliary vector with a program's first instruction.
pub(crate) const AT_ENTRY: u64 = 9;

pub(crate) fn is_kernel(address: u64) -> bool {
    address.cast_signed() < 0
}

/// The guest's RAM through a player. A failure to reach QEMU is kept, to be reported after the walk.
struct Ram<'a>(RefCell<(&'a mut Player, Result<()>)>);

impl PhysicalMemory for Ram<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let (player, outcome) = &mut *self.0.borrow_mut();
        outcome.as_ref().ok()?;
        player.physical_word(address).map_err(|error| *outcome = Err(error)).ok()?
    }
}

pub(crate) struct Follower {
    pub followed: Followed,
    pub arch: Arch,
    pub layout: ProcessLayout,
    /// One of the process's threads, where it was last found.
    task: Option<TaskAddress>,
    /// While this is set, the breakpoints at these addresses count only in this thread.
    pub internal: Option<(u64, Vec<u64>)>,
}

impl Follower {
    pub(crate) fn new(recording: &Recording, followed: Followed) -> Result<Self> {
        let arch = recording.config.machine.arch;
        let kernel = View(recording.store.checkpoint(recording.run.last()?)?).kernel(arch)?;
        let layout = kernel
            .and_then(|kernel| kernel.process_layout(arch))
            .map_err(|reason| Error::NoEvents(reason.to_string()))?;
        Ok(Self { followed, arch, layout, task: None, internal: None })
    }

    /// Lets `read` look at the process, if it is alive. It gets the threads.
    fn look<T>(
        &mut self,
        player: &mut Player,
        read: impl FnOnce(&Processes<'_, Ram>, Vec<TaskAddress>) -> Option<T>,
    ) -> Result<Option<T>> {
        if !self.followed.life.contains(&player.now) {
            return Ok(None);
        }
        let ram = Ram(RefCell::new((player, Ok(()))));
        let processes = Processes::new(self.arch, &self.layout, &ram);
        let is_own = |task: &TaskAddress| processes.pid(*task) == self.followed.pid;
        self.task = self.task.filter(is_own).or_else(|| processes.linux.threads()?.into_iter().find(is_own));
        let found = self.task.and_then(|task| read(&processes, processes.linux.threads_of(task)?));
        ram.0.into_inner().1.map(|()| found)
    }

    /// The id of the process's thread that is running, if one is.
    pub(crate) fn running_thread(&mut self, player: &mut Player) -> Result<Option<u64>> {
        self.look(player, |processes, threads| {
            let linux = &processes.linux;
            threads.into_iter().find(|&task| linux.cpu(task).is_some()).map(|task| linux.pid(task))
        })
    }

    /// Bytes of the process's memory, up to the first page that is not present.
    pub(crate) fn read(&mut self, player: &mut Player, address: u64, length: usize) -> Result<Vec<u8>> {
        let bytes = self.look(player, |processes, threads| {
            let space = threads.into_iter().find_map(|task| processes.linux.address_space(task))?;
            Some(space.bytes(processes.linux.ram, address).take(length).collect())
        });
        Ok(bytes?.unwrap_or_default())
    }

    /// Whether a stop at a breakpoint or a watchpoint is one that gdb should see.
    pub(crate) fn accepts(&mut self, player: &mut Player, stop: &Stop) -> Result<bool> {
        let address = match stop {
            Stop::Watch(watch) => {
                watch.rsplit(':').next().and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0)
            }
            _ => player.pc()?,
        };
        if let Some(tid) = self.internal.as_ref().filter(|(_, addresses)| addresses.contains(&address)).map(|it| it.0) {
            return Ok(self.running_thread(player)? == Some(tid));
        }
        Ok(self.belongs_to_machine(address) || self.running_thread(player)?.is_some())
    }

    /// Whether an address cannot be meant for the process. Unless the user has named the process, a low address is taken
    /// to be in another program than a position-independent one.
    pub(crate) fn belongs_to_machine(&self, address: u64) -> bool {
        let is_elsewhere = address < LOW_ADDRESSES && self.followed.image.told(AT_ENTRY) >= Some(LOW_ADDRESSES);
        is_kernel(address) || self.followed.is_default && is_elsewhere
    }
}
