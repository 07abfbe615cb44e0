//! Moving the leader costs clients about 45 ms. Losing it costs them an election.

use super::{Act, Decision, View, view::Seated};
use crate::health::Reason;

fn is_cordoned(member: &Seated) -> bool {
    member.pod.and_then(|pod| pod.node.as_ref()).is_some_and(|node| node.cordoned)
}

/// Nothing to do if `leader` does not lead, or has no heir.
pub(super) fn step_down(view: &View, leader: &Seated, why: &str) -> Option<Decision> {
    view.leader().filter(|current| current.ordinal == leader.ordinal)?;
    let others = view
        .serving()
        .filter(|member| member.ordinal != leader.ordinal && view.record.drained() != Some(member.ordinal));
    let heir = others
        .filter(|member| !member.seat.corrupt)
        .min_by_key(|member| (is_cordoned(member), view.is_doomed(member), member.seat.rolling))?;
    let (from, to) = (view.name(leader.ordinal), view.name(heir.ordinal));
    let event = Reason::new("LeaderMoved", format!("Moving the leadership to {to}, because {from} {why}."));
    Some(Decision::step(
        view.record.clone(),
        Some(Act::MoveLeader { from: leader.ordinal, to: heir.seat.id? }),
        Some(event),
    ))
}

/// A drain follows a cordon, and its eviction would not wait for us.
pub(super) fn leave_cordoned_node(view: &View) -> Option<Decision> {
    let leader = view.leader().filter(|leader| is_cordoned(leader))?;
    view.serving()
        .find(|member| !is_cordoned(member) && !member.seat.corrupt && view.record.drained() != Some(member.ordinal))?;
    step_down(view, leader, "is on a cordoned node")
}
