//! What a Pod's status and events say about why it does not run.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{ContainerStatus, Event, Pod, PodCondition},
    jiff::Timestamp,
};
use kube::{ResourceExt, api::ListParams};
use serde_json::Value;

use super::Scope;
use crate::plan::Blocked;

/// A Pod that is merely starting is past this stage by then.
pub const EXPLAIN_AFTER: Duration = Duration::from_secs(3);
/// Provisioning a volume or autoscaling a node can look like a lasting fault for about this long.
pub const GIVE_UP_AFTER: Duration = Duration::from_mins(2);

/// Why a volume or a mount is stuck is only in events. Without them, the status still says that it is.
pub(super) async fn events(scope: &Scope, namespace: &str, name: &str, uids: &[Option<String>]) -> Vec<Event> {
    let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
    let events = scope.api::<Event>(namespace).list(&about).await;
    events.into_iter().flatten().filter(|event| uids.contains(&event.involved_object.uid)).collect()
}

pub fn age(object: &impl ResourceExt, now: Timestamp) -> Duration {
    object.creation_timestamp().and_then(|made| now.duration_since(made.0).try_into().ok()).unwrap_or_default()
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

pub fn holds(pod: &Pod, type_: &str) -> bool {
    condition(pod, type_).is_some_and(|condition| condition.status == "True")
}

fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

pub fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

/// What the container last said before it exited, unless it runs again now.
pub fn last_words(container: &ContainerStatus) -> Option<(i32, &str)> {
    let state = container.state.as_ref().filter(|state| state.running.is_none())?;
    let end = state.terminated.as_ref().or(container.last_state.as_ref().and_then(|last| last.terminated.as_ref()))?;
    let words = end.message.as_deref().or(end.reason.as_deref()).filter(|_| end.reason.as_deref() != Some("OOMKilled"));
    Some((end.exit_code, words.or(end.reason.as_deref()).unwrap_or_default()))
}

pub fn blocked(pod: &Pod, events: &[Event]) -> Option<Blocked> {
    let (reason, message) = obstacle(pod, events)?;
    let definite = reason == "InvalidImageName" || (reason == "VolumePending" && message.contains("not found"));
    let lasting = definite || age(pod, Timestamp::now()) > GIVE_UP_AFTER;
    Some(Blocked { reason, message: message.chars().take(600).collect(), lasting })
}

fn obstacle(pod: &Pod, events: &[Event]) -> Option<(&'static str, String)> {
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
