//! `podTemplate`: a free-form overlay. Embedding the whole Pod schema would push the CRD past the size that
//! `kubectl apply` takes, and would drop fields newer than this build.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::flags;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodTemplate(pub Map<String, Value>);

/// etcd exits when a setting comes both as a flag and as a variable, and the fuse lives in two variables.
fn setting(variable: &Value) -> Option<&str> {
    variable["name"].as_str().filter(|name| name.starts_with("ETCD_") && *name != "ETCD_UNSUPPORTED_ARCH")
}

fn member_env(template: &mut Map<String, Value>) -> Option<&mut Vec<Value>> {
    let containers = template.get_mut("spec")?.get_mut("containers")?.as_array_mut()?;
    containers.iter_mut().find(|container| container["name"] == "etcd")?.get_mut("env")?.as_array_mut()
}

impl PodTemplate {
    /// Less what `check_member_env` complains of.
    pub fn for_member(&self) -> Map<String, Value> {
        let mut template = self.0.clone();
        member_env(&mut template).into_iter().for_each(|env| env.retain(|variable| setting(variable).is_none()));
        template
    }

    pub(super) fn check_member_env(&self) -> Result<(), String> {
        let mut template = self.0.clone();
        let Some(name) = member_env(&mut template).and_then(|env| env.iter().find_map(setting)) else { return Ok(()) };
        let flag = flags::canonical(name);
        let mend = flags::owned(&flag).map_or_else(|| format!("set {flag} in spec.config"), str::to_owned);
        Err(format!("spec.podTemplate: remove the variable {name:?}: {mend}"))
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
