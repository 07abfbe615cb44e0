//! Scaling and repair, under a writer that checks every acknowledged key.

use std::fs;

use crate::harness::*;

#[test]
fn scales_1_3_5_3_1() {
    let namespace = Namespace::with("scale", "readNodes=true");
    let cluster = namespace.ready_cluster(json!({"replicas": 1}));
    let writer = cluster.writer();
    for replicas in [3, 5, 3, 1] {
        namespace.kubectl(&format!("scale etcd/demo --replicas {replicas}"));
        cluster.ready();
        assert_eq!(
            (cluster.tally(), cluster.etcdctl("member list").lines().count()),
            ([replicas, 0, 0], replicas as usize)
        );
        let mut nodes: Vec<_> = cluster.members().iter().map(|member| cluster.node(member)).collect();
        nodes.sort();
        nodes.dedup();
        assert_eq!(nodes.len(), replicas.min(3) as usize, "members stay spread");
    }
    writer.finish();
    eventually("nothing is left over", || {
        [("pods", 1), ("persistentvolumeclaims", 1), ("services", 2), ("secrets", 5)]
            .iter()
            .all(|(kind, count)| namespace.names(kind).len() == *count)
    });
    assert_eq!(namespace.kubectl("get pdb -o name"), "");
    assert_eq!(
        [
            cluster.events("LearnerPromoted").len(),
            cluster.events("MemberRemoved").len(),
            cluster.events("QuorumLost").len()
        ],
        [4, 4, 0]
    );
}

#[test]
fn lost_data_is_replaced_without_the_wait() {
    let namespace = Namespace::new("lost");
    let cluster = namespace.ready_cluster(json!({"version": etcd_version("3.5")}));
    let writer = cluster.writer();
    for member in [Cluster::follower, Cluster::leader] {
        let member = member(&cluster);
        cluster.wipe(&member);
        cluster.awaits_replacement(&member);
    }
    let member = cluster.follower();
    namespace.kubectl(&format!("delete pvc,pod {member} --wait=false"));
    cluster.awaits_replacement(&member);
    writer.finish();
    assert_eq!((cluster.events("MemberRemoved").len(), cluster.events("QuorumLost").len()), (3, 0));
    eventually("the old volumes are gone", || namespace.names("persistentvolumeclaims") == cluster.members());
}

#[test]
fn a_hung_member_is_restarted_and_a_corrupt_one_replaced() {
    let namespace = Namespace::new("repair");
    let cluster = namespace.ready_cluster(json!({"repair": {"after": "30s"}, "health": {"timeout": "2s"}}));
    let (writer, members, member) = (cluster.writer(), cluster.members(), cluster.follower());
    let _hung = cluster.hang(&member);
    eventually("it is restarted", || cluster.events("MemberRestarted").len() == 1);
    cluster.ready();
    assert_eq!(cluster.members(), members);

    let hung = cluster.hang(&member);
    fs::write(cluster.volume(&member).join("data/member/snap/db"), vec![0x55; 1 << 16]).unwrap();
    run(&format!("kill -KILL {}", hung.0));
    cluster.awaits("Progressing", &["True AwaitingMember", "exited with code", "replaced within"]);
    cluster.awaits_replacement(&member);
    writer.finish();
}

#[test]
fn a_member_is_replaced_on_request_adding_before_removing() {
    let namespace = Namespace::new("replace");
    let cluster = namespace.ready_cluster(json!({"version": etcd_version("3.6")}));
    let (writer, leader) = (cluster.writer(), cluster.leader());
    namespace.kubectl(&format!("annotate pod {leader} quorate.dev/replace=true"));
    eventually("it is gone", || {
        let status = cluster.status();
        let voters = items(&status["members"]).iter().filter(|member| member["role"] != "Learner").count();
        assert!(voters >= 3, "{status}");
        cluster.row(&leader).is_null()
    });
    cluster.ready();
    assert_eq!(cluster.events("LeaderMoved").len(), 1);
    writer.finish();
}

#[test]
fn strangers_are_reported_and_our_own_leftovers_cleaned_up() {
    let namespace = Namespace::new("stranger");
    let cluster = namespace.ready_cluster(json!({"replicas": 1}));
    let added = cluster.etcdctl("member add visitor --learner --peer-urls https://10.87.255.1:2380");
    let id = added.split_whitespace().nth(1).unwrap();
    cluster.awaits("Stalled", &["True UnknownMember", id]);
    assert_eq!((text(&cluster.row(id)["reason"]), cluster.tally()), ("Stranger".into(), [1, 1, 0]));
    cluster.etcdctl(&format!("member remove {id}"));
    cluster.ready();

    cluster.etcdctl(&format!("member add demo-7 --learner --peer-urls https://demo-7.{}.svc:2380", namespace.name));
    eventually("it is removed", || !cluster.events("LearnerRemoved").is_empty());
    assert_eq!(cluster.etcdctl("member list").lines().count(), 1);
}

#[test]
fn a_learner_that_cannot_catch_up_gets_no_clients_and_is_not_restarted() {
    let namespace = Namespace::new("learner");
    let cluster = namespace.ready_cluster(json!({"replicas": 1, "publish": {"service": "proven"}}));
    let writer = cluster.writer();
    let pause = json!({"name": "hold", "image": "lab.local/busybox:1", "command": ["sh", "-c", "busybox sleep 20"],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}});
    cluster.edit(json!({"replicas": 3, "podTemplate": {"spec": {"initContainers": [pause]}}}));
    eventually("the learner has an address", || !cluster.ip("demo-1").is_empty());
    let cut = Cut::between([(cluster.ip("demo-0"), cluster.ip("demo-1"))]);
    throughout(27, "only the voter has clients", || {
        let published = cluster.status()["published"]["members"].take();
        cluster.routed() == ["demo-0"] && items(&published).len() == 1 && cluster.row("demo-1")["role"] == "Learner"
    });
    assert!(
        cluster.events("MemberRestarted").is_empty()
            && cluster.pod("demo-1")["spec"]["containers"][0]["livenessProbe"].is_null()
    );
    drop(cut);
    writer.finish();
}
