//! Finds bytes in RAM and on disk, over all checkpoints.
//!
//! Only the pages that differ from the checkpoint before are looked at, and each content is scanned once. A scan also
//! notes whether a match could reach into the page or out of it. Two neighbours are read together only if both say so.

use crate::diff::ranges;
use crate::{Context, Error, Result, Run, View, on};
use memchr::memmem;
use simuboost_hostview::FileExtent;
use simuboost_model::{Found, Match, SearchPlace};
use simuboost_store::{Checkpoint, PAGE_SIZE, Page, PageIndex, Plane};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

const ZEROS: Page = [0; PAGE_SIZE];
/// So many pages are looked at between two checks of the limit and of an interruption.
const PAGES_AT_A_TIME: usize = 4096;

/// What to look for: the same thing in one or several encodings.
pub struct Pattern(Vec<(&'static str, memmem::Finder<'static>)>);

impl Pattern {
    /// Text as UTF-8 and as little-endian UTF-16.
    pub fn text(text: &str) -> Result<Self> {
        Self::of([("utf-8", text.into()), ("utf-16le", text.encode_utf16().flat_map(u16::to_le_bytes).collect())])
    }

    /// These very bytes.
    pub fn bytes(bytes: &[u8]) -> Result<Self> {
        Self::of([("bytes", bytes.into())])
    }

    fn of<const N: usize>(forms: [(&'static str, Vec<u8>); N]) -> Result<Self> {
        if forms.iter().any(|(_, bytes)| bytes.len() > PAGE_SIZE || bytes.iter().all(|&byte| byte == 0)) {
            return Err(Error::Usage(format!("search for 1 to {PAGE_SIZE} bytes, of which at least one is not zero")));
        }
        Ok(Self(forms.into_iter().map(|(name, bytes)| (name, memmem::Finder::new(&bytes).into_owned())).collect()))
    }

    /// The offset and the form of each match, overlapping ones included.
    fn find_all<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = (usize, usize)> + 'a {
        self.0.iter().enumerate().flat_map(move |(form, (_, finder))| {
            let next = move |&before: &usize| Some(before + 1 + finder.find(&bytes[before + 1..])?);
            std::iter::successors(finder.find(bytes), next).map(move |offset| (offset, form))
        })
    }

    fn scan(&self, page: &Page) -> Scan {
        let splits = || self.0.iter().flat_map(|(_, it)| (1..it.needle().len()).map(|at| it.needle().split_at(at)));
        Scan {
            matches: self.find_all(page).collect(),
            may_reach_in: splits().any(|(_, rest)| page.starts_with(rest)),
            may_reach_out: splits().any(|(start, _)| page.ends_with(start)),
        }
    }
}

/// What one content holds.
struct Scan {
    matches: Box<[(usize, usize)]>,
    may_reach_in: bool,
    may_reach_out: bool,
}

struct Search<'a> {
    pattern: &'a Pattern,
    /// By the id of the content.
    scans: HashMap<u64, Rc<Scan>>,
    /// The pages whose present contents a match may reach out of, and into.
    reach_out: BTreeSet<(SearchPlace, u64)>,
    reach_in: BTreeSet<(SearchPlace, u64)>,
    /// The place, the offset and the form of each match so far.
    seen: BTreeSet<(SearchPlace, u64, usize)>,
    /// Those that are new in the current checkpoint.
    new: Vec<(SearchPlace, u64, usize)>,
    scanned_pages: u64,
}

fn plane(place: SearchPlace) -> Plane {
    match place {
        SearchPlace::Ram => Plane::Ram,
        SearchPlace::Disk => Plane::Disk,
    }
}

