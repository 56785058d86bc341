//! Decides, from what a search has seen, which thread owns which landmark and where each share ends.

use serde::{Deserialize, Serialize};

use super::{Aim, Search, Thread};
use crate::landmark::Landmark;
use crate::matcher::{Candidate, Matcher, Moment};
use crate::plan::Plan;
use crate::shares::{End, Extent, Origin, Share, Shares};
use crate::stream_position::{Place, StreamPosition};
use simuboost_linux::PhysicalMemory;

/// The outcome of a search.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Findings {
    /// What the interval consists of.
    pub shares: Shares,
    /// The threads that had to reach a landmark or to end.
    pub threads: u32,
    /// Those of them that did not. Their shares are estimates.
    pub missed: u32,
    /// Those of the missed that ended before their landmark, and so did less work than in the recording.
    pub ended_early: u32,
    /// About how many instructions the shares have. The pass with the analyses counts them exactly.
    pub instructions: u64,
    /// The instructions that the search ran after the last share had ended.
    pub overrun: u64,
    /// For each thread that was looked for, a line on how near it came. It is for people.
    pub details: Vec<String>,
}

/// What is known about the end of one thread's share.
#[derive(Clone, Copy)]
struct Decision {
    end: End,
    /// When it ended.
    moment: Moment,
    is_met: bool,
    /// Whether running on can no longer change it.
    is_final: bool,
    nearest: Option<Candidate>,
}

impl<R: PhysicalMemory> Search<R> {
    /// Whether every share is known, and has ended.
    pub(super) fn is_settled(&self) -> bool {
        let old_threads = self.threads.iter().take_while(|thread| thread.aim != Aim::Newborn).count();
        // This is asked often, and is nearly always answered by the threads that existed at the start.
        (0..old_threads).all(|thread| self.decide_old(thread).is_final)
            && self.decide_all().0.iter().flatten().all(|decision| decision.is_final)
    }

    fn decide_old(&self, at: usize) -> Decision {
        let thread = &self.threads[at];
        match (thread.aim, thread.matchers.first()) {
            (Aim::OwnLandmark, Some((landmark, matcher))) => self.at_landmark(at, &self.landmarks[*landmark], matcher),
            (Aim::Stay, _) => {
                Decision { end: End::After(0), moment: Moment::default(), is_met: true, is_final: true, nearest: None }
            }
            (Aim::Unknown, _) => Decision { is_final: thread.at_expected.is_some(), ..self.by_time(at) },
            _ => self.at_exit(at),
        }
    }

    fn at_exit(&self, at: usize) -> Decision {
        match self.threads[at].death {
            Some(moment) => Decision { end: End::Exit, moment, is_met: true, is_final: true, nearest: None },
            None => self.by_time(at),
        }
    }

    /// The estimate for a thread that nothing else is known about.
    fn by_time(&self, at: usize) -> Decision {
        let thread = &self.threads[at];
        let unmet = |end, moment| Decision { end, moment, is_met: false, is_final: false, nearest: None };
        if let Some(death) = thread.death {
            return Decision { is_final: true, ..unmet(End::Exit, death) };
        }
        let born_too_late = self.has_passed_expected.then(Moment::default);
        let mut moment = thread.at_expected.or(born_too_late).unwrap_or_else(|| self.moment(at));
        if self.layout.is_none() && self.threads.len() == 1 {
            // Nothing may have called the search near that moment, but here it can be worked out.
            let instructions = self.total.min(self.limits.expected);
            moment = Moment { user: instructions, own: instructions, background: 0, total: instructions };
        }
        unmet(End::After(moment.user), moment)
    }

