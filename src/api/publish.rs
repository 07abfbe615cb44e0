//! `publish`, on both cluster kinds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Tally;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PublishSpec {
    /// A headless Service to make in this namespace, whose DNS name gives the proven members.
    #[schemars(length(max = 63))]
    pub service: Option<String>,
    /// A name for external-dns to serve, through a DNSEndpoint.
    #[schemars(length(max = 180))]
    pub dns_name: Option<String>,
    /// The lifetime of `dnsName`'s records, in seconds.
    #[serde(default = "thirty")]
    #[schemars(range(min = 1, max = 86400))]
    pub ttl: u32,
    /// Other Kubernetes clusters in which to make `service` too. The members' addresses must be routable from there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub clusters: Vec<RemoteCluster>,
}

fn thirty() -> u32 {
    30
}

impl PublishSpec {
    pub fn dns_name(&self) -> Option<String> {
        self.dns_name.as_ref().map(|name| name.trim_end_matches('.').to_ascii_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemoteCluster {
    /// What to call it in the status.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// A Secret in this namespace with a kubeconfig under the key `kubeconfig` or `value`. It may name no command
    /// and no file.
    #[schemars(length(max = 253))]
    pub kubeconfig_secret: String,
    /// The namespace to publish in. Default: the one with this namespace's name.
    #[schemars(length(max = 63))]
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PublishedStatus {
    #[serde(flatten)]
    pub tally: Tally,
    /// No member proves quorum just now, so `members` is the last set that did.
    #[serde(default)]
    pub stale: bool,
    /// What is published.
    #[serde(default)]
    pub members: Vec<PublishedMember>,
    /// One row a target.
    #[serde(default)]
    pub targets: Vec<TargetStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PublishedMember {
    /// Its label in DNS.
    pub name: String,
    /// The address and port at which it answered as a voter.
    pub address: std::net::SocketAddr,
    /// Whether it speaks TLS there.
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetStatus {
    #[serde(flatten)]
    pub place: Place,
    /// For another cluster, how it is reached; kept so that it can be cleaned up after it leaves the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig_secret: Option<String>,
    /// Ensured, Missed or Failed; or Removing, which is not counted.
    pub state: TargetState,
    /// Why it is not Ensured, as one stable word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why it is not Ensured, in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    /// Service or DNSEndpoint.
    pub kind: PlaceKind,
    /// The other cluster's name; absent for this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.cluster {
            Some(cluster) => write!(f, "cluster {cluster}"),
            None => write!(f, "{:?} {}", self.kind, self.name),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum PlaceKind {
    Service,
    DNSEndpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TargetState {
    Ensured,
    Missed,
    Failed,
    Removing,
}
