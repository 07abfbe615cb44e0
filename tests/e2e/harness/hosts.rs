//! Programs that run beside Kubernetes, as a cluster that somebody else runs would.

use std::{fs, path::Path, process::Child};

use serde_json::Value;

use super::*;

/// A new address on the lab's hub, which Pods can reach.
pub fn address() -> String {
    loop {
        let ip = format!("10.87.{}.{}", fastrand::u8(1..200), fastrand::u8(1..250));
        if attempt(&mut command(&format!("ip address add {ip}/32 dev lo")), "").is_ok() {
            return ip;
        }
    }
}

pub fn etcdctl(arguments: &str) -> Command {
    command(&format!("{}/etcd-3.7/etcdctl {arguments}", lab_dir().display()))
}

/// The main process of a Pod's first container, found by that container's own cgroup.
pub fn container_pid(pod: &Value) -> Option<u32> {
    let id = pod["status"]["containerStatuses"][0]["containerID"].as_str()?.strip_prefix("containerd://")?;
    let mut pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
    pids.find(|pid| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|cgroups| cgroups.contains(id)))
}

/// Ends with the test.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let log = fs::File::options().create(true).append(true).open(log).unwrap();
        Self(command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn hang(&self) -> Hung {
        Hung::new(self.pid())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An etcd cluster of members named m0, m1 and so on.
pub struct Etcd {
    pub ips: Vec<String>,
    pub members: Vec<Option<Process>>,
    program: PathBuf,
    scheme: String,
    founders: String,
    flags: Vec<String>,
    dir: PathBuf,
}

impl Etcd {
    pub fn plain(namespace: &Namespace, minor: &str, size: usize) -> Self {
        Self::start(namespace, minor, (0..size).map(|_| address()).collect(), "http", |ip| {
            format!("--advertise-client-urls http://{ip}:2379")
        })
    }

    /// `flags` gives more flags for the member at an address, and must say what it advertises.
    pub fn start(
        namespace: &Namespace,
        minor: &str,
        ips: Vec<String>,
        scheme: &str,
        flags: impl Fn(&str) -> String,
    ) -> Self {
        let peers: Vec<_> = ips.iter().enumerate().map(|(n, ip)| format!("m{n}=http://{ip}:2380")).collect();
        let program = lab_dir().join(format!("etcd-{minor}/etcd"));
        let (members, flags) = (ips.iter().map(|_| None).collect(), ips.iter().map(|ip| flags(ip)).collect());
        let mut etcd = Self {
            ips,
            members,
            program,
            scheme: scheme.into(),
            founders: peers.join(","),
            flags,
            dir: namespace.dir.clone(),
        };
        (0..etcd.ips.len()).for_each(|n| etcd.boot(n));
        etcd
    }

    pub fn line(&self, n: usize, peers: &str) -> String {
        let (program, dir, scheme, ip) = (self.program.display(), self.dir.display(), &self.scheme, &self.ips[n]);
        let flags =
            self.flags.get(n).cloned().unwrap_or_else(|| format!("--advertise-client-urls {scheme}://{ip}:2379"));
        format!(
            "{program} --name m{n} --data-dir {dir}/{ip} --listen-client-urls {scheme}://{ip}:2379 --listen-peer-urls http://{ip}:2380 \
             --initial-advertise-peer-urls http://{ip}:2380 --initial-cluster {peers} {flags}"
        )
    }

    pub fn boot(&mut self, n: usize) {
        let log = self.dir.join(format!("{}.log", self.ips[n]));
        self.members[n] = Some(Process::start(&mut command(&self.line(n, &self.founders)), &log));
    }

    pub fn hang(&self, n: usize) -> Hung {
        self.members[n].as_ref().unwrap().hang()
    }
}

/// A CA made by openssl, as kubeadm's and most people's are. `key` is an argument for `openssl req -newkey`.
pub struct OpensslCa {
    stem: String,
    key: &'static str,
}

impl OpensslCa {
    pub const RSA: &str = "rsa:2048";
    pub const EC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

    pub fn new(namespace: &Namespace, key: &'static str) -> Self {
        let ca = Self { stem: format!("{}/ca{}", namespace.dir.display(), fastrand::u32(..)), key };
        ca.make("", "-subj /CN=test-ca");
        ca
    }

    /// Keys are written in the traditional forms, PKCS#1 and SEC1.
    fn make(&self, name: &str, more: &str) {
        let (key, certificate) = (self.file(name, "key"), self.file(name, "crt"));
        run(&format!(
            "openssl req -x509 -newkey {} -nodes -days 2 -keyout {key}.8 -out {certificate} {more}",
            self.key
        ));
        run(&format!("openssl pkey -traditional -in {key}.8 -out {key}"));
    }

    pub fn issue(&self, name: &str, alternative_names: &str) {
        let issuer = format!("-CA {} -CAkey {}", self.file("", "crt"), self.file("", "key"));
        self.make(
            name,
            &format!(
                "-subj /CN={name} {issuer} -addext basicConstraints=CA:false -addext subjectAltName={alternative_names}"
            ),
        );
    }

    /// For an etcd that serves this certificate and wants one from each client.
    pub fn etcd_flags(&self, name: &str) -> String {
        let (certificate, key, ca) = (self.file(name, "crt"), self.file(name, "key"), self.file("", "crt"));
        format!("--cert-file {certificate} --key-file {key} --trusted-ca-file {ca}")
    }

    /// The CA's own files have the empty name.
    pub fn file(&self, name: &str, extension: &str) -> String {
        format!("{}{name}.{extension}", self.stem)
    }

    pub fn pem(&self, name: &str, extension: &str) -> String {
        fs::read_to_string(self.file(name, extension)).unwrap()
    }
}

/// Another kube-apiserver, with an administrator and a user named publisher. Its tokens are their names.
pub struct ApiServer {
    port: u16,
    dir: PathBuf,
    _process: Process,
}

impl ApiServer {
    pub fn start(namespace: &Namespace, etcd_flags: &str) -> Self {
        let (dir, pki, port) = (namespace.dir.clone(), lab_dir().join("pki"), fastrand::u16(20_000..30_000));
        fs::write(dir.join("tokens"), "admin,admin,1,system:masters\npublisher,publisher,2\n").unwrap();
        let (pki, tokens) = (pki.display(), dir.join("tokens"));
        let line = format!(
            "kube-apiserver {etcd_flags} --secure-port {port} --advertise-address 10.87.0.1 --token-auth-file {} --authorization-mode RBAC \
             --tls-cert-file {pki}/tls.crt --tls-private-key-file {pki}/tls.key --service-account-issuer other \
             --service-account-key-file {pki}/sa.key --service-account-signing-key-file {pki}/sa.key --service-cluster-ip-range 10.90.0.0/16",
            tokens.display()
        );
        let server = Self { port, _process: Process::start(&mut command(&line), &dir.join("apiserver.log")), dir };
        fs::write(server.dir.join("admin"), server.kubeconfig("admin")).unwrap();
        eventually("the other API server is up", || {
            thread::sleep(Duration::from_millis(500));
            server.kubectl("get --raw /readyz").is_ok()
        });
        server
    }

    pub fn kubeconfig(&self, user: &str) -> String {
        let ca = json!(k8s_openapi::ByteString(fs::read(lab_dir().join("pki/ca.crt")).unwrap()));
        let cluster = json!({"server": format!("https://10.87.0.1:{}", self.port), "certificate-authority-data": ca});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "other",
            "clusters": [{"name": "other", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": user}}],
            "contexts": [{"name": "other", "context": {"cluster": "other", "user": user}}],
        });
        config.to_string()
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String, String> {
        attempt(&mut command(&format!("kubectl --kubeconfig {}/admin {arguments}", self.dir.display())), "")
    }
}
