//! What deleting the resource does to the data. There is a finalizer only under `whenDeleted: Delete`, so by default
//! deletion needs no operator and removes nothing that matters. It never needs etcd.

use kube::ResourceExt;
use serde_json::json;

use super::snapshot::Snapshot;
use crate::{
    api::{EtcdCluster, WhenDeleted},
    controller::{Scope, drift::worst},
    platform::objects::Failure,
};

const FINALIZER: &str = "quorate.dev/delete-data";

/// Adds or removes the finalizer, and on deletion first does what it stands for.
pub async fn settle(cluster: &EtcdCluster, scope: &Scope) -> Result<(), Failure> {
    let has = cluster.finalizers().iter().any(|finalizer| finalizer == FINALIZER);
    let deletes_data = cluster.spec.storage.when_deleted == WhenDeleted::Delete;
    let going = cluster.metadata.deletion_timestamp.is_some();
    if has && going && deletes_data {
        delete_data(cluster, scope).await?;
    }
    let wants = deletes_data && !going;
    if has == wants {
        return Ok(());
    }
    let others = cluster.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
    let finalizers: Vec<_> = others.chain(wants.then_some(FINALIZER)).collect();
    scope
        .objects
        .patch_metadata(cluster, json!({"finalizers": finalizers, "resourceVersion": cluster.resource_version()}))
        .await
}

async fn delete_data(cluster: &EtcdCluster, scope: &Scope) -> Result<(), Failure> {
    // Afresh: a stale cache may show this name as going when it is already another cluster's.
    let (snapshot, names, objects) = (Snapshot::read(scope, cluster).await?, cluster.names(), &scope.objects);
    let mut outcomes = Vec::new();
    for claim in snapshot.claims.values() {
        outcomes.push(objects.remove(&**claim, None).await);
    }
    for secret in [names.client_ca(), names.peer_ca()].iter().filter_map(|name| snapshot.secrets.get(name)) {
        outcomes.push(objects.remove(&**secret, None).await);
    }
    if let Some(state) = &snapshot.state {
        outcomes.push(objects.remove(&**state, None).await);
    }
    worst(outcomes.into_iter().filter(|outcome| *outcome != Err(Failure::Stale)))
}
