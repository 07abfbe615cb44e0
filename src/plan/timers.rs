//! How long things have been wrong. They live in memory on purpose: a new operator leader starts them afresh.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    Observed, Pending, Process, Purpose,
    guard::Guard,
    view::{Seated, brake},
};
use crate::{api::names::Ordinal, health::FaultKind};

type Spell = (Ordinal, [bool; 3]);

/// A restart, a promotion or a new spec begins a new spell, so that it gets the full time to work.
fn spell(member: &Seated) -> Spell {
    (member.ordinal, [member.seat.restarted, member.seat.learner, member.pod.is_some_and(|pod| pod.outdated)])
}

#[derive(Clone, Debug, Default)]
pub struct Timers {
    down: BTreeMap<Spell, Instant>,
    hung: BTreeMap<Ordinal, Instant>,
    pending: Option<(Pending, Instant)>,
    drained: BTreeMap<Ordinal, Instant>,
    defragmented: BTreeMap<Ordinal, Instant>,
    defragmenting: BTreeMap<Ordinal, Instant>,
    compacted: Option<(i64, Instant)>,
}

impl Timers {
    pub fn advance(&mut self, seen: &Observed, now: Instant) {
        let Some(record) = &seen.record else { return *self = Self::default() };
        let seated = Seated::all(seen, record);
        let witnessed = brake(seen, &seated).is_none() && !seen.wanted.paused;

        let task = |purpose| record.task.filter(|task| task.purpose == purpose).map(|task| task.ordinal);
        let unrouted = seated
            .iter()
            .filter(|m| task(Purpose::Restart) == Some(m.ordinal) && m.pod.is_some_and(|pod| !pod.labels.serving));
        keep(&mut self.drained, unrouted.map(|member| member.ordinal), now);
        self.defragmented.retain(|ordinal, _| record.seats.contains_key(ordinal));
        self.defragmented.extend(task(Purpose::Defragmenting).map(|ordinal| (ordinal, now)));
        keep(&mut self.defragmenting, task(Purpose::Defragmenting).into_iter(), now);
        if record.compacted > self.compacted.map_or(0, |(revision, _)| revision) {
            self.compacted = Some((record.compacted, now));
        }

        let failing = |m: &Seated| !m.answers() && task(Purpose::Defragmenting) != Some(m.ordinal);
        let counting = (witnessed && seen.quorum.is_some()) || !Guard::BlindTimers.on();
        let down = seated.iter().filter(|m| counting && if m.seat.learner { m.entry.is_some() } else { failing(m) });
        keep(&mut self.down, down.map(spell), now);

        let silent = |m: &Seated| failing(m) && m.failed_with(FaultKind::Timeout);
        let heard = |m: &Seated| m.answers() || m.failed_with(FaultKind::NoLeader);
        let sighted = witnessed && (seated.len() == 1 || seated.iter().any(heard));
        let hung =
            seated.iter().filter(|m| sighted && silent(m) && m.pod.is_some_and(|pod| pod.process == Process::Unready));
        keep(&mut self.hung, hung.map(|member| member.ordinal), now);

        self.pending =
            record.pending.map(|call| self.pending.filter(|(known, _)| *known == call).unwrap_or((call, now)));
    }

    /// How long it has not been an ensured voter, while the others proved quorum.
    pub(super) fn down_for(&self, member: &Seated, now: Instant) -> Option<Duration> {
        self.down.get(&spell(member)).map(|since| now.duration_since(*since))
    }

    /// How long both we and its kubelet have found it silent.
    pub(super) fn hung_for(&self, member: &Seated, now: Instant) -> Option<Duration> {
        self.hung.get(&member.ordinal).map(|since| now.duration_since(*since))
    }

    pub(super) fn drained_for(&self, now: Instant) -> Duration {
        self.drained.values().next().map_or(Duration::ZERO, |since| now.duration_since(*since))
    }

    pub(super) fn defragmenting_for(&self, now: Instant) -> Duration {
        self.defragmenting.values().next().map_or(Duration::ZERO, |since| now.duration_since(*since))
    }

    /// How long ago.
    pub(super) fn defragmented(&self, ordinal: Ordinal, now: Instant) -> Option<Duration> {
        self.defragmented.get(&ordinal).map(|at| now.duration_since(*at))
    }

    pub(super) fn compacted(&self, now: Instant) -> Option<Duration> {
        self.compacted.map(|(_, at)| now.duration_since(at))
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
