//! From `kubectl apply` to a cluster that clients can use, and what becomes of its data.

use crate::harness::{hosts::OpensslCa, *};

fn every_size_becomes_ready(minor: &str) {
    let namespace = Namespace::new("sizes");
    for replicas in [1, 3, 5] {
        let version = etcd_version(minor);
        let cluster = namespace
            .cluster(&format!("of{replicas}"), json!({"version": format!("v{version}"), "replicas": replicas}));
        cluster.ready();
        assert_eq!((cluster.tally(), text(&cluster.status()["version"])), ([replicas, 0, 0], version));
        cluster.etcdctl("put key value");
        // Clients that discover members must be able to use what they discover.
        assert_eq!(cluster.etcdctl("endpoint status --cluster").lines().count() as u64, replicas);
        cluster.delete();
    }
}

#[test]
fn every_size_becomes_ready_on_3_5() {
    every_size_becomes_ready("3.5");
}

#[test]
fn every_size_becomes_ready_on_3_6() {
    every_size_becomes_ready("3.6");
}

#[test]
fn every_size_becomes_ready_on_3_7() {
    every_size_becomes_ready("3.7");
}

#[test]
fn clients_connect_in_each_tls_mode() {
    let namespace = Namespace::new("modes");
    for mode in ["Mutual", "Server", "Plain"] {
        let cluster = namespace.cluster(&mode.to_lowercase(), json!({"replicas": 1, "tls": {"client": mode}}));
        cluster.ready();
        cluster.etcdctl("put k v");
        let mut env = cluster.env("client");
        let flags = [("ETCDCTL_CACERT", "--cacert"), ("ETCDCTL_CERT", "--cert"), ("ETCDCTL_KEY", "--key")];
        let flags: String =
            flags.iter().filter_map(|(variable, flag)| Some(format!("{flag} {} ", env.get(variable)?))).collect();
        let read =
            http_get(&format!(r#"{flags} -d {{"key":"aw=="}} {}/v3/kv/range"#, env["ETCDCTL_ENDPOINTS"])).unwrap();
        assert!(read.contains(r#""value":"dg==""#), "{read}");

        env.retain(|variable, _| !["ETCDCTL_CERT", "ETCDCTL_KEY"].contains(variable));
        let anonymous = attempt(hosts::etcdctl("get k --command-timeout 2s").envs(env), "");
        assert_eq!(anonymous.is_ok(), mode != "Mutual", "{mode}: {anonymous:?}");
    }
}

#[test]
fn the_spec_reaches_the_pod_and_the_certificates() {
    let namespace = Namespace::new("spec");
    let ca = OpensslCa::new(&namespace, OpensslCa::RSA);
    let cluster = namespace.cluster("etcd", json!({
        "replicas": 1,
        "image": "quay.io/coreos/etcd",
        "config": {"snapshot-count": 5000, "--enable-pprof": true, "host-whitelist": "*,$(ETCD_INITIAL_CLUSTER_STATE)"},
        "resources": {"limits": {"memory": "200Mi"}},
        "podTemplate": {"metadata": {"labels": {"team": "a"}}, "spec": {"nodeSelector": {"kubernetes.io/hostname": "n2"}}},
        "tls": {"caSecret": "own-ca", "extraNames": ["Etcd.Example.com", "192.0.2.7"]},
        "service": {"name": "store", "type": "NodePort", "annotations": {"a": "1", "b": "2"}},
    }));
    cluster.awaits("Stalled", &["True SecretMissing", "own-ca"]);
    namespace.secret("own-ca", json!({"tls.crt": ca.pem("", "crt"), "tls.key": ca.pem("", "key")}));
    cluster.ready();

    cluster.etcdctl("put k v");
    let (pod, secret) = (cluster.pod("etcd-0"), cluster.secret("client"));
    assert_eq!((&secret["ca.crt"], secret["host"].split('.').next()), (&ca.pem("", "crt"), Some("store")));
    assert_eq!((cluster.node("etcd-0"), text(&pod["metadata"]["labels"]["team"])), ("n2".into(), "a".into()));
    let running = std::fs::read_to_string(format!("/proc/{}/cmdline", cluster.pid("etcd-0"))).unwrap();
    for flag in [
        "--snapshot-count=5000",
        "--enable-pprof=true",
        "--host-whitelist=*,$(ETCD_INITIAL_CLUSTER_STATE)",
        "--auto-compaction-retention=1h",
    ] {
        assert!(running.contains(flag), "{flag} in {running}");
    }
    let names =
        attempt(&mut command("openssl x509 -noout -ext subjectAltName"), &cluster.secret("0-tls")["server.crt"])
            .unwrap();
    assert!(names.contains("DNS:etcd.example.com") && names.contains("IP Address:192.0.2.7"), "{names}");

    namespace.kubectl("annotate service store theirs=kept");
    cluster.edit(json!({"service": {"type": "ClusterIP", "annotations": {"a": null}}}));
    eventually("the Service follows", || namespace.get("services/store")["spec"]["type"] == "ClusterIP");
    let annotations = &namespace.get("services/store")["metadata"]["annotations"];
    assert_eq!(
        [&annotations["a"], &annotations["b"], &annotations["theirs"]],
        [&json!(null), &json!("2"), &json!("kept")]
    );
}

#[test]
fn whatever_is_deleted_comes_back_and_no_key_is_lost() {
    let namespace = Namespace::new("deleted");
    let cluster = namespace.ready_cluster(json!({}));
    cluster.etcdctl("put key value");
    let (before, ca, pods) = (cluster.status(), cluster.secret("ca"), cluster.pod_uids());

    namespace.kubectl("delete services,secrets,pdb,configmaps -l quorate.dev/cluster=demo");
    namespace.kubectl("delete pods --all");
    eventually("every Pod is new", || cluster.pod_uids().iter().all(|uid| !uid.is_empty() && !pods.contains(uid)));
    eventually("all serve", || cluster.routed().len() == 3);
    cluster.ready();

    assert_eq!((cluster.value("key").as_str(), cluster.secret("ca")), ("value", ca));
    let ids = |status: &serde_json::Value| {
        items(&status["members"]).iter().map(|member| text(&member["id"])).collect::<Vec<_>>()
    };
    assert_eq!(ids(&cluster.status()), ids(&before));
    assert_eq!(namespace.kubectl("get pdb demo -o jsonpath={.spec.minAvailable}"), "2");
    assert_eq!((cluster.events("Founding").len(), cluster.events("MemberRemoved").len()), (1, 0));
}

#[test]
fn two_wiped_volumes_never_make_an_empty_cluster() {
    let namespace = Namespace::new("wiped");
    let cluster = namespace.ready_cluster(json!({"repair": {"after": "10s"}}));
    cluster.etcdctl("put key value");

    // With the survivor silent and the operator away, only the fuse stands in the way.
    namespace.install("replicaCount=0");
    let survivor = cluster.hang("demo-2");
    cluster.wipe("demo-0");
    cluster.wipe("demo-1");
    let refused = |member| cluster.pod(member)["status"]["containerStatuses"][0]["restartCount"].as_u64() >= Some(2);
    eventually("both have refused to start", || refused("demo-0") && refused("demo-1"));
    namespace.install("");
    drop(survivor);
    namespace.kubectl("delete pods demo-0 demo-1");

    cluster.awaits("Stalled", &["True DataLost", "demo-0, demo-1"]);
    cluster.awaits("Available", &["False QuorumLost"]);
    for service in ["demo", "demo-0", "demo-1"] {
        let endpoint = format!("https://{service}.{}.svc:2379", namespace.name);
        let write = attempt(
            hosts::etcdctl("put a b --command-timeout 1s")
                .envs(cluster.env("client"))
                .env("ETCDCTL_ENDPOINTS", endpoint),
            "",
        );
        assert!(write.is_err(), "{service} took a write");
    }
    assert_eq!((cluster.members().len(), cluster.events("Founding").len()), (3, 1));
}

/// The simulator kills it after every single write. Here the real process is killed at whatever write it has reached.
#[test]
fn an_operator_killed_again_and_again_founds_one_cluster() {
    let namespace = Namespace::with("killed", "replicaCount=0");
    let cluster = namespace.cluster("demo", json!({}));
    let mut kills = 0;
    while !cluster.condition("Ready").starts_with("True") {
        let (before, began) = (namespace.writes().len(), std::time::Instant::now());
        run(&format!("kubectl -n operators scale deployment {} --replicas 1", namespace.release()));
        let operator = namespace.operator();
        let pid = hosts::container_pid(&operator).unwrap();
        while namespace.writes().len() == before {
            assert!(began.elapsed().as_secs() < 100, "no progress");
        }
        run(&format!("kill -KILL {pid}"));
        run(&format!("kubectl -n operators scale deployment {} --replicas 0", namespace.release()));
        eventually("it is gone", || namespace.operators().is_empty());
        run(&format!("kubectl -n operators delete lease {}", namespace.release()));
        kills += 1;
    }
    assert!(kills >= 1);
    assert_eq!(namespace.names("persistentvolumeclaims"), ["demo-0", "demo-1", "demo-2"]);
    assert_eq!(cluster.etcdctl("member list").lines().count(), 3);
}

#[test]
fn data_outlives_the_resource_unless_it_is_told_otherwise() {
    let namespace = Namespace::new("retain");
    let cluster = namespace.ready_cluster(json!({}));
    cluster.etcdctl("put key value");
    let (id, old_client) = (cluster.status()["clusterId"].clone(), cluster.env("root"));
    cluster.delete();
    eventually("the Pods are gone", || namespace.names("pods").is_empty());

    let cluster = namespace.ready_cluster(json!({"storage": {"whenDeleted": "Delete"}}));
    assert_eq!((cluster.value("key").as_str(), &cluster.status()["clusterId"]), ("value", &id));
    attempt(hosts::etcdctl("get key").envs(old_client), "").unwrap();

    // Deletion must not need the quorum that it ends.
    let _hung = [cluster.hang("demo-0"), cluster.hang("demo-1")];
    cluster.delete();
    drop(_hung);
    let cluster = namespace.ready_cluster(json!({"replicas": 1}));
    assert_eq!((cluster.value("key").as_str(), namespace.names("persistentvolumeclaims").len()), ("", 1));
    assert_ne!(cluster.status()["clusterId"], id);
}

#[test]
fn a_paused_cluster_is_reported_on_and_left_alone() {
    let namespace = Namespace::new("paused");
    let cluster = namespace.ready_cluster(json!({}));
    cluster.edit(json!({"paused": true}));
    cluster.awaits("Progressing", &["False Paused"]);
    namespace.kubectl(&format!("delete pod {}", cluster.follower()));
    cluster.awaits_tally([2, 1, 0]);
    throughout(3, "the Pod stays away", || namespace.names("pods").len() == 2);
    cluster.edit(json!({"paused": false}));
    cluster.ready();
}

#[test]
fn a_cluster_made_again_is_safe_from_a_leftover_member_and_from_a_stale_view() {
    let namespace = Namespace::new("again");
    let spec = json!({"replicas": 1, "storage": {"whenDeleted": "Delete"}});
    let cluster = namespace.ready_cluster(spec.clone());
    let (old_id, old_peer) = (cluster.status()["clusterId"].take(), cluster.secret("0-tls"));
    cluster.delete();
    eventually("it is all gone", || namespace.names("persistentvolumeclaims").is_empty());
    let cluster = namespace.ready_cluster(spec);
    cluster.etcdctl("put key value");
    assert_ne!(cluster.status()["clusterId"], old_id);

    // What a member that was cut off meanwhile would come back with.
    let knock = |keys: &std::collections::BTreeMap<String, String>| {
        ["peer.crt", "peer.key"]
            .iter()
            .for_each(|file| std::fs::write(namespace.dir.join(file), &keys[*file]).unwrap());
        let dir = namespace.dir.display();
        http_get(&format!(
            "-k --http1.1 --cert {dir}/peer.crt --key {dir}/peer.key https://{}:2380/members",
            cluster.ip("demo-0")
        ))
    };
    knock(&cluster.secret("0-tls")).unwrap();
    knock(&old_peer).unwrap_err();

    // The operator is frozen while the resource goes and comes, so it wakes to news of a deletion.
    let frozen = Hung::new(hosts::container_pid(&namespace.operator()).unwrap());
    namespace.kubectl("delete etcd demo --wait=false --cascade=orphan");
    namespace.kubectl(r#"patch etcd demo --type merge -p {"metadata":{"finalizers":null}}"#);
    namespace.cluster("demo", json!({"replicas": 1}));
    drop(frozen);
    cluster.ready();
    assert_eq!(cluster.value("key"), "value");
}