    fn at_landmark(&self, at: usize, landmark: &Landmark, matcher: &Matcher) -> Decision {
        let thread = &self.threads[at];
        let has_passed = thread.death.is_some()
            || thread.stream.as_ref().is_some_and(StreamPosition::has_passed)
            || matcher.has_passed(landmark, thread.transferred);
        let pc = landmark.registers.pc;
        let is_met_by_state = matcher.nearest.is_some_and(|nearest| nearest.settles(landmark));
        if !is_met_by_state && let Some((place, moment)) = thread.stream.as_ref().and_then(StreamPosition::find) {
            let end = match place {
                Place::Call => End::InCall { instructions: moment.user + 1, pc },
                Place::Between => End::After(moment.user),
            };
            let is_final = (has_passed || self.has_waited_after(moment)) && has_ended(thread, end);
            return Decision { end, moment, is_met: true, is_final, nearest: matcher.nearest };
        }
        // A vCPU's memory holds many programs, so a moment that is only half near says little there.
        let counts =
            |nearest: &Candidate| nearest.meets(landmark) || self.layout.is_some() && nearest.is_evidence(landmark);
        let Some(nearest) = matcher.nearest.filter(counts) else {
            let by_time = self.by_time(at);
            return Decision { is_final: has_passed, nearest: matcher.nearest, ..by_time };
        };
        let user = nearest.moment.user;
        let end = match (nearest.is_start, landmark.in_call) {
            (true, _) => End::After(0),
            (false, true) => End::InCall { instructions: user + 1, pc },
            (false, false) => End::Before { instructions: user, pc },
        };
        let is_met = nearest.meets(landmark);
        // A loop with few variables comes near its landmark in every round, so only the search's end settles that.
        let has_waited = nearest.is_borne_out(landmark) && self.has_waited_after(nearest.moment);
        let is_nearest = nearest.is_exact() || has_passed || is_met && has_waited;
        let is_final = is_nearest && has_ended(thread, end);
        Decision { end, moment: nearest.moment, is_met, is_final, nearest: Some(nearest) }
    }

    /// Whether the search has gone on for so long that no nearer moment is to be expected.
    fn has_waited_after(&self, moment: Moment) -> bool {
        self.total >= self.limits.patience.max(moment.total / 4 * 5)
    }

    /// A decision for each thread that belongs to the interval, and the number of landmarks that no thread has.
    fn decide_all(&self) -> (Vec<Option<Decision>>, u32) {
        let decide = |(at, thread): (usize, &Thread)| match thread.aim {
            Aim::Newborn => Some(self.at_exit(at)),
            _ => Some(self.decide_old(at)),
        };
        let mut decisions: Vec<_> = self.threads.iter().enumerate().map(decide).collect();
        self.leave_out_late_births(&mut decisions);
        let mut has_landmark = vec![false; self.threads.len()];
        let mut unowned = 0;
        // Parents come first, so it is known by a landmark's turn which threads were born in the interval.
        for (position, landmark) in self.landmarks[self.first_newborn..].iter().enumerate() {
            let is_free =
                |&at: &usize| self.threads[at].aim == Aim::Newborn && decisions[at].is_some() && !has_landmark[at];
            let candidates = (0..self.threads.len()).filter(is_free).filter_map(|at| {
                let nearest = self.threads[at].matchers[position].1.nearest?;
                nearest.is_evidence(landmark).then_some((at, !nearest.meets(landmark), nearest.distance))
            });
            // Of identical processes that follow each other, the last is the one that outlives the interval.
            match candidates.min_by_key(|&(at, misses, distance)| (misses, distance, std::cmp::Reverse(at))) {
                Some((at, ..)) => {
                    has_landmark[at] = true;
                    decisions[at] = Some(self.at_landmark(at, landmark, &self.threads[at].matchers[position].1));
                    self.leave_out_late_births(&mut decisions);
                }
                None => unowned += 1,
            }
        }
        if unowned == 0 {
            self.leave_out_unfinished_births(&mut decisions, &has_landmark);
        }
        (decisions, unowned)
    }

    /// A checkpoint can fall inside a `fork`, before the child exists. That child has no landmark although it has not
    /// ended. It is born again in the next interval, and belongs there.
    fn leave_out_unfinished_births(&self, decisions: &mut [Option<Decision>], has_landmark: &[bool]) {
        for (at, thread) in self.threads.iter().enumerate().filter(|&(at, _)| !has_landmark[at]) {
            if let Origin::Child { parent: Some(parent), .. } = thread.origin
                && let Some(Decision { end: End::InCall { instructions, .. }, is_met: true, .. }) = decisions[parent]
                && thread.born_after == instructions
            {
                decisions[at] = None;
            }
        }
        self.leave_out_late_births(decisions);
    }

