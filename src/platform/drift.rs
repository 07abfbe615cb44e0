//! Puts an owned object right without undoing what others may add to it, such as defaults and annotations.

use serde_json::{Value, json};

use crate::{
    api::names::OWN_ANNOTATIONS,
    platform::{
        Failure,
        objects::{Address, Objects},
    },
};

/// Maps in which a key that we did not put there is drift too.
const EXACT: [&str; 2] = ["/data", "/spec/selector"];

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Create(Value),
    Patch(Value),
    /// Holds the live object.
    Delete(Value),
}

impl Change {
    pub fn between(wanted: Value, live: Option<&Value>) -> Option<Self> {
        let Some(live) = live else { return Some(Self::Create(wanted)) };
        let mut patch = wanted;
        for pointer in EXACT {
            if let (Some(Value::Object(wanted)), Some(Value::Object(live))) =
                (patch.pointer_mut(pointer), live.pointer(pointer))
            {
                live.keys().for_each(|key| _ = wanted.entry(key).or_insert(Value::Null));
            }
        }
        if let Some(ours) = live["metadata"]["annotations"][OWN_ANNOTATIONS].as_str() {
            // Indexing leaves a null, which deletes, wherever there is no wanted value.
            ours.split(',').chain([OWN_ANNOTATIONS]).for_each(|key| _ = &mut patch["metadata"]["annotations"][key]);
        }
        if holds(&patch, live) || !live["metadata"]["deletionTimestamp"].is_null() {
            return None;
        }
        patch["metadata"]["resourceVersion"] = json!(live["metadata"]["resourceVersion"]);
        Some(Self::Patch(patch))
    }

    pub async fn make(&self, objects: &Objects) -> Result<(), Failure> {
        match self {
            Self::Create(object) => objects.create(object).await,
            Self::Patch(patch) => objects.patch(&Address::of_json(patch), patch).await,
            Self::Delete(live) => {
                objects.delete(&Address::of_json(live), live["metadata"]["uid"].as_str().map(Into::into), None).await
            }
        }
    }
}

fn holds(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(fields), _) => fields.iter().all(|(field, wanted)| holds(wanted, &live[field])),
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len() && wanted.iter().zip(live).all(|(w, l)| holds(w, l))
        }
        (Value::Array(wanted), Value::Null) => wanted.is_empty(),
        _ => wanted == live,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_others_add_is_no_drift() {
        let wanted = json!({"metadata": {"labels": {"a": "1"}}, "spec": {"ports": [{"port": 1}]}});
        let live = json!({"metadata": {"labels": {"a": "1", "b": "2"}}, "spec": {"clusterIP": "x", "ports": [{"port": 1, "nodePort": 2}]}});
        assert_eq!(Change::between(wanted, Some(&live)), None);
    }

    #[test]
    fn only_our_own_annotations_and_stray_selectors_are_removed() {
        let live = json!({
            "metadata": {"resourceVersion": "7", "annotations": {"ours": "1", "theirs": "2", OWN_ANNOTATIONS: "ours"}},
            "spec": {"selector": {"a": "1", "stray": "2"}},
        });
        let patch = json!({
            "metadata": {"resourceVersion": "7", "annotations": {"ours": null, OWN_ANNOTATIONS: null}},
            "spec": {"selector": {"a": "1", "stray": null}},
        });
        assert_eq!(Change::between(json!({"spec": {"selector": {"a": "1"}}}), Some(&live)), Some(Change::Patch(patch)));
    }
}
