//! The operator's metrics. A cluster's series are read from its memory at each scrape, so they go when it does.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use crate::{
    api::{ClusterStatus, MemberState},
    health::Vitals,
    monitor::Board,
    platform::{lease::Standing, lock, watch::Watches},
};

type Labels = Vec<(&'static str, String)>;
/// Those that a cluster's many series have in common.
type Shared = Arc<[(&'static str, String)]>;
type Sample = (Shared, Labels, f64);
type Histograms = Family<[(&'static str, &'static str); 1], Histogram, fn() -> Histogram>;

pub struct Metrics {
    reconciles: Histograms,
    errors: Family<[(&'static str, &'static str); 2], Counter>,
    clusters: Mutex<BTreeMap<Shared, Weak<Mutex<Gauges>>>>,
    standing: Standing,
    watches: Watches,
}

/// What a reconcile leaves for the next scrape.
pub struct Gauges {
    board: Arc<Board>,
    status: ClusterStatus,
    backoff: Duration,
    /// For etcd 3.5, which does not report it.
    pub quota: Option<u64>,
    pub expiries: Vec<(String, Timestamp)>,
}

impl Gauges {
    pub fn update(&mut self, status: &ClusterStatus, backoff: Duration) {
        self.backoff = backoff;
        self.status.clone_from(status);
    }
}

impl Metrics {
    pub fn new(standing: Standing, watches: Watches) -> (Arc<Self>, Registry) {
        let reconciles: Histograms =
            Family::new_with_constructor(|| Histogram::new([0.001, 0.01, 0.05, 0.25, 1.0, 5.0, 15.0]));
        let metrics =
            Arc::new(Self { reconciles, errors: Family::default(), clusters: Mutex::default(), standing, watches });
        let mut registry = Registry::with_prefix("quorate");
        registry.register("reconcile_duration_seconds", "How long reconciles take", metrics.reconciles.clone());
        registry.register("reconcile_errors", "Failed reads, writes and calls", metrics.errors.clone());
        registry.register_collector(Box::new(metrics.clone()));
        (metrics, registry)
    }

    pub(super) fn reconciled(&self, resource: &'static str, took: Duration) {
        self.reconciles.get_or_create(&[("resource", resource)]).observe(took.as_secs_f64());
    }

    pub(super) fn failed(&self, resource: &'static str, reason: &'static str) {
        self.errors.get_or_create(&[("resource", resource), ("reason", reason)]).inc();
    }

    pub(super) fn enrol<K: Resource<DynamicType = ()>>(&self, cluster: &K, board: Arc<Board>) -> Arc<Mutex<Gauges>> {
        let gauges = Arc::new(Mutex::new(Gauges {
            board,
            status: ClusterStatus::default(),
            backoff: Duration::ZERO,
            quota: None,
            expiries: Vec::new(),
        }));
        let namespace = cluster.namespace().unwrap_or_default();
        let labels = [("kind", K::kind(&()).into_owned()), ("namespace", namespace), ("name", cluster.name_any())];
        lock(&self.clusters).insert(labels.into(), Arc::downgrade(&gauges));
        gauges
    }
}

/// The samples of each metric, gathered so that they can be written together.
#[derive(Default)]
struct Samples(BTreeMap<(&'static str, &'static str), Vec<Sample>>);

impl Samples {
    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        base: &Shared,
        more: &[(&'static str, &str)],
        value: f64,
    ) {
        let more = more.iter().map(|(label, value)| (*label, value.to_string()));
        self.0.entry((name, help)).or_default().push((base.clone(), more.collect(), value));
    }

    fn cluster(&mut self, labels: &Shared, gauges: &Gauges) {
        let status = &gauges.status;
        let members = status.tally.map(|tally| ("cluster_members", "Members, by their latest probe", tally));
        let targets = status
            .published
            .as_ref()
            .map(|published| ("cluster_targets", "Publishing targets, by their latest attempt", published.tally));
        for (name, help, tally) in members.into_iter().chain(targets) {
            for (outcome, count) in [("ensured", tally.ensured), ("missed", tally.missed), ("failed", tally.failed)] {
                self.add(name, help, labels, &[("outcome", outcome)], count.into());
            }
        }
        for condition in &status.conditions {
            let more = [("type", condition.type_.as_str()), ("status", condition.status.as_str())];
            self.add("cluster_condition", "1 for each condition's current status", labels, &more, 1.0);
        }
        if let Some(backup) = &status.backup {
            let (help, at) = ("When the last good backup finished; 0 if there is none", backup.last_good_at.as_ref());
            self.add(
                "cluster_last_backup_timestamp_seconds",
                help,
                labels,
                &[],
                at.map_or(0, |at| at.0.as_second()) as f64,
            );
        }
        let backoff = gauges.backoff.as_secs_f64();
        self.add("cluster_backoff_seconds", "The wait before a failed change is retried", labels, &[], backoff);
        for (certificate, at) in &gauges.expiries {
            let help = "When a CA, or the certificates in a Secret, expire";
            self.add(
                "certificate_expiry_timestamp_seconds",
                help,
                labels,
                &[("certificate", certificate)],
                at.as_second() as f64,
            );
        }
        let findings = gauges.board.findings();
        for member in &status.members {
            let vitals = findings.iter().find(|(target, _)| target.name == member.name).map(|(_, vitals)| vitals);
            self.member(labels, &member.name, member.state, vitals, gauges.quota);
        }
    }

    fn member(&mut self, labels: &Shared, name: &str, state: MemberState, vitals: Option<&Vitals>, quota: Option<u64>) {
        let member = [("member", name)];
        self.add(
            "member_state",
            "1 for each member's current state",
            labels,
            &[member[0], ("state", &format!("{state:?}"))],
            1.0,
        );
        let Some((reading, latency)) = vitals.and_then(|vitals| vitals.answer().zip(vitals.latency())) else { return };
        self.add(
            "member_probe_seconds",
            "How long the latest probe took, if it worked",
            labels,
            &member,
            latency.as_secs_f64(),
        );
        self.add("member_db_size_bytes", "The database file's size", labels, &member, reading.db_size as f64);
        self.add(
            "member_db_in_use_bytes",
            "The part of the database in use",
            labels,
            &member,
            reading.db_in_use as f64,
        );
        if let Some(quota) = reading.db_quota.or(quota) {
            self.add("member_db_quota_bytes", "The size at which writes are refused", labels, &member, quota as f64);
        }
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut samples = Samples::default();
        samples.add(
            "leader",
            "1 on the replica that holds the lease",
            &Shared::default(),
            &[],
            self.standing.leads().into(),
        );
        for ((namespace, watch), state) in self.watches.states() {
            let labels = [("watch", watch.to_owned()), ("namespace", namespace)].into();
            samples.add(
                "watch_fresh",
                "1 while a watch is in step with the API server",
                &labels,
                &[],
                state.fresh.into(),
            );
            samples.add(
                "watch_errors",
                "How often a watch has failed under this leader",
                &labels,
                &[],
                state.errors as f64,
            );
        }
        lock(&self.clusters)
            .retain(|labels, gauges| gauges.upgrade().map(|gauges| samples.cluster(labels, &lock(&gauges))).is_some());
        for ((name, help), samples) in samples.0 {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (base, more, value) in samples {
                metric.encode_family(&(&*base, more))?.encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}
