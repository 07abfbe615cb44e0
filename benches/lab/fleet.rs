//! How cost grows with the number of clusters.

use std::{net::Ipv4Addr, time::Instant};

use crate::{
    figures::*,
    harness::{
        hosts::{ApiServer, Etcd, OpensslCa, Process},
        *,
    },
};

/// Each cluster has a block of four addresses under one of these. The second network swallows every packet.
const LIVE: Ipv4Addr = Ipv4Addr::new(10, 91, 0, 0);
const DEAD: Ipv4Addr = Ipv4Addr::new(10, 92, 0, 0);

fn member(cluster: usize, n: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(if cluster % 10 == 9 { DEAD } else { LIVE }.to_bits() + 4 * (cluster as u32 + 1) + n)
}

fn sum(metrics: &str, start: &str, holding: &str) -> f64 {
    let series = metrics.lines().filter(|line| line.starts_with(start) && line.contains(holding));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

pub fn watched() {
    let namespace = Namespace::whole_lab("bench");
    let ca = OpensslCa::new(&namespace, OpensslCa::EC);
    ca.issue("fleet", "DNS:fleet");
    namespace.secret("fleet", json!({"ca.crt": ca.pem("", "crt")}));
    let _routes = [LIVE, DEAD].map(|network| {
        run(&format!("ip route replace local {network}/16 dev lo"));
        Undo(format!("ip route delete local {network}/16 dev lo"))
    });
    let mut stand_ins = command(&format!("load fleet {} {}", ca.file("fleet", "crt"), ca.file("fleet", "key")));
    let _stand_ins = Process::start(&mut stand_ins, &namespace.dir.join("log"));
    let clusters = format!("/apis/quorate.dev/v1alpha1/namespaces/{}/externalclusters", namespace.name);
    let (mut made, window) = (0, setting("WINDOW", &[20])[0] as f64);
    for size in setting("FLEETS", &[1, 100, 1000, 5000]) {
        // The dead ones answer at first, so that all their members are known and probed.
        let counted = |outcome: &str| {
            rest(0.5 + size as f64 / 2500.0);
            http_get(&format!("http://{}:8080/metrics", namespace.operator_ip()))
                .map_or(-1.0, |metrics| sum(&metrics, "quorate_cluster_members", outcome)) as isize
        };
        for cluster in made..size {
            let spec = json!({"endpoints": [format!("{}:12379", member(cluster, 1))], "credentialsSecret": "fleet", "serverName": "fleet"});
            send(
                "POST",
                &clusters,
                &json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "ExternalCluster", "metadata": {"name": format!("c{cluster}")}, "spec": spec}),
            );
        }
        made = size;
        require(240, || counted("ensured") == 3 * size as isize);
        let _black_hole = Cut::between([(format!("{DEAD}/16"), "0.0.0.0/0")]);
        // Three deadlines make a member Unhealthy, and the API server then has each change to store.
        rest(20.0);
        require(240, || {
            let writes = namespace.writes().len();
            rest(4.0);
            writes == namespace.writes().len()
        });

        let pid = hosts::container_pid(&namespace.operator()).unwrap();
        let (writes, cpu) = (namespace.writes().len(), cpu_seconds(pid));
        rest(window);
        let at_rest = [
            (cpu_seconds(pid) - cpu) / window,
            memory(pid, "VmRSS").unwrap(),
            (namespace.writes().len() - writes) as f64,
        ];
        println!("{size} watched clusters:");
        report(["cores", "MiB", "API writes at rest"], [at_rest]);
        let rows = (0..runs().min(3)).map(|round| {
            let number = round.min(size - 1);
            let cluster = namespace.find("ExternalCluster", &format!("c{number}"));
            require(60, || cluster.tally() == [3, 0, 0]);
            rest_at_random(0.0);
            let (began, _cut) = (Instant::now(), Cut::between([(member(number, 2).to_string(), "0.0.0.0/0")]));
            [until(began, 60, || cluster.tally()[2] > 0)]
        });
        report(["a black-holed member of a healthy cluster in status, s"], rows);

        rest(10.0);
        let (writes, began) = (namespace.writes().len(), Instant::now());
        namespace.restart_operator();
        let current = until(began, 240, || counted("") == 3 * size as isize);
        rest(15.0);
        report(
            ["operator restart to all statuses current, s", "status writes caused by it"],
            [[current, (namespace.writes().len() - writes) as f64]],
        );
    }
    run(&format!("helm uninstall {} -n operators --wait", namespace.name));
    let _ = attempt(&mut command(&format!("kubectl delete --raw {clusters}")), "");
}

