//! A hung process is restarted once, well before it would be replaced. It serves nobody, so this needs no quorum.

use super::{Act, Decision, View};
use crate::health::Reason;

pub(super) fn restart(view: &View) -> Option<Decision> {
    let patience = view.wanted.repair_after / 5;
    let hung = view.seated.iter().filter(|m| {
        view.wanted.repair && view.may_kill(m) && !m.seat.restarted && m.pod.is_some_and(|pod| !pod.terminating)
    });
    let (member, hung_for) =
        hung.filter_map(|m| Some((m, view.timers.hung_for(m, view.now)?))).max_by_key(|(_, time)| *time)?;
    let name = view.name(member.ordinal);
    if hung_for < patience {
        let message = |left| format!("{name} has hung. Unless it answers, it is restarted within {left}.");
        return Some(Decision::countdown("AwaitingMember", patience - hung_for, message));
    }
    let mut record = view.record.clone();
    record.seats.get_mut(&member.ordinal)?.restarted = true;
    let event = Reason::new("MemberRestarted", format!("Restarting {name}, which answers neither us nor its kubelet."));
    Some(Decision::step(record, Some(Act::Kill(member.ordinal)), Some(event)))
}
