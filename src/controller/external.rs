//! Reconciles an ExternalCluster: aims the monitor at whoever is known, and reports what it finds.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    Scope,
    driver::{Kind, Outcome},
    metrics::Gauges,
    publishing::{self, Publishing},
    reference::Reference,
    schedule::Schedule,
};
use crate::{
    api::{ClusterKind, ClusterStatus, Discovery, Endpoint, ExternalCluster, Protocol, names::Names},
    client::{Credentials, Route},
    health::{Progress, Reason, Report, discovery::Directory},
    monitor::{Discoverer, Monitor, Settings, Wake},
    platform::{backoff::Backoff, lock, objects::Failure},
    render::secrets,
};

pub struct Memory {
    discoverer: Discoverer,
    publishing: Publishing,
    wake: Wake,
    secret: Reference<Credentials>,
    anonymous: Arc<Credentials>,
    backoff: Backoff,
    gauges: Arc<Mutex<Gauges>>,
    /// Every member has had a first probe since this operator took over.
    warm: bool,
}

impl Kind for ExternalCluster {
    const WATCH: &'static str = "externalclusters";
    type Status = ClusterStatus;
    type Memory = Memory;

    fn status(&self) -> Option<&ClusterStatus> {
        self.status.as_ref()
    }

    fn remember(&self, scope: &Scope, wake: Wake) -> Memory {
        let monitor = Monitor::new(tracing::Span::current(), wake.clone()).after(self.status.as_ref());
        Memory {
            gauges: scope.metrics.enrol(self, monitor.board().clone()),
            discoverer: Discoverer {
                monitor,
                directory: self.status.as_ref().map(Directory::remembered).unwrap_or_default(),
            },
            publishing: Publishing::new(scope, wake.clone(), self.status.as_ref()),
            wake,
            secret: Reference::default(),
            anonymous: Arc::new(Credentials::none()),
            backoff: Backoff::default(),
            warm: false,
        }
    }

    async fn reconcile(&self, memory: &mut Memory, before: &ClusterStatus, scope: &Scope) -> Outcome<ClusterStatus> {
        let (report, again) = self.observe(memory, scope).await;
        let survey = memory.discoverer.monitor.board().survey().clone();
        let surveying =
            self.spec.protocol == Protocol::PD && !survey.done && report.rows.iter().any(|row| row.proof().is_some());
        memory.warm |= before.members.is_empty() || !(report.is_pending() || surveying);
        if !memory.warm {
            return Outcome { status: None, again };
        }
        let generation = self.metadata.generation.unwrap_or_default();
        let mut status = ClusterStatus { stores: survey.stores, ..report.status(generation, before, Timestamp::now()) };
        let (publish, proven) = ((self, self.spec.publish.as_ref()), publishing::proven(report.rows.iter()));
        let publishing = memory.publishing.reconcile(publish, proven, (before, &mut status), scope).await;
        let mut backing_up = None;
        if let Some(spec) = &self.spec.backup {
            let names = Names { namespace: self.namespace().unwrap_or_default(), cluster: self.name_any() };
            let schedule = Schedule { names, kind: ClusterKind::ExternalCluster, spec, scope };
            backing_up = schedule.reconcile(true, before, &mut status).await;
        }
        lock(&memory.gauges).update(&status, again.unwrap_or_default());
        Outcome { status: Some(status), again: [again, publishing, backing_up].into_iter().flatten().min() }
    }
}

impl ExternalCluster {
    async fn credentials(&self, memory: &mut Memory, scope: &Scope) -> Result<Arc<Credentials>, Failure> {
        let Some(name) = &self.spec.credentials_secret else { return Ok(memory.anonymous.clone()) };
        let parse = |secret: &_| {
            let credentials = Credentials::from_keys(|key| secrets::key(secret, key))?;
            // A cluster without TLS or auth has a client Secret too, with only its address.
            if credentials.is_empty() && secrets::key(secret, "endpoint").is_none() {
                return Err("it has none of the keys ca.crt, tls.crt, tls.key, username and password".into());
            }
            Ok(credentials)
        };
        memory.secret.read(scope, &memory.wake, (&self.namespace().unwrap_or_default(), name), parse).await
    }

    fn watch(&self, memory: &mut Memory, seeds: &[Endpoint], credentials: Arc<Credentials>, scope: &Scope) {
        let spec = &self.spec;
        let settings = Settings { protocol: spec.protocol, health: spec.health.clone(), credentials };
        let search = format!("{}.svc.{}", self.namespace().unwrap_or_default(), scope.site.cluster_domain);
        let route = |endpoint| Route { endpoint, server_name: spec.server_name.clone(), search: Some(search.clone()) };
        memory.discoverer.follow(seeds, spec.discovery, &settings, route);
    }

    /// Aims the monitor, and says what it has found. Also returns when to try again, if the Secret is unusable.
    async fn observe(&self, memory: &mut Memory, scope: &Scope) -> (Report, Option<Duration>) {
        let credentials = self.credentials(memory, scope).await;
        let seeds = Endpoint::parse_all(
            &self.spec.endpoints,
            credentials.as_ref().is_ok_and(|credentials| credentials.has_certificates()),
        );
        let mut again = None;
        let (mut progress, unasked) = match (credentials, &seeds) {
            (Ok(credentials), Ok(seeds)) => {
                memory.backoff = Backoff::default();
                self.watch(memory, seeds, credentials, scope);
                (Progress::Settled, Reason::new("Probing", "its first probe has not finished"))
            }
            (Err(failure), _) => {
                let now = Instant::now();
                again = Some(memory.backoff.wait(now).unwrap_or_else(|| memory.backoff.fail(now, Backoff::LONGEST)));
                (failure.progress(), Reason::new("NoCredentials", "there are no credentials to ask it with"))
            }
            (_, Err(why)) => (
                Progress::Stalled(Reason::new("InvalidSpec", format!("spec.endpoints{why}."))),
                Reason::new("NoAddress", "spec.endpoints cannot be read"),
            ),
        };
        let discoverer = &mut memory.discoverer;
        if progress != Progress::Settled {
            discoverer.monitor.stand_down();
        }
        let rows = discoverer.rows(&seeds.unwrap_or_default(), &unasked);
        // Or one good endpoint would pass for a whole cluster.
        if self.spec.discovery == Discovery::Members
            && !discoverer.directory.knows_members()
            && rows.iter().any(|row| row.proof().is_some())
        {
            progress = Progress::Progressing(Reason::new("Discovering", "Waiting for the cluster's member list."));
        }
        let wanted = self.spec.expected_members.unwrap_or(0);
        (
            Report {
                rows,
                wanted,
                cluster_id: discoverer.directory.cluster,
                progress,
                closed: None,
                way_out: String::new(),
            },
            again,
        )
    }
}
