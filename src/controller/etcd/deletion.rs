//! What deleting the resource does to the data. There is a finalizer only under `whenDeleted: Delete`, so by default
//! deletion needs no operator and removes nothing that matters. It never needs etcd.

use std::time::Duration;

use super::snapshot::Snapshot;
use crate::{
    api::{EtcdCluster, WhenDeleted},
    controller::{Scope, finalizer::Finalizer},
    platform::{Failure, worst},
};

pub const FINALIZER: &str = "quorate.dev/delete-data";

/// Returns when to try again, if it did not work.
pub async fn settle(cluster: &EtcdCluster, finalizer: &mut Finalizer, scope: &Scope) -> Option<Duration> {
    let deletes_data = cluster.spec.storage.when_deleted == WhenDeleted::Delete;
    let going = cluster.metadata.deletion_timestamp.is_some();
    let first = async { if going && deletes_data { delete_data(cluster, scope).await } else { Ok(()) } };
    finalizer.set_after(cluster, deletes_data && !going, scope, first).await
}

async fn delete_data(cluster: &EtcdCluster, scope: &Scope) -> Result<(), Failure> {
    // Afresh: a stale cache may show this name as going when it is already another cluster's.
    let (snapshot, names, objects) = (Snapshot::read(scope, cluster).await?, cluster.names(), &scope.objects);
    let mut outcomes = Vec::new();
    for claim in snapshot.claims.values() {
        outcomes.push(objects.remove(&**claim, None).await);
    }
    for secret in [names.client_ca(), names.pki()].iter().filter_map(|name| snapshot.secrets.get(name)) {
        outcomes.push(objects.remove(&**secret, None).await);
    }
    if let Some(state) = &snapshot.state {
        outcomes.push(objects.remove(&**state, None).await);
    }
    worst(outcomes.into_iter().filter(|outcome| *outcome != Err(Failure::Stale)))
}
