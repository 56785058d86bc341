//! Settles each interval's undecided branches on the true state of the simple predictor.

use std::sync::Arc;

use serde_json::{Value, json};

use super::gshare::Gshare;
use super::journal::{Counts, Reader, Record};
use super::outcome::{Branch, Outcome};
use super::{PREDICTORS, Predictor, Request};
use crate::attribution::{Attribution, Located, Site};
use crate::results::{BranchResult, Branches};
use crate::{Curve, CurvePoint, Error, GuestImage, Merge, Place};

pub struct Settler {
    predictor: Predictor,
    gshare: Gshare,
    /// The last instruction so far, if that is a branch.
    unfinished: Option<(Branch, Option<Located>)>,
    /// The mispredictions that have been settled in the current slice.
    settled: [u64; 2],
    cold_starts: u64,
    total: BranchResult,
    /// Each point counts the mispredictions of each kind.
    curve: Curve,
    attribution: Option<Attribution>,
}

impl Settler {
    pub fn new(request: &Request, place: &Place) -> Self {
        let columns = BranchResult::default().kinds().map(|(name, _)| name);
        Self {
            predictor: request.predictor,
            gshare: Gshare::cold(),
            unfinished: None,
            settled: [0; 2],
            cold_starts: 0,
            total: BranchResult::default(),
            curve: Curve::default(),
            attribution: request.attribution.as_ref().map(|request| Attribution::new(request, place, &columns)),
        }
    }

    fn settle(&mut self, outcome: Outcome, located: Option<Located>) {
        if self.gshare.predicts(outcome) == Some(false) {
            self.settled[outcome.kind as usize] += 1;
            if let Some((attribution, located)) = self.attribution.as_mut().zip(located) {
                attribution.count(located, outcome.kind as u8);
            }
        }
    }

    fn end_slice(&mut self, Counts { instructions, executed, mispredicted }: Counts) -> BranchResult {
        let settled = std::mem::take(&mut self.settled);
        let [conditional, indirect] = [0, 1].map(|kind| Branches {
            executed: executed[kind],
            mispredicted: mispredicted[kind].saturating_add(settled[kind]),
        });
        self.curve.push(CurvePoint { instructions, counts: vec![conditional.mispredicted, indirect.mispredicted] });
        BranchResult { instructions, conditional, indirect, ..BranchResult::default() }
    }
}

impl Merge for Settler {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let mut journal = Reader::open(interval)?;
        let sites = self.attribution.as_mut().map(|attribution| attribution.absorb(interval)).transpose()?;
        let locate = |site: Site| sites.as_ref().map(|sites| sites.locate(site)).transpose();
        let mut own = BranchResult::default();
        loop {
            match journal.take()? {
                Record::Start(pc) => {
                    if let Some((branch, located)) = self.unfinished.take()
                        && let Some(outcome) = branch.outcome(pc)
                    {
                        self.settle(outcome, located);
                    }
                }
                Record::Undecided(outcome, history, site) => {
                    self.gshare.history = history.unwrap_or(self.gshare.history);
                    self.settle(outcome, locate(site)?);
                }
                Record::Slice(counts) => own += self.end_slice(counts),
                Record::Counter(position, value) => self.gshare.counters[position] = [value; 2],
                Record::Target(position, target) => self.gshare.targets[position] = Some(target),
                Record::History(history) => self.gshare.history = history,
                Record::Unfinished(branch, site) => self.unfinished = Some((branch, locate(site)?)),
                Record::End(started_cold) => {
                    self.cold_starts += u64::from(started_cold);
                    self.total += own.clone();
                    return Ok(json!(own));
                }
            }
        }
    }

    fn curve(&self) -> Option<Curve> {
        Some(self.curve.clone())
    }

    fn finish(self: Box<Self>, guest: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        let name = PREDICTORS.iter().find(|&&(_, predictor)| predictor == self.predictor).map(|&(name, _)| name.into());
        let breakdown = self.attribution.map(|attribution| attribution.finish(guest)).transpose()?.unwrap_or_default();
        Ok(json!(BranchResult { predictor: name, exact: Some(self.cold_starts == 0), breakdown, ..self.total }))
    }
}