/// No machine of this size runs thousands of etcd Pods, so these live in an API server with no nodes: each has its
/// record, claim, Pod, Services and certificates, and no member to probe.
pub fn managed() {
    let namespace = Namespace::with("bench", "replicaCount=0");
    let store = Etcd::start(&namespace, "3.7", vec![hosts::address()], "http", |ip| {
        format!("--advertise-client-urls http://{ip}:2379 --unsafe-no-fsync")
    });
    let server = ApiServer::start(
        &namespace,
        &format!("--etcd-servers http://{}:2379 --disable-admission-plugins ServiceAccount", store.ips[0]),
    );
    server.kubectl("apply --server-side -f crds").unwrap();
    server.kubectl("wait --for condition=Established -f crds").unwrap();
    let port = fastrand::u16(30_000..32_000);
    let mut operator = command(&format!("quorate operator --port {port} --log-level error"));
    let operator = Process::start(operator.env("KUBECONFIG", namespace.dir.join("admin")), &namespace.dir.join("log"));
    let metrics = || http_get(&format!("http://127.0.0.1:{port}/metrics")).unwrap_or_default();
    let (pid, mut made) = (operator.pid(), 0);
    for size in setting("FLEETS", &[100, 1000, 5000]) {
        let objects = (made..size).flat_map(|n| {
            let tenant = format!("t{}", n / 10);
            let spec = json!({"version": "3.6.18", "replicas": 1});
            let cluster = json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "EtcdCluster", "metadata": {"name": format!("c{n}"), "namespace": tenant}, "spec": spec});
            (n % 10 == 0).then(|| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant}})).into_iter().chain([cluster])
        });
        let (file, cpu) = (namespace.dir.join("fleet.json"), cpu_seconds(pid));
        std::fs::write(&file, objects.map(|object| format!("{object}\n")).collect::<String>()).unwrap();
        server.kubectl(&format!("create --validate=false -f {}", file.display())).unwrap();
        let founding = until(Instant::now(), 1200, || {
            rest(2.0);
            metrics().matches("certificate=\"peer-ca\"").count() == size
        });
        assert!(founding.is_finite(), "{}", std::fs::read_to_string(namespace.dir.join("log")).unwrap());
        let founding = (cpu_seconds(pid) - cpu) * 1000.0 / (size - made) as f64;
        made = size;
        rest(5.0);
        let reconciles = || sum(&metrics(), "quorate_reconcile_duration_seconds_count", "etcdclusters");
        let (before, cpu) = (reconciles(), cpu_seconds(pid));
        // A lone worker that is not Ready sets the brake, so its coming and going has every cluster reconciled.
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "worker"}});
        std::fs::write(&file, node.to_string()).unwrap();
        for verb in ["create --validate=false", "delete"].repeat(2) {
            server.kubectl(&format!("{verb} -f {}", file.display())).unwrap();
            rest(0.5 + size as f64 / 300.0);
        }
        let (cpu, memory) = (cpu_seconds(pid) - cpu, memory(pid, "VmRSS").unwrap());
        println!("{size} managed clusters:");
        report(
            ["ms of CPU to set one up", "ms of CPU a reconcile", "MiB"],
            [[founding, cpu * 1000.0 / (reconciles() - before), memory]],
        );
    }
}
