//! Lays `podTemplate` over a Pod, much as a strategic merge patch would.

use serde_json::{Map, Value};

/// Lists that are merged by a key, and whether a matching entry is merged too. The rest hold a choice of one among
/// several fields, which a merge would turn into two.
const KEYED: [(&str, &str, bool); 8] = [
    ("imagePullSecrets", "name", false),
    ("containers", "name", true),
    ("initContainers", "name", true),
    ("env", "name", false),
    ("volumes", "name", false),
    ("volumeMounts", "mountPath", false),
    ("ports", "containerPort", false),
    ("readinessGates", "conditionType", false),
];

const PROBE_HANDLERS: [&str; 4] = ["httpGet", "exec", "tcpSocket", "grpc"];

pub(super) fn apply(base: &mut Value, overlay: &Map<String, Value>) {
    if !base.is_object() {
        *base = Map::new().into();
    }
    let Value::Object(base) = base else { return };
    if PROBE_HANDLERS.iter().any(|handler| overlay.contains_key(*handler)) {
        base.retain(|field, _| overlay.contains_key(field) || !PROBE_HANDLERS.contains(&field.as_str()));
    }
    for (field, value) in overlay {
        match (base.entry(field).or_insert(Value::Null), value, KEYED.iter().find(|(list, ..)| list == field)) {
            (_, Value::Null, _) => drop(base.remove(field)),
            (old, Value::Object(fields), _) => apply(old, fields),
            (Value::Array(old), Value::Array(entries), Some((_, key, deep))) => {
                for entry in entries {
                    match (old.iter_mut().find(|old| old[key] == entry[key]), entry) {
                        (Some(old), Value::Object(fields)) if *deep => apply(old, fields),
                        (Some(old), _) => *old = entry.clone(),
                        (None, _) => old.push(entry.clone()),
                    }
                }
            }
            (old, ..) => *old = value.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn merges_as_kubernetes_users_expect() {
        let mut pod = json!({"runAsUser": 1, "tolerations": [{"key": "a"}], "containers": [{
            "name": "etcd", "image": "kept", "env": [{"name": "A", "valueFrom": {}}],
            "readinessProbe": {"httpGet": {}, "periodSeconds": 1},
        }]});
        let overlay = json!({"runAsUser": null, "tolerations": [{"key": "b"}], "newerField": {"x": 1}, "containers": [
            {"name": "sidecar"},
            {"name": "etcd", "env": [{"name": "A", "value": "1"}, {"name": "B"}], "readinessProbe": {"exec": {}}},
        ]});
        apply(&mut pod, overlay.as_object().unwrap());
        let expected = json!({"tolerations": [{"key": "b"}], "newerField": {"x": 1}, "containers": [
            {"name": "etcd", "image": "kept", "env": [{"name": "A", "value": "1"}, {"name": "B"}],
             "readinessProbe": {"exec": {}, "periodSeconds": 1}},
            {"name": "sidecar"},
        ]});
        assert_eq!(pod, expected);
    }
}
