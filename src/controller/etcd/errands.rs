//! Calls that take too long for a reconcile. They run beside it, and wake it when they end.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use tokio::task::JoinSet;
use tracing::{Instrument, info, warn};

use crate::{
    api::MemberId,
    health::{
        Alarm, Vitals,
        consistency::{self, Verdict},
    },
    monitor::{Caller, Monitor, Wake},
    plan::Observed,
    platform::lock,
};

/// Either call reads the whole database.
const DEADLINE: Duration = Duration::from_mins(10);
const AUDIT_EVERY: Duration = Duration::from_hours(1);
const AUDIT_AGAIN: Duration = Duration::from_secs(30);

struct State {
    defragmenting: bool,
    /// Absent while one runs.
    audit_due: Option<Instant>,
    /// The voters that the verdict is about, and whether etcd's own alarm was up.
    audited: (Vec<MemberId>, bool),
    verdict: Option<Verdict>,
    /// A member has been down since, and its disk may have changed.
    doubt: bool,
}

pub struct Errands {
    state: Arc<Mutex<State>>,
    tasks: Mutex<JoinSet<()>>,
    wake: Wake,
}

fn subject(seen: &Observed) -> (Vec<MemberId>, bool) {
    let voters =
        seen.record.iter().flat_map(|record| record.seats.values()).filter(|seat| !seat.learner && !seat.corrupt);
    let mut answers = seen.members.values().filter_map(|member| member.vitals.as_ref()?.last());
    (voters.filter_map(|seat| seat.id).collect(), answers.any(|reading| reading.alarms.contains(&Alarm::Corrupt)))
}

impl Errands {
    pub fn new(wake: Wake) -> Self {
        // Spread out, so that a new operator does not audit every cluster at once.
        let audit_due = Some(Instant::now() + AUDIT_EVERY.mul_f64(fastrand::f64()));
        let state =
            State { defragmenting: false, audit_due, audited: (Vec::new(), false), verdict: None, doubt: false };
        Self { state: Arc::new(Mutex::new(state)), tasks: Mutex::default(), wake }
    }

    pub fn tell(&self, seen: &mut Observed) {
        let state = lock(&self.state);
        seen.defragmenting = state.defragmenting;
        seen.audit = state.verdict.clone().filter(|_| state.audited == subject(seen));
    }

    fn spawn<T>(
        &self,
        errand: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut State, T) + Send + 'static,
    ) {
        let (state, wake, mut tasks) = (self.state.clone(), self.wake.clone(), lock(&self.tasks));
        while tasks.try_join_next().is_some() {}
        let errand = async move {
            let outcome = errand.await;
            then(&mut lock(&state), outcome);
            wake();
        };
        tasks.spawn(errand.in_current_span());
    }

    pub fn defragment(&self, member: Caller) {
        lock(&self.state).defragmenting = true;
        let errand = async move { member.once(DEADLINE, |etcd| async move { etcd.defragment().await }).await };
        self.spawn(errand, |state, outcome| {
            state.defragmenting = false;
            match outcome {
                Ok(()) => info!("defragmented"),
                Err(cause) => warn!(%cause, "defragmenting failed"),
            }
        });
    }

    /// Compares the members' hashes when that is due and they are all well. Returns when to ask again.
    pub fn audit(&self, seen: &Observed, monitor: &Monitor) -> Option<Duration> {
        let (record, subject, mut state) = (seen.record.as_ref()?, subject(seen), lock(&self.state));
        let voters = || {
            record
                .seats
                .iter()
                .filter(|(_, seat)| !seat.learner && !seat.corrupt)
                .map(|(ordinal, _)| (ordinal, seen.members.get(ordinal)))
        };
        let vitals = || voters().map(|(_, member)| member.and_then(|member| member.vitals.as_ref()));
        state.doubt |= vitals().any(|vitals| vitals.is_none_or(|vitals| vitals.fault().is_some()));
        let proofs: Vec<_> = vitals().map(|vitals| vitals.and_then(Vitals::proof)).collect::<Option<_>>()?;
        // Two versions may hash the same data differently.
        let quiet = record.task.is_none() && record.seats.values().all(|seat| !seat.rolling);
        if !(quiet && proofs.len() > 1 && proofs.iter().all(|proof| proof.version == proofs[0].version)) {
            return None;
        }
        let wait = state.audit_due?.saturating_duration_since(Instant::now());
        let alarmed = subject.1 && state.audited != subject;
        if !(wait.is_zero() || state.doubt || alarmed) {
            return Some(wait);
        }
        let callers: Vec<_> =
            voters().map(|(ordinal, _)| monitor.caller(&seen.names.member(*ordinal)).ok()).collect::<Option<_>>()?;
        let members: Vec<_> = subject.0.iter().copied().zip(callers).collect();
        let revision = proofs.iter().map(|proof| proof.revision).max()?;
        (state.audit_due, state.doubt) = (None, false);
        drop(state);
        self.spawn(compare(members, revision), |state, verdict| {
            state.audit_due =
                Some(Instant::now() + if verdict == Some(Verdict::Agreed) { AUDIT_EVERY } else { AUDIT_AGAIN });
            if verdict.is_some() || state.audited != subject {
                (state.verdict, state.audited) = (verdict, subject);
            }
        });
        None
    }
}

/// A member loses its place over this, so a disagreement must show twice.
async fn compare(members: Vec<(MemberId, Caller)>, revision: i64) -> Option<Verdict> {
    let once = || async {
        let digests = members.iter().map(|(id, member)| {
            member.once(DEADLINE, move |etcd| async move { Ok((*id, etcd.digest(revision).await?)) })
        });
        consistency::verdict(&try_join_all(digests).await.ok()?)
    };
    let first = once().await?;
    if first != Verdict::Agreed {
        tokio::time::sleep(Duration::from_secs(1)).await;
        once().await.filter(|second| *second == first)?;
        warn!(verdict = ?first, revision, "members hold different data");
    }
    Some(first)
}
