//! `quorate gateway`, on a host outside Kubernetes.

use std::fs;

use crate::harness::{
    hosts::{Etcd, OpensslCa, Process, address, etcdctl},
    *,
};

#[test]
fn clients_are_kept_off_a_hung_member_and_a_watch_resumes() {
    let namespace = Namespace::with("gateway", "replicaCount=0");
    let (ca, ips, listen) = (OpensslCa::new(&namespace, OpensslCa::EC), [(); 3].map(|()| address()), address());
    ca.issue("server", &ips.iter().chain([&listen]).map(|ip| format!("IP:{ip}")).collect::<Vec<_>>().join(","));
    ca.issue("client", "DNS:client");
    let served = ca.etcd_flags("server");
    let etcd = Etcd::start(&namespace, "3.7", ips.to_vec(), "https", |ip| {
        format!("{served} --advertise-client-urls https://{ip}:2379")
    });
    let tls = format!(
        "--cacert {} --cert {} --key {}",
        ca.file("", "crt"),
        ca.file("client", "crt"),
        ca.file("client", "key")
    );
    let read = |name: &str| fs::read_to_string(namespace.dir.join(name)).unwrap();

    // With a soft limit on open files that these few connections would pass.
    let line = format!("prlimit --nofile=12: quorate gateway --endpoints {} --listen {listen}:2379 {tls}", ips[1]);
    let _gateway = Process::start(&mut command(&line), &namespace.dir.join("gateway"));
    eventually("it has found every member", || {
        ["m0", "m2"].iter().all(|member| read("gateway").contains(&format!("available member=\"{member}\"")))
    });
    let client = |arguments: &str| etcdctl(&format!("--endpoints https://{listen}:2379 {tls} {arguments}"));
    // Connections go round in turn, so one of these is on the member that will hang.
    let _watches =
        ["w0", "w1", "w2"].map(|name| Process::start(&mut client("watch key --rev 1"), &namespace.dir.join(name)));
    let seen = |value: &str| ["w0", "w1", "w2"].iter().all(|name| read(name).contains(value));
    attempt(&mut client("put key before"), "").unwrap();
    eventually("every watch works", || seen("before"));

    let noticed = read("gateway").len();
    let _hung = etcd.hang(1);
    eventually("it has noticed", || read("gateway")[noticed..].contains("closing its connections"));
    for _ in 0..30 {
        attempt(&mut client("put key after --command-timeout 4s"), "").unwrap();
    }
    eventually("every watch has resumed", || seen("after"));
    let about_it: Vec<_> =
        read("gateway")[noticed..].lines().filter(|line| line.contains("\"m1\"")).map(String::from).collect();
    assert!(!about_it.is_empty() && about_it.iter().all(|line| line.contains("retrying")), "{about_it:?}");
}

#[test]
fn a_cluster_that_takes_the_place_of_the_first_is_followed() {
    let namespace = Namespace::with("replaced", "replicaCount=0");
    let (ip, listen, log) = (address(), address(), namespace.dir.join("gateway"));
    let found = |token: &str| {
        let _ = fs::remove_dir_all(namespace.dir.join(&ip));
        let flags = |ip: &str| format!("--advertise-client-urls http://{ip}:2379 --initial-cluster-token {token}");
        Etcd::start(&namespace, "3.7", vec![ip.clone()], "http", flags)
    };
    let _gateway =
        Process::start(&mut command(&format!("quorate gateway --endpoints {ip} --listen {listen}:2379")), &log);
    for token in ["first", "second"] {
        let (_etcd, before) = (found(token), fs::read_to_string(&log).unwrap().len());
        eventually("it is proved", || fs::read_to_string(&log).unwrap()[before..].contains("member is available"));
        attempt(&mut etcdctl(&format!("--endpoints {listen}:2379 put key value")), "").unwrap();
    }
}
