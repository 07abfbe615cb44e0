//! The Jobs that take and restore snapshots. They run in the tenant's namespace with the tenant's identity, so the
//! operator never reads a store's credentials or a byte of data.

use serde_json::{Value, json};

use super::{Renderer, labelled, overlay, owner, restricted_container, restricted_pod};
use crate::api::{
    ClientTls, Location, PodTemplate, Release,
    names::{self, Names, Ordinal},
    work::{self, Order, Seed, SnapshotAuth},
};

/// Where a Pod may run. A restore's volume must be made where a member can use it.
const PLACEMENT: [&str; 6] =
    ["nodeName", "nodeSelector", "tolerations", "affinity", "schedulerName", "priorityClassName"];
const BACKUP_SECONDS: u32 = 3600;
const RESTORE_SECONDS: u32 = 6 * 3600;

/// A name of at most 63 characters that no other piece of work has.
pub fn name(readable: &str, unique: &str) -> String {
    let readable: String = readable.replace('.', "-").chars().take(54).collect();
    format!("{}-{}", readable.trim_end_matches('-'), unique.chars().take(8).collect::<String>())
}

/// The kubelet would expand $(NAME).
fn arguments(order: &Order) -> Value {
    json!(["worker", json!(order).to_string().replace('$', "$$")])
}

/// A Pod template with one container.
pub struct Worker(Value);

impl Worker {
    pub fn new(names: &Names, (image, assigned_user): (&str, bool), order: &Order) -> Self {
        let mut spec = restricted_pod(assigned_user);
        spec["restartPolicy"] = "Never".into();
        spec["containers"] = json!([{
            "name": names::WORKER_CONTAINER,
            "image": image,
            "args": arguments(order),
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": restricted_container(),
        }]);
        Self(json!({"metadata": {"labels": {names::WORKER_LABEL: names.cluster}}, "spec": spec}))
    }

    fn lay(&mut self, template: &Value) {
        template.as_object().into_iter().for_each(|fields| overlay::apply(&mut self.0, fields));
    }

    fn mount(&mut self, path: &str, mut volume: Value, read_only: bool) {
        volume["name"] = path.rsplit('/').next().into();
        let mounts = json!([{"name": volume["name"], "mountPath": path, "readOnly": read_only}]);
        let container = json!({"name": names::WORKER_CONTAINER, "volumeMounts": mounts});
        self.lay(&json!({"spec": {"volumes": [volume], "containers": [container]}}));
    }

    fn claim(&mut self, path: &str, claim: &str, read_only: bool) {
        self.mount(path, json!({"persistentVolumeClaim": {"claimName": claim}}), read_only);
    }

    pub fn secret(&mut self, path: &str, secret: &str) {
        self.mount(path, json!({"secret": {"secretName": secret, "defaultMode": 0o440}}), true);
    }

    pub fn store(&mut self, location: &Location, read_only: bool) {
        location.claim.iter().for_each(|claim| self.claim(work::CLAIM_MOUNT, claim, read_only));
        location.secret.iter().for_each(|secret| self.secret(work::STORE_SECRET_MOUNT, secret));
    }

    pub fn customise(&mut self, template: Option<&PodTemplate>) {
        self.lay(&json!(template));
    }

    pub fn pull_like(&mut self, members: &PodTemplate) {
        self.lay(&json!({"spec": {"imagePullSecrets": json!(members)["spec"]["imagePullSecrets"]}}));
    }

    pub fn backup_job(self, names: &Names, name: &str, owner: Value) -> Value {
        self.job(names, name, owner, BACKUP_SECONDS)
    }

