//! Every tracker and restore path against the `compare` tracker, with this process in QEMU's place.

use crate::pool::ZERO;
use crate::*;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use simuboost_store::{Checkpoint, Layout, PAGE_SIZE, Page, PageIndex, Plane, Store, Writer};
use std::sync::Arc;
use std::sync::mpsc::channel;

const PAGES: usize = 8192;
const BYTES: usize = PAGES * PAGE_SIZE;

/// RAM as QEMU maps it.
struct Guest(usize);

impl Guest {
    fn map(ram: &MemoryFile) -> Self {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address.
        Self(unsafe { mmap(std::ptr::null_mut(), BYTES, rights, MapFlags::SHARED, ram.file(), 0) }.unwrap() as usize)
    }

    fn remote(&self) -> Option<RemoteRam> {
        let pagemap = std::fs::File::open("/proc/self/pagemap").ok()?.into();
        Some(RemoteRam { address: self.0 as u64, pagemap, faults: create::best().ok()? })
    }

    fn page(&self, page: usize) -> *mut Page {
        assert!(page < PAGES);
        (self.0 + page * PAGE_SIZE) as *mut Page
    }

    fn read(&self, page: usize) -> Page {
        // SAFETY: the page is inside the mapping.
        unsafe { self.page(page).read() }
    }

    /// Writes the same scattered words for the same seed.
    fn scribble(&self, seed: usize, count: usize) {
        for step in 0..count {
            let value = (seed << 32 | step).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
            // SAFETY: the word is inside the mapping.
            unsafe { self.page(value % PAGES).cast::<usize>().add((value >> 16) % 512).write_volatile(value) }
        }
    }

