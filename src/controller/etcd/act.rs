//! Acting: each chore and act as the one request that it stands for. Nothing is decided here.

use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{
    Live,
    pass::{Sight, World},
    pods,
    snapshot::STATE_KEY,
};
use crate::{
    api::{
        EtcdCluster,
        names::{self, Ordinal},
    },
    controller::driver::Kind,
    health::{Fault, FaultKind, Reason},
    plan::{Act, Call, Chore, Observed, Record},
    platform::drift::worst,
    platform::objects::{Address, Failure},
    render::{self, Renderer},
};

/// A hung process will not use its usual thirty seconds.
const KILL_GRACE: Duration = Duration::from_secs(2);

impl Live<'_> {
    fn render(&self) -> Renderer<'_> {
        Renderer::new(self.cluster, &self.scope.site, self.record.as_ref().map_or("", |record| &record.token))
    }

    fn pod(&self, ordinal: Ordinal) -> Result<&Pod, Failure> {
        self.snapshot.pods.get(&self.cluster.names().member(ordinal)).map(AsRef::as_ref).ok_or(Failure::Stale)
    }

    fn claim(&self, ordinal: Ordinal) -> Result<&PersistentVolumeClaim, Failure> {
        self.snapshot.claims.get(&self.cluster.names().member(ordinal)).map(AsRef::as_ref).ok_or(Failure::Stale)
    }

    async fn furnish(&self) -> Result<(), Failure> {
        let outcomes = join_all(self.fixtures.changes.iter().map(|change| change.make(&self.scope.objects))).await;
        worst(self.fixtures.trouble.clone().map(Err).into_iter().chain(outcomes))
    }

    async fn call(&self, call: Call, via: Ordinal) -> Result<(), Failure> {
        let names = &self.cluster.names();
        let call_it = |etcd: crate::client::etcd::Etcd| async move {
            match call {
                Call::AddLearner(ordinal) => etcd.add_learner(&names.peer_url(ordinal)).await,
                Call::Promote(id) => etcd.promote(id).await,
                Call::Remove(id) => etcd.remove(id).await,
            }
        };
        let doing = match call {
            Call::AddLearner(ordinal) => format!("Adding {} as a learner", names.member(ordinal)),
            Call::Promote(id) => format!("Promoting the learner {id}"),
            Call::Remove(id) => format!("Removing the member {id}"),
        };
        self.memory
            .monitor
            .call(&names.member(via), call_it)
            .await
            .map_err(|fault| declined(&doing, &names.member(via), fault))
    }
}

fn declined(doing: &str, via: &str, fault: Fault) -> Failure {
    let message = format!("{doing} through {via}: {fault}.");
    match fault.kind {
        FaultKind::Declined => Failure::NotYet(Reason::new("AwaitingEtcd", message)),
        _ => Failure::Passing(Reason::new("EtcdError", message)),
    }
}

