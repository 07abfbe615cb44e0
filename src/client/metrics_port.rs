//! The only port that answers on a member that restarted without quorum, or that is defragmenting.

use super::{
    Credentials, Route,
    http::{Http, fetch},
};
use crate::{api::Endpoint, health::Standing};

async fn gauges<const N: usize>(route: &Route, port: u16, names: [&str; N]) -> Option<[Option<f64>; N]> {
    let route = Route { endpoint: Endpoint { tls: false, port, ..route.endpoint.clone() }, ..route.clone() };
    let http = Http::open(&route, &Credentials::none()).await.ok()?;
    let (_, body) = fetch(http.get("/metrics"), 2 << 20).await.ok()?;
    let text = str::from_utf8(&body).ok()?;
    Some(names.map(|name| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())))
}

/// Whether the member says that it has a leader, if it says anything.
pub async fn has_leader(route: &Route, port: u16) -> Option<bool> {
    let [value] = gauges(route, port, ["etcd_server_has_leader"]).await?;
    Some(value? > 0.0)
}

pub async fn standing(route: &Route, port: u16) -> Option<Standing> {
    let names = ["etcd_debugging_mvcc_current_revision", "etcd_server_proposals_applied_total"];
    let [revision, applied] = gauges(route, port, names).await?;
    Some(Standing { revision: revision? as i64, applied: applied.unwrap_or_default() as u64 })
}