impl Search<'_> {
    /// Looks at pages that have changed.
    fn take_pages(&mut self, checkpoint: &Checkpoint, place: SearchPlace, pages: &[PageIndex]) -> Result<()> {
        let mut page = ZEROS;
        for &index in pages {
            let id = checkpoint.content_id(plane(place), index)?;
            let scan = match id.and_then(|id| self.scans.get(&id)) {
                Some(scan) => Rc::clone(scan),
                None => {
                    checkpoint.read_page(plane(place), index, &mut page)?;
                    self.scanned_pages += 1;
                    let scan = Rc::new(self.pattern.scan(&page));
                    self.scans.extend(id.map(|id| (id, Rc::clone(&scan))));
                    scan
                }
            };
            for (pages, is_among) in
                [(&mut self.reach_in, scan.may_reach_in), (&mut self.reach_out, scan.may_reach_out)]
            {
                if is_among {
                    pages.insert((place, index.0))
                } else {
                    pages.remove(&(place, index.0))
                };
            }
            scan.matches.iter().for_each(|&(offset, form)| self.add(place, index.0, offset, form));
        }
        Ok(())
    }

    /// Looks across the edges of those pages, once all of them have been taken.
    fn take_edges(&mut self, checkpoint: &Checkpoint, place: SearchPlace, pages: &[PageIndex]) -> Result<()> {
        let firsts = pages.iter().flat_map(|index| [index.0.checked_sub(1), Some(index.0)]).flatten();
        let may_cross =
            |&first: &u64| self.reach_out.contains(&(place, first)) && self.reach_in.contains(&(place, first + 1));
        let mut both = [ZEROS; 2];
        for first in firsts.filter(may_cross).collect::<BTreeSet<_>>() {
            for (index, page) in (first..).zip(&mut both) {
                checkpoint.read_page(plane(place), PageIndex(index), page)?;
            }
            self.pattern.find_all(both.as_flattened()).for_each(|(offset, form)| self.add(place, first, offset, form));
        }
        Ok(())
    }

    fn add(&mut self, place: SearchPlace, page: u64, offset: usize, form: usize) {
        let found = (place, page * PAGE_SIZE as u64 + offset as u64, form);
        if self.seen.insert(found) {
            self.new.push(found);
        }
    }
}

impl Run {
    /// Every place that holds `pattern` in any checkpoint, with the first that holds it there. It ends after `most`.
    pub fn search(&self, pattern: &Pattern, most: usize, context: &Context) -> Result<Found> {
        let store = self.store()?;
        let mut search = Search {
            pattern,
            scans: HashMap::new(),
            reach_out: BTreeSet::new(),
            reach_in: BTreeSet::new(),
            seen: BTreeSet::new(),
            new: Vec::new(),
            scanned_pages: 0,
        };
        let last = View(store.checkpoint(self.last()?)?);
        let host_files = simuboost_hostview::files(&*last.whole_disk()).map_err(on("read", &self.dir))?;
        let mut found = Found::default();
        let mut previous: Option<Checkpoint> = None;
        for id in store.checkpoints()? {
            let checkpoint = store.checkpoint(id)?;
            for place in [SearchPlace::Ram, SearchPlace::Disk] {
                let pages = match &previous {
                    Some(previous) => previous.diff(&checkpoint, plane(place))?,
                    None => self.first_pages(&checkpoint, place)?,
                };
                for take in [Search::take_pages, Search::take_edges] {
                    for part in pages.chunks(PAGES_AT_A_TIME) {
                        if context.interrupted() {
                            return Err(Error::Interrupted);
                        }
                        if search.seen.len() <= most {
                            take(&mut search, &checkpoint, place, part)?;
                        }
                    }
                }
            }
            search.new.sort_unstable();
            found.matches.extend(search.new.drain(..).map(|(place, offset, form)| Match {
                checkpoint: id,
                place,
                address: self.address_of(place, offset),
                encoding: pattern.0[form].0,
                path: host_file_at(&host_files, place, offset),
            }));
            found.checkpoints += 1;
            if found.matches.len() > most {
                found.matches.truncate(most);
                found.truncated = true;
                break;
            }
            previous = Some(checkpoint);
        }
        Ok(Found { scanned_pages: search.scanned_pages, ..found })
    }

    /// The pages that may hold other than zeros, and their neighbours, since a match may begin or end with zeros.
    fn first_pages(&self, checkpoint: &Checkpoint, place: SearchPlace) -> Result<Vec<PageIndex>> {
        let page = PAGE_SIZE as u64;
        let mut extents: Vec<_> = ranges(&checkpoint.occupied(plane(place))?).collect();
        let plane_bytes = match place {
            SearchPlace::Ram => self.description.machine.memory_bytes,
            SearchPlace::Disk => {
                extents.extend(self.disk_extents()?);
                self.description.disk_bytes
            }
        };
        let with_neighbours = |extent: Range<u64>| {
            let after = if extent.end.next_multiple_of(page) < plane_bytes { extent.end + page } else { extent.end };
            (extent.start / page).saturating_sub(1)..after.div_ceil(page)
        };
        let mut pages: Vec<_> = extents.into_iter().flat_map(with_neighbours).map(PageIndex).collect();
        pages.sort_unstable();
        pages.dedup();
        Ok(pages)
    }

    fn address_of(&self, place: SearchPlace, offset: u64) -> u64 {
        let machine = &self.description.machine;
        let physical = machine.arch.ram(machine.memory_bytes).physical(offset).filter(|_| place == SearchPlace::Ram);
        physical.unwrap_or(offset)
    }
}

fn host_file_at(files: &[FileExtent], place: SearchPlace, offset: u64) -> Option<String> {
    let file = files.iter().find(|file| place == SearchPlace::Disk && file.range.contains(&offset))?;
    Some(file.path.display().to_string())
}
