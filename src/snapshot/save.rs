//! Streams a snapshot from a member to a store. The file appears only once its hash has held, and its manifest last.

use std::{
    fs,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt, TryStreamExt, stream::FuturesUnordered};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use object_store::{ObjectStoreExt, WriteMultipart, path::Path};
use ring::digest::{Context, SHA256};
use serde_json::json;
use tracing::{info, warn};

use super::{bolt, store::Place};
use crate::{
    api::{
        Endpoint,
        work::{CREDENTIALS_MOUNT, Cause, Flaw, Manifest, Save, Saved},
    },
    client::{Credentials, Route, etcd::Etcd, retry},
    health::{Alarm, Expect, Fault, FaultKind, Reading},
};

const FORMAT: u32 = 1;
const PROBE: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(30);
/// These two bound the memory.
const PART: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 3;

fn manifest_of(snapshot: &str) -> Path {
    Path::parse(format!("{}.json", snapshot.trim_end_matches(".db"))).unwrap_or_default()
}

pub async fn run(order: &Save, stop: impl Future<Output = ()>) -> Result<Saved, Flaw> {
    let place = Place::open(&order.file)?;
    let earlier = async { place.store.get(&manifest_of(place.path.as_ref())).await?.bytes().await };
    let earlier = match earlier.await {
        Ok(json) => serde_json::from_slice(&json).ok(),
        // S3 denies, and does not say that a file is missing, to those who may not list.
        Err(object_store::Error::NotFound { .. } | object_store::Error::PermissionDenied { .. }) => None,
        Err(error) => return Err(place.flaw(&error)),
    };
    let manifest = match earlier {
        Some(manifest) => manifest,
        None => take(order, &place, stop).await?,
    };
    let mut pruned = Vec::new();
    for (name, key) in &order.prune {
        match delete(&place, key).await {
            Ok(()) => pruned.push(name.clone()),
            Err(error) => warn!(backup = name, cause = place.flaw(&error).cause.name(), "cannot prune"),
        }
    }
    Ok(Saved { manifest, file: order.file.clone(), pruned })
}

