//! When the next cut is due.

use crate::{Interval, RecordOptions};
use simuboost_run::IntervalAdvisor;
use std::time::{Duration, Instant};

pub(crate) struct Schedule<'a> {
    interval: Interval,
    advisor: &'a IntervalAdvisor,
    began: Instant,
    end: Option<Instant>,
    pub due: Option<Instant>,
}

impl<'a> Schedule<'a> {
    pub(crate) fn new(options: &RecordOptions, began: Instant, advisor: &'a IntervalAdvisor) -> Self {
        let end = options.duration.map(|duration| began + duration);
        let mut schedule = Self { interval: options.interval, advisor, began, end, due: None };
        schedule.cut_made(began);
        schedule
    }

    /// Whether `--duration` is over.
    pub(crate) fn is_over(&self) -> bool {
        self.end.is_some_and(|end| Instant::now() >= end)
    }

    /// Keeps to the schedule, but does not make up for a late cut with a very short interval.
    pub(crate) fn cut_made(&mut self, scheduled: Instant) {
        let now = Instant::now();
        let left = self.end.map(|end| end.saturating_duration_since(now));
        let length = match self.interval {
            Interval::Every(length) => Some(length),
            Interval::Auto => Some(self.advisor.next_interval(now - self.began, left)),
            Interval::Never => None,
        };
        self.due = length.map(|length: Duration| (scheduled + length).max(now + length / 2));
    }
}
