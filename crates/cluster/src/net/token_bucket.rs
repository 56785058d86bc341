//! Paces the push, which has no other way to learn how much the network takes.

use std::time::{Duration, Instant};

pub(crate) struct TokenBucket {
    /// Bytes a second.
    rate: f64,
    burst: f64,
    tokens: f64,
    as_of: Instant,
}

impl TokenBucket {
    pub fn new(rate: u64, burst: u64, now: Instant) -> Self {
        Self { rate: rate.max(1) as f64, burst: burst as f64, tokens: burst as f64, as_of: now }
    }

    /// How long to wait before sending `bytes`.
    pub fn take(&mut self, bytes: usize, now: Instant) -> Duration {
        self.tokens = (self.tokens + (now - self.as_of).as_secs_f64() * self.rate).min(self.burst) - bytes as f64;
        self.as_of = now;
        Duration::from_secs_f64(-self.tokens.min(0.0) / self.rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rest_earns_one_burst_and_no_more() {
        let mut now = Instant::now();
        let mut bucket = TokenBucket::new(1000, 500, now);
        for _ in 0..2 {
            now += Duration::from_secs(60);
            let began = now;
            for sent in 1..=25 {
                now += bucket.take(100, now);
                let expected = f64::max(0.0, f64::from(sent - 5) / 10.0);
                assert!(((now - began).as_secs_f64() - expected).abs() < 1e-6, "after {sent}");
            }
        }
    }
}
