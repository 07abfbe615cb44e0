//! etcd's versions, and the one table of what differs between them.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What is particular to one minor release of etcd 3.
pub struct Minor {
    pub number: u32,
    /// The oldest patch that Quorate runs.
    pub first_patch: u32,
    /// Whether options that were later stabilised are still spelled `--experimental-*`.
    pub experimental_flags: bool,
}

pub const MINORS: [Minor; 3] = [
    // Before 3.5.19, /readyz passes on a learner.
    Minor { number: 5, first_patch: 19, experimental_flags: true },
    Minor { number: 6, first_patch: 0, experimental_flags: false },
    Minor { number: 7, first_patch: 0, experimental_flags: false },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", extend("maxLength" = 16))]
pub struct Version {
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    pub fn experimental_flags(self) -> bool {
        MINORS.iter().any(|minor| minor.number == self.minor && minor.experimental_flags)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.trim_start_matches('v').strip_prefix("3.").and_then(|rest| rest.split_once('.'));
        numbers
            .and_then(|(minor, patch)| Some(Self { minor: minor.parse().ok()?, patch: patch.parse().ok()? }))
            .ok_or_else(|| format!("{text:?} is not an etcd version such as 3.6.18"))
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> String {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{}.{}", self.minor, self.patch)
    }
}
