//! Reads a member's Pod into the planner's terms.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::core::v1::{ContainerStatus, Event, Pod, PodCondition, Secret},
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde_json::Value;

use crate::{
    api::names::{self, Ordinal},
    controller::nodes::Nodes,
    plan::{self, Blocked, Gate, Labels, Process},
    render::{Boot, Makings, Renderer, secrets},
};

/// Provisioning a volume or autoscaling a node can look like a lasting fault for about this long.
pub const GIVE_UP_AFTER: Duration = Duration::from_mins(2);
/// What etcd says when it has no data and is told to join a cluster that lists nobody else.
const FUSE_ERROR: &str = "cannot fetch cluster info from peer urls";

/// `events` are those of the Pod and of its claim, if it has been pending for a while.
pub fn pod(
    render: &Renderer,
    (ordinal, pod): (Ordinal, &Pod),
    makings: Option<Makings>,
    nodes: &Nodes,
    events: &[Event],
) -> plan::Pod {
    let (cluster, now) = (render.cluster, Timestamp::now());
    let note = |name| pod.annotations().get(name).map_or("", String::as_str);
    let label = |name| pod.labels().get(name).is_some_and(|value| value == "true");
    let holds = |type_| condition(pod, type_).is_some_and(|condition| condition.status == "True");
    let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    let differs = |name, wanted: fn(&Secret) -> String| {
        makings.as_ref().is_some_and(|makings| note(name) != wanted(makings.secret))
    };
    let distrusts = differs(names::TRUST_ANNOTATION, secrets::trust);
    plan::Pod {
        boot: Boot::read(
            note(names::INITIAL_STATE_ANNOTATION),
            note(names::INITIAL_CLUSTER_ANNOTATION),
            &render.names,
            ordinal,
        ),
        gate: match gates.any(|gate| gate.condition_type == names::FUSE_GATE) {
            true if holds(names::FUSE_GATE) => Gate::Passed,
            true => Gate::Closed,
            false => Gate::None,
        },
        labels: Labels { serving: label(names::SERVING_LABEL), voter: label(names::VOTER_LABEL) },
        adopted: pod.owner_references().iter().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref()),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()).map(|name| nodes.place(name)),
        process: process(pod),
        ready: holds("Ready"),
        terminating: pod.metadata.deletion_timestamp.is_some(),
        finished: matches!(phase(pod), "Failed" | "Succeeded") && pod.metadata.deletion_timestamp.is_none(),
        blocked: blocked(pod, events).map(|(reason, message)| {
            let definite = reason == "InvalidImageName" || (reason == "VolumePending" && message.contains("not found"));
            Blocked {
                reason,
                message: message.chars().take(600).collect(),
                lasting: definite || age(pod, now) > GIVE_UP_AFTER,
            }
        }),
        replace: asks_for_replacement(pod.annotations()),
        outdated: distrusts
            || makings.as_ref().is_some_and(|makings| note(names::INTENT_ANNOTATION) != render.intent(makings)),
        distrusts,
        unprompted: differs(names::CERTIFICATES_ANNOTATION, secrets::certificates)
            && pod.metadata.deletion_timestamp.is_none(),
        quota: note(names::QUOTA_ANNOTATION).parse().unwrap_or(u64::MAX),
    }
}

fn asks_for_replacement(annotations: &BTreeMap<String, String>) -> bool {
    annotations
        .get(names::REPLACE_ANNOTATION)
        .is_some_and(|value| !["false", "no", "0"].contains(&value.to_lowercase().as_str()))
}

pub fn age(pod: &Pod, now: Timestamp) -> Duration {
    pod.creation_timestamp().and_then(|made| now.duration_since(made.0).try_into().ok()).unwrap_or_default()
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

/// What the container last said before it exited, unless it runs again now.
fn last_words(container: &ContainerStatus) -> Option<(i32, &str)> {
    let state = container.state.as_ref().filter(|state| state.running.is_none())?;
    let end = state.terminated.as_ref().or(container.last_state.as_ref().and_then(|last| last.terminated.as_ref()))?;
    let words = end.message.as_deref().or(end.reason.as_deref()).filter(|_| end.reason.as_deref() != Some("OOMKilled"));
    Some((end.exit_code, words.or(end.reason.as_deref()).unwrap_or_default()))
}

fn process(pod: &Pod) -> Process {
    let Some(etcd) = containers(pod).find(|container| container.name == names::CONTAINER) else {
        return Process::Starting;
    };
    match last_words(etcd) {
        Some((_, words)) if words.contains(FUSE_ERROR) => Process::FuseBlown,
        Some(_) => Process::Exited,
        None if etcd.ready => Process::Ready,
        None if etcd.state.as_ref().is_some_and(|state| state.running.is_some()) => Process::Unready,
        None => Process::Starting,
    }
}

fn blocked(pod: &Pod, events: &[Event]) -> Option<(&'static str, String)> {
    let latest = |kind: &str| {
        let telling = events.iter().filter(|event| {
            let reason = event.reason.as_deref().unwrap_or_default();
            let bad = (event.type_.as_deref() == Some("Warning") && reason != "FailedScheduling")
                || reason == "FailedBinding";
            bad && event.involved_object.kind.as_deref() == Some(kind)
        });
        telling.max_by_key(|event| event.last_timestamp.clone())?.message.clone()
    };
    if pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    if let Some(unscheduled) = condition(pod, "PodScheduled").filter(|condition| condition.status == "False") {
        let volume = latest("PersistentVolumeClaim").map(|message| ("VolumePending", message));
        return volume.or_else(|| Some(("Unschedulable", unscheduled.message.clone()?)));
    }
    let stuck = containers(pod).find_map(|container| {
        if let Some((code, words)) = last_words(container).filter(|(code, _)| *code != 0) {
            return Some(("Crashing", format!("{} exited with code {code}: {}", container.name, last_error(words))));
        }
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason = match waiting.reason.as_deref()? {
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" => "ImagePullFailed",
            "InvalidImageName" => "InvalidImageName",
            "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => "ContainerFailed",
            _ => return None,
        };
        Some((reason, waiting.message.clone()?))
    });
    stuck
        .or_else(|| latest("Pod").map(|message| ("ContainerFailed", message)))
        .or_else(|| Some(("VolumePending", latest("PersistentVolumeClaim")?)))
}

/// The line of a log's tail that says why etcd stopped.
fn last_error(log: &str) -> String {
    let grave = |line: &str| {
        let entry: Value = serde_json::from_str(line).ok()?;
        let (message, error) = (entry["msg"].as_str()?, entry["error"].as_str());
        let grave = matches!(entry["level"].as_str()?, "fatal" | "panic") || error.is_some();
        grave.then(|| error.map_or_else(|| message.into(), |error| format!("{message}: {error}")))
    };
    let plain = |line: &&str| ["flag provided", "invalid ", "panic:"].iter().any(|start| line.starts_with(start));
    let plain = log.lines().find(plain).map(String::from);
    plain
        .or_else(|| log.lines().rev().find_map(grave))
        .unwrap_or_else(|| log.trim().lines().last().unwrap_or_default().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_cause_in_a_logs_tail() {
        let json = "ut short\"}\n{\"level\":\"fatal\",\"msg\":\"discovery failed\",\"error\":\"no space\"}\n{\"level\":\"info\",\"msg\":\"closed\"}";
        assert_eq!(last_error(json), "discovery failed: no space");
        assert_eq!(
            last_error("flag provided but not defined: -typo\nUsage:\n  etcd [flags]\n"),
            "flag provided but not defined: -typo"
        );
        assert_eq!(last_error("one\ntwo\n"), "two");
    }
}
