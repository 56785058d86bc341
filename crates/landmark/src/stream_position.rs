//! Places a landmark that lies in a system call by the bytes that its thread has read and written.
//!
//! A pipe hands a reader whatever has arrived, so a simulated reader gets its input in other pieces than the recorded
//! one did. Its state then never equals the landmark. But it passes the same place in its input, either at one of its
//! calls or between two of them.

use crate::matcher::Moment;

/// A moment at which the thread made the landmark's call.
#[derive(Clone, Copy, Debug)]
struct Call {
    moment: Moment,
    transferred: u64,
}

/// The calls around the landmark.
pub(crate) struct StreamPosition {
    /// The bytes that the thread had transferred at the landmark.
    target: u64,
    /// The last call with fewer bytes, or else the start of the interval.
    before: Call,
    /// The first call with just those bytes, and the thread's instructions at the last one.
    equal: Option<(Call, u64)>,
    /// The first call with more bytes.
    after: Option<Call>,
}

/// Where the thread reached the landmark's place in its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// At a call.
    Call,
    /// Between two calls, in proportion to the bytes.
    Between,
}

impl StreamPosition {
    /// For a thread whose count of bytes goes from `start` to `target` in the interval.
    pub fn new([start, target]: [u64; 2]) -> Self {
        Self { target, before: Call { moment: Moment::default(), transferred: start }, equal: None, after: None }
    }

    /// The thread is about to make the call.
    pub fn observe(&mut self, moment: Moment, transferred: u64) {
        let call = Call { moment, transferred };
        match transferred.cmp(&self.target) {
            std::cmp::Ordering::Less => self.before = call,
            std::cmp::Ordering::Equal => self.equal.get_or_insert((call, 0)).1 = moment.user,
            std::cmp::Ordering::Greater => self.after = self.after.or(Some(call)),
        }
    }

    /// Whether later calls can change nothing.
    pub fn has_passed(&self) -> bool {
        self.after.is_some()
    }

    /// The moment, if it is likely to be right within a fiftieth of the interval.
    pub fn find(&self) -> Option<(Place, Moment)> {
        if let Some((Call { moment, .. }, last)) = self.equal {
            return (last - moment.user <= moment.total / 50).then_some((Place::Call, moment));
        }
        let before = self.before;
        let after = self.after?;
        let between = |from: u64, to: u64| {
            let part = u128::from(to - from) * u128::from(self.target.saturating_sub(before.transferred));
            from + u64::try_from(part / u128::from(after.transferred.abs_diff(before.transferred).max(1))).unwrap_or(0)
        };
        let moment = Moment {
            user: between(before.moment.user, after.moment.user),
            own: between(before.moment.own, after.moment.own),
            // The replay has to go on until the thread has certainly got there.
            ..after.moment
        };
        // The work for each byte is taken to be even within a tenth.
        let from_nearer_call = (moment.user - before.moment.user).min(after.moment.user.saturating_sub(moment.user));
        (from_nearer_call / 10 <= moment.total / 50).then_some((Place::Between, moment))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each call is the thread's instructions, and its bytes. The landmark is at 1,000 bytes.
    fn find(calls: &[(u64, u64)]) -> Option<(Place, u64)> {
        let mut position = StreamPosition::new([0, 1000]);
        for &(user, transferred) in calls {
            position.observe(Moment { user, own: user, background: 0, total: user }, transferred);
        }
        position.find().map(|(place, moment)| (place, moment.user))
    }

    #[test]
    fn a_call_with_the_landmarks_bytes_is_taken_unless_a_distant_one_has_them_too() {
        assert_eq!(find(&[(500, 600), (900, 1000), (1300, 1400)]), Some((Place::Call, 900)));
        assert_eq!(find(&[(900, 1000), (5000, 1000)]), None);
    }

    #[test]
    fn a_landmark_between_two_near_calls_is_placed_by_its_bytes() {
        assert_eq!(find(&[(9000, 900), (9800, 1300)]), Some((Place::Between, 9200)));
        assert_eq!(find(&[(9000, 2000)]), None);
        assert_eq!(find(&[(9000, 900)]), None);
    }
}