    fn job(self, names: &Names, name: &str, owner: Value, deadline: u32) -> Value {
        let mut metadata = labelled(names, name);
        metadata["ownerReferences"] = owner;
        let gives_up = json!({"containerName": names::WORKER_CONTAINER, "operator": "In", "values": [work::GIVE_UP]});
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {
                "template": self.0,
                "backoffLimit": 2,
                "podFailurePolicy": {"rules": [
                    {"action": "FailJob", "onExitCodes": gives_up},
                    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                ]},
                "activeDeadlineSeconds": deadline,
                // Long enough to read a failure's log.
                "ttlSecondsAfterFinished": 3600,
            },
        })
    }

    pub fn pod(mut self, name: &str, deadline: u64) -> Value {
        self.lay(&json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"activeDeadlineSeconds": deadline},
        }));
        self.0
    }
}

pub enum Origin<'a> {
    File(&'a Location),
    Survivor(Ordinal),
}

impl Renderer<'_> {
    pub fn seed_job_name(&self) -> String {
        name(&format!("{}-restore", self.names.cluster), self.token)
    }

    /// The renderer's token is the new cluster's.
    pub fn seed_job(&self, seed: Ordinal, origin: &Origin, release: &Release, (floor, in_place): (i64, bool)) -> Value {
        let spec = &self.cluster.spec;
        let order = Order::Seed(Box::new(Seed {
            file: if let Origin::File(file) = origin { Some((*file).clone()) } else { None },
            member: self.names.member(seed),
            peer_url: self.names.peer_url(seed),
            token: self.token.into(),
            floor,
            quota: super::quota(spec, spec.storage.size.bytes()),
            minor: release.version.minor,
            auth: match (&spec.auth, spec.tls.client) {
                (Some(_), _) => SnapshotAuth::Reset,
                // In place, a snapshot's auth would lock out the clients that work now. A survivor's is theirs already.
                (None, ClientTls::Mutual) if !in_place || matches!(origin, Origin::Survivor(_)) => SnapshotAuth::Keep,
                (None, _) => SnapshotAuth::Refuse,
            },
        }));
        let mut installer = Worker::new(&self.names, (&self.site.image, self.site.assigned_user), &Order::Install);
        let mut worker = Worker::new(&self.names, (&self.image(release), self.site.assigned_user), &order);
        for pod in [&mut installer, &mut worker] {
            pod.mount(work::TOOLS_MOUNT, json!({"emptyDir": {}}), false);
        }
        let mut install = installer.0["spec"]["containers"][0].take();
        install["name"] = "install".into();
        worker.lay(&json!({"spec": {"initContainers": [install], "containers": [{
            "name": names::WORKER_CONTAINER,
            "command": [format!("{}/quorate", work::TOOLS_MOUNT)],
            "env": [{"name": "SSL_CERT_FILE", "value": format!("{}/{}", work::TOOLS_MOUNT, work::CA_BUNDLE)}],
        }]}}));
        worker.claim(work::DATA_MOUNT, &self.names.member(seed), false);
        match origin {
            Origin::File(file) => worker.store(file, true),
            Origin::Survivor(survivor) => worker.claim(work::SURVIVOR_MOUNT, &self.names.member(*survivor), true),
        }
        worker.customise(spec.backup.as_ref().map(|backup| &backup.pod_template));

        // A quota wants limits on every container.
        let resources = worker.0["spec"]["containers"][0]["resources"].clone();
        worker.lay(&json!({"spec": {"initContainers": [{"name": "install", "resources": resources}]}}));

        let member = &json!(spec.pod_template)["spec"];
        let mut inherited = json!({});
        for field in PLACEMENT {
            worker.lay(&json!({"spec": {field: null}}));
        }
        for field in PLACEMENT.into_iter().chain(["securityContext", "imagePullSecrets"]) {
            member.get(field).into_iter().for_each(|value| inherited[field] = value.clone());
        }
        // The members that it would keep away from are about to go.
        inherited["affinity"] = json!({"nodeAffinity": member["affinity"]["nodeAffinity"]});
        worker.lay(&json!({"spec": inherited}));
        worker.job(&self.names, &self.seed_job_name(), owner(self.cluster), RESTORE_SECONDS)
    }
}
