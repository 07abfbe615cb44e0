use serde_json::{Value, json};

use super::Renderer;
use crate::api::{
    ClusterId, MemberId,
    names::{self, Ordinal},
};

impl Renderer<'_> {
    /// It has no owner, so that nothing but the operator's own decision can delete it. `size` overrides the spec's.
    pub fn claim(&self, ordinal: Ordinal, size: Option<u64>) -> Value {
        let storage = &self.cluster.spec.storage;
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": self.of_member(self.kept(&self.names.member(ordinal)), ordinal),
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": storage.storage_class_name,
                "resources": {"requests": {"storage": size.map_or(json!(storage.size), |bytes| json!(bytes.to_string()))}},
            },
        })
    }
}

/// The annotations from which the record can be rebuilt.
pub fn claim_mark(cluster: ClusterId, member: MemberId) -> Value {
    json!({names::CLUSTER_ID_ANNOTATION: cluster, names::MEMBER_ID_ANNOTATION: member, names::FUSED_ANNOTATION: "true"})
}