    /// Takes the pages out of the page table, and to swap if there is any.
    fn evict(&self) {
        if std::fs::read_to_string("/proc/swaps").map_or(0, |swaps| swaps.lines().count()) < 2 {
            eprintln!("SKIPPED swapping: this host has no swap, so pages are only unmapped");
        }
        // SAFETY: neither changes the content of a shared mapping.
        unsafe {
            madvise(self.page(0).cast(), BYTES / 2, Advice::LinuxPageOut).unwrap();
            madvise(self.page(0).cast(), BYTES, Advice::LinuxDontNeed).unwrap();
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` made.
        unsafe { munmap(self.page(0).cast(), BYTES) }.unwrap();
    }
}

fn available(ability: &Result<(), String>, name: &str) -> bool {
    ability.as_ref().inspect_err(|why| eprintln!("SKIPPED {name}: {why}")).is_ok()
}

/// Takes a checkpoint into `image`. `meanwhile` runs between the cut and its end.
fn capture(
    tracker: &mut dyn Tracker,
    image: &mut [Page],
    meanwhile: impl FnOnce() + Send,
) -> (CopyCounts, Vec<PageIndex>) {
    let (sink, batches) = channel::<Batch>();
    std::thread::scope(|scope| {
        let saver = scope.spawn(move || {
            let mut pages = Vec::new();
            for batch in batches {
                for (page, content) in batch.pages() {
                    image[slot(page)] = *content;
                    pages.push(page);
                }
            }
            pages
        });
        tracker.cut(&sink).unwrap();
        meanwhile();
        let counts = tracker.finish(&sink).unwrap();
        drop(sink);
        (counts, saver.join().unwrap())
    })
}

#[test]
fn trackers_equal_the_oracle() {
    let abilities = Abilities::probe();
    for (kind, ability) in [(TrackerKind::Log, &abilities.log), (TrackerKind::Cow, &abilities.cow)] {
        for budget in [0, BYTES as u64].into_iter().filter(|_| available(ability, &format!("the {kind} tracker"))) {
            let ram = Arc::new(MemoryFile::new(BYTES as u64).unwrap());
            let guest = Guest::map(&ram);
            guest.scribble(0, 3000);
            let mut tracker = start_tracker(tracking(kind, budget), Arc::clone(&ram), guest.remote()).unwrap();
            // The two budgets also cover the two ways in which the `log` tracker protects pages again.
            if budget == 0 {
                tracker.expect_kvm();
            }
            let mut oracle = start_tracker(tracking(TrackerKind::Compare, budget), Arc::clone(&ram), None).unwrap();
            let mut image = vec![ZERO; PAGES];
            let mut truth = vec![ZERO; PAGES];
            let mut cow_faults = 0;
            for round in 1..8 {
                std::thread::scope(|scope| {
                    scope.spawn(|| guest.scribble(round, 4000));
                    tracker.prepare().unwrap();
                });
                match round {
                    3 => guest.evict(),
                    4 => ram.discard(100..900).unwrap(),
                    5 => {
                        let (_, lost) = capture(&mut *tracker, &mut vec![ZERO; PAGES], || ());
                        tracker.repeat(&lost);
                    }
                    _ => {}
                }
                capture(&mut *oracle, &mut truth, || ());
                assert!((0..PAGES).step_by(7).all(|page| truth[page] == guest.read(page)));
                let (counts, mut pages) = capture(&mut *tracker, &mut image, || guest.scribble(round + 100, 500));
                assert!(image == truth, "{kind} differs in round {round}");
                assert_eq!(counts.dirty_pages, pages.len() as u64);
                pages.sort_unstable();
                assert!(pages.windows(2).all(|pair| pair[0] != pair[1]), "a page came twice");
                assert!(matches!(round, 1 | 3 | 4) || pages.len() <= 4500, "clean pages came too");
                cow_faults += counts.cow_faults;
            }
            assert_eq!(cow_faults > 0, kind == TrackerKind::Cow);
        }
    }
}

/// Checkpoint N follows `scribble(0..=N)`.
fn recording(dir: &std::path::Path) -> Vec<(Checkpoint, Vec<Page>)> {
    let ram = Arc::new(MemoryFile::new(BYTES as u64).unwrap());
    let guest = Guest::map(&ram);
    let mut oracle = start_tracker(tracking(TrackerKind::Compare, 0), ram, None).unwrap();
    let mut writer =
        Writer::create(dir, Layout { ram_pages: PAGES as u64, firmware_pages: 0, disk_pages: 0 }, None).unwrap();
    let mut image = vec![ZERO; PAGES];
    let checkpoint = |seed| {
        guest.scribble(seed, 1500);
        let mut draft = writer.begin();
        for page in capture(&mut *oracle, &mut image, || ()).1 {
            draft.put(Plane::Ram, page, &image[slot(page)]).unwrap();
        }
        let id = draft.commit(serde_json::Value::Null).unwrap().id;
        (Store::open(dir, None).unwrap().checkpoint(id).unwrap(), image.clone())
    };
    (0..5).map(checkpoint).collect()
}

#[test]
fn restore_paths_equal_the_oracle_and_notice_divergence() {
    let dir = tempfile::tempdir().unwrap();
    let recording = recording(dir.path());
    let full = Abilities::probe();
    let unlogged = Abilities { log: Err(String::new()), ..full.clone() };
    for kind in [RestoreKind::Eager, RestoreKind::Lazy] {
        for abilities in [&full, &unlogged]
            .into_iter()
            .filter(|_| kind == RestoreKind::Eager || available(&full.lazy, "lazy restore"))
        {
            let mut replica = Replica::new(BYTES as u64, kind, abilities.log.is_ok()).unwrap();
            // Forwards, backwards and after failures: (start, seed of the replay, extra writes).
            for (index, seed, extra) in [(0, 1, 0), (2, 3, 0), (1, 2, 0), (3, 4, 1), (1, 9, 0), (3, 4, 0)] {
                let (start, image) = &recording[index];
                let (end, _) = &recording[index + 1];
                replica.roll_to(start).unwrap();
                let guest = Guest::map(replica.ram());
                let mut watch = replica.watch(guest.remote(), start, end).unwrap();
                watch.prefetch().unwrap();
                assert!(
                    (0..PAGES).step_by(index + 1).all(|page| guest.read(page) == image[page]),
                    "{kind:?} from {index}"
                );
                guest.evict();
                guest.scribble(seed, 1500);
                guest.scribble(77, extra);
                assert_eq!(watch.differences().unwrap().is_empty(), seed == index + 1 && extra == 0);
            }
        }
    }
}

#[test]
fn a_page_discarded_during_a_lazy_restore_reads_as_zero() {
    let dir = tempfile::tempdir().unwrap();
    let abilities = Abilities::probe();
    if !available(&abilities.lazy, "lazy restore") {
        return;
    }
    let (start, image) = &recording(dir.path())[0];
    let page = image.iter().position(|content| *content != ZERO).unwrap();
    let mut replica = Replica::new(BYTES as u64, RestoreKind::Lazy, abilities.log.is_ok()).unwrap();
    replica.roll_to(start).unwrap();
    let guest = Guest::map(replica.ram());
    let mut watch = replica.watch(guest.remote(), start, start).unwrap();
    assert!(guest.read(page) == image[page]);
    // SAFETY: the page is inside the mapping, and nothing refers to it.
    unsafe { madvise(guest.page(page).cast(), PAGE_SIZE, Advice::LinuxRemove) }.unwrap();
    assert!(guest.read(page) == ZERO);
    assert_eq!(watch.differences().unwrap(), [page_at(page)]);
}

fn tracking(kind: TrackerKind, budget_bytes: u64) -> crate::Tracking {
    crate::Tracking { kind, budget_bytes, kvm: None }
}
