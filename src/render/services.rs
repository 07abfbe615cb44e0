//! The Services and the disruption budget.

use serde_json::{Value, json};

use super::Renderer;
use crate::api::names::{self, Ordinal};

fn port(name: &str, number: u16) -> Value {
    json!({"name": name, "port": number, "targetPort": name})
}

impl Renderer<'_> {
    /// A ClusterIP resolves before the Pod starts and after it dies, so no DNS cache ever holds a wrong answer.
    pub fn member_service(&self, ordinal: Ordinal, clients: bool) -> Value {
        let name = self.names.member(ordinal);
        let mut ports = vec![port("peer", names::PEER_PORT), port("metrics", names::METRICS_PORT)];
        ports.extend(clients.then(|| port("client", names::CLIENT_PORT)));
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": self.of_member(self.owned(&name), ordinal),
            "spec": {"selector": self.selector(names::MEMBER_LABEL, &name), "publishNotReadyAddresses": true, "ports": ports},
        })
    }

    pub fn client_service(&self) -> Value {
        let spec = &self.cluster.spec.service;
        let mut metadata = self.owned(&self.cluster.service_name());
        if !spec.annotations.is_empty() {
            metadata["annotations"] = json!(spec.annotations);
            metadata["annotations"][names::OWN_ANNOTATIONS] =
                spec.annotations.keys().cloned().collect::<Vec<_>>().join(",").into();
        }
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {
                "type": spec.type_,
                "selector": self.selector(names::SERVING_LABEL, "true"),
                "ports": [port("client", names::CLIENT_PORT)],
            },
        })
    }

    pub fn budget(&self, min_available: usize) -> Value {
        json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": self.owned(&self.names.cluster),
            "spec": {"minAvailable": min_available, "selector": {"matchLabels": self.selector(names::VOTER_LABEL, "true")}},
        })
    }
}
