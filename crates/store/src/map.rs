//! A page map: a Merkle tree from page indices to entries. Its nodes are pages, stored like any other.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use crate::address::ZERO_PAGE;
use crate::entry::{Entry, Location};
use crate::packer::{Kind, Packer};
use crate::pages::Pages;
use crate::{PAGE_SIZE, Page, PageIndex, Result};

const FANOUT: usize = PAGE_SIZE / Entry::SIZE;
const LEVEL_BITS: u32 = FANOUT.ilog2();

pub(crate) type Change = (PageIndex, Entry);

#[derive(Clone, Copy)]
pub(crate) struct PageMap {
    pub root: Entry,
    pub pages: u64,
}

/// Which entry of a node leads to `index`. Leaves have level 1.
#[expect(clippy::cast_possible_truncation, reason = "only the low bits count")]
fn position(index: PageIndex, level: u32) -> usize {
    (index.0 >> ((level - 1) * LEVEL_BITS)) as usize % FANOUT
}

impl PageMap {
    fn height(self) -> u32 {
        (self.pages.saturating_sub(1).checked_ilog2().unwrap_or(0) + 1).div_ceil(LEVEL_BITS)
    }

    /// The same plane before its first change.
    pub fn emptied(self) -> PageMap {
        PageMap { root: Entry::INITIAL, ..self }
    }

    pub fn cursor(self) -> Cursor {
        Cursor { map: self, leaf: None }
    }

    /// The pages `within` whose content differs in `other`, ascending and counted from its start. Equal subtrees are
    /// skipped.
    pub fn differences(self, other: PageMap, within: &Range<u64>, pages: &Pages) -> Result<Vec<PageIndex>> {
        let mut indices = Vec::new();
        let mut ours = Nodes::new(pages);
        let mut theirs = Nodes::new(pages);
        self.descend(self.top(), [self.root, other.root], &mut |span, pair| {
            if span.first >= within.end || span.overlapping().end.first <= within.start {
                return Ok(None);
            }
            if span.level > 0 {
                return Ok(Some([ours.read(pair[0])?, theirs.read(pair[1])?]));
            }
            // Content that the writer had forgotten is stored again, so equal pages can have different locations.
            if pair[0].digest != pair[1].digest {
                indices.push(PageIndex(span.first - within.start));
            }
            Ok(None)
        })?;
        Ok(indices)
    }

    /// Visits the entries of nodes and pages that are not also in the map with the root `known`, parents first.
    /// It does not go below an initial entry, nor below a node that cannot be read, which it visits as an error.
    pub fn walk(self, known: Entry, pages: &Pages, visit: &mut Visitor) -> Result<()> {
        let mut nodes = Nodes::new(pages);
        self.descend(self.top(), [self.root, known], &mut |span, [entry, known]| {
            if span.level == 0 || entry == Entry::INITIAL {
                return visit(span, Ok(entry)).map(|()| None);
            }
            match nodes.read(entry) {
                Ok(node) => {
                    visit(span, Ok(entry))?;
                    Ok(Some([node, pages.node(known).unwrap_or_else(|_| Arc::new(ZERO_PAGE))]))
                }
                Err(error) => visit(span, Err(error)).map(|()| None),
            }
        })
    }

    fn top(self) -> Span {
        Span { first: 0, level: self.height() }
    }

    /// Goes through two maps wherever their entries differ. `step` gives both nodes, to go below them.
    fn descend(
        self,
        span: Span,
        pair: [Entry; 2],
        step: &mut impl FnMut(Span, [Entry; 2]) -> Result<Option<[Arc<Page>; 2]>>,
    ) -> Result<()> {
        if pair[0] == pair[1] || span.first >= self.pages {
            return Ok(());
        }
        let Some(nodes) = step(span, pair)? else { return Ok(()) };
        (0..FANOUT).try_for_each(|child| {
            let level = span.level - 1;
            let below = Span { first: span.first + ((child as u64) << (level * LEVEL_BITS)), level };
            self.descend(below, nodes.each_ref().map(|node| Entry::read(node, child)), step)
        })
    }

    /// Stores the nodes that ascending `changes` alter, and gives the new root.
    pub fn update(self, changes: &[Change], pages: &Pages, packer: &mut Packer) -> Result<Entry> {
        update_node(self.root, self.height(), changes, pages, packer)
    }
}

/// The pages under one entry. A page's own entry has level 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub first: u64,
    pub level: u32,
}

impl Span {
    /// Itself, and the spans above and below it that start among its pages.
    pub fn overlapping(self) -> Range<Span> {
        Span { level: 0, ..self }..Span { first: self.first + (1 << (self.level * LEVEL_BITS)), level: 0 }
    }
}

pub(crate) type Visitor<'a> = dyn FnMut(Span, Result<Entry>) -> Result<()> + 'a;

/// Reads the nodes of one map. A writer never uses one twice; a forger could, to make four nodes list 2³² pages.
struct Nodes<'a> {
    pages: &'a Pages,
    seen: HashSet<Location>,
}

impl<'a> Nodes<'a> {
    fn new(pages: &'a Pages) -> Self {
        Nodes { pages, seen: HashSet::new() }
    }

    fn read(&mut self, entry: Entry) -> Result<Arc<Page>> {
        if entry != Entry::INITIAL && !self.seen.insert(entry.location) {
            return Err(self.pages.blame(entry.location, "occurs twice in one page map"));
        }
        self.pages.node(entry)
    }
}

fn update_node(old: Entry, level: u32, changes: &[Change], pages: &Pages, packer: &mut Packer) -> Result<Entry> {
    let Some(&(_, last)) = changes.last() else { return Ok(old) };
    if level == 0 {
        return Ok(last);
    }
    let mut node = *pages.node(old)?;
    for group in changes.chunk_by(|a, b| position(a.0, level) == position(b.0, level)) {
        let child = position(group[0].0, level);
        update_node(Entry::read(&node, child), level - 1, group, pages, packer)?.write(&mut node, child);
    }
    if node == ZERO_PAGE {
        return Ok(Entry::INITIAL);
    }
    let entry =
        Entry { digest: pages.key.hash(&node).digest, location: packer.store(Kind::Node, &node, old.location)? };
    pages.remember_node(entry, node);
    Ok(entry)
}

/// Looks pages up, and keeps the last leaf for the neighbours that usually follow.
pub(crate) struct Cursor {
    map: PageMap,
    leaf: Option<(u64, Arc<Page>)>,
}

impl Cursor {
    pub fn get(&mut self, pages: &Pages, index: PageIndex) -> Result<Entry> {
        let number = index.0 >> LEVEL_BITS;
        let leaf = match &mut self.leaf {
            Some((held, leaf)) if *held == number => leaf,
            slot => {
                let mut node = pages.node(self.map.root)?;
                for level in (2..=self.map.height()).rev() {
                    node = pages.node(Entry::read(&node, position(index, level)))?;
                }
                &mut slot.insert((number, node)).1
            }
        };
        Ok(Entry::read(leaf, position(index, 1)))
    }
}
