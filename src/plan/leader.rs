//! Moving the leader costs clients about 45 ms. Losing it costs them an election.

use super::{Act, Decision, View, view::Seated};
use crate::health::Reason;

fn is_cordoned(member: &Seated) -> bool {
    member.pod.and_then(|pod| pod.node.as_ref()).is_some_and(|node| node.cordoned)
}

pub(super) fn hand_over(view: &View, leader: &Seated, why: &str) -> Option<Decision> {
    let others =
        view.serving().filter(|member| member.ordinal != leader.ordinal && view.record.drained != Some(member.ordinal));
    let heir = others.min_by_key(|member| (is_cordoned(member), member.seat.replace, member.ordinal))?;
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
    view.serving().find(|member| !is_cordoned(member) && view.record.drained != Some(member.ordinal))?;
    hand_over(view, leader, "is on a cordoned node")
}
