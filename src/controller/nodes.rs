//! The little that matters about Nodes: where they are, whether they are cordoned, and whether any worker is Ready.

use std::{collections::HashMap, pin::pin, sync::Mutex};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, runtime::watcher::Event};
use tokio::sync::watch;

use crate::{plan, platform::lock};

#[derive(Clone, Debug, PartialEq)]
struct Summary {
    zone: Option<String>,
    cordoned: bool,
    worker: bool,
    ready: bool,
}

#[derive(Default)]
pub struct Nodes {
    known: Mutex<HashMap<String, Summary>>,
    changed: watch::Sender<()>,
}

impl Nodes {
    pub fn place(&self, name: &str) -> plan::Node {
        let summary = lock(&self.known).get(name).cloned();
        let cordoned = summary.as_ref().is_some_and(|node| node.cordoned);
        plan::Node { name: name.into(), zone: summary.and_then(|node| node.zone), cordoned }
    }

    /// A control-plane node can be Ready while the network to all the others is down, so it does not count.
    pub fn all_workers_down(&self) -> bool {
        let known = lock(&self.known);
        let mut workers = known.values().filter(|node| node.worker).peekable();
        workers.peek().is_some() && workers.all(|node| !node.ready)
    }

    pub fn changes(&self) -> impl Stream<Item = ()> + Send + Sync + use<> {
        stream::unfold(self.changed.subscribe(), |mut changed| async move {
            changed.changed().await.ok().map(|()| ((), changed))
        })
    }

    pub async fn follow(&self, events: impl Stream<Item = Event<Node>>) {
        let (mut events, mut listed) = (pin!(events), HashMap::new());
        while let Some(event) = events.next().await {
            let mut known = lock(&self.known);
            let changed = match event {
                Event::Init => {
                    listed.clear();
                    false
                }
                Event::InitApply(node) => {
                    listed.insert(node.name_any(), summarise(&node));
                    false
                }
                Event::InitDone => {
                    *known = std::mem::take(&mut listed);
                    true
                }
                Event::Apply(node) => known.insert(node.name_any(), summarise(&node)) != Some(summarise(&node)),
                Event::Delete(node) => known.remove(&node.name_any()).is_some(),
            };
            if changed {
                self.changed.send_replace(());
            }
        }
    }
}

fn summarise(node: &Node) -> Summary {
    let roles = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    Summary {
        zone: node.labels().get("topology.kubernetes.io/zone").cloned(),
        cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        worker: !roles.iter().any(|role| node.labels().contains_key(*role)),
        ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    async fn braked(nodes: &[(bool, &str)]) -> bool {
        let node = |(n, (control_plane, ready)): (usize, &(bool, &str))| {
            let labels = if *control_plane { json!({"node-role.kubernetes.io/control-plane": ""}) } else { json!({}) };
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            Event::Apply(
                serde_json::from_value(
                    json!({"metadata": {"name": n.to_string(), "labels": labels}, "status": status}),
                )
                .unwrap(),
            )
        };
        let known = Nodes::default();
        known.follow(stream::iter(nodes.iter().enumerate().map(node))).await;
        known.all_workers_down()
    }

    #[tokio::test]
    async fn only_a_ready_worker_proves_the_network() {
        assert!(braked(&[(true, "True"), (false, "Unknown"), (false, "False")]).await);
        assert!(!braked(&[(true, "Unknown"), (false, "Unknown"), (false, "True")]).await);
        assert!(!braked(&[(true, "True")]).await);
    }
}
