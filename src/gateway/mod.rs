//! A TCP proxy for clients that know one address. It sends them only to members that the monitor has proved.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::AbortHandle,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{
    api::{Discovery, Endpoint, MemberState},
    client::Route,
    health::{FaultKind, Reason, Row, Vitals, discovery::Directory},
    monitor::{Discoverer, Monitor, Settings},
    platform::lock,
};

/// A dial that takes longer has most likely lost its first packet, and another member is quicker than the resend.
const DIAL: Duration = Duration::from_secs(1);
/// Each way, for each connection.
const BUFFER: usize = 16 << 10;
const REREAD_CREDENTIALS: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Routes {
    /// Where new connections go, in turn.
    open: Vec<SocketAddr>,
    turn: usize,
    connections: BTreeMap<SocketAddr, Vec<AbortHandle>>,
}

/// `settings` is asked again now and then, so that renewed certificates are taken up.
pub async fn run(
    listener: TcpListener,
    seeds: Vec<Endpoint>,
    mut settings: impl FnMut() -> Settings,
) -> io::Result<()> {
    let (routes, changed, routed) = (Arc::new(Mutex::new(Routes::default())), Arc::new(Notify::new()), Notify::new());
    let wake = changed.clone();
    let monitor = Monitor::new(tracing::Span::none(), Arc::new(move || wake.notify_one()));
    let mut discoverer = Discoverer { monitor, directory: Directory::default() };
    let follow = async {
        loop {
            discoverer.follow(&seeds, Discovery::Members, &settings(), |endpoint| Route {
                endpoint,
                server_name: None,
                search: None,
            });
            let rows = discoverer.rows(&seeds, &Reason::new("Probing", ""));
            if is_replaced(&rows) {
                warn!("another cluster answers at these endpoints, as after a restore; following it");
                discoverer.monitor.stand_down();
                discoverer.directory = Directory::default();
                continue;
            }
            if lock(&routes).follow(&rows) {
                routed.notify_one();
            }
            let _ = timeout(REREAD_CREDENTIALS, changed.notified()).await;
        }
    };
    let accept = async {
        // Until then clients wait in the listen queue, which is kinder than being turned away.
        routed.notified().await;
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(connect(client, routes.clone()))),
                Err(error) => {
                    warn!(%error, "cannot accept a connection; retrying");
                    sleep(DIAL / 10).await;
                }
            }
        }
    };
    info!(address = %listener.local_addr()?, "listening");
    tokio::join!(follow, accept).0
}

fn is_replaced(rows: &[Row]) -> bool {
    let vitals = || rows.iter().filter_map(Row::vitals);
    vitals().all(|vitals| vitals.state() == MemberState::Unhealthy)
        && vitals().any(|vitals| vitals.failed_with(FaultKind::WrongCluster))
}

impl Routes {
    /// Returns whether there is anywhere to go. When nobody proves quorum the fault may be ours, so nothing changes.
    fn follow(&mut self, rows: &[Row]) -> bool {
        let addresses = |of: fn(&Vitals) -> bool| -> Vec<_> {
            rows.iter()
                .filter_map(Row::vitals)
                .filter(|vitals| of(vitals))
                .filter_map(|vitals| Some(vitals.last()?.address?.0))
                .collect()
        };
        let proven = addresses(|vitals| vitals.proof().is_some());
        if !proven.is_empty() {
            // An overdue member gets no new clients, but only a failed one loses those that it has.
            let answering = addresses(|vitals| vitals.answer().is_some());
            for (member, connections) in self.connections.extract_if(.., |member, _| !answering.contains(member)) {
                info!(%member, "closing its connections, so that clients reconnect");
                connections.iter().for_each(AbortHandle::abort);
            }
            self.open = proven;
        }
        !self.open.is_empty()
    }
}

async fn connect(mut client: TcpStream, routes: Arc<Mutex<Routes>>) {
    let members = {
        let routes = &mut *lock(&routes);
        routes.turn = (routes.turn + 1) % routes.open.len().max(1);
        [&routes.open[routes.turn..], &routes.open[..routes.turn]].concat()
    };
    for member in members {
        match timeout(DIAL, TcpStream::connect(member)).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(mut server) => {
                let relay = tokio::spawn(async move {
                    client.set_nodelay(true)?;
                    server.set_nodelay(true)?;
                    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await
                });
                let mut routes = lock(&routes);
                let connections = routes.connections.entry(member).or_default();
                // Sweeping only when the list is full keeps the cost of a connection constant.
                if connections.len() == connections.capacity() {
                    connections.retain(|connection| !connection.is_finished());
                    connections.reserve(connections.len());
                }
                return connections.push(relay.abort_handle());
            }
            Err(error) => info!(%member, %error, "dial failed; retrying with the next member"),
        }
    }
    warn!("no member took the connection");
}
