//! The operator that is being timed: ours, or another that is already installed for all namespaces.
//!
//! For another, `MANIFEST` is a file with its resource for a three-member cluster without TLS, `READY` the condition
//! that says so, `SIZE` the field under `spec` that counts members, and `OPERATOR` its Pod, as NAMESPACE/SELECTOR.

use serde_json::Value;

use crate::{floor, harness::*};

pub struct Subject {
    pub namespace: Namespace,
    manifest: Value,
    condition: String,
    size: String,
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} must be set; see docs/performance.md"))
}

/// Calls a member that has no TLS. Null if it does not answer.
fn ask(pod: &Value, call: &str, body: &str) -> Value {
    let reply = http_get(&format!("-m 1 -d {body} http://{}:2379/v3/{call}", text(&pod["status"]["podIP"])));
    reply.map_or(Value::Null, |reply| reply.parse().unwrap())
}

impl Subject {
    pub fn is_other() -> bool {
        std::env::var_os("MANIFEST").is_some()
    }

    pub fn new() -> Self {
        let (namespace, manifest, condition, size) = if Self::is_other() {
            let manifest = serde_saphyr::from_str(&std::fs::read_to_string(variable("MANIFEST")).unwrap()).unwrap();
            (Namespace::empty_lab("bench"), manifest, variable("READY"), variable("SIZE"))
        } else {
            let manifest = json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "EtcdCluster", "spec": {"version": etcd_version("3.6")}});
            (Namespace::whole_lab("bench"), manifest, "Ready".into(), "replicas".into())
        };
        run(&format!("kubectl label namespace {} pod-security.kubernetes.io/enforce-", namespace.name));
        let subject = Self { namespace, manifest, condition, size };
        subject.operator();
        subject
    }

    fn collection(&self) -> String {
        let plural = text(&self.manifest["kind"]).to_lowercase() + "s";
        format!("/apis/{}/namespaces/{}/{plural}", text(&self.manifest["apiVersion"]), self.namespace.name)
    }

    pub fn operator(&self) -> Value {
        if !Self::is_other() {
            return self.namespace.operator();
        }
        let place = variable("OPERATOR");
        let (namespace, selector) = place.split_once('/').unwrap();
        get(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}"))["items"][0].take()
    }

    pub fn create(&self, name: &str) {
        let mut manifest = self.manifest.clone();
        manifest["metadata"] = json!({"name": name});
        send("POST", &self.collection(), &manifest);
    }

    pub fn object(&self, name: &str) -> Value {
        get(&format!("{}/{name}", self.collection()))
    }

    pub fn scale(&self, name: &str, size: usize) {
        send("PATCH", &format!("{}/{name}", self.collection()), &json!({"spec": {&self.size: size}}));
    }

    pub fn pods(&self, name: &str) -> Vec<Value> {
        let own = |pod: &&Value| text(&pod["metadata"]["name"]).starts_with(&format!("{name}-"));
        items(&self.namespace.get("pods?resourceVersion=0")).iter().filter(own).cloned().collect()
    }

    /// Another operator's condition may hold with fewer members, or its Pods may have no probe, so etcd is asked.
    pub fn is_ready(&self, name: &str, size: usize) -> bool {
        let object = self.object(name);
        if !floor::holds(&object, &self.condition) {
            return false;
        }
        if !Self::is_other() {
            return object["status"]["tally"] == json!({"total": size, "ensured": size, "missed": 0, "failed": 0});
        }
        let mut pods = self.pods(name);
        pods.retain(floor::is_ready);
        let voters = |pod: &Value| {
            let list = ask(pod, "cluster/member/list", r#"{"linearizable":true}"#);
            items(&list["members"]).iter().filter(|member| member["isLearner"] != true).count()
        };
        pods.len() == size && pods.iter().all(|pod| voters(pod) == size)
    }

    /// Holds our own status to etcd's word too, once the clock has stopped.
    pub fn confirm(&self, name: &str, size: usize) {
        if !Self::is_other() {
            let list = self.namespace.find("EtcdCluster", name).etcdctl("member list");
            assert_eq!(list.lines().filter(|member| member.ends_with("false")).count(), size, "{list}");
        }
    }

    /// One that has not been restarted, or its kubelet would wait ten seconds before starting it again.
    pub fn follower(&self, name: &str) -> Value {
        let follows = |pod: &Value| {
            if !Self::is_other() {
                return pod["metadata"]["name"] != self.object(name)["status"]["leader"];
            }
            let status = ask(pod, "maintenance/status", "{}");
            status["leader"] != status["header"]["member_id"]
        };
        let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
        self.pods(name).into_iter().filter(follows).min_by_key(restarts).unwrap()
    }

    pub fn volume(&self, pod: &Value) -> std::path::PathBuf {
        let claim = items(&pod["spec"]["volumes"])
            .iter()
            .find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        self.namespace.find("EtcdCluster", "").volume(claim.unwrap())
    }

    pub fn is_routed(&self, ip: &str) -> bool {
        let slices = get(&format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", self.namespace.name));
        let holds_it = |slice: &Value| {
            let ready = items(&slice["endpoints"]).iter().filter(|endpoint| endpoint["conditions"]["ready"] == true);
            items(&slice["endpoints"]).len() > 1 && ready.into_iter().any(|endpoint| endpoint["addresses"][0] == ip)
        };
        let is_for_peers = |slice: &Value| {
            let service = text(&slice["metadata"]["labels"]["kubernetes.io/service-name"]);
            items(&slices).len() > 1
                && self.namespace.get(&format!("services/{service}"))["spec"]["publishNotReadyAddresses"] == true
        };
        items(&slices).iter().any(|slice| holds_it(slice) && !is_for_peers(slice))
    }

    /// Leaves the lab as idle as it was.
    pub fn clear(&self) {
        send("DELETE", &self.collection(), &json!({}));
        let _ = attempt(
            &mut command(&format!("kubectl -n {} delete pods,services --all --now --wait=false", self.namespace.name)),
            "",
        );
        crate::figures::until(std::time::Instant::now(), 90, || self.namespace.names("pods").is_empty());
        crate::figures::rest(4.0);
    }
}
