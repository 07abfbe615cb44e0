//! A cluster's scheduled backups: makes each EtcdBackup when it is due, and reports `BackedUp`.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::Scope;
use crate::{
    api::{
        BackupSpec, ClusterId, ClusterKind, ClusterStatus, EtcdBackup, ScheduleStatus,
        names::{Names, SCHEDULED_LABEL},
    },
    health::{Progress, Reason},
    plan::schedule::Timetable,
    platform::{Failure, worst},
    render,
};

/// So that the Job's answer fits in its termination message. The next run prunes the rest.
const PRUNED_AT_ONCE: usize = 12;
const FAILURES_KEPT: usize = 3;
const OVERDUE_SLACK: i64 = 300;
const RETRY: Duration = Duration::from_secs(10);

pub struct Schedule<'a> {
    pub names: Names,
    pub kind: ClusterKind,
    pub spec: &'a BackupSpec,
    pub paused: bool,
    pub scope: &'a Scope,
}

fn is_scheduled(backup: &EtcdBackup) -> bool {
    backup.labels().contains_key(SCHEDULED_LABEL)
}

fn outcome(backup: &EtcdBackup) -> Option<bool> {
    backup.status.as_ref()?.task.outcome()
}

/// For good, or in a way that waits for a person.
fn has_failed(backup: &EtcdBackup) -> bool {
    let mut conditions = backup.status.iter().flat_map(|status| &status.task.conditions);
    conditions.any(|condition| condition.type_ == "Stalled" && condition.status == "True")
}

fn made(backup: &EtcdBackup) -> i64 {
    backup.creation_timestamp().map_or(0, |made| made.0.as_second())
}

fn trouble(backup: &EtcdBackup) -> String {
    let ready = backup.status.as_ref().and_then(|status| status.task.ready());
    format!("EtcdBackup {} failed: {}", backup.name_any(), ready.map_or("", |ready| &ready.message))
}

/// Oldest first. Absent until they are known.
fn backups(scope: &Scope, names: &Names, kind: ClusterKind) -> Option<Vec<Arc<EtcdBackup>>> {
    let mut backups: Vec<_> = scope.caches.backups.of(names)?.into_values().collect();
    backups.retain(|backup| backup.spec.cluster.kind == kind);
    backups.sort_by_key(|backup| made(backup));
    Some(backups)
}

/// What a scheduled backup makes needless if it works, by name and key. Backups of an earlier cluster ID stay: they
/// may be the only way back from a restore, or from a cluster that was made anew and empty.
pub fn expired(scope: &Scope, newest: &EtcdBackup, spec: &BackupSpec, id: Option<ClusterId>) -> Vec<(String, String)> {
    let Some(timetable) = Timetable::new(spec).ok().filter(|_| is_scheduled(newest)) else { return Vec::new() };
    let siblings = backups(scope, &newest.names(), newest.spec.cluster.kind).unwrap_or_default();
    let good = siblings.iter().filter(|backup| {
        let ours = backup.saved().is_some_and(|status| status.cluster_id == id);
        is_scheduled(backup) && ours && backup.spec.to == newest.spec.to
    });
    let good = good.map(|backup| (made(backup), Some(backup))).chain([(made(newest), None)]).collect();
    let restores = scope.caches.restores.of(&newest.names()).unwrap_or_default();
    let running = restores.values().filter(|restore| restore.is_unfinished());
    let in_use: Vec<_> = running.filter_map(|restore| restore.spec.from.backup.clone()).collect();
    let expired =
        timetable.expired(spec.keep, good).into_iter().flatten().filter(|it| !in_use.contains(&it.name_any()));
    let file = |backup: &Arc<EtcdBackup>| Some((backup.name_any(), backup.file_under(backup.spec.to.as_ref()?).key()));
    expired.filter_map(file).take(PRUNED_AT_ONCE).collect()
}

/// Deletes the resources whose files `newest` has pruned.
pub async fn forget(scope: &Scope, newest: &EtcdBackup, pruned: &[String]) -> Result<(), Failure> {
    let siblings = backups(scope, &newest.names(), newest.spec.cluster.kind).ok_or(Failure::Stale)?;
    delete(scope, siblings.iter().filter(|backup| is_scheduled(backup) && pruned.contains(&backup.name_any()))).await
}

async fn delete(scope: &Scope, backups: impl Iterator<Item = &Arc<EtcdBackup>>) -> Result<(), Failure> {
    let outcomes = futures::future::join_all(backups.map(|backup| scope.objects.remove(&**backup, None))).await;
    worst(outcomes.into_iter().filter(|outcome| *outcome != Err(Failure::Stale)))
}

