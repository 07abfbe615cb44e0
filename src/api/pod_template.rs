//! `podTemplate`: a free-form overlay. Embedding the whole Pod schema would push the CRD past the size that
//! `kubectl apply` takes, and would drop fields newer than this build.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::flags;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodTemplate(pub Map<String, Value>);

impl PodTemplate {
    /// etcd exits when a setting comes both as a flag and as a variable, and the fuse lives in two variables.
    pub(super) fn check_member_env(&self) -> Result<(), String> {
        let items = |list: Option<&Value>| list.and_then(Value::as_array).cloned().unwrap_or_default();
        let containers = items(self.0.get("spec").and_then(|spec| spec.get("containers")));
        let etcd = containers.iter().filter(|container| container["name"] == "etcd");
        for variable in etcd.flat_map(|container| items(container.get("env"))) {
            let name = variable["name"].as_str().unwrap_or_default();
            if name.starts_with("ETCD_") && name != "ETCD_UNSUPPORTED_ARCH" {
                let flag = flags::canonical(name);
                let mend = flags::owned(&flag).map_or_else(|| format!("set {flag} in spec.config"), str::to_owned);
                return Err(format!("spec.podTemplate: remove the variable {name:?}: {mend}"));
            }
        }
        Ok(())
    }
}

impl JsonSchema for PodTemplate {
    fn schema_name() -> Cow<'static, str> {
        "PodTemplate".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let open = |description: &str, properties: Value| {
            json!({"type": "object", "description": description, "x-kubernetes-preserve-unknown-fields": true,
                   "properties": properties})
        };
        let texts = |description: &str| json!({"type": "object", "description": description, "additionalProperties": {"type": "string"}});
        let words = json!({"type": "array", "description": "For added containers only.", "items": {"type": "string"}});
        let name = json!({"type": "string", "maxLength": 63, "description": "The name that entries are merged by."});
        let named = |description: &str, properties: Value| {
            let mut item = open(description, properties);
            item["properties"]["name"] = name.clone();
            item["required"] = json!(["name"]);
            json!({"type": "array", "maxItems": 32, "description": description, "items": item})
        };
        let image = json!({"type": "string", "description": "For added containers only."});
        json_schema!({
            "type": "object",
            "properties": {
                "metadata": {
                    "type": "object",
                    "description": "Labels and annotations for the Pod.",
                    "properties": {"labels": texts("Added labels."), "annotations": texts("Added annotations.")},
                },
                "spec": open("Any field of a Pod's spec, such as nodeSelector, tolerations or affinity.", json!({
                    "containers": named("Changes to the main container, and added containers.",
                                        json!({"image": image, "command": words, "args": words})),
                    "volumes": named("Added volumes.", json!({})),
                })),
            },
        })
    }
}
