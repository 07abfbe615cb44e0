//! Proxies that misbehave on request.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::*;

/// Serves until it is dropped. What `setting` means is up to the kind of proxy.
pub struct Proxy {
    pub port: u16,
    setting: Arc<AtomicU64>,
    _task: JoinSet<()>,
}

impl Proxy {
    fn serve<F>(ip: &str, handle: impl Fn(TcpStream, Arc<AtomicU64>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = RUNTIME.block_on(TcpListener::bind((ip, 0))).unwrap();
        let (port, setting, mut task) =
            (listener.local_addr().unwrap().port(), Arc::new(AtomicU64::new(0)), JoinSet::new());
        let shared = setting.clone();
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(handle(stream, shared.clone()));
            }
        };
        task.spawn_on(accept, &RUNTIME);
        Self { port, setting, _task: task }
    }

    pub fn set(&self, setting: u64) {
        self.setting.store(setting, Relaxed);
    }

    /// Holds back each reply from `upstream` by the setting, in milliseconds.
    pub fn delaying(ip: &str, upstream: String) -> Self {
        Self::serve(ip, move |client, delay| {
            let upstream = upstream.clone();
            async move {
                let ((mut asks, mut to_client), (mut replies, mut to_server)) =
                    (client.into_split(), TcpStream::connect(upstream).await?.into_split());
                let (send, mut queue) = tokio::sync::mpsc::unbounded_channel();
                let read = async {
                    let mut buffer = vec![0; 65536];
                    while let Ok(count @ 1..) = replies.read(&mut buffer).await {
                        let due = tokio::time::Instant::now() + Duration::from_millis(delay.load(Relaxed));
                        let _ = send.send((due, buffer[..count].to_vec()));
                    }
                };
                let write = async {
                    while let Some((due, bytes)) = queue.recv().await {
                        tokio::time::sleep_until(due).await;
                        to_client.write_all(&bytes).await?;
                    }
                    io::Result::Ok(())
                };
                tokio::select! { _ = io::copy(&mut asks, &mut to_server) => (), () = read => (), _ = write => () }
                Ok(())
            }
        })
    }

    /// Stands before the API server, under its certificate. With an HTTP status as the setting, it gives that to
    /// every request but those for the Lease, and ends open watches.
    pub fn api_server() -> Self {
        const HUB: &str = "10.87.0.1";
        let file = |name| lab_dir().join("pki").join(name);
        let certificate = |name| CertificateDer::from_pem_file(file(name)).unwrap();
        let server = rustls::ServerConfig::builder_with_provider(quorate::pki::provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        let server = server
            .with_no_client_auth()
            .with_single_cert(vec![certificate("tls.crt")], PrivateKeyDer::from_pem_file(file("tls.key")).unwrap());
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate("ca.crt")).unwrap();
        let client = rustls::ClientConfig::builder_with_provider(quorate::pki::provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(server.unwrap()));
        let connector =
            tokio_rustls::TlsConnector::from(Arc::new(client.with_root_certificates(roots).with_no_client_auth()));
        Self::serve(HUB, move |stream, code| {
            let (acceptor, connector) = (acceptor.clone(), connector.clone());
            async move {
                let mut client = acceptor.accept(stream).await?;
                let mut server =
                    connector.connect(HUB.try_into().unwrap(), TcpStream::connect((HUB, 6443)).await?).await?;
                let (mut ask, mut reply, mut request) = (vec![0; 65536], vec![0; 65536], String::new());
                loop {
                    tokio::select! {
                        count = client.read(&mut ask) => {
                            let count @ 1.. = count? else { return Ok(()) };
                            let line = String::from_utf8_lossy(&ask[..count]).lines().next().unwrap_or_default().to_owned();
                            if line.ends_with("HTTP/1.1") {
                                request = line;
                            }
                            let code = code.load(Relaxed);
                            if code != 0 && !request.contains("/leases") {
                                let body = json!({"kind": "Status", "status": "Failure", "code": code, "message": "staged"}).to_string();
                                let head = format!("HTTP/1.1 {code} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
                                client.write_all((head + &body).as_bytes()).await?;
                                return client.shutdown().await;
                            }
                            server.write_all(&ask[..count]).await?;
                        }
                        count = server.read(&mut reply) => {
                            let count @ 1.. = count? else { return Ok(()) };
                            client.write_all(&reply[..count]).await?;
                        }
                        () = tokio::time::sleep(Duration::from_secs(2)) => if code.load(Relaxed) != 0 && request.contains("watch=true") {
                            return Ok(());
                        }
                    }
                }
            }
        })
    }
}
