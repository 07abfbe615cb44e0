//! One target's loop.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::watch;
use tracing::{info, warn};

use super::{Attempt, Order};
use crate::{
    api::{Place, PlaceKind, TargetState},
    health::Reason,
    monitor::Wake,
    platform::{Failure, backoff::Backoff, drift::Change, lock, objects::Objects},
    render::published::{DNS_ENDPOINT, SERVICE, SLICE},
};

/// How long an edit by someone else may stand. Watching instead would cost a connection for each target.
const RECHECK: Duration = Duration::from_secs(20);

pub(super) async fn run(
    place: Place,
    mut orders: watch::Receiver<Order>,
    latest: Arc<Mutex<Option<Attempt>>>,
    wake: Wake,
) {
    let mut backoff = Backoff::default();
    loop {
        let order = orders.borrow_and_update().clone();
        let (state, why) = match attempt(&place, &order).await {
            Ok(None) => (TargetState::Ensured, None),
            Ok(Some(why)) => (TargetState::Missed, Some(why)),
            // Somebody wrote between our read and our write; the next read settles it.
            Err(Failure::Stale) if !backoff.is_failing() => {
                backoff.fail(Instant::now(), RECHECK);
                continue;
            }
            Err(failure) => (TargetState::Failed, Some(failure.reason())),
        };
        let pause = if state == TargetState::Failed {
            backoff.fail(Instant::now(), RECHECK)
        } else {
            backoff = Backoff::default();
            RECHECK
        };
        let attempt = Attempt { state, why, removal: order.remove };
        if lock(&latest).replace(attempt.clone()).as_ref() != Some(&attempt) {
            match attempt.why {
                Some(why) => warn!(target = %place, ?state, cause = why.message, "not published; retrying"),
                None if order.remove => info!(target = %place, "records removed"),
                None => info!(target = %place, "published"),
            }
            wake();
        }
        if let Ok(Err(_)) = tokio::time::timeout(pause, orders.changed()).await {
            return;
        }
    }
}

/// Returns why there was nothing to try, if so.
async fn attempt(place: &Place, order: &Order) -> Result<Option<Reason>, Failure> {
    let objects = match &order.objects {
        Ok(objects) => objects,
        Err(why) => return Ok(Some(why.clone())),
    };
    if order.records.members.is_empty() && !order.remove {
        return Ok(Some(Reason::new("NoProvenMember", "no member has proved quorum yet")));
    }
    let kinds = match place.kind {
        PlaceKind::Service => &[SERVICE, SLICE][..],
        PlaceKind::DNSEndpoint => &[DNS_ENDPOINT],
    };
    let mut live = Vec::new();
    for kind in kinds {
        match objects.list(*kind, &place.namespace, &order.records.selector(place)).await? {
            Some(found) => live.extend(found),
            None if order.remove => {}
            None => {
                return Ok(Some(Reason::new(
                    "NoSuchKind",
                    format!("the API server has no {}; install its CRD", kind.1),
                )));
            }
        }
    }
    let wanted = if order.remove { Vec::new() } else { order.records.objects(place) };
    ensure(objects, wanted, live).await.map(|()| None)
}

/// Makes what is wanted before deleting what is not, so that the name never resolves to nothing.
async fn ensure(
    objects: &Objects,
    wanted: Vec<serde_json::Value>,
    mut live: Vec<serde_json::Value>,
) -> Result<(), Failure> {
    for wanted in wanted {
        let same = |live: &mut serde_json::Value| {
            live["kind"] == wanted["kind"] && live["metadata"]["name"] == wanted["metadata"]["name"]
        };
        let found = live.extract_if(.., same).next();
        if let Some(change) = Change::between(wanted, found.as_ref()) {
            change.make(objects).await?;
        }
    }
    for unwanted in live {
        Change::Delete(unwanted).make(objects).await?;
    }
    Ok(())
}
