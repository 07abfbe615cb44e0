//! `/livez`, `/readyz` and `/metrics`.

use std::{io, sync::Arc};

use axum::{Router, http::StatusCode, routing::get};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

use super::{lease::Standing, watch::Watches};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, registry: Registry, standing: Standing, watches: Watches) -> io::Result<()> {
    let registry = Arc::new(registry);
    let metrics = move || async move {
        let mut text = String::new();
        encode(&mut text, &registry)
            .map(|()| ([("content-type", OPEN_METRICS)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let ready = move || async move {
        match (standing.reaches_api(), watches.all_fresh()) {
            (true, true) => (StatusCode::OK, "ok\n"),
            (false, _) => (StatusCode::SERVICE_UNAVAILABLE, "the API server does not answer\n"),
            (_, false) => (StatusCode::SERVICE_UNAVAILABLE, "a watch is not fresh; see quorate_watch_fresh\n"),
        }
    };
    // One thread runs everything, so an answer shows that nothing has blocked it. A restart mends nothing else.
    let live = || async { "ok\n" };
    let routes = Router::new().route("/livez", get(live)).route("/readyz", get(ready)).route("/metrics", get(metrics));
    axum::serve(listener, routes).await
}
