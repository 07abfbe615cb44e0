//! A member's Pod: the stock etcd image, alone, fit for the `restricted` Pod Security level.

use serde_json::{Value, json};

use super::{
    Renderer,
    flags::{DATA_MOUNT, TLS_MOUNT},
    overlay,
};
use crate::api::names::{self, Names, Ordinal};

const USER: u32 = 65532;

/// What a member does when it starts and finds no data; with data, etcd ignores all of this. It reaches etcd through
/// annotations, which the kubelet reads again at every container start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Boot {
    /// Founds a cluster with these members.
    Found(String),
    /// Joins these members.
    Join(String),
    /// Exits: it is told to join a cluster that lists nobody else.
    Fused,
}

impl Boot {
    pub fn annotations(&self, names: &Names, ordinal: Ordinal) -> Value {
        let (state, members) = match self {
            Self::Found(members) => ("new", members.clone()),
            Self::Join(members) => ("existing", members.clone()),
            Self::Fused => ("existing", only(names, ordinal)),
        };
        json!({names::INITIAL_STATE_ANNOTATION: state, names::INITIAL_CLUSTER_ANNOTATION: members})
    }

    pub fn read(state: &str, members: &str, names: &Names, ordinal: Ordinal) -> Self {
        match state {
            "existing" if members == only(names, ordinal) => Self::Fused,
            "existing" => Self::Join(members.into()),
            _ => Self::Found(members.into()),
        }
    }
}

fn only(names: &Names, ordinal: Ordinal) -> String {
    format!("{}={}", names.member(ordinal), names.peer_url(ordinal))
}

impl Renderer<'_> {
    /// `volume` is the size of the member's claim.
    pub fn pod(&self, ordinal: Ordinal, boot: &Boot, volume: u64) -> Value {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": self.pod_spec(ordinal, volume)});
        overlay::apply(&mut pod, &self.cluster.spec.pod_template.0);

        // Laid on last, so that no template can undo it.
        let mut ours = json!({"metadata": self.of_member(self.owned(&self.names.member(ordinal)), ordinal)});
        ours["metadata"]["labels"][names::SERVING_LABEL] = Value::Null;
        ours["metadata"]["labels"][names::VOTER_LABEL] = Value::Null;
        ours["metadata"]["annotations"] = boot.annotations(&self.names, ordinal);
        ours["metadata"]["annotations"][names::REPLACE_ANNOTATION] = Value::Null;
        if let Boot::Found(_) = boot {
            ours["spec"] = json!({"readinessGates": [{"conditionType": names::FUSE_GATE}]});
        }
        if let Value::Object(ours) = &ours {
            overlay::apply(&mut pod, ours);
        }
        pod
    }

    fn pod_spec(&self, ordinal: Ordinal, volume: u64) -> Value {
        let apart = |weight: u32, topology: &str| {
            let labels = json!({names::CLUSTER_LABEL: self.names.cluster, names::TOKEN_LABEL: self.token});
            json!({"weight": weight, "podAffinityTerm": {"topologyKey": topology, "labelSelector": {"matchLabels": labels}}})
        };
        json!({
            "containers": [self.container(ordinal, volume)],
            "volumes": [
                {"name": "data", "persistentVolumeClaim": {"claimName": self.names.member(ordinal)}},
                {"name": "tls", "secret": {"secretName": self.names.member_secret(ordinal), "defaultMode": 0o440}},
            ],
            // Preferred and not required, so that a cluster also starts on one node.
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
                apart(100, "kubernetes.io/hostname"), apart(100, "topology.kubernetes.io/zone"),
            ]}},
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"},
            },
            "automountServiceAccountToken": false,
            // A Service named etcd would inject ETCD_* variables.
            "enableServiceLinks": false,
        })
    }

    fn container(&self, ordinal: Ordinal, volume: u64) -> Value {
        let from = |name: &str, annotation: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": format!("metadata.annotations['{annotation}']")}}});
        json!({
            "name": names::CONTAINER,
            "image": self.image(),
            "command": ["etcd"],
            "args": self.args(ordinal, volume),
            "env": [
                from("ETCD_INITIAL_CLUSTER", names::INITIAL_CLUSTER_ANNOTATION),
                from("ETCD_INITIAL_CLUSTER_STATE", names::INITIAL_STATE_ANNOTATION),
            ],
            "ports": [
                {"name": "client", "containerPort": names::CLIENT_PORT},
                {"name": "peer", "containerPort": names::PEER_PORT},
                {"name": "metrics", "containerPort": names::METRICS_PORT},
            ],
            "resources": self.resources(),
            // No liveness probe: a restart mends none of what would fail it.
            "readinessProbe": {
                "httpGet": {"path": "/readyz", "port": "metrics"}, "periodSeconds": 1, "timeoutSeconds": 3, "failureThreshold": 3,
            },
            "volumeMounts": [{"name": "data", "mountPath": DATA_MOUNT}, {"name": "tls", "mountPath": TLS_MOUNT, "readOnly": true}],
            // This is how etcd's last error reaches the status, with no right to read logs.
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        })
    }

    fn image(&self) -> String {
        let image = self.cluster.spec.image.as_deref().unwrap_or(&self.site.etcd_image);
        let pinned = image.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        if pinned { image.into() } else { format!("{image}:v{}", self.cluster.spec.version) }
    }

    fn resources(&self) -> Value {
        let asked = &self.cluster.spec.resources;
        let mut resources = json!(asked);
        // With only a limit, Kubernetes requests that limit; a default above it would be refused.
        for (name, default) in [("cpu", "100m"), ("memory", "256Mi")] {
            if !asked.requests.contains_key(name) && !asked.limits.contains_key(name) {
                resources["requests"][name] = default.into();
            }
        }
        resources
    }
}
