//! A Kubernetes quantity such as `8Gi`, `1.5G` or `100m`.

use std::{borrow::Cow, fmt};

use k8s_openapi::apimachinery::pkg::api::resource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "resource::Quantity", into = "resource::Quantity")]
pub struct Quantity {
    text: Cow<'static, str>,
    value: f64,
}

impl Quantity {
    pub(super) const DEFAULT_VOLUME: Self = Self { text: Cow::Borrowed("8Gi"), value: (8u64 << 30) as f64 };

    /// The same for every spelling of one amount.
    pub fn millis(&self) -> u128 {
        (self.value * 1000.0).round() as u128
    }

    /// The value, rounded up as Kubernetes rounds storage.
    pub fn bytes(&self) -> u64 {
        self.value.ceil() as u64
    }
}

impl TryFrom<resource::Quantity> for Quantity {
    type Error = String;

    fn try_from(resource::Quantity(text): resource::Quantity) -> Result<Self, String> {
        let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let power = |suffixes: [&str; 6]| suffixes.iter().position(|s| *s == suffix).map(|at| at as i32 + 1);
        let scale = match suffix {
            "" => Some(1.0),
            "m" => Some(1e-3),
            "u" => Some(1e-6),
            "n" => Some(1e-9),
            _ => (power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|n| 1024f64.powi(n)))
                .or_else(|| power(["k", "M", "G", "T", "P", "E"]).map(|n| 1000f64.powi(n))),
        };
        match (number.parse::<f64>(), scale) {
            (Ok(number), Some(scale)) if number >= 0.0 => Ok(Self { value: number * scale, text: text.into() }),
            _ => Err(format!("{text:?} is not a quantity such as 8Gi or 500m")),
        }
    }
}

impl From<Quantity> for resource::Quantity {
    fn from(quantity: Quantity) -> Self {
        Self(quantity.text.into_owned())
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 32})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_every_kubernetes_spelling() {
        let bytes = |value| serde_json::from_value::<Quantity>(value).map(|size| size.bytes()).ok();
        assert_eq!(bytes(json!("1.5Gi")), Some(3 << 29));
        assert_eq!(bytes(json!("2G")), Some(2_000_000_000));
        assert_eq!(bytes(json!("2e9")), Some(2_000_000_000));
        assert_eq!(bytes(json!("8Ei")), Some(1 << 63));
        assert_eq!(bytes(json!(1073741824)), Some(1 << 30));
        for bad in ["8GB", "8 Gi", "Gi", "-1Gi", "", "inf", "8Gé"] {
            assert_eq!(bytes(json!(bad)), None, "{bad}");
        }
    }
}
