//! What the status says of a managed cluster when members fail, and when it is the operator that cannot see.

use crate::harness::*;

#[test]
fn hung_members_are_failed_until_a_probe_works() {
    let namespace = Namespace::new("hung");
    let cluster = namespace.ready_cluster(json!({}));
    let (first, leader) = (cluster.follower(), cluster.leader());
    let hung = cluster.hang(&first);
    cluster.awaits_tally([2, 0, 1]);
    cluster.awaits("Degraded", &["True MembersDown", &first]);
    eventually("it is Unhealthy", || cluster.row(&first)["state"] == "Unhealthy");
    assert_eq!((text(&cluster.row(&first)["reason"]), cluster.routed().contains(&first)), ("Timeout".into(), false));
    assert!(cluster.condition("Available").starts_with("True"));
    let row = namespace.kubectl("get etcdclusters");
    let words: Vec<_> = row.split_whitespace().collect();
    assert_eq!(
        words[..14],
        [
            "NAME", "READY", "ENSURED", "MISSED", "FAILED", "LEADER", "VERSION", "AGE", "demo", "False", "2/3", "0",
            "1", &leader
        ]
    );

    let second = cluster.hang(&leader);
    cluster.awaits("Available", &["False QuorumLost"]);
    assert_eq!(cluster.row(&first)["state"], "Unhealthy");
    let logs = namespace.logs();
    let about_first: Vec<_> = logs.lines().filter(|line| line.contains(&format!("member=\"{first}\""))).collect();
    let since_hang: Vec<_> = about_first.iter().skip_while(|line| !line.contains("Timeout")).collect();
    assert!(since_hang.len() == 2 && since_hang.iter().all(|line| line.contains("retrying")), "{since_hang:#?}");

    drop((hung, second));
    cluster.ready();
    eventually("the events tell the story", || {
        !cluster.events("QuorumLost").is_empty() && !cluster.events("MemberHealthy").is_empty()
    });
    assert_eq!(cluster.events("MemberUnhealthy").iter().filter(|event| event.starts_with(&first)).count(), 1);
}

#[test]
fn a_member_that_cannot_be_scheduled_is_missed() {
    let namespace = Namespace::new("missed");
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"quorate.dev/cluster": "demo"}}}]);
    let template =
        json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}}});
    let cluster = namespace.cluster("demo", json!({"replicas": 5, "podTemplate": template}));
    cluster.awaits_tally([3, 2, 0]);
    cluster.awaits("Ready", &["False Unschedulable", "anti-affinity"]);
    assert!(cluster.routed().is_empty(), "founders could still say `new`");

    cluster.edit(json!({"replicas": 3}));
    cluster.ready();
    cluster.etcdctl("put k v");

    // A learner that never starts costs nothing, and goes when it is no longer wanted.
    cluster.edit(json!({"replicas": 5, "repair": {"after": "10s"}}));
    cluster.awaits("Progressing", &["True Unschedulable"]);
    throughout(12, "three vote and one learns", || cluster.tally()[0] == 3 && cluster.members().len() == 4);
    assert_eq!(cluster.routed().len(), 3);
    cluster.edit(json!({"replicas": 3}));
    cluster.ready();
    assert_eq!(cluster.etcdctl("member list").lines().count(), 3);
    eventually("its claim is gone", || namespace.names("persistentvolumeclaims").len() == 3);
}

#[test]
fn a_cut_off_operator_removes_nobody_and_keeps_the_service() {
    let namespace = Namespace::new("blind");
    let cluster = namespace.ready_cluster(json!({"repair": {"after": "10s"}, "health": {"timeout": "2s"}}));
    let (operator, members, pods) = (namespace.operator_ip(), cluster.members(), cluster.pod_uids());
    let writer = cluster.writer();

    let one = Cut::between([(&operator, cluster.ip("demo-1"))]);
    cluster.awaits("Progressing", &["True Unconfirmed", "demo-1"]);
    throughout(3, "it stays a member", || cluster.members() == members && cluster.routed() == ["demo-0", "demo-2"]);

    let rest = Cut::between([(&operator, cluster.ip("demo-0")), (&operator, cluster.ip("demo-2"))]);
    cluster.awaits_tally([0, 0, 3]);
    cluster.awaits("Available", &["Unknown NoAnswer"]);
    eventually("every voter is in the Service", || cluster.routed() == members);
    throughout(13, "nothing changes", || {
        cluster.routed() == members && cluster.condition("Available").starts_with("Unknown")
    });

    drop((one, rest));
    cluster.ready();
    assert_eq!(cluster.pod_uids(), pods);
    writer.finish();
}
