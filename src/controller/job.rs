//! Reads how a backup or restore Job is getting on. Jobs are few and short, so they are polled and not watched.

use std::time::Duration;

use k8s_openapi::{
    api::{batch::v1 as batch, core::v1::Pod},
    jiff::Timestamp,
};
use kube::{ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use super::{
    Scope,
    pod_status::{self, EXPLAIN_AFTER, GIVE_UP_AFTER, age},
};
use crate::{
    api::{
        names::WORKER_CONTAINER,
        work::{Cause, Flaw, GIVE_UP},
    },
    plan::Job,
    platform::{Failure, objects::Address},
};

/// A Secret or claim that was applied together with the resource is there by then.
const ARRIVES_WITHIN: Duration = Duration::from_secs(10);

pub async fn inspect<T: DeserializeOwned>(scope: &Scope, namespace: &str, name: &str) -> Result<Job<T>, Failure> {
    let failed = |error| Failure::of(&format!("Reading Job {name}"), &error);
    let Some(job) = scope.api::<batch::Job>(namespace).get_opt(name).await.map_err(failed)? else {
        return Ok(Job::Absent);
    };
    let own = format!("batch.kubernetes.io/controller-uid={}", job.uid().unwrap_or_default());
    let mut pods = scope.api::<Pod>(namespace).list(&ListParams::default().labels(&own)).await.map_err(failed)?.items;
    pods.sort_by_key(ResourceExt::creation_timestamp);
    let mut flaw = None;
    for (code, words) in pods.iter().filter_map(last_words) {
        if let (0, Ok(answer)) = (code, serde_json::from_str(words)) {
            return Ok(Job::Over(Ok(answer)));
        }
        let unexplained = |_| Cause::JobFailed.because(format!("Job {name} exited with code {code}: {words}"));
        let said: Flaw = serde_json::from_str(words).unwrap_or_else(unexplained);
        if code == i32::from(GIVE_UP) {
            return Ok(Job::Over(Err(said)));
        }
        flaw = Some(said);
    }
    let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let holds = |type_| conditions.clone().find(|condition| condition.type_ == type_ && condition.status == "True");
    if let Some(end) = holds("Failed") {
        let why = format!("Job {name}: {}", end.message.as_deref().unwrap_or_default());
        return Ok(Job::Over(Err(flaw.unwrap_or_else(|| Cause::JobFailed.because(why)))));
    }
    if holds("Complete").is_some() {
        // Its answer went with its Pod. Another run finds the work done, and answers again.
        return scope.objects.remove(&job, None).await.map(|()| Job::Running(None));
    }
    let retrying = || Job::Running(flaw.map(|flaw| format!("An earlier try failed: {flaw}")));
    Ok(obstacle(scope, &job, &pods).await.map_or_else(retrying, |(why, waited, definite)| {
        let flaw = Cause::JobBlocked.because(format!("Job {name} cannot start: {why}"));
        match waited {
            _ if definite && waited > ARRIVES_WITHIN => Job::Blocked(flaw),
            _ if waited > GIVE_UP_AFTER => Job::Stuck(flaw),
            _ => Job::Running(Some(why)),
        }
    }))
}

fn last_words(pod: &Pod) -> Option<(i32, &str)> {
    pod_status::last_words(pod_status::containers(pod).find(|container| container.name == WORKER_CONTAINER)?)
}

/// With how long it has waited, and whether only a person can end the wait.
async fn obstacle(scope: &Scope, job: &batch::Job, pods: &[Pod]) -> Option<(String, Duration, bool)> {
    let (now, namespace) = (Timestamp::now(), job.namespace()?);
    let Some(pod) = pods.last() else {
        let waited = Some(age(job, now)).filter(|waited| *waited >= EXPLAIN_AFTER)?;
        let events = pod_status::events(scope, &namespace, &job.name_any(), &[job.uid()]).await;
        let refusal = events.into_iter().rfind(|event| event.reason.as_deref() == Some("FailedCreate"))?;
        return Some((refusal.message?, waited, true));
    };
    let waited =
        Some(age(pod, now)).filter(|waited| *waited >= EXPLAIN_AFTER && pod_status::phase(pod) == "Pending")?;
    let blocked =
        pod_status::blocked(pod, &pod_status::events(scope, &namespace, &pod.name_any(), &[pod.uid()]).await)?;
    let definite = blocked.message.contains("\" not found") || blocked.reason == "InvalidImageName";
    Some((blocked.message, waited, definite))
}

pub async fn delete(scope: &Scope, namespace: &str, name: &str) -> Result<(), Failure> {
    scope.objects.delete(&Address::new("batch/v1", "Job", namespace, name), None, None).await
}
