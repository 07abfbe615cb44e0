use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BackupSpec, ClusterStatus, HealthSpec, PublishSpec};

/// Where the cluster is, and how to ask it.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "quorate.dev", version = "v1alpha1", kind = "ExternalCluster", namespaced, status = "ClusterStatus")]
#[kube(category = "quorate", doc = "An etcd or TiDB PD cluster that runs elsewhere. Quorate never changes it.")]
#[serde(rename_all = "camelCase")]
pub struct ExternalClusterSpec {
    /// Etcd (3.4 to 3.7), or PD for TiDB's placement driver.
    #[serde(default)]
    pub protocol: Protocol,
    /// Up to 16 client addresses, such as https://10.0.0.1:2379. The port defaults to 2379, and the scheme to
    /// https if `credentialsSecret` holds a certificate, else http.
    #[schemars(length(min = 1, max = 16), inner(length(max = 300)))]
    pub endpoints: Vec<String>,
    /// Members: probe every member that the cluster lists. None: probe only `endpoints`.
    #[serde(default)]
    pub discovery: Discovery,
    /// A Secret in this namespace with any of `ca.crt`; `tls.crt` and `tls.key`; `username` and `password`.
    #[schemars(length(max = 253))]
    pub credentials_secret: Option<String>,
    /// The DNS name to expect in the members' certificates. Default: the host that is dialled.
    #[schemars(length(max = 253))]
    pub server_name: Option<String>,
    /// How many members there should be. Each one short of it counts as missed.
    #[schemars(range(min = 1, max = 32))]
    pub expected_members: Option<u32>,
    /// How members are probed.
    #[serde(default)]
    pub health: HealthSpec,
    /// Etcd only: scheduled backups. The credentials must be root's if auth is on.
    pub backup: Option<BackupSpec>,
    /// Where to publish the addresses of the members that are proved healthy.
    pub publish: Option<PublishSpec>,
}

/// A longer member list is refused, which bounds the connections that one resource can cause.
pub const MAX_MEMBERS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Protocol {
    #[default]
    Etcd,
    PD,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Discovery {
    #[default]
    Members,
    None,
}
