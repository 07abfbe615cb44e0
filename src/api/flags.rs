//! `spec.config`: etcd flags by name, less the ones that Quorate must set itself.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The flags that are refused, each group with what to do instead.
const OWNED: [(&str, &[&str]); 5] = [
    (
        "members are named and joined by Quorate; use spec.replicas",
        &[
            "name",
            "initial-cluster",
            "initial-cluster-state",
            "initial-cluster-token",
            "initial-advertise-peer-urls",
            "force-new-cluster",
            "strict-reconfig-check",
            "discovery",
            "discovery-srv",
            "discovery-endpoints",
        ],
    ),
    ("the data lives on the member's volume; use spec.storage", &["data-dir", "wal-dir"]),
    (
        "addresses are fixed; use spec.service",
        &[
            "listen-client-urls",
            "listen-client-http-urls",
            "listen-peer-urls",
            "listen-metrics-urls",
            "advertise-client-urls",
        ],
    ),
    (
        "certificates are issued by Quorate; use spec.tls",
        &[
            "auto-tls",
            "cert-file",
            "key-file",
            "client-cert-file",
            "client-key-file",
            "trusted-ca-file",
            "client-cert-auth",
            "peer-auto-tls",
            "peer-cert-file",
            "peer-key-file",
            "peer-client-cert-file",
            "peer-client-key-file",
            "peer-trusted-ca-file",
            "peer-client-cert-auth",
            "peer-cert-allowed-cn",
            "peer-cert-allowed-hostname",
            "peer-skip-client-san-verification",
            "experimental-peer-skip-client-san-verification",
        ],
    ),
    ("it makes etcd ignore every other flag; list the file's settings in spec.config", &["config-file"]),
];

/// `--data-dir`, `data_dir` and `ETCD_DATA_DIR` all mean `data-dir`.
pub fn canonical(typed: &str) -> String {
    let name = typed.trim().trim_start_matches('-');
    name.strip_prefix("ETCD_").unwrap_or(name).to_ascii_lowercase().replace('_', "-")
}

/// What to do instead, if Quorate owns the flag.
pub fn owned(flag: &str) -> Option<&'static str> {
    OWNED.iter().find(|(_, flags)| flags.contains(&flag)).map(|(mend, _)| *mend)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config(BTreeMap<String, Value>);

impl Config {
    /// The flags that can be used, under their canonical names.
    pub fn flags(&self) -> BTreeMap<String, String> {
        self.0.iter().filter_map(|(typed, value)| flag(typed, value).ok()).collect()
    }

    /// What is wrong with the first of the others.
    pub fn check(&self) -> Result<(), String> {
        let mut names = BTreeSet::new();
        for (typed, value) in &self.0 {
            let once = |(name, _)| if names.insert(name) { Ok(()) } else { Err("this flag is given twice".into()) };
            flag(typed, value).and_then(once).map_err(|why| format!("spec.config[{typed:?}]: {why}"))?;
        }
        Ok(())
    }
}

fn flag(typed: &str, value: &Value) -> Result<(String, String), String> {
    let name = canonical(typed);
    if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
        return Err("not a flag name; write name: value, as in snapshot-count: 5000".into());
    }
    match (owned(&name), value) {
        (Some(mend), _) => Err(format!("remove this flag: {mend}")),
        (_, Value::String(text)) => Ok((name, text.clone())),
        (_, Value::Number(_) | Value::Bool(_)) => Ok((name, value.to_string())),
        _ => Err("the value must be a string, number or boolean; join a list with commas".into()),
    }
}

impl JsonSchema for Config {
    fn schema_name() -> Cow<'static, str> {
        "Config".into()
    }

    // CEL cannot see the keys of a map with values of mixed types, so each refused flag is a property.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let mut refused = Map::new();
        for (mend, flags) in OWNED {
            for flag in flags.iter().flat_map(|flag| [flag.to_string(), format!("--{flag}")]) {
                let switch = ["force-new-cluster", "-check", "auto-tls", "-auth", "-verification"];
                let property = json!({
                    "description": "Refused: Quorate sets it.",
                    "type": if switch.iter().any(|end| flag.ends_with(end)) { "boolean" } else { "string" },
                    "x-kubernetes-validations": [{"rule": "false", "message": format!("remove this flag: {mend}")}],
                });
                refused.insert(flag, property);
            }
        }
        json_schema!({
            "type": "object",
            "maxProperties": 100,
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": refused,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(config: Value) -> Result<BTreeMap<String, String>, String> {
        let config: Config = serde_json::from_value(config).unwrap();
        config.check().map(|()| config.flags())
    }

    #[test]
    fn every_spelling_of_a_flag_means_the_same() {
        let clean = flags(json!({"snapshot-count": "5000", "enable-pprof": "true"}));
        assert_eq!(flags(json!({"--snapshot-count": 5000, "ETCD_ENABLE_PPROF": true})), clean);
        assert_eq!(flags(json!({"snapshot_count": 5000, "-enable-pprof": true})), clean);
    }

    #[test]
    fn bad_flags_name_the_cause() {
        for (config, cause) in [
            (json!({"ETCD_DATA_DIR": "/x"}), "use spec.storage"),
            (json!({"log-level=debug": ""}), "not a flag name"),
            (json!({"cipher-suites": ["a", "b"]}), "commas"),
            (json!({"log-level": "info", "--log-level": "warn"}), "twice"),
        ] {
            assert!(flags(config).unwrap_err().contains(cause), "{cause}");
        }
    }
}
