//! A duration in Go's syntax that is written back the way it was typed.

use std::{borrow::Cow, fmt, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Far above any useful setting, and low enough that adding it to a clock cannot overflow.
const LONGEST: Duration = Duration::from_hours(24 * 365 * 20);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span {
    text: Cow<'static, str>,
    value: Duration,
}

impl Span {
    pub(super) const fn new(text: &'static str, seconds: u64) -> Self {
        Self { text: Cow::Borrowed(text), value: Duration::from_secs(seconds) }
    }

    pub fn get(&self) -> Duration {
        self.value
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let value = text.parse::<kube::core::Duration>().ok().filter(|span| !span.is_negative()).map(Duration::from);
        match value {
            Some(value) if !value.is_zero() && value <= LONGEST => Ok(Self { text: text.into(), value }),
            _ => Err(format!("{text:?} is not a duration such as 500ms, 30s, 5m or 24h")),
        }
    }
}

impl From<Span> for String {
    fn from(span: Span) -> String {
        span.text.into_owned()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    // A bare number passes the type check so that the CEL rule can say that it lacks a unit.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 24})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_durations_and_nothing_else() {
        let read = |text: &str| Span::try_from(text.to_owned()).map(|span| span.get().as_millis()).ok();
        assert_eq!(read("1h30m"), Some(5_400_000));
        assert_eq!(read("1.5s"), Some(1500));
        for bad in ["", "0s", "-5s", "5", "1d", "999999999999h"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
