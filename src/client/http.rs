//! HTTP to one member.

use std::net::SocketAddr;

use reqwest::{Client, RequestBuilder, StatusCode, redirect::Policy};

use super::{Credentials, Route, faults};
use crate::{api::Host, health::Fault};

pub(super) struct Http {
    pub client: Client,
    pub base: String,
    pub address: (SocketAddr, bool),
}

impl Http {
    /// The client is pinned to one address that passed our checks, so it never asks DNS, and one member answers it.
    pub async fn open(route: &Route, credentials: &Credentials) -> Result<Self, Fault> {
        let mut endpoint = route.endpoint.clone();
        if let Some(name) = route.server_name.clone().filter(|_| endpoint.tls) {
            endpoint.host = Host::Name(name);
        }
        let address = route.connect().await?.peer_addr().map_err(|error| faults::of_transport(&error))?;
        let nobody = Credentials::trusting_nobody();
        let tls = if endpoint.tls { credentials } else { &nobody }.tls(b"http/1.1")?;
        let client = Client::builder()
            .tls_backend_preconfigured(tls)
            .resolve(&endpoint.host.to_string(), address)
            .no_proxy()
            .redirect(Policy::none())
            .build()
            .map_err(|error| faults::of_transport(&error))?;
        Ok(Self { client, base: endpoint.to_string(), address: (address, endpoint.tls) })
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.base))
    }
}

pub(super) async fn fetch(request: RequestBuilder, limit: usize) -> Result<(StatusCode, Vec<u8>), Fault> {
    let mut response = request.send().await.map_err(|error| faults::of_transport(&error))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| faults::of_transport(&error))? {
        if body.len() + chunk.len() > limit {
            return Err(faults::too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), body))
}
