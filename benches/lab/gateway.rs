//! `quorate gateway` beside `etcd gateway`, and beside no proxy at all.

use crate::{
    figures::*,
    harness::{
        hosts::{Etcd, Process, address, etcdctl},
        *,
    },
};

const REQUESTS: usize = 40_000;

pub fn run() {
    let namespace = Namespace::with("bench", "replicaCount=0");
    let etcd = Etcd::plain(&namespace, "3.7", 3);
    let members = etcd.ips.iter().map(|ip| format!("{ip}:2379")).collect::<Vec<_>>().join(",");
    eventually("it is up", || attempt(&mut etcdctl(&format!("--endpoints {members} put key value")), "").is_ok());
    let hammer = |endpoints: &str| -> f64 {
        attempt(command(&format!("load hammer {REQUESTS}")).env("ETCDCTL_ENDPOINTS", endpoints), "")
            .unwrap()
            .parse()
            .unwrap()
    };
    let gateways = ["quorate gateway".into(), format!("{}/etcd-3.7/etcd gateway start", lab_dir().display())].map(
        |program: String| {
            let listen = format!("{}:2379", address());
            let mut line = command(&format!("{program} --endpoints {members} --listen-addr {listen}"));
            (Process::start(&mut line, &namespace.dir.join("log")), listen)
        },
    );
    rest(2.0);
    let rows = (0..runs()).map(|_| {
        let [ours, theirs] = gateways.each_ref().map(|(process, listen)| {
            let (before, rate) = (cpu_seconds(process.pid()), hammer(listen));
            [
                rate,
                (cpu_seconds(process.pid()) - before) * 1e6 / REQUESTS as f64,
                memory(process.pid(), "VmHWM").unwrap(),
            ]
        });
        [hammer(&members), ours[0], theirs[0], ours[1], theirs[1], ours[2], theirs[2]]
    });
    report(
        [
            "no proxy, reads a second",
            "quorate gateway, reads a second",
            "etcd gateway, reads a second",
            "quorate gateway, µs of CPU a read",
            "etcd gateway, µs of CPU a read",
            "quorate gateway, peak MiB",
            "etcd gateway, peak MiB",
        ],
        rows,
    );
}