    /// A thread belongs to the interval only if it was born within its parent's share.
    fn leave_out_late_births(&self, decisions: &mut [Option<Decision>]) {
        for (at, thread) in self.threads.iter().enumerate() {
            if let Origin::Child { parent: Some(parent), .. } = thread.origin {
                // A parent that is still being looked for may yet turn out to have a longer share.
                let is_within = |it: Decision| thread.born_after <= it.end.instructions() || !it.is_met && !it.is_final;
                if !decisions[parent].is_some_and(is_within) {
                    decisions[at] = None;
                }
            }
        }
    }

    /// Ends the search, whether or not it is over.
    pub fn finish(self) -> Findings {
        let (mut decisions, unowned) = self.decide_all();
        decisions.iter_mut().flatten().for_each(|decision| decision.is_final = true);
        self.leave_out_late_births(&mut decisions);

        // The positions change as the threads that do not belong are left out.
        let mut positions = Vec::new();
        let mut shares = Vec::new();
        for (thread, decision) in self.threads.iter().zip(&decisions) {
            positions.push(shares.len());
            let origin = match thread.origin {
                Origin::Child { parent, number } => Origin::Child { parent: parent.map(|at| positions[at]), number },
                origin @ Origin::Task(_) => origin,
            };
            shares.extend(decision.map(|it| Share { origin, starts_in_call: thread.starts_in_call, end: it.end }));
        }

        let decided = || self.threads.iter().zip(&decisions).filter_map(|(thread, it)| Some((thread, (*it)?)));
        let sought = || decided().filter(|(thread, _)| thread.aim != Aim::Stay);
        let count = |threads: usize| u32::try_from(threads).unwrap_or(u32::MAX);
        let missed = count(sought().filter(|(_, decision)| !decision.is_met).count());
        let ended_early = count(sought().filter(|(_, it)| !it.is_met && it.end == End::Exit).count());
        let last = decided().map(|(_, decision)| decision.moment).max_by_key(|moment| moment.total);
        let last = last.filter(|_| !self.is_idle);
        let own: u64 = decided().map(|(_, decision)| decision.moment.own).sum();
        let describe = |(thread, Decision { end, is_met, nearest, .. }): (&Thread, Decision)| {
            format!("{:x?}: met {is_met}, {end:?}, nearest {nearest:?}", thread.origin)
        };
        Findings {
            threads: count(sought().count()),
            missed: missed.max(unowned),
            ended_early,
            instructions: own + last.map_or(self.background, |last| last.background),
            overrun: last.map_or(0, |last| self.total - last.total),
            details: sought().filter(|(_, it)| !it.is_met || it.end != End::Exit).map(describe).collect(),
            shares: Shares {
                extent: if self.is_idle { Extent::Time } else { Extent::Shares },
                layout: self.layout.clone(),
                threads: shares,
                running: self.running_at_start.clone(),
            },
        }
    }
}

/// Whether a thread has got as far as the end of its share, so that the replay log reaches there too.
fn has_ended(thread: &Thread, end: End) -> bool {
    match end {
        End::InCall { instructions, .. } => {
            thread.death.is_some() || thread.user > instructions || thread.waited_after == Some(instructions)
        }
        _ => true,
    }
}

impl Plan {
    /// The shares of an interval that lasts until the guest ends, which need no search.
    pub fn until_guest_ends(self) -> Shares {
        let share = |planned: &crate::plan::PlannedThread| Share {
            origin: Origin::Task(planned.task),
            starts_in_call: planned.starts_in_call,
            end: End::Exit,
        };
        let threads = self.threads.iter().map(share).collect();
        Shares { layout: self.layout, threads, running: self.running, extent: Extent::GuestEnding }
    }
}
