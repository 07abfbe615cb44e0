//! How long things have been wrong. They live in memory on purpose: a new operator leader starts them afresh.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    Observed, Pending, Process,
    guard::Guard,
    view::{Seated, brake},
};
use crate::{api::names::Ordinal, health::FaultKind};

#[derive(Clone, Debug, Default)]
pub struct Timers {
    /// By whether the member was restarted, so that a restart gets the full time to work.
    down: BTreeMap<(Ordinal, bool), Instant>,
    hung: BTreeMap<Ordinal, Instant>,
    pending: Option<(Pending, Instant)>,
}

impl Timers {
    pub fn advance(&mut self, seen: &Observed, now: Instant) {
        let Some(record) = &seen.record else { return *self = Self::default() };
        let seated = Seated::all(seen, record);
        let witnessed = brake(seen, &seated).is_none() && !seen.wanted.paused;

        let counting = (witnessed && seen.quorum.is_some()) || !Guard::BlindTimers.on();
        let down = seated.iter().filter(|m| counting && if m.seat.learner { m.entry.is_some() } else { !m.answers() });
        keep(&mut self.down, down.map(|member| (member.ordinal, member.seat.restarted)), now);

        let silent = |m: &Seated| m.vitals.is_some_and(|vitals| vitals.failed_with(FaultKind::Timeout));
        let heard = |m: &Seated| m.answers() || m.vitals.is_some_and(|vitals| vitals.failed_with(FaultKind::NoLeader));
        let sighted = witnessed && (seated.len() == 1 || seated.iter().any(heard));
        let hung =
            seated.iter().filter(|m| sighted && silent(m) && m.pod.is_some_and(|pod| pod.process == Process::Unready));
        keep(&mut self.hung, hung.map(|member| member.ordinal), now);

        self.pending =
            record.pending.map(|call| self.pending.filter(|(known, _)| *known == call).unwrap_or((call, now)));
    }

    /// How long it has not been an ensured voter, while the others proved quorum.
    pub(super) fn down_for(&self, member: &Seated, now: Instant) -> Option<Duration> {
        self.down.get(&(member.ordinal, member.seat.restarted)).map(|since| now.duration_since(*since))
    }

    /// How long both we and its kubelet have found it silent.
    pub(super) fn hung_for(&self, member: &Seated, now: Instant) -> Option<Duration> {
        self.hung.get(&member.ordinal).map(|since| now.duration_since(*since))
    }

    pub(super) fn pending_for(&self, now: Instant) -> Option<Duration> {
        self.pending.map(|(_, since)| now.duration_since(since))
    }
}

fn keep<K: Ord>(timers: &mut BTreeMap<K, Instant>, running: impl Iterator<Item = K>, now: Instant) {
    let old = std::mem::take(timers);
    for key in running {
        let since = old.get(&key).copied().unwrap_or(now);
        timers.insert(key, since);
    }
}
