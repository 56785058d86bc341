//! All lines in the order of their last use, divided where caches of ever larger capacities would end.
//!
//! A line's band tells which of those caches hold it. Moving it to the front pushes one line over each boundary above
//! it, so an access costs as many steps as its band's number, and most cost none.

use rustc_hash::FxHashMap;

/// Enough for 2^32 lines.
pub const BANDS: usize = 57;
const NONE: u32 = u32::MAX;

/// The lines that fit in the bands up to this one: 16, 24, 32, 48 and so on.
pub fn capacity(band: usize) -> u64 {
    (16 + 8 * (band as u64 % 2)) << (band / 2)
}

#[derive(Clone, Copy)]
struct Node {
    line: u64,
    newer: u32,
    older: u32,
    band: u8,
}

pub struct LruStack {
    /// In order of first use.
    nodes: Vec<Node>,
    positions: FxHashMap<u64, u32>,
    newest: u32,
    oldest: u32,
    /// The oldest line of each full band.
    boundaries: Vec<u32>,
}

impl LruStack {
    pub fn new() -> Self {
        Self { nodes: Vec::new(), positions: FxHashMap::default(), newest: NONE, oldest: NONE, boundaries: Vec::new() }
    }

    fn node(&mut self, position: u32) -> &mut Node {
        &mut self.nodes[position as usize]
    }

    /// Uses a line, and returns the band that it was in, unless this is its first use.
    #[inline]
    pub fn access(&mut self, line: u64) -> Option<usize> {
        if self.nodes.get(self.newest as usize).is_some_and(|newest| newest.line == line) {
            return Some(0);
        }
        let Some(&position) = self.positions.get(&line) else {
            self.add(line);
            return None;
        };
        let Node { newer, older, band, .. } = *self.node(position);
        let band = usize::from(band);
        if self.boundaries.get(band) == Some(&position) {
            self.boundaries[band] = newer;
        }
        self.node(newer).older = older;
        match self.nodes.get_mut(older as usize) {
            Some(older) => older.newer = newer,
            None => self.oldest = newer,
        }
        self.put_in_front(position, band);
        Some(band)
    }

    #[cold]
    fn add(&mut self, line: u64) {
        let position = u32::try_from(self.nodes.len()).expect("2^32 lines exceed any memory");
        self.nodes.push(Node { line, newer: NONE, older: NONE, band: 0 });
        self.positions.insert(line, position);
        self.put_in_front(position, self.boundaries.len());
        if self.nodes.len() as u64 == capacity(self.boundaries.len()) {
            self.boundaries.push(self.oldest);
        }
    }

    /// The line comes from this band, so each band before it loses its oldest line to the next.
    #[inline]
    fn put_in_front(&mut self, position: u32, band: usize) {
        let older = std::mem::replace(&mut self.newest, position);
        let node = self.node(position);
        *node = Node { newer: NONE, older, band: 0, ..*node };
        match self.nodes.get_mut(older as usize) {
            Some(older) => older.newer = position,
            None => self.oldest = position,
        }
        for boundary in &mut self.boundaries[..band] {
            let pushed = &mut self.nodes[*boundary as usize];
            pushed.band += 1;
            *boundary = pushed.newer;
        }
    }

    pub fn by_first_use(&self) -> impl Iterator<Item = u64> {
        self.nodes.iter().map(|node| node.line)
    }

    pub fn by_last_use(&self) -> impl Iterator<Item = u64> {
        let node = |position: u32| self.nodes.get(position as usize);
        std::iter::successors(node(self.oldest), move |own| node(own.newer)).map(|node| node.line)
    }
}
