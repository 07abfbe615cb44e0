//! What probes mean: a member's state, the tally, quorum arithmetic and the conditions. No I/O and no clock.

mod conditions;
pub mod consistency;
pub mod discovery;
mod probe;
mod report;
mod tally;
mod vitals;

pub use conditions::{Progress, Reason};
pub use probe::{Alarm, Expect, Fault, FaultKind, Peer, Reading, Roster, Standing};
pub use report::{Finding, Report, Row};
pub use tally::Outcome;
pub use vitals::Vitals;

/// How many of `voters` must agree.
pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}
