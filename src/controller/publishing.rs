//! `publish` for either cluster kind: tells the publisher what is wanted, and reports what came of it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::{Resource, ResourceExt};

use super::{Scope, finalizer::Finalizer, reference::Reference};
use crate::{
    api::{
        ClusterStatus, Place, PlaceKind, PublishSpec, PublishedMember, PublishedStatus, Tally, TargetState,
        TargetStatus,
    },
    health::{Outcome, Reason, Row},
    monitor::Wake,
    platform::objects::Objects,
    publish::{Attempt, Order, Publisher, remote},
    render::{self, published, published::Records, secrets},
};

/// How long a target that cannot be reached may hold up its own removal, or the resource's.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

struct Target {
    secret: Option<String>,
    client: Reference<Objects>,
    /// For cleaning up, since its Secret is often deleted together with the resource.
    last_good: Option<Arc<Objects>>,
    leaving_since: Option<Instant>,
}

pub struct Publishing {
    publisher: Publisher,
    targets: BTreeMap<Place, Target>,
    members: Vec<PublishedMember>,
    local: Arc<Objects>,
    /// Other clusters have no garbage collector that knows of the resource.
    finalizer: Finalizer,
    wake: Wake,
}

/// The members that clients may be sent to.
pub fn proven<'a>(rows: impl Iterator<Item = &'a Row>) -> Vec<PublishedMember> {
    let member = |row: &Row| {
        let (address, tls) = row.proof()?.address.filter(|(address, _)| !address.ip().is_loopback())?;
        Some(PublishedMember { name: published::label(&row.name), address, tls })
    };
    rows.filter_map(member).collect()
}

impl Publishing {
    /// The status remembers the targets and the last good set across restarts.
    pub fn new(scope: &Scope, wake: Wake, status: Option<&ClusterStatus>) -> Self {
        let before = status.and_then(|status| status.published.clone()).unwrap_or_default();
        let target = |row: TargetStatus| {
            (
                row.place,
                Target {
                    secret: row.kubeconfig_secret,
                    client: Reference::default(),
                    last_good: None,
                    leaving_since: None,
                },
            )
        };
        Self {
            publisher: Publisher::new(wake.clone()),
            targets: before.targets.into_iter().map(target).collect(),
            members: before.members,
            local: Arc::new(scope.objects.clone()),
            finalizer: Finalizer::new("quorate.dev/unpublish"),
            wake,
        }
    }

    /// Adds its findings to `status`. Returns when to look again.
    pub async fn reconcile<K: Resource<DynamicType = ()>>(
        &mut self,
        (resource, spec): (&K, Option<&PublishSpec>),
        proven: Vec<PublishedMember>,
        (before, status): (&ClusterStatus, &mut ClusterStatus),
        scope: &Scope,
    ) -> Option<Duration> {
        let spec = spec.filter(|_| resource.meta().deletion_timestamp.is_none());
        self.want(resource, spec);
        let stale = proven.is_empty() && !self.members.is_empty();
        if !proven.is_empty() {
            self.members = proven;
        }
        let remote = self.targets.keys().any(|place| place.cluster.is_some());
        let retry = self.finalizer.set(resource, remote, scope).await;
        if self.targets.is_empty() {
            return retry;
        }
        let records = Arc::new(Records {
            publisher: (resource.name_any(), resource.uid().unwrap_or_default()),
            owner: render::owner(resource),
            members: self.members.clone(),
            dns_name: spec.and_then(PublishSpec::dns_name).unwrap_or_default(),
            ttl: spec.map_or(0, |spec| spec.ttl),
        });
        let mut rows = Vec::new();
        for place in self.targets.keys().cloned().collect::<Vec<_>>() {
            rows.extend(self.tend(&place, &records, (&resource.namespace().unwrap_or_default(), before), scope).await);
        }
        let leaving = self
            .targets
            .values()
            .filter_map(|target| Some(GIVE_UP_AFTER.saturating_sub(target.leaving_since?.elapsed())));
        let again = leaving.chain(retry).chain(self.targets.is_empty().then_some(Duration::ZERO)).min();
        report(
            PublishedStatus { tally: Tally::default(), stale, members: self.members.clone(), targets: rows },
            before,
            status,
        );
        again
    }

