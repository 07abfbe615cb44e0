//! The chart and the plain manifests, with their defaults.

use crate::harness::*;

struct Undo(&'static str);

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = attempt(&mut command(self.0), "");
    }
}

#[test]
fn the_chart_runs_a_cluster_at_rest_without_writes_and_leaves_it_when_uninstalled() {
    let namespace = Namespace::empty_lab("chart");
    let install = format!(
        "helm upgrade --install {} charts/quorate -n operators --set image.tag=dev --wait --take-ownership --force-conflicts",
        namespace.name
    );
    run(&install);
    let cluster = namespace.ready_cluster(json!({}));
    cluster.etcdctl("put key value");
    let pods = cluster.pod_uids();

    let writes = || namespace.writes().into_iter().map(|write| text(&write["requestURI"])).collect::<Vec<_>>();
    eventually("it has told of being Ready", || !cluster.events("Ready").is_empty());
    let before = writes();
    // Nor does a new leader have anything to write. This outlasts a watch, which is reopened every 25 s.
    namespace.restart_operator();
    throughout(30, "nothing is written", || writes() == before);

    run(&format!("helm uninstall {} -n operators --wait", namespace.name));
    assert_eq!(cluster.value("key"), "value");
    run(&format!(
        "kubectl patch crd etcdclusters.quorate.dev --type merge --field-manager helm -p {}",
        r#"{"spec":{"names":{"shortNames":["old"]}}}"#
    ));
    run(&install);
    assert_eq!(run("kubectl get crd etcdclusters.quorate.dev -o jsonpath={.spec.names.shortNames[0]}"), "etcd");
    cluster.edit(json!({"health": {"interval": "1s"}}));
    cluster.ready();
    assert_eq!(cluster.pod_uids(), pods);
}

#[test]
fn plain_kubectl_apply_installs_it_too() {
    let namespace = Namespace::empty_lab("plain");
    let _undo = Undo("kubectl delete -f deploy/quorate.yaml --wait=false");
    let _gone_first = Undo("kubectl -n quorate-system delete deployment quorate --cascade=foreground");
    run("kubectl apply -f crds -f deploy/quorate.yaml");
    run("kubectl -n quorate-system set image deployment/quorate operator=quorate:dev");
    namespace.ready_cluster(json!({"replicas": 1}));
}
