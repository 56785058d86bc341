//! A page map: a Merkle tree from page indices to entries. Its nodes are pages, stored like any other.

use std::sync::Arc;

use crate::address::ZERO_PAGE;
use crate::entry::Entry;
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

    /// Calls `visit` with the index and both entries, in ascending order, wherever the entries differ.
    /// Equal subtrees are skipped. An unreadable node goes to `visit` as an error, which may decide to carry on.
    pub fn compare(self, other: PageMap, pages: &Pages, visit: &mut Visitor) -> Result<()> {
        self.compare_nodes(pages, self.height(), 0, [self.root, other.root], visit)
    }

    fn compare_nodes(self, pages: &Pages, level: u32, first: u64, pair: [Entry; 2], visit: &mut Visitor) -> Result<()> {
        if pair[0] == pair[1] || first >= self.pages {
            return Ok(());
        }
        if level == 0 {
            return visit(Ok((PageIndex(first), pair)));
        }
        let nodes = match pair.map(|entry| pages.node(entry)) {
            [Ok(ours), Ok(theirs)] => [ours, theirs],
            [Err(error), _] | [_, Err(error)] => return visit(Err(error)),
        };
        (0..FANOUT).try_for_each(|child| {
            let first = first + ((child as u64) << ((level - 1) * LEVEL_BITS));
            self.compare_nodes(pages, level - 1, first, nodes.each_ref().map(|node| Entry::read(node, child)), visit)
        })
    }

    /// Stores the nodes that ascending `changes` alter, and gives the new root.
    pub fn update(self, changes: &[Change], pages: &Pages, packer: &mut Packer) -> Result<Entry> {
        update_node(self.root, self.height(), changes, pages, packer)
    }
}

pub(crate) type Visitor<'a> = dyn FnMut(Result<(PageIndex, [Entry; 2])>) -> Result<()> + 'a;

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
