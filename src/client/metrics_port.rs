//! The only port that answers on a member that restarted without quorum, or that is defragmenting.

use super::{
    Credentials, Route,
    http::{Http, fetch},
};
use crate::api::Endpoint;

/// Whether the member says that it has a leader, if it says anything.
pub async fn has_leader(route: &Route, port: u16) -> Option<bool> {
    let route = Route { endpoint: Endpoint { tls: false, port, ..route.endpoint.clone() }, ..route.clone() };
    let http = Http::open(&route, &Credentials::none()).await.ok()?;
    let (_, body) = fetch(http.get("/metrics"), 2 << 20).await.ok()?;
    let value = str::from_utf8(&body).ok()?.lines().find_map(|line| line.strip_prefix("etcd_server_has_leader "))?;
    Some(value == "1")
}
