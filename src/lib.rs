//! Quorate runs etcd clusters on Kubernetes, and watches etcd and TiDB PD clusters that run elsewhere.
//!
//! `docs/architecture.md` describes the layers. Imports point down this list, never up: `cli`, `controller`,
//! `publish`, `gateway` and `snapshot`, `monitor`, `client`, `platform`, `plan`, `render`, `pki`, `health`, `api`.

pub mod api;
pub mod cli;
pub mod client;
pub mod controller;
pub mod gateway;
pub mod health;
pub mod monitor;
pub mod pki;
pub mod plan;
pub mod platform;
pub mod publish;
pub mod render;
#[cfg(test)]
mod sim;
pub mod snapshot;
