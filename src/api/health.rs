use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HealthSpec {
    /// Time from the start of one probe of a member to the start of the next, from 250ms to 5m.
    pub interval: Span,
    /// Deadline for connecting to a member, and for each call to it with its retries, from 500ms to 1m.
    pub timeout: Span,
    /// Failed probes in a row that make a member Unhealthy. One failure makes it Suspect.
    #[schemars(range(min = 1, max = 100))]
    pub failure_threshold: u32,
}

impl Default for HealthSpec {
    fn default() -> Self {
        Self { interval: Span::new("2s", 2), timeout: Span::new("5s", 5), failure_threshold: 3 }
    }
}
