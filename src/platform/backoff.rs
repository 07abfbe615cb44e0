//! Exponential backoff with jitter, as a time before which not to try again. kube-runtime has none for a single
//! resource, and any event cuts its requeue short.

use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default)]
pub struct Backoff {
    failures: u32,
    not_before: Option<Instant>,
}

impl Backoff {
    pub const LONGEST: Duration = Duration::from_mins(1);

    /// Returns the delay, which is at most `longest`.
    pub fn fail(&mut self, now: Instant, longest: Duration) -> Duration {
        let delay = FIRST.saturating_mul(1 << self.failures.min(16)).mul_f64(1.0 + fastrand::f64() / 5.0);
        let delay = delay.min(longest.mul_f64(1.0 - fastrand::f64() / 5.0));
        self.failures = self.failures.saturating_add(1);
        self.not_before = Some(now + delay);
        delay
    }

    /// A wait that counts as no failure.
    pub fn pause(&mut self, now: Instant, delay: Duration) {
        self.not_before = Some(now + delay);
    }

    /// The time until the next try, if that is not now.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        self.not_before.map(|at| at.saturating_duration_since(now)).filter(|left| !left.is_zero())
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_from_a_quarter_second_to_a_minute() {
        let (now, mut backoff) = (Instant::now(), Backoff::default());
        assert_eq!(backoff.wait(now), None);
        for least in [250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 48_000, 48_000] {
            let delay = backoff.fail(now, Backoff::LONGEST);
            assert!((least..=least * 5 / 4).contains(&delay.as_millis()), "{delay:?}");
            assert_eq!((backoff.wait(now), backoff.wait(now + delay)), (Some(delay), None));
        }
    }
}
