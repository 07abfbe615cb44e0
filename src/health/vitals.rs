//! One member's state. Only a successful probe makes it Healthy; no timer does.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Fault, FaultKind, Reading};
use crate::api::{HealthSpec, MemberState};

/// Longer than a collection pause or a lost packet, and short enough to steer clients away within five seconds.
const GRACE: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    /// The last good answer, however old.
    last: Option<Arc<Reading>>,
    fault: Option<Fault>,
    began: Option<Instant>,
    overdue: bool,
    failures: u32,
    counted: Option<Instant>,
    unhealthy: bool,
    latency: Duration,
    usual_latency: Duration,
}

impl Vitals {
    /// For a member that an earlier operator found Unhealthy. One more failure shows that it still is.
    pub fn relapsing() -> Self {
        Self { failures: u32::MAX, ..Self::default() }
    }

    pub fn state(&self) -> MemberState {
        match (&self.fault, &self.last) {
            (Some(_), _) if self.unhealthy => MemberState::Unhealthy,
            (None, None) => MemberState::Unknown,
            (None, Some(_)) if !self.overdue => MemberState::Healthy,
            _ => MemberState::Suspect,
        }
    }

    /// The answer to the latest finished probe, if it worked.
    pub fn answer(&self) -> Option<&Reading> {
        self.last().filter(|_| self.fault.is_none())
    }

    /// The answer of a Healthy voter, which is proof of quorum.
    pub fn proof(&self) -> Option<&Reading> {
        self.answer().filter(|reading| !self.overdue && !reading.learner)
    }

    pub fn last(&self) -> Option<&Reading> {
        self.last.as_deref()
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    pub fn failed_with(&self, kind: FaultKind) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.kind == kind)
    }

    /// When the latest finished probe began.
    pub fn began(&self) -> Option<Instant> {
        self.began
    }

    pub fn latency(&self) -> Option<Duration> {
        self.answer().map(|_| self.latency)
    }

    /// How long a probe may run before it is overdue. A member that is always slow earns more time.
    pub fn patience(&self) -> Duration {
        GRACE + 2 * self.usual_latency
    }

    /// Each of these returns whether anything that a status or a plan depends on has changed.
    pub fn mark_overdue(&mut self) -> bool {
        self.overdue = self.answer().is_some();
        self.overdue
    }

    pub fn succeed(&mut self, reading: Reading, began: Instant, latency: Duration) -> bool {
        let changed = self.overdue || !self.answer().is_some_and(|before| before.same_standing(&reading));
        let usual_latency = latency.max(self.usual_latency / 2);
        *self = Self { last: Some(Arc::new(reading)), began: Some(began), latency, usual_latency, ..Self::default() };
        changed
    }

    pub fn fail(&mut self, fault: Fault, began: Instant, health: &HealthSpec) -> bool {
        let before = (self.state(), self.fault.as_ref().map(|fault| fault.kind));
        // Extra probes between the regular ones must not hurry a member to Unhealthy.
        if self.counted.is_none_or(|counted| began.duration_since(counted) >= health.interval.get()) {
            self.failures = self.failures.saturating_add(1);
            self.counted = Some(began);
        }
        self.unhealthy = self.failures >= health.failure_threshold;
        self.overdue = false;
        self.began = Some(began);
        // Keeping the first wording of a lasting fault keeps the status still.
        if !self.failed_with(fault.kind) {
            self.fault = Some(fault);
        }
        before != (self.state(), self.fault.as_ref().map(|fault| fault.kind))
    }
}

#[cfg(test)]
impl Vitals {
    pub fn healthy(reading: Reading) -> Self {
        let mut vitals = Self::default();
        vitals.succeed(reading, Instant::now(), Duration::ZERO);
        vitals
    }

    pub fn unhealthy(kind: FaultKind) -> Self {
        let mut vitals = Self::default();
        vitals.fail(
            kind.because("it failed"),
            Instant::now(),
            &HealthSpec { failure_threshold: 1, ..Default::default() },
        );
        vitals
    }
}

#[cfg(test)]
mod tests {
    use super::{MemberState::*, *};

    fn fail_at(vitals: &mut Vitals, start: Instant, millis: u64) -> (bool, MemberState) {
        let at = start + Duration::from_millis(millis);
        (vitals.fail(FaultKind::Refused.because("refused"), at, &HealthSpec::default()), vitals.state())
    }

    #[test]
    fn failures_grade_a_member_and_only_a_success_restores_it() {
        let (start, mut vitals) = (Instant::now(), Vitals::healthy(Reading::of(1)));
        assert_eq!(fail_at(&mut vitals, start, 0), (true, Suspect));
        assert_eq!(fail_at(&mut vitals, start, 2000), (false, Suspect));
        assert_eq!(fail_at(&mut vitals, start, 4000), (true, Unhealthy));
        assert_eq!(fail_at(&mut vitals, start, 9_000_000), (false, Unhealthy));
        assert!(vitals.succeed(Reading::of(1), start, Duration::ZERO));
        assert_eq!(vitals.state(), Healthy);
    }

    #[test]
    fn extra_probes_do_not_count_towards_the_threshold() {
        let (start, mut vitals) = (Instant::now(), Vitals::default());
        assert!((0..20).all(|n| fail_at(&mut vitals, start, n * 100).1 == Suspect));
    }

    #[test]
    fn an_overdue_member_is_suspect_but_still_counted_by_its_last_answer() {
        let mut vitals = Vitals::healthy(Reading::of(1));
        assert!(vitals.mark_overdue());
        assert_eq!((vitals.state(), vitals.answer().is_some(), vitals.proof().is_some()), (Suspect, true, false));
    }

    #[test]
    fn a_steadily_slow_member_is_not_overdue() {
        let mut vitals = Vitals::default();
        assert!(!vitals.mark_overdue());
        vitals.succeed(Reading::of(1), Instant::now(), Duration::from_secs(3));
        assert!(vitals.patience() > HealthSpec::default().timeout.get());
    }

    #[test]
    fn figures_that_tick_are_no_change() {
        let mut vitals = Vitals::healthy(Reading::of(1));
        assert!(!vitals.succeed(Reading { revision: 9, db_size: 9, ..Reading::of(1) }, Instant::now(), GRACE));
    }
}
