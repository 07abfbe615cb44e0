//! Why a read or a change did not work, sorted by what would mend it.

use super::api;
use crate::health::{Progress, Reason};

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The world has moved on since we looked, so the mend is to look again.
    Stale,
    /// It is expected to pass within seconds, and is no error.
    NotYet(Reason),
    Passing(Reason),
    /// It will last until a person mends it.
    Lasting(Reason),
}

impl Failure {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Stale => Reason::new("Conflict", "Something else keeps changing the objects; retrying."),
            Self::NotYet(why) | Self::Passing(why) | Self::Lasting(why) => why.clone(),
        }
    }

    pub fn progress(&self) -> Progress {
        if let Self::Lasting(why) = self {
            Progress::Stalled(why.clone())
        } else {
            Progress::Progressing(self.reason())
        }
    }

    pub fn of(doing: &str, error: &kube::Error) -> Self {
        let reason = |reason| Reason::new(reason, format!("{doing}: {}", api::cause(error)));
        match error {
            kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422) => Self::Lasting(reason("Refused")),
            _ => Self::Passing(reason("ApiError")),
        }
    }
}

/// The outcome of changes made side by side: the failure that most needs telling.
pub fn worst(outcomes: impl IntoIterator<Item = Result<(), Failure>>) -> Result<(), Failure> {
    let rank = |failure: &Failure| match failure {
        Failure::Lasting(_) => 0,
        Failure::Passing(_) => 1,
        Failure::NotYet(_) => 2,
        Failure::Stale => 3,
    };
    outcomes.into_iter().filter_map(Result::err).min_by_key(rank).map_or(Ok(()), Err)
}
