//! A cluster's Kubernetes objects at one moment, from the caches or read afresh.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service},
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};
use serde_json::json;

use crate::{
    api::{
        EtcdCluster, EtcdRestore,
        names::{self, Names},
    },
    controller::{
        Scope,
        cache::{ByName, Cached},
    },
    health::Reason,
    plan::Record,
    platform::{Failure, objects::is_ours},
    render,
};

pub const STATE_KEY: &str = "state.json";

#[derive(Clone, Default)]
pub struct Snapshot {
    pub state: Option<Arc<ConfigMap>>,
    pub pods: ByName<Pod>,
    pub claims: ByName<PersistentVolumeClaim>,
    pub secrets: ByName<Secret>,
    pub services: ByName<Service>,
    pub budgets: ByName<PodDisruptionBudget>,
    pub restores: ByName<EtcdRestore>,
}

impl Snapshot {
    /// Absent until every cache has been filled.
    pub fn cached(scope: &Scope, names: &Names) -> Option<Self> {
        let caches = &scope.caches;
        Some(Self {
            state: caches.states.of(names)?.remove(&names.state()),
            pods: caches.pods.of(names)?,
            claims: caches.claims.of(names)?,
            secrets: caches.secrets.of(names)?,
            services: caches.services.of(names)?,
            budgets: caches.budgets.of(names)?,
            // Trouble with this watch must not hold up repairs. A restore in flight is read afresh before any step.
            restores: caches.restores.of(names).unwrap_or_default(),
        })
    }

    /// Fails as stale if `cluster` is no longer what the API server has; its watch event is then on the way.
    pub async fn read(scope: &Scope, cluster: &EtcdCluster) -> Result<Self, Failure> {
        let names = &cluster.names();
        // The record first. A write that finds it unchanged then knows that no other step came between.
        let state = state(scope, names).await?;
        let current = async {
            let current = scope.api::<EtcdCluster>(&names.namespace).get_metadata_opt(&names.cluster).await;
            let current = current.map_err(|error| Failure::of("Reading this resource", &error))?;
            let identity = |meta: &kube::api::ObjectMeta| {
                let restart = meta
                    .annotations
                    .as_ref()
                    .and_then(|annotations| annotations.get(names::RESTART_ANNOTATION).cloned());
                (meta.uid.clone(), meta.generation, meta.deletion_timestamp.is_some(), restart)
            };
            current.filter(|current| identity(&current.metadata) == identity(&cluster.metadata)).ok_or(Failure::Stale)
        };
        let (_, pods, claims, secrets, services, budgets) = tokio::try_join!(
            current,
            list(scope, names),
            list(scope, names),
            list(scope, names),
            list(scope, names),
            list(scope, names)
        )?;
        let mut snapshot = Self { state, pods, claims, secrets, services, budgets, restores: ByName::new() };
        let in_flight = snapshot.record().is_ok_and(|record| record.is_some_and(|record| record.restore.is_some()));
        if in_flight || scope.caches.restores.of(names).is_some_and(|restores| !restores.is_empty()) {
            let all = scope.api::<DeserializeGuard<EtcdRestore>>(&names.namespace).list(&ListParams::default()).await;
            let all = all.map_err(|error| Failure::of("Listing etcdrestores", &error))?;
            let own = all.into_iter().filter_map(|restore| restore.0.ok()).filter(|restore| restore.names() == *names);
            snapshot.restores = own.map(|restore| (restore.name_any(), Arc::new(restore))).collect();
        }
        Ok(snapshot)
    }

    pub fn min_available(&self) -> usize {
        match self.budgets.values().find_map(|budget| budget.spec.as_ref()?.min_available.as_ref()) {
            Some(IntOrString::Int(least)) => least.unsigned_abs() as usize,
            _ => 0,
        }
    }

    pub fn record(&self) -> Result<Option<Record>, Failure> {
        let Some(state) = &self.state else { return Ok(None) };
        let json = state.data.as_ref().and_then(|data| data.get(STATE_KEY)).map_or("", String::as_str);
        Record::read(json).map(Some).map_err(|why| {
            let message = format!("ConfigMap {} cannot be read, so nothing is changed: {why}. Deleting it has it rebuilt from the claims.", state.name_any());
            Failure::Lasting(Reason::new("RecordsDisagree", message))
        })
    }
}

/// By name, because a list waits up to 100 ms for the API server's own cache.
async fn state(scope: &Scope, names: &Names) -> Result<Option<Arc<ConfigMap>>, Failure> {
    let state = scope.api::<ConfigMap>(&names.namespace).get_opt(&names.state()).await;
    let state = state.map_err(|error| Failure::of(&format!("Reading ConfigMap {}", names.state()), &error))?;
    Ok(state.filter(|state| is_ours(&json!({"metadata": render::kept(names, "")}), &json!(state))).map(Arc::new))
}

async fn list<K: Cached>(scope: &Scope, names: &Names) -> Result<ByName<K>, Failure> {
    let list = scope.api::<K>(&names.namespace).list(&ListParams::default().labels(&names.selector())).await;
    let list = list.map_err(|error| Failure::of(&format!("Listing {}", K::plural(&())), &error))?;
    Ok(list.into_iter().map(|object| (object.name_any(), Arc::new(object))).collect())
}
