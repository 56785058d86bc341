//! Who runs the instructions: an interval's own list, and the merge's processes over all intervals.
//!
//! Where the guest's kernel is known, an owner is one of its threads. Otherwise it is an address space, which is known by
//! the root of its page table. Kernels reuse a root's page at once for the next process, so a root starts a new address
//! space whenever the end of its page, where the kernel's own entries are, has been written while no vCPU was using it.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use simuboost_linux::{Happening, KernelEvent, Process, ProcessKey, Thread, ThreadKey};

use crate::event::{Batch, PAGE_SHIFT, PAGE_SIZE};
use crate::{Error, Setting};

/// A position in an interval's list of owners.
pub(crate) type OwnerId = u32;

#[derive(Clone, Serialize, Deserialize)]
enum Owner {
    Thread(Thread),
    /// Whoever ran last in the interval before. If there is none, it is this thread.
    Continuing(Thread),
    AddressSpace {
        /// The page number of its root, if the simulator tells.
        root: Option<u64>,
        /// Whether the root was rewritten in this interval before the space began.
        renewed: bool,
    },
}

/// What an interval tells the merge about its owners.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OwnerLog {
    /// In order of first appearance.
    owners: Vec<Owner>,
    /// The one that ran last on the first vCPU.
    last: Option<OwnerId>,
    /// Pages whose last byte the kernel has written since they were last used as a root.
    rewritten: FxHashSet<u64>,
}

/// Follows the owners within an interval.
pub(crate) struct Owners {
    /// Otherwise everything has one owner.
    tells_apart: bool,
    log: OwnerLog,
    by_thread: FxHashMap<ThreadKey, OwnerId>,
    by_root: FxHashMap<Option<u64>, OwnerId>,
    /// By vCPU, its thread.
    running: Vec<Option<OwnerId>>,
    /// By vCPU, the root that it last ran with.
    loaded: Vec<Option<u64>>,
}

impl Owners {
    pub fn new(setting: Setting, tells_apart: bool) -> Self {
        Self {
            tells_apart,
            log: OwnerLog::default(),
            by_thread: FxHashMap::default(),
            by_root: FxHashMap::default(),
            running: vec![None; setting.cpus as usize],
            loaded: vec![None; setting.cpus as usize],
        }
    }

    fn add(&mut self, owner: Owner) -> OwnerId {
        self.log.owners.push(owner);
        OwnerId::try_from(self.log.owners.len() - 1).expect("2^32 owners exceed any memory")
    }

    fn of_thread(&mut self, thread: &Thread) -> OwnerId {
        let id = self.by_thread.get(&thread.key()).copied().unwrap_or_else(|| self.add(Owner::Thread(thread.clone())));
        self.by_thread.insert(thread.key(), id);
        id
    }

    /// Returns the owner that the event is about, if it is about one.
    pub fn kernel_event(&mut self, event: &KernelEvent) -> Option<OwnerId> {
        let owner = match &event.what {
            _ if !self.tells_apart => return None,
            Happening::Created(thread) => return Some(self.of_thread(thread)),
            Happening::Continuing(thread) => self.add(Owner::Continuing(thread.clone())),
            Happening::Running(thread) => self.of_thread(thread),
            Happening::Executed(execution) => self.of_thread(&execution.thread),
            _ => return None,
        };
        self.running[event.cpu as usize] = Some(owner);
        Some(owner)
    }

    /// The thread that is running on a vCPU.
    pub fn running(&self, cpu: u32) -> Option<OwnerId> {
        self.running[cpu as usize]
    }

    /// Whether an owner may turn out to be the same as another.
    pub fn is_continuing(&self, owner: OwnerId) -> bool {
        matches!(self.log.owners[owner as usize], Owner::Continuing(_))
    }

    /// The owner of the next batch.
    pub fn of(&mut self, batch: &Batch) -> OwnerId {
        self.running(batch.cpu).unwrap_or_else(|| self.address_space_of(batch))
    }