impl Schedule<'_> {
    /// It has no owner, so that it outlives the cluster.
    pub async fn create(&self, name: &str, scheduled: bool) -> Result<(), Failure> {
        let mut metadata = render::kept(&self.names, name);
        if scheduled {
            metadata["labels"][SCHEDULED_LABEL] = "true".into();
        }
        let spec = json!({"cluster": {"name": self.names.cluster, "kind": self.kind}, "to": self.spec.to});
        let backup =
            json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "EtcdBackup", "metadata": metadata, "spec": spec});
        match self.scope.objects.create(&backup).await {
            Err(Failure::Stale) => Ok(()),
            outcome => outcome,
        }
    }

    /// What a change that needs this backup has to wait for, and whether the backup exists.
    pub fn awaiting(&self, name: &str) -> Option<(Progress, bool)> {
        let backup = self.scope.caches.backups.of(&self.names).and_then(|mut backups| backups.remove(name));
        let progress = match backup.as_deref().map(|backup| (backup, outcome(backup))) {
            Some((_, Some(true))) => return None,
            Some((backup, _)) if has_failed(backup) => {
                let message = format!("The upgrade needs a backup first. {} Delete it to try again.", trouble(backup));
                Progress::Stalled(Reason::new("BackupFailed", message))
            }
            _ => {
                Progress::Progressing(Reason::new("BackingUp", format!("Taking the backup {name} before the upgrade.")))
            }
        };
        Some((progress, backup.is_some()))
    }

    /// Returns when to look again.
    pub async fn reconcile(&self, before: &ClusterStatus, status: &mut ClusterStatus) -> Option<Duration> {
        let (now, mut state) = (Timestamp::now(), before.backup.clone().unwrap_or_default());
        let Some(backups) = backups(self.scope, &self.names, self.kind) else {
            status.backup.clone_from(&before.backup);
            status.conditions.extend(before.condition("BackedUp").cloned());
            return Some(RETRY / 10);
        };
        let finished = |backup: &Arc<EtcdBackup>| backup.status.as_ref()?.task.finished_at.clone();
        let good = backups.iter().filter(|backup| backup.saved().is_some()).max_by_key(|backup| finished(backup));
        if let Some(good) = good.filter(|good| finished(good) > state.last_good_at) {
            (state.last_good, state.last_good_at) = (Some(good.name_any()), finished(good));
        }
        let timetable = Timetable::new(self.spec).and_then(|timetable| match timetable.next(now.as_second()) {
            Some(next) => Ok((timetable, next)),
            None => Err("spec.backup.schedule names no time that ever comes".into()),
        });
        let (why, again) = match timetable {
            Err(why) => (Reason::new("InvalidSchedule", format!("{why}.")), None),
            Ok((timetable, next)) => {
                let due = timetable.latest(now.as_second());
                let id = status.cluster_id.filter(|_| !self.paused && status.is_available());
                match self.run(due.zip(id), &backups, &mut state).await {
                    Err(failure) => (failure.reason(), Some(RETRY)),
                    Ok(()) => {
                        let missed = due.and_then(|due| timetable.latest(due - 1));
                        (verdict(&backups, &state, missed), Some(Duration::from_secs(next.abs_diff(now.as_second()))))
                    }
                }
            }
        };
        let holds = Some(why.reason == "BackedUp");
        status.conditions.push(why.condition("BackedUp", holds, status.observed_generation, &before.conditions, now));
        status.backup = Some(state);
        again
    }

    async fn run(
        &self,
        due: Option<(i64, ClusterId)>,
        backups: &[Arc<EtcdBackup>],
        state: &mut ScheduleStatus,
    ) -> Result<(), Failure> {
        let scheduled = || backups.iter().filter(|backup| is_scheduled(backup));
        let Some((time, id)) = due.filter(|_| scheduled().all(|backup| outcome(backup).is_some())) else {
            return Ok(());
        };
        // So a new location, or a restored cluster, gets a backup at once.
        let series = render::digest(&json!([self.kind, self.spec.to, id]));
        let time = Timestamp::from_second(time).unwrap_or_default().strftime("%Y%m%d-%H%M%S");
        let name = format!("{}-{time}-{}", self.names.cluster, &series[..4]);
        if state.last_scheduled.as_ref() == Some(&name) {
            return Ok(());
        }
        self.create(&name, true).await?;
        state.last_scheduled = Some(name);
        delete(self.scope, scheduled().filter(|backup| outcome(backup) == Some(false)).rev().skip(FAILURES_KEPT)).await
    }
}

/// `missed` is the time before the latest that a backup was due.
fn verdict(backups: &[Arc<EtcdBackup>], state: &ScheduleStatus, missed: Option<i64>) -> Reason {
    let good = state.last_good.as_ref().zip(state.last_good_at.as_ref());
    let last = good.map_or("No backup has worked yet.".into(), |(name, at)| {
        format!("The last good backup is {name}, of {}.", at.0.strftime("%Y-%m-%d %H:%M:%S UTC"))
    });
    let latest =
        backups.iter().rfind(|backup| backup.saved().is_some() || (has_failed(backup) && is_scheduled(backup)));
    match (latest.filter(|backup| has_failed(backup)), good) {
        (Some(failed), _) => Reason::new("BackupFailed", format!("{} {last}", trouble(failed))),
        (None, None) => Reason::new("NoBackup", last),
        (None, Some((_, at))) if missed > Some(at.0.as_second() + OVERDUE_SLACK) => {
            Reason::new("BackupOverdue", format!("None is taken while the cluster is paused or unavailable. {last}"))
        }
        _ => Reason::new("BackedUp", last),
    }
}
