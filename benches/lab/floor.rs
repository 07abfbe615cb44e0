//! What Kubernetes and etcd take with no operator: claims, Services and Pods made at once, with no TLS to set up.

use serde_json::Value;

use crate::harness::*;

pub struct Bare<'a> {
    pub namespace: &'a Namespace,
    pub name: String,
}

impl Bare<'_> {
    fn post(&self, plural: &str, object: &Value) {
        send("POST", &format!("/api/v1/namespaces/{}/{plural}", self.namespace.name), object);
    }

    fn member(&self, n: usize) -> String {
        format!("{}-{n}", self.name)
    }

    pub fn create(&self) {
        for name in (0..3).map(|n| self.member(n)) {
            let routing =
                json!({"selector": {"member": name}, "publishNotReadyAddresses": true, "ports": [{"port": 2380}]});
            self.post("services", &json!({"metadata": {"name": name}, "spec": routing}));
            let volume = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "8Gi"}}});
            self.post("persistentvolumeclaims", &json!({"metadata": {"name": name}, "spec": volume}));
        }
        (0..3).for_each(|n| self.start(n));
    }

    pub fn start(&self, n: usize) {
        let (name, url) = (self.member(n), |n| format!("http://{}.{}.svc:2380", self.member(n), self.namespace.name));
        let peers: Vec<_> = (0..3).map(|n| format!("{}={}", self.member(n), url(n))).collect();
        let line = format!(
            "etcd --name {name} --data-dir /data/etcd --initial-cluster {} --initial-advertise-peer-urls {} \
             --listen-peer-urls http://0.0.0.0:2380 --listen-metrics-urls http://0.0.0.0:2381",
            peers.join(","),
            url(n)
        );
        let apart = json!({"weight": 100, "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"bare": self.name}}}});
        self.post("pods", &json!({"metadata": {"name": name, "labels": {"member": name, "bare": self.name}}, "spec": {
            "containers": [{
                "name": "etcd", "image": format!("quay.io/coreos/etcd:v{}", etcd_version("3.6")), "command": line.split_whitespace().collect::<Vec<_>>(),
                "readinessProbe": {"httpGet": {"path": "/readyz", "port": 2381}, "periodSeconds": 1},
                "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
                "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            }],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
            "automountServiceAccountToken": false, "enableServiceLinks": false,
        }}));
    }

    pub fn is_ready(&self) -> bool {
        items(&self.namespace.get(&format!("pods?labelSelector=bare={}", self.name)))
            .iter()
            .filter(|pod| is_ready(pod))
            .count()
            == 3
    }

    pub fn restart_in_turn(&self) {
        for n in 0..3 {
            let path = format!("/api/v1/namespaces/{}/pods/{}", self.namespace.name, self.member(n));
            send("DELETE", &path, &json!({}));
            crate::figures::require(60, || get(&path).is_null());
            self.start(n);
            crate::figures::require(60, || self.is_ready());
        }
    }
}

pub fn is_ready(object: &Value) -> bool {
    holds(object, "Ready")
}

pub fn holds(object: &Value, type_: &str) -> bool {
    items(&object["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == type_ && condition["status"] == "True")
}
