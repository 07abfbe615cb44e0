//! The operator's path to the API server, and the user's.

use std::time::Instant;

use crate::{figures::*, harness::*};

const API: &str = "10.89.0.1";

pub fn cut_off() {
    let namespace = Namespace::with("bench", "replicaCount=2");
    let cluster = namespace.ready_cluster(json!({"replicas": 1}));
    let rows = (0..runs().min(3)).map(|round| {
        let addresses: Vec<_> = namespace.operators().iter().map(|pod| text(&pod["status"]["podIP"])).collect();
        let (leader, began) = (namespace.lease_holder(), Instant::now());
        let cut = Cut::between([(namespace.operator_ip(), API)]);
        let takeover = until(began, 60, || namespace.lease_holder() != leader);
        drop(cut);
        rest_at_random(5.0);

        let complaints = || namespace.logs().matches("cannot renew the lease").count();
        let (before, began) = (complaints(), Instant::now());
        let cut = Cut::between(addresses.iter().map(|address| (address, API)));
        let noticed = until(began, 60, || complaints() > before);
        cluster.edit(json!({"service": {"annotations": {"round": round.to_string()}}}));
        rest_at_random(120.0 - began.elapsed().as_secs_f64());
        drop(cut);
        let edited = || namespace.get("services/demo")["metadata"]["annotations"]["round"] == json!(round.to_string());
        let resumed = until(Instant::now(), 60, edited);
        rest(5.0);
        [takeover, noticed, resumed]
    });
    report(
        [
            "the standby takes over from a cut-off leader, s",
            "the first request fails, s",
            "an edit is made after a two-minute cut, s",
        ],
        rows,
    );
}

pub fn plugin() {
    let namespace = Namespace::new("bench");
    let cluster = namespace.ready_cluster(json!({}));
    let time = |arguments: &str| timed(|| drop(attempt(&mut namespace.plugin(arguments), "").unwrap()));
    let kubectl = || timed(|| drop(namespace.kubectl("get etcd demo")));
    let rows = (0..3 * runs()).map(|_| [kubectl(), time("status demo"), time("etcdctl demo -- get key")]);
    report(["kubectl get, s", "kubectl quorate status, s", "kubectl quorate etcdctl, s"], rows);
    let _hung = cluster.hang(&cluster.follower());
    cluster.awaits_tally([2, 0, 1]);
    report(["kubectl quorate status with a hung member, s"], (0..runs()).map(|_| [time("status demo")]));
}