    fn address_space_of(&mut self, batch: &Batch) -> OwnerId {
        let root = batch.address_space.filter(|_| self.tells_apart).map(|root| root >> PAGE_SHIFT);
        self.loaded[batch.cpu as usize] = root;
        let renewed = root.is_some_and(|root| self.log.rewritten.remove(&root));
        if renewed || !self.by_root.contains_key(&root) {
            let owner = self.add(Owner::AddressSpace { root, renewed });
            self.by_root.insert(root, owner);
        }
        for access in batch.accesses.iter().take_while(|_| root.is_some()) {
            let ends_page = access.paddr.wrapping_add(access.size.into()) % PAGE_SIZE as u64 == 0;
            let page = access.paddr >> PAGE_SHIFT;
            if ends_page && access.store && access.kernel && !self.loaded.contains(&Some(page)) {
                self.log.rewritten.insert(page);
            }
        }
        self.by_root[&root]
    }

    pub fn finish(self) -> OwnerLog {
        OwnerLog { last: self.running[0], ..self.log }
    }
}

/// A position in [`Processes::all`].
pub(crate) type ProcessId = usize;

/// An owner as the merge knows it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub process: ProcessId,
    pub tid: u64,
}

/// What is known of a process.
#[derive(Serialize, Deserialize)]
pub(crate) enum KnownProcess {
    /// As it was first seen.
    Linux(Process),
    /// The physical address of its page table.
    AddressSpace(u64),
    /// It stands for all processes, which are not told apart.
    All,
}

impl KnownProcess {
    /// Whether a user means it by this name or pid.
    pub fn is_chosen(&self, choice: &str) -> bool {
        matches!(self, Self::Linux(own) if Process::is_chosen(choice, Some(own.key.pid), &own.name, &own.program))
    }
}

/// The processes of all intervals so far.
#[derive(Default)]
pub(crate) struct Processes {
    /// In order of first appearance.
    pub all: Vec<KnownProcess>,
    by_key: FxHashMap<ProcessKey, ProcessId>,
    by_root: FxHashMap<Option<u64>, ProcessId>,
    rewritten: FxHashSet<u64>,
    last: Option<Identity>,
}

impl Processes {
    /// Takes the next interval's owners, and says who each is.
    pub fn absorb(&mut self, log: OwnerLog) -> Vec<Identity> {
        let identities: Vec<_> = log.owners.into_iter().map(|owner| self.identify(owner)).collect();
        self.rewritten.extend(log.rewritten);
        self.last = log.last.and_then(|last| identities.get(last as usize).copied()).or(self.last);
        identities
    }

    fn identify(&mut self, owner: Owner) -> Identity {
        match (owner, self.last) {
            (Owner::Continuing(_), Some(last)) => last,
            (Owner::Continuing(Thread { tid, process }) | Owner::Thread(Thread { tid, process }), _) => {
                let id = *self.by_key.entry(process.key).or_insert(self.all.len());
                if id == self.all.len() {
                    self.all.push(KnownProcess::Linux(process));
                }
                Identity { process: id, tid }
            }
            (Owner::AddressSpace { root, renewed }, _) => {
                let rewritten_earlier = root.is_some_and(|root| self.rewritten.remove(&root));
                if renewed || rewritten_earlier || !self.by_root.contains_key(&root) {
                    self.by_root.insert(root, self.all.len());
                    self.all
                        .push(root.map_or(KnownProcess::All, |root| KnownProcess::AddressSpace(root << PAGE_SHIFT)));
                }
                Identity { process: self.by_root[&root], tid: 0 }
            }
        }
    }
}

/// Fails unless the option `process=CHOICE` of an analysis selects one of `all`.
pub(crate) fn check_choice(all: &[KnownProcess], choice: &str, analysis: &str) -> Result<(), Error> {
    const MOST_NAMED: usize = 20;
    if all.iter().any(|process| process.is_chosen(choice)) {
        return Ok(());
    }
    let mut names = Vec::new();
    for process in all {
        if let KnownProcess::Linux(own) = process
            && own.program != Process::KERNEL
            && names.len() < MOST_NAMED
            && !names.contains(&own.name.as_str())
        {
            names.push(&own.name);
        }
    }
    let reason = if names.is_empty() {
        "the guest's processes have no names or pids, because its kernel is not known".into()
    } else {
        format!("no process {choice:?} ran; there were {}", names.join(", "))
    };
    Err(Error::BadOption { analysis: analysis.into(), option: "process".into(), reason })
}
