//! The chart's monitors and dashboard, with a real Prometheus. The Prometheus operator does not run here, so this
//! turns the PodMonitors into scrape jobs itself.

use std::fs;

use serde_json::Value;

use crate::harness::{
    hosts::{Process, address},
    stores, *,
};

fn scrape_job(monitor: &Value, namespace: &str) -> Value {
    let labels = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap();
    let selector: Vec<_> = labels.iter().map(|(label, value)| format!("{label}={}", text(value))).collect();
    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    let mut steps = vec![
        json!({"action": "keep", "source_labels": ["__meta_kubernetes_pod_container_port_name"], "regex": endpoint["port"]}),
        json!({"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"}),
        json!({"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"}),
    ];
    let snake_case =
        |step: &Value| step.to_string().replace("sourceLabels", "source_labels").replace("targetLabel", "target_label");
    steps.extend(items(&endpoint["relabelings"]).iter().map(|step| snake_case(step).parse::<Value>().unwrap()));
    let pods = json!({
        "role": "pod", "kubeconfig_file": lab_dir().join("kubeconfig"), "namespaces": {"names": [namespace]},
        "selectors": [{"role": "pod", "label": selector.join(",")}],
    });
    json!({
        "job_name": monitor["metadata"]["name"], "honor_labels": endpoint["honorLabels"] == true,
        "kubernetes_sd_configs": [pods], "relabel_configs": steps,
    })
}

#[test]
fn every_query_of_the_dashboard_returns_data() {
    let namespace = Namespace::new("monitoring");
    stores::claim(&namespace);
    let cluster = namespace.cluster("demo", json!({"backup": {"to": {"claim": "backups"}}}));
    let rendered = run(&format!(
        "helm template {} charts/quorate -s templates/monitoring.yaml --set monitoring.enabled=true",
        namespace.name
    ));
    let rendered: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let of = |kind| rendered.iter().filter(move |object| object["kind"] == kind);
    let [operator, members, rules, dashboard] =
        [("PodMonitor", 0), ("PodMonitor", 1), ("PrometheusRule", 0), ("ConfigMap", 0)]
            .map(|(kind, n)| of(kind).nth(n).unwrap());
    let jobs = [scrape_job(operator, "operators"), scrape_job(members, &namespace.name)];
    let config = json!({"global": {"scrape_interval": "2s"}, "rule_files": ["rules.yml"], "scrape_configs": jobs});
    fs::write(namespace.dir.join("prometheus.yml"), config.to_string()).unwrap();
    fs::write(namespace.dir.join("rules.yml"), rules["spec"].to_string()).unwrap();
    cluster.ready();
    let listen = format!("{}:9090", address());
    let mut prometheus = command(&format!("prometheus --web.listen-address {listen}"));
    let _prometheus = Process::start(prometheus.current_dir(&namespace.dir), &namespace.dir.join("log"));
    let answers = |query: &str| {
        let query =
            query.replace("$namespace", &namespace.name).replace("$name", "demo").replace("$__rate_interval", "1m");
        let mut curl = command(&format!("curl -sf --noproxy * {listen}/api/v1/query --data-urlencode"));
        let reply: Value =
            attempt(curl.arg(format!("query={query}")), "").map_or(Value::Null, |reply| reply.parse().unwrap());
        items(&reply["data"]["result"]).iter().filter(|series| series["value"][1] != "NaN").count()
    };

    let dashboard: Value = text(&dashboard["data"]["quorate.json"]).parse().unwrap();
    let queries: Vec<_> = items(&dashboard["panels"]).iter().map(|panel| text(&panel["targets"][0]["expr"])).collect();
    assert!(queries.len() > 10);
    let _writer = cluster.writer();
    let path = format!("/apis/quorate.dev/v1alpha1/namespaces/{}/etcdclusters/demo", namespace.name);
    for query in &queries {
        eventually(&format!("{query} returns data"), || {
            // An operator at rest has no reconciles to take the mean of.
            send("PATCH", &path, &json!({"metadata": {"annotations": {"nudge": fastrand::u32(..).to_string()}}}));
            std::thread::sleep(std::time::Duration::from_millis(300));
            answers(query) > 0
        });
    }
    eventually("the cluster is one job", || answers(r#"up{job="etcd/$namespace/demo"} == 1"#) == 3);
}
