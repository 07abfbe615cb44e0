//! Watching etcd that runs elsewhere.

use crate::harness::{
    hosts::{Etcd, OpensslCa, address},
    proxy::Proxy,
    *,
};

const KIND: &str = "ExternalCluster";

#[test]
fn every_etcd_from_3_4_is_watched_with_a_password_and_nothing_is_written_to_it() {
    let namespace = Namespace::new("versions");
    let servers = ["3.4", "3.5", "3.6", "3.7"].map(|minor| (minor, Etcd::plain(&namespace, minor, 1)));
    namespace.secret("login", json!({"username": "root", "password": "wrong"}));
    let clusters = servers.each_ref().map(|(minor, etcd)| {
        let health = json!({"interval": "250ms"});
        let cluster = namespace.resource(KIND, &format!("v{minor}"), json!({"endpoints": [etcd.ips[0]], "credentialsSecret": "login", "health": health}));
        cluster.ready();
        assert!(text(&cluster.status()["version"]).starts_with(minor));
        let etcdctl = |arguments: &str| attempt(&mut hosts::etcdctl(&format!("--endpoints {}:2379 {arguments}", etcd.ips[0])), "").unwrap();
        let index = || serde_json::from_str::<serde_json::Value>(&etcdctl("endpoint status -w json")).unwrap()[0]["Status"]["raftIndex"].clone();
        let before = index();
        throughout(2, "the log does not grow", || index() == before);
        for step in ["user add root:secret", "role add root", "user grant-role root root", "auth enable"] { etcdctl(step); }
        cluster
    });
    for cluster in &clusters {
        eventually("the password is refused", || cluster.row("m0")["reason"] == "AuthFailed");
    }
    namespace.secret("login", json!({"username": "root", "password": "secret\n"}));
    clusters.iter().for_each(|cluster| cluster.ready());
    assert!(!namespace.logs().contains("secret"));
}

#[test]
fn client_certificates_work_with_rsa_and_ec_keys() {
    let namespace = Namespace::new("certs");
    for (name, key) in [("rsa", OpensslCa::RSA), ("ec", OpensslCa::EC)] {
        let (ca, ip) = (OpensslCa::new(&namespace, key), address());
        ca.issue("server", &format!("IP:{ip},DNS:etcd.internal"));
        ca.issue("client", "DNS:client");
        let tls = ca.etcd_flags("server");
        let _etcd = Etcd::start(&namespace, "3.6", vec![ip.clone()], "https", |ip| {
            format!("{tls} --advertise-client-urls https://{ip}:2379")
        });
        let cluster = namespace.resource(
            KIND,
            name,
            json!({"endpoints": [ip], "credentialsSecret": name, "health": {"interval": "500ms"}}),
        );
        cluster.awaits("Stalled", &["True SecretMissing"]);
        assert_eq!(cluster.tally(), [0, 1, 0]);

        namespace.secret(name, json!({"ca.crt": ca.pem("", "crt")}));
        cluster.awaits("Available", &["Unknown NoAnswer", "client certificate"]);
        namespace.secret(name, json!({"ca.crt": ca.pem("", "crt"), "tls.crt": ca.pem("client", "crt"), "tls.key": ca.pem("client", "key")}));
        cluster.ready();
        cluster.edit(json!({"serverName": "other.internal"}));
        cluster.awaits("Available", &["Unknown NoAnswer", "not valid for the name"]);
        cluster.edit(json!({"serverName": "etcd.internal"}));
        cluster.ready();
    }
}

