//! `quorate gateway`.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc};

use clap::Args;
use tokio::net::TcpListener;
use tower::BoxError;

use super::{Logging, termination};
use crate::{
    api::{Endpoint, HealthSpec, Protocol, Span},
    client::Credentials,
    gateway,
    monitor::Settings,
};

#[derive(Args)]
pub struct Options {
    /// Client addresses of the cluster. The other members are discovered.
    #[arg(long, env = "ETCDCTL_ENDPOINTS", required = true, value_name = "URL,…")]
    endpoints: Vec<String>,
    /// Where to listen. A bare port is on loopback; use 0.0.0.0:PORT to serve other machines.
    #[arg(long, visible_alias = "listen-addr", default_value = "127.0.0.1:23790", value_name = "ADDRESS")]
    listen: String,
    /// The CA of the members' certificates. This and the next three are for the probes; clients bring their own.
    #[arg(long, env = "ETCDCTL_CACERT", value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A client certificate.
    #[arg(long, env = "ETCDCTL_CERT", requires = "key", value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its key.
    #[arg(long, env = "ETCDCTL_KEY", requires = "cert", value_name = "FILE")]
    key: Option<PathBuf>,
    /// NAME:PASSWORD, or NAME with --password.
    #[arg(long, env = "ETCDCTL_USER", hide_env_values = true)]
    user: Option<String>,
    #[arg(long, env = "ETCDCTL_PASSWORD", hide_env_values = true, requires = "user")]
    password: Option<String>,
    /// Time between probes of a member.
    #[arg(long, default_value = "2s", value_parser = span)]
    interval: Span,
    /// Deadline for each probe.
    #[arg(long, default_value = "5s", value_parser = span)]
    timeout: Span,
    #[command(flatten)]
    logging: Logging,
}

fn span(text: &str) -> Result<Span, String> {
    text.to_owned().try_into()
}

type Keys = BTreeMap<&'static str, Vec<u8>>;

impl Options {
    /// Under the names that they would have in a Secret.
    fn keys(&self) -> Result<Keys, String> {
        let mut keys = Keys::new();
        for (name, file) in [("ca.crt", &self.cacert), ("tls.crt", &self.cert), ("tls.key", &self.key)] {
            if let Some(file) = file {
                keys.insert(name, fs::read(file).map_err(|error| format!("reading {}: {error}", file.display()))?);
            }
        }
        if let Some(user) = &self.user {
            let login = self.password.as_deref().map(|password| (user.as_str(), password)).or(user.split_once(':'));
            let (name, password) = login.ok_or("--user needs a password: NAME:PASSWORD, or --password")?;
            keys.extend([("username", name.into()), ("password", password.into())]);
        }
        Ok(keys)
    }
}

fn credentials(keys: &Keys) -> Result<Arc<Credentials>, String> {
    let flags =
        |why: String| why.replace("ca.crt", "--cacert").replace("tls.crt", "--cert").replace("tls.key", "--key");
    Credentials::from_keys(|name| keys.get(name).map(Vec::as_slice)).map(Arc::new).map_err(flags)
}

pub async fn run(options: Options) -> Result<(), BoxError> {
    options.logging.start();
    let mut keys = options.keys()?;
    let health =
        HealthSpec { interval: options.interval.clone(), timeout: options.timeout.clone(), ..HealthSpec::default() };
    let mut settings = Settings { protocol: Protocol::Etcd, health, credentials: credentials(&keys)? };
    let seeds = Endpoint::parse_all(&options.endpoints, settings.credentials.has_certificates())
        .map_err(|why| format!("--endpoints{why}"))?;
    let address = match options.listen.trim_start_matches(':').parse::<u16>() {
        Ok(port) => format!("127.0.0.1:{port}"),
        Err(_) => options.listen.clone(),
    };
    let listener = TcpListener::bind(&address).await.map_err(|error| format!("--listen {address}: {error}"))?;
    let current = || {
        // Files that are half rewritten do not parse; the next look finds them whole.
        if let Some(new) = options.keys().ok().filter(|new| *new != keys)
            && let Ok(credentials) = credentials(&new)
        {
            (keys, settings.credentials) = (new, credentials);
        }
        settings.clone()
    };
    tokio::select! {
        () = termination()? => Ok(()),
        ended = gateway::run(listener, seeds, current) => Ok(ended?),
    }
}