    fn want<K: Resource<DynamicType = ()>>(&mut self, resource: &K, spec: Option<&PublishSpec>) {
        let namespace = resource.namespace().unwrap_or_default();
        let local = |kind, name| (Place { kind, cluster: None, namespace: namespace.clone(), name }, None);
        let mut wanted = BTreeMap::new();
        if let Some(spec) = spec {
            wanted.extend(spec.service.clone().map(|name| local(PlaceKind::Service, name)));
            wanted.extend(spec.dns_name().map(|name| local(PlaceKind::DNSEndpoint, name)));
            for (remote, name) in spec.clusters.iter().filter_map(|remote| Some((remote, spec.service.clone()?))) {
                let namespace = remote.namespace.clone().unwrap_or_else(|| namespace.clone());
                wanted.insert(
                    Place { kind: PlaceKind::Service, cluster: Some(remote.name.clone()), namespace, name },
                    Some(remote.kubeconfig_secret.clone()),
                );
            }
        }
        for (place, target) in &mut self.targets {
            target.leaving_since =
                (!wanted.contains_key(place)).then(|| target.leaving_since.unwrap_or_else(Instant::now));
        }
        for (place, secret) in wanted {
            self.targets
                .entry(place)
                .or_insert_with(|| Target {
                    secret: None,
                    client: Reference::default(),
                    last_good: None,
                    leaving_since: None,
                })
                .secret = secret;
        }
    }

    async fn tend(
        &mut self,
        place: &Place,
        records: &Arc<Records>,
        (namespace, before): (&str, &ClusterStatus),
        scope: &Scope,
    ) -> Option<TargetStatus> {
        let target = self.targets.get_mut(place)?;
        let objects = match &target.secret {
            Some(secret) => target
                .client
                .read(scope, &self.wake, (namespace, secret), kubeconfig)
                .await
                .map_err(|failure| failure.reason()),
            None => Ok(self.local.clone()),
        };
        target.last_good = objects.clone().ok().or(target.last_good.take());
        let objects = target.last_good.clone().filter(|_| target.leaving_since.is_some()).map_or(objects, Ok);
        let attempt = self
            .publisher
            .order(place, Order { objects, records: records.clone(), remove: target.leaving_since.is_some() });
        let kubeconfig_secret = target.secret.clone();
        let row = |state, why: Option<Reason>| {
            let (reason, message) = why.map(|why| (why.reason.into(), why.message)).unzip();
            Some(TargetStatus { place: place.clone(), kubeconfig_secret, state, reason, message })
        };
        match (target.leaving_since, attempt) {
            (Some(since), attempt) => {
                // With no client there is no way to clean up, and no use in waiting for one.
                let over = attempt.as_ref().is_some_and(|attempt| attempt.state != TargetState::Failed)
                    || since.elapsed() >= GIVE_UP_AFTER;
                if !over {
                    return row(TargetState::Removing, attempt.and_then(|attempt| attempt.why));
                }
                if attempt.is_none_or(|attempt| attempt.state != TargetState::Ensured) {
                    tracing::warn!(target = %place, service = place.name, "cannot be reached; any records in it are left behind");
                }
                self.publisher.dismiss(place);
                self.targets.remove(place);
                None
            }
            (None, Some(Attempt { state, why, .. })) => row(state, why),
            // After a restart the old row stands until the first attempt has ended.
            (None, None) => {
                let old =
                    before.published.iter().flat_map(|published| &published.targets).find(|old| old.place == *place);
                old.filter(|old| old.state != TargetState::Removing).cloned().or_else(|| {
                    row(TargetState::Missed, Some(Reason::new("Publishing", "its first attempt has not finished")))
                })
            }
        }
    }
}

fn kubeconfig(secret: &Secret) -> Result<Objects, String> {
    let file = secrets::key(secret, "kubeconfig").or_else(|| secrets::key(secret, "value"));
    remote::connect(file.ok_or("it has no key named kubeconfig or value")?)
}

fn report(mut published: PublishedStatus, before: &ClusterStatus, status: &mut ClusterStatus) {
    let outcome = |row: &TargetStatus| match row.state {
        TargetState::Ensured => Some(Outcome::Ensured),
        TargetState::Missed => Some(Outcome::Missed),
        TargetState::Failed => Some(Outcome::Failed),
        TargetState::Removing => None,
    };
    let tally = Tally::count(0, published.targets.iter().filter_map(outcome));
    let cause = |row: &TargetStatus| Some(format!(" {}: {}.", row.place, row.message.as_ref()?.trim_end_matches('.')));
    let message =
        format!("Targets: {tally}.{}", published.targets.iter().filter_map(cause).take(5).collect::<String>());
    let (holds, why) = match () {
        () if tally.failed > 0 => (Some(false), Reason::new("TargetsFailed", message)),
        () if tally.missed > 0 => (Some(false), Reason::new("TargetsMissed", message)),
        () if published.stale => (
            None,
            Reason::new("Stale", format!("{message} No member proves quorum, so they hold the last set that did.")),
        ),
        () => (Some(true), Reason::new("TargetsEnsured", message)),
    };
    if tally.total > 0 {
        status.conditions.push(why.condition(
            "Published",
            holds,
            status.observed_generation,
            &before.conditions,
            Timestamp::now(),
        ));
    }
    published.tally = tally;
    status.published = (!published.targets.is_empty()).then_some(published);
}