#[test]
fn members_are_discovered_and_remembered_across_a_restart() {
    let namespace = Namespace::new("discover");
    let mut etcd = Etcd::plain(&namespace, "3.7", 3);
    let cluster = namespace.resource(
        KIND,
        "watched",
        json!({"endpoints": [format!("HTTP://{}/", etcd.ips[0])], "expectedMembers": 3}),
    );
    cluster.ready();
    assert_eq!((cluster.members(), cluster.tally()), (vec!["m0".into(), "m1".into(), "m2".into()], [3, 0, 0]));

    etcd.members[0] = None;
    cluster.awaits_tally([2, 0, 1]);
    namespace.restart_operator();
    eventually("the new operator has found it dead", || {
        namespace.logs().contains("member is unhealthy; retrying member=\"m0\"")
    });
    assert_eq!((cluster.tally(), text(&cluster.row("m0")["reason"])), ([2, 0, 1], "Refused".into()));
    assert!(!namespace.logs().contains("available member=\"m0\""));

    // Another cluster's member takes the address.
    let elsewhere = namespace.dir.join("impostor").display().to_string();
    let flags = |ip: &str| {
        format!("--advertise-client-urls http://{ip}:2379 --initial-cluster-token other --data-dir {elsewhere}")
    };
    let impostor = Etcd::start(&namespace, "3.7", vec![etcd.ips[0].clone()], "http", flags);
    eventually("it is not taken for the member", || cluster.row("m0")["reason"] == "WrongCluster");
    drop(impostor);
    etcd.boot(0);
    cluster.ready();

    let _hung = [etcd.hang(1), etcd.hang(2)];
    cluster.awaits("Available", &["False QuorumLost"]);
}

#[test]
fn short_names_resolve_in_the_resources_namespace() {
    let namespace = Namespace::new("names");
    let watched = namespace.resource(KIND, "watched", json!({"endpoints": ["Demo"]}));
    watched.awaits("Available", &["Unknown NoAnswer", "demo"]);
    assert_eq!(watched.row("http://demo:2379")["reason"], "NameNotResolved");
    namespace.ready_cluster(json!({"replicas": 1, "tls": {"client": "Plain"}}));
    watched.ready();
    assert_eq!(watched.members(), ["demo-0"]);
}

#[test]
fn a_slow_member_stays_healthy_and_one_failure_is_only_suspect() {
    let namespace = Namespace::new("slow");
    let etcd = Etcd::plain(&namespace, "3.7", 1);
    let proxy = Proxy::delaying(&etcd.ips[0], format!("{}:2379", etcd.ips[0]));
    proxy.set(3000);
    let endpoint = format!("http://{}:{}", etcd.ips[0], proxy.port);
    let cluster = namespace.resource(KIND, "slow", json!({"endpoints": [endpoint], "discovery": "None"}));
    cluster.ready();
    let version = cluster.object()["metadata"]["resourceVersion"].clone();
    throughout(15, "its status does not change", || cluster.object()["metadata"]["resourceVersion"] == version);

    proxy.set(60_000);
    cluster.awaits_tally([0, 0, 1]);
    proxy.set(0);
    eventually("it is back", || {
        let state = text(&cluster.row(&endpoint)["state"]);
        assert_ne!(state, "Unhealthy");
        state == "Healthy"
    });
    assert_eq!(cluster.events("MemberUnhealthy").len(), 0);
}

#[test]
fn fifty_black_holes_do_not_hold_up_a_healthy_cluster() {
    let namespace = Namespace::with("holes", "log.format=json");
    let _cut = Cut::between([("10.87.250.0/24", namespace.operator_ip())]);
    // They stay inside their first probe for longer than the rest of this test takes.
    let hole = |n| {
        json!({"apiVersion": "quorate.dev/v1alpha1", "kind": KIND, "metadata": {"name": format!("hole-{n}")},
        "spec": {"endpoints": [format!("10.87.250.{n}")], "health": {"timeout": "1m"}}})
    };
    namespace.apply(&json!({"apiVersion": "v1", "kind": "List", "items": (1..=50).map(hole).collect::<Vec<_>>()}));
    let mut etcd = Etcd::plain(&namespace, "3.7", 1);
    let cluster = namespace.resource(KIND, "healthy", json!({"endpoints": etcd.ips}));
    cluster.ready();
    for metric in ["member_probe_seconds", "member_db_size_bytes", "member_db_quota_bytes"] {
        let series =
            format!(r#"quorate_{metric}{{kind="{KIND}",namespace="{}",name="healthy",member="m0"}}"#, namespace.name);
        assert!(namespace.metrics().contains(&series), "{series}");
    }
    etcd.members[0] = None;
    cluster.awaits_tally([0, 0, 1]);
    assert_eq!(namespace.kubectl("get externalclusters -o wide").matches("NotProbed").count(), 50);

    cluster.delete();
    eventually("its series are gone", || !namespace.metrics().contains("name=\"healthy\""));
    assert!(namespace.logs().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
}