impl World for Live<'_> {
    fn now(&self) -> Instant {
        Instant::now()
    }

    async fn look(&mut self, sight: Sight) -> Result<Observed, Failure> {
        self.observe(sight).await
    }

    async fn is_free(&self, ordinal: Ordinal) -> Result<bool, Failure> {
        let render = self.render();
        let (member, secret) = (render.names.member(ordinal), render.names.member_secret(ordinal));
        let wanted = [("Pod", &member), ("PersistentVolumeClaim", &member), ("Service", &member), ("Secret", &secret)]
            .map(|(kind, name)| json!({"apiVersion": "v1", "kind": kind, "metadata": render.kept(name)}));
        let free = join_all(wanted.iter().map(|wanted| self.scope.objects.is_free_or_ours(wanted))).await;
        free.into_iter().try_fold(true, |all, free| Ok(free? && all))
    }

    async fn chore(&self, chore: &Chore) -> Result<(), Failure> {
        let (objects, render) = (&self.scope.objects, self.render());
        match chore {
            Chore::Furnish => self.furnish().await,
            Chore::CreateClaim(ordinal) => objects.create(&render.claim(*ordinal)).await,
            Chore::MarkClaim(ordinal) => {
                let ids = self.record.as_ref().and_then(|record| record.cluster_id.zip(record.seats.get(ordinal)?.id));
                let (cluster, member) = ids.ok_or(Failure::Stale)?;
                objects
                    .patch_metadata(self.claim(*ordinal)?, json!({"annotations": render::claim_mark(cluster, member)}))
                    .await
            }
            Chore::DeleteClaim(ordinal) => objects.remove(self.claim(*ordinal)?, None).await,
            Chore::CreatePod(ordinal, boot) => {
                let volume =
                    pods::requested_size(self.claim(*ordinal)?).unwrap_or(self.cluster.spec.storage.size.bytes());
                info!(member = render.names.member(*ordinal), "creating its Pod");
                objects.create(&render.pod(*ordinal, boot, volume)).await
            }
            Chore::SetBoot(ordinal, boot) => {
                let pod = self.pod(*ordinal)?;
                // With the resourceVersion, a late write cannot undo the fuse.
                let metadata = json!({
                    "annotations": boot.annotations(&render.names, *ordinal),
                    "ownerReferences": render::owner(self.cluster),
                    "resourceVersion": pod.resource_version().filter(|_| *boot != render::Boot::Fused),
                });
                objects.patch_metadata(pod, without_nulls(metadata)).await
            }
            Chore::PassGate(ordinal) => objects.set_pod_condition(self.pod(*ordinal)?, names::FUSE_GATE).await,
            Chore::Label(ordinal, labels) => {
                let (serving, voter) = (labels.serving.then_some("true"), labels.voter.then_some("true"));
                let labels = json!({"labels": {names::SERVING_LABEL: serving, names::VOTER_LABEL: voter}});
                objects.patch_metadata(self.pod(*ordinal)?, labels).await
            }
            Chore::DeletePod(ordinal) => objects.remove(self.pod(*ordinal)?, None).await,
            Chore::PurgePod(ordinal) => objects.remove(self.pod(*ordinal)?, Some(Duration::ZERO)).await,
        }
    }

    async fn write(&self, record: &Record) -> Result<(), Failure> {
        let render = self.render();
        let data = json!({STATE_KEY: format!("{:#}", json!(record))});
        match &self.snapshot.state {
            Some(state) => {
                let patch = json!({"metadata": {"resourceVersion": state.resource_version()}, "data": data});
                self.scope.objects.patch(&Address::of(&**state), &patch).await
            }
            None => {
                let state = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": render.kept(&render.names.state()), "data": data});
                self.scope.objects.create(&state).await
            }
        }
    }

    async fn act(&self, act: &Act) -> Result<(), Failure> {
        match act {
            Act::Call { call, via } => self.call(*call, *via).await,
            Act::MoveLeader { from, to } => {
                let from = self.cluster.names().member(*from);
                let moved = self.memory.monitor.call(&from, |etcd| async move { etcd.move_leader(*to).await }).await;
                moved.map_err(|fault| declined("Moving the leader", &from, fault))
            }
            Act::Kill(ordinal) => self.scope.objects.remove(self.pod(*ordinal)?, Some(KILL_GRACE)).await,
            Act::DeleteClaim(ordinal) => self.scope.objects.remove(self.claim(*ordinal)?, None).await,
        }
    }

    async fn announce(&self, event: &Reason) {
        info!(step = event.reason, "{}", event.message);
        self.scope.objects.announce(self.cluster, false, event).await;
    }

    fn complain(&self, why: &Reason, retry_in: Duration) {
        warn!(reason = why.reason, cause = why.message, ?retry_in, "a change failed; retrying");
        self.scope.metrics.failed(EtcdCluster::WATCH, why.reason);
    }
}

fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