/// The manifest goes first, so that none ever stands for a missing file.
async fn delete(place: &Place, key: &str) -> object_store::Result<()> {
    for path in [manifest_of(key), Path::parse(key)?] {
        match place.store.delete(&path).await {
            Err(object_store::Error::NotFound { .. }) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

async fn take(order: &Save, place: &Place, stop: impl Future<Output = ()>) -> Result<Manifest, Flaw> {
    let began = Instant::now();
    let (etcd, member) = choose(order).await?;
    // What object_store was writing when an earlier try was killed.
    place.local.iter().for_each(|file| drop(fs::remove_file(format!("{}#1", file.display()))));
    let pieces = retry::once(SILENCE, etcd.snapshot()).await.map_err(broken)?;
    let sha256 = upload(pieces, place, stop).await?;
    let finish = async {
        let facts = bolt::facts(place).await?;
        let manifest = Manifest {
            format: FORMAT,
            subject: order.subject.clone(),
            cluster_id: member.cluster,
            member_id: member.member,
            version: member.version,
            revision: facts.revision,
            size: facts.size.cast_signed(),
            sha256,
            finished_at: Time(Timestamp::now()),
            milliseconds: began.elapsed().as_millis() as u64,
        };
        let json = format!("{:#}\n", json!(manifest));
        place.store.put(&manifest_of(place.path.as_ref()), json.into()).await.map_err(|error| place.flaw(&error))?;
        Ok(manifest)
    };
    let outcome = finish.await;
    if outcome.is_err() {
        let _ = delete(place, place.path.as_ref()).await;
    }
    outcome
}

/// The first follower to finish a linearizable read, which shows that it has caught up; or else the leader.
async fn choose(order: &Save) -> Result<(Etcd, Reading), Flaw> {
    let unusable =
        |why| Cause::AccessDenied.because(format!("The cluster's credentials or endpoints are unusable: {why}"));
    let keys = super::secret_at(CREDENTIALS_MOUNT);
    let credentials = &Credentials::from_keys(|key| keys.get(key).map(Vec::as_slice)).map_err(unusable)?;
    let ask = |endpoint: Endpoint| async move {
        let route = Route { endpoint, server_name: order.server_name.clone(), search: None };
        let probe = retry::call(PROBE, || async {
            let etcd = Etcd::connect(&route, credentials).await?;
            let reading = etcd.probe().await?;
            Expect { cluster: order.cluster_id, member: None }.check(&reading)?;
            if reading.learner || reading.alarms.contains(&Alarm::Corrupt) {
                return Err(FaultKind::Declined.because("it is a learner, or the CORRUPT alarm is up"));
            }
            Ok((etcd, reading))
        });
        probe.await.map_err(|fault| format!("{}: {fault}", route.endpoint))
    };
    let endpoints = Endpoint::parse_all(&order.endpoints, credentials.has_certificates()).map_err(unusable)?;
    let mut answers: FuturesUnordered<_> = endpoints.into_iter().map(ask).collect();
    let (mut chosen, mut faults) = (None, Vec::new());
    while let Some(answer) = answers.next().await {
        match answer {
            Ok((etcd, reading)) => {
                let follows = reading.member != Some(reading.leader);
                chosen = Some((etcd, reading));
                if follows {
                    break;
                }
            }
            Err(fault) => faults.push(fault),
        }
    }
    let chosen = chosen.inspect(|(_, reading)| info!(member = ?reading.member, leader = ?reading.leader, "streaming"));
    chosen.ok_or_else(|| Cause::NoHealthyMember.because(format!("No member proves quorum. {}", faults.join("; "))))
}

fn broken(fault: Fault) -> Flaw {
    let cause = if fault.kind == FaultKind::AuthFailed { Cause::AccessDenied } else { Cause::StreamFailed };
    cause.because(format!("The member's snapshot broke off: {fault}"))
}

/// Returns the whole file's SHA-256.
async fn upload(
    pieces: impl Stream<Item = Result<Vec<u8>, Fault>>,
    place: &Place,
    stop: impl Future<Output = ()>,
) -> Result<String, Flaw> {
    let upload = place.store.put_multipart(&place.path).await.map_err(|error| place.flaw(&error))?;
    let mut writer = WriteMultipart::new_with_chunk_size(upload, PART);
    let copy = async {
        let (mut pieces, mut hash, mut is_sealed) = (pin!(pieces), Context::new(&SHA256), false);
        while let Some(piece) = retry::once(SILENCE, pieces.try_next()).await.map_err(broken)? {
            is_sealed = piece.len() == SHA256.output_len() && hash.clone().finish().as_ref() == piece;
            hash.update(&piece);
            writer.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(|error| place.flaw(&error))?;
            writer.put(piece.into());
        }
        let unsealed = || Cause::StreamFailed.because("The member's snapshot does not end with its SHA-256");
        is_sealed.then(|| hex::encode(hash.finish())).ok_or_else(unsealed)
    };
    let copied = tokio::select! {
        copied = copy => copied,
        () = stop => Err(super::stopped()),
    };
    match copied {
        Ok(sha256) => writer.finish().await.map(|_| sha256).map_err(|error| place.flaw(&error)),
        Err(flaw) => {
            let _ = writer.abort().await;
            Err(flaw)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, sync::Arc};

    use futures::stream;
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn only_a_stream_that_ends_with_its_hash_leaves_a_file() {
        let (body, cut) = (vec![7; 32 << 10], FaultKind::Disconnected.because("cut"));
        let hash = |bytes: &[u8]| ring::digest::digest(&SHA256, bytes).as_ref().to_vec();
        for (pieces, works) in [
            (vec![Ok(body.clone()), Ok(hash(&body))], true),
            (vec![Ok(body.clone()), Err(cut)], false),
            (vec![Ok(body.clone())], false),
            (vec![Ok(body.clone()), Ok(hash(b"other"))], false),
            (vec![Ok(body.clone()), Ok(hash(&body)), Ok(body.clone())], false),
            (vec![], false),
        ] {
            let mut place = Place::within("/", "x.db").unwrap();
            place.store = Arc::new(InMemory::new());
            let outcome = upload(stream::iter(pieces), &place, pending()).await;
            let whole = hex::encode(hash(&[body.clone(), hash(&body)].concat()));
            assert_eq!((outcome.ok(), place.size().await.is_ok()), (works.then_some(whole), works));
        }
    }
}
