//! The objects that carry our labels, by cluster. kube's own store would make each reconcile scan every cluster's.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Debug,
    future::ready,
    sync::{Arc, Mutex},
};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{ConfigMap, PersistentVolumeClaim, Pod, PodSpec, Secret, Service},
        policy::v1::PodDisruptionBudget,
    },
};
use kube::{Resource, ResourceExt, core::DeserializeGuard, runtime::watcher::Event};
use serde::de::DeserializeOwned;

use super::Scope;
use crate::{
    api::{
        EtcdBackup, EtcdRestore,
        names::{self, Names},
    },
    platform::lock,
};

pub type ByName<K> = BTreeMap<String, Arc<K>>;
type Wake<'a> = &'a (dyn Fn(&str, &str) + Sync);

pub const WATCHES: [&str; 6] = ["pods", "claims", "configmaps", "secrets", "services", "budgets"];

#[derive(Default)]
pub struct Caches {
    pub pods: Cache<Pod>,
    pub claims: Cache<PersistentVolumeClaim>,
    pub states: Cache<ConfigMap>,
    pub secrets: Cache<Secret>,
    pub services: Cache<Service>,
    pub budgets: Cache<PodDisruptionBudget>,
    /// These two are by the cluster that they name.
    pub backups: Cache<EtcdBackup>,
    pub restores: Cache<EtcdRestore>,
}

impl Caches {
    pub async fn follow(&self, scope: &Scope, wake: Wake<'_>, wake_either_kind: Wake<'_>) {
        let [pods, claims, states, secrets, services, budgets] = WATCHES;
        let slim = |pod: &mut Pod| {
            pod.spec = pod.spec.take().map(|spec| PodSpec {
                node_name: spec.node_name,
                readiness_gates: spec.readiness_gates,
                ..PodSpec::default()
            });
        };
        tokio::join!(
            self.pods.follow(labelled(pods, scope), wake, owner, slim),
            self.claims.follow(labelled(claims, scope), wake, owner, |_| ()),
            self.states.follow(labelled(states, scope), wake, owner, |_| ()),
            self.secrets.follow(labelled(secrets, scope), wake, owner, |_| ()),
            self.services.follow(labelled(services, scope), wake, owner, |_| ()),
            self.budgets.follow(labelled(budgets, scope), wake, owner, |_| ()),
            self.backups.follow(readable("backups-by-cluster", scope), wake_either_kind, EtcdBackup::names, |_| ()),
            self.restores.follow(readable("restores-by-cluster", scope), wake, EtcdRestore::names, |_| ()),
        );
    }

    /// Wakes the clusters that have a Pod on one of these nodes.
    pub fn wake_on_nodes(&self, moved: &dyn Fn(&str) -> bool, wake: Wake<'_>) {
        let is_there =
            |pod: &Arc<Pod>| moved(pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default());
        for (names, _) in lock(&self.pods.0).iter().flatten().filter(|(_, pods)| pods.values().any(is_there)) {
            wake(&names.namespace, &names.cluster);
        }
    }
}

pub trait Cached:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug + Send + 'static
{
}

impl<K> Cached for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug + Send + 'static
{
}

fn labelled<K: Cached>(watch: &'static str, scope: &Scope) -> BoxStream<'static, Event<K>> {
    scope.watches.watch(watch, scope.watched(), &names::selector()).boxed()
}

/// Leaves out what cannot be decoded. Its own controller reports that.
fn readable<K: Cached>(watch: &'static str, scope: &Scope) -> BoxStream<'static, Event<K>> {
    let decoded = |event: Event<DeserializeGuard<K>>| match event {
        Event::Init => Some(Event::Init),
        Event::InitDone => Some(Event::InitDone),
        Event::InitApply(object) => object.0.ok().map(Event::InitApply),
        Event::Apply(object) => object.0.ok().map(Event::Apply),
        Event::Delete(object) => object.0.ok().map(Event::Delete),
    };
    scope.watches.watch(watch, scope.watched(), "").filter_map(move |event| ready(decoded(event))).boxed()
}

pub struct Cache<K>(Mutex<Option<HashMap<Names, ByName<K>>>>);

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<K: Cached> Cache<K> {
    /// Absent until the first list is in: not knowing is not the same as there being none.
    pub fn of(&self, names: &Names) -> Option<ByName<K>> {
        lock(&self.0).as_ref().map(|clusters| clusters.get(names).cloned().unwrap_or_default())
    }

    async fn follow(
        &self,
        mut events: BoxStream<'_, Event<K>>,
        wake: Wake<'_>,
        owner: fn(&K) -> Names,
        slim: fn(&mut K),
    ) {
        let mut listed = HashMap::new();
        let put = |clusters: &mut HashMap<Names, ByName<K>>, mut object: K| {
            object.meta_mut().managed_fields = None;
            slim(&mut object);
            clusters.entry(owner(&object)).or_default().insert(object.name_any(), Arc::new(object));
        };
        while let Some(event) = events.next().await {
            let mut cache = lock(&self.0);
            let touched = match (event, &mut *cache) {
                (Event::Init, _) => {
                    listed.clear();
                    continue;
                }
                (Event::InitApply(object), _) => {
                    put(&mut listed, object);
                    continue;
                }
                // What vanished while the watch was down has no event of its own.
                (Event::InitDone, cache) => {
                    let before = cache.replace(std::mem::take(&mut listed));
                    before.iter().chain(&*cache).flat_map(HashMap::keys).cloned().collect()
                }
                (Event::Apply(object), Some(clusters)) => {
                    let names = owner(&object);
                    put(clusters, object);
                    vec![names]
                }
                (Event::Delete(object), Some(clusters)) => {
                    let names = owner(&object);
                    let siblings = clusters.entry(names.clone()).or_default();
                    siblings.remove(&object.name_any());
                    if siblings.is_empty() {
                        clusters.remove(&names);
                    }
                    vec![names]
                }
                (_, None) => continue,
            };
            touched.iter().for_each(|names| wake(&names.namespace, &names.cluster));
        }
    }
}

fn owner<K: Cached>(object: &K) -> Names {
    let cluster = object.labels().get(names::CLUSTER_LABEL).cloned().unwrap_or_default();
    Names::beside(object, cluster)
}
