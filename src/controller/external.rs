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
    reference::Reference,
};
use crate::{
    api::{ClusterStatus, Discovery, Endpoint, ExternalCluster, Protocol},
    client::{Credentials, Route},
    health::{
        Progress, Reason, Report, Vitals,
        discovery::{Aim, Directory},
    },
    monitor::{Monitor, Settings, Target, Wake},
    platform::{backoff::Backoff, lock, objects::Failure},
    render::secrets,
};

const MAX_ENDPOINTS: usize = 16;

pub struct Memory {
    monitor: Monitor,
    wake: Wake,
    directory: Directory,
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
        let monitor = Monitor::new(tracing::Span::current(), wake.clone());
        Memory {
            gauges: scope.metrics.enrol(self, monitor.board().clone()),
            monitor,
            wake,
            directory: self.status.as_ref().map(Directory::remembered).unwrap_or_default(),
            secret: Reference::default(),
            anonymous: Arc::new(Credentials::NONE),
            backoff: Backoff::default(),
            warm: false,
        }
    }

    async fn reconcile(&self, memory: &mut Memory, before: &ClusterStatus, scope: &Scope) -> Outcome<ClusterStatus> {
        let credentials = self.credentials(memory, scope).await;
        let seeds = self.seeds(credentials.as_ref().is_ok_and(|credentials| credentials.has_certificates()));
        let mut again = None;
        let (progress, unasked) = match (credentials, &seeds) {
            (Ok(credentials), Ok(seeds)) => {
                memory.backoff = Backoff::default();
                (
                    self.watch(memory, seeds, credentials, scope),
                    Reason::new("Probing", "its first probe has not finished"),
                )
            }
            (Err(failure), _) => {
                memory.monitor.stand_down();
                again = Some(
                    memory
                        .backoff
                        .wait(Instant::now())
                        .unwrap_or_else(|| memory.backoff.fail(Instant::now(), Backoff::LONGEST)),
                );
                (failure.progress(), Reason::new("NoCredentials", "there are no credentials to ask it with"))
            }
            (_, Err(why)) => {
                memory.monitor.stand_down();
                (Progress::Stalled(why.clone()), Reason::new("NoAddress", "spec.endpoints cannot be read"))
            }
        };
        let report = Report {
            rows: memory.directory.rows(&seeds.unwrap_or_default(), &findings(&memory.monitor), &unasked),
            wanted: self.spec.expected_members.unwrap_or(0),
            cluster_id: memory.directory.cluster,
            progress,
            closed: None,
            way_out: "",
        };
        let survey = memory.monitor.board().survey().clone();
        let surveying =
            self.spec.protocol == Protocol::PD && !survey.done && report.rows.iter().any(|row| row.proof().is_some());
        memory.warm |= before.members.is_empty() || !(report.is_pending() || surveying);
        let generation = self.metadata.generation.unwrap_or_default();
        let status = memory
            .warm
            .then(|| ClusterStatus { stores: survey.stores, ..report.status(generation, before, Timestamp::now()) });
        lock(&memory.gauges).update(status.as_ref(), again.unwrap_or(Duration::ZERO));
        Outcome { status, again }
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

    /// An item may be a whole list, as etcdctl's `--endpoints` takes it.
    fn seeds(&self, tls: bool) -> Result<Vec<Endpoint>, Reason> {
        let mut seeds = Vec::new();
        for (at, item) in self.spec.endpoints.iter().enumerate() {
            for text in item.split(',').filter(|text| !text.trim().is_empty()) {
                let seed = Endpoint::parse(text, tls)
                    .map_err(|why| Reason::new("InvalidSpec", format!("spec.endpoints[{at}]: {why}.")))?;
                if !seeds.contains(&seed) {
                    seeds.push(seed);
                }
            }
        }
        if seeds.len() > MAX_ENDPOINTS {
            return Err(Reason::new("InvalidSpec", format!("spec.endpoints: give at most {MAX_ENDPOINTS} addresses.")));
        }
        Ok(seeds)
    }

    fn watch(&self, memory: &mut Memory, seeds: &[Endpoint], credentials: Arc<Credentials>, scope: &Scope) -> Progress {
        let (spec, found) = (&self.spec, findings(&memory.monitor));
        let settings = Settings { protocol: spec.protocol, health: spec.health.clone(), credentials };
        let search = format!("{}.svc.{}", self.namespace().unwrap_or_default(), scope.site.cluster_domain);
        let target = |Aim { name, endpoint, expect }| {
            let route = Route { endpoint, server_name: spec.server_name.clone(), search: Some(search.clone()) };
            Target { name, route, expect, managed: None }
        };
        memory.directory.identify(&found);
        match spec.discovery {
            Discovery::Members => {
                let roster = memory.monitor.board().roster(memory.directory.cluster);
                memory.directory.learn(seeds, roster.as_ref(), &found);
            }
            Discovery::None => memory.directory.forget_members(),
        }
        memory.monitor.aim(&settings, memory.directory.aims(seeds, &found).into_iter().map(target).collect());
        // Or one good endpoint would pass for a whole cluster.
        let answered = found.iter().any(|(_, vitals)| vitals.answer().is_some());
        if spec.discovery == Discovery::Members && answered && !memory.directory.knows_members() {
            return Progress::Progressing(Reason::new("Discovering", "Waiting for the cluster's member list."));
        }
        Progress::Settled
    }
}

fn findings(monitor: &Monitor) -> Vec<(Aim, Vitals)> {
    let finding = |(target, vitals): (Target, _)| {
        (Aim { name: target.name, endpoint: target.route.endpoint, expect: target.expect }, vitals)
    };
    monitor.board().findings().into_iter().map(finding).collect()
}
