//! Chooses the parents of a delta.

use crate::address::ZERO_PAGE;
use crate::entry::{Location, Place};
use crate::pages::{Fetch, Pages};
use crate::record::{MAX_COST, Parent, distance, encode_delta};
use crate::{Page, Result};

/// A similar page must supply more words than this. Fewer would not make up for the gaps that they leave in what
/// compression sees.
const LEAST_GAIN: usize = 96;

/// What the parents chosen so far make of a page.
pub(crate) struct Prediction<'a> {
    pages: &'a Pages,
    fetch: Fetch,
    page: &'a Page,
    parents: Vec<Parent>,
    content: Page,
    cost: usize,
    /// Words of the page that are not zero.
    used: usize,
    /// Words that the prediction gets wrong.
    wrong: usize,
}

impl<'a> Prediction<'a> {
    pub fn new(pages: &'a Pages, fetch: Fetch, page: &'a Page) -> Self {
        let used = distance(page, &ZERO_PAGE);
        Prediction { pages, fetch, page, parents: Vec::new(), content: ZERO_PAGE, cost: 1, used, wrong: used }
    }

    /// Tries the page's last version or, if that is too many deltas deep, the whole page that it descends from.
    pub fn try_previous(&mut self, mut location: Location) -> Result<()> {
        if location.place() == Place::Zero {
            return Ok(());
        }
        let mut content = ZERO_PAGE;
        while let Some(lineage) = self.pages.rebuild(location, self.fetch, &mut content)? {
            if self.cost + lineage.cost <= MAX_COST {
                self.consider(Parent { location, shift: 0 }, &content, lineage.cost, self.used / 3);
                break;
            }
            location = lineage.origin;
        }
        Ok(())
    }

    /// Tries a page that may have a stretch in common with this one.
    pub fn try_similar(&mut self, parent: Parent) -> Result<()> {
        let mut content = ZERO_PAGE;
        if !self.is_good()
            && let Some(lineage) = self.pages.rebuild(parent.location, self.fetch, &mut content)?
            && self.cost + lineage.cost <= MAX_COST
        {
            self.consider(parent, &content, lineage.cost, LEAST_GAIN);
        }
        Ok(())
    }

    fn consider(&mut self, parent: Parent, content: &Page, cost: usize, least_gain: usize) {
        let mut overlaid = self.content;
        parent.overlay(content, &mut overlaid);
        let wrong = distance(self.page, &overlaid);
        if wrong + least_gain < self.wrong {
            self.parents.push(parent);
            (self.content, self.wrong, self.cost) = (overlaid, wrong, self.cost + cost);
        }
    }

    /// Whether another parent could not gain enough to be worth reading.
    pub fn is_good(&self) -> bool {
        self.wrong <= LEAST_GAIN
    }

    /// The record, unless no parent helped.
    pub fn delta(&self) -> Option<Vec<u8>> {
        (!self.parents.is_empty()).then(|| encode_delta(&self.parents, &self.content, self.page))
    }
}
