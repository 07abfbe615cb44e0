//! The only port that answers on a member that restarted without quorum, or that is defragmenting.

use super::{
    Credentials, Route,
    http::{Http, fetch},
};
use crate::{api::Endpoint, health::Standing};

/// A member's metrics, as text.
pub struct Page(pub String);

impl Page {
    async fn fetch(route: &Route, port: u16) -> Option<Self> {
        let route = Route { endpoint: Endpoint { tls: false, port, ..route.endpoint.clone() }, ..route.clone() };
        let http = Http::open(&route, &Credentials::none()).await.ok()?;
        String::from_utf8(fetch(http.get("/metrics"), 2 << 20).await.ok()?.1).ok().map(Self)
    }

    pub fn gauge(&self, name: &str) -> Option<u64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
        value.parse::<f64>().ok().map(|value| value as u64)
    }

    pub fn standing(&self) -> Option<Standing> {
        let revision = self.gauge("etcd_debugging_mvcc_current_revision")?.try_into().ok()?;
        Some(Standing { revision, applied: self.gauge("etcd_server_proposals_applied_total").unwrap_or_default() })
    }
}

/// Whether the member says that it has a leader, if it says anything.
pub async fn has_leader(route: &Route, port: u16) -> Option<bool> {
    Some(Page::fetch(route, port).await?.gauge("etcd_server_has_leader")? == 1)
}

pub async fn standing(route: &Route, port: u16) -> Option<Standing> {
    Page::fetch(route, port).await?.standing()
}
