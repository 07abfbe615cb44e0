//! What follows when members' data differ. The books mark the odd one out, and the removal rule replaces it.

use super::{Act, Decision, View, leader};
use crate::health::{Alarm, Reason, consistency::Verdict};

pub(super) fn respond(view: &View) -> Option<Decision> {
    if view.seen.audit == Some(Verdict::Split) {
        return Some(Decision::stall(
            "DataDiverged",
            "The members hold different data and no majority agrees, so none is removed. Restore a backup.",
        ));
    }
    if let Some(odd) = view.voters().find(|member| member.seat.corrupt) {
        // A leader would hand its data to the replacement.
        let message = format!(
            "{} holds different data from the majority. Set spec.repair.enabled to have it replaced.",
            view.name(odd.ordinal)
        );
        return leader::step_down(view, odd, "holds different data")
            .or_else(|| (!view.wanted.repair).then(|| Decision::stall("RepairDisabled", message)));
    }
    let via =
        view.leader().filter(|_| view.has_alarm(Alarm::Corrupt) && view.seen.audit == Some(Verdict::Agreed))?.ordinal;
    let event = Reason::new("AlarmDisarmed", "The members agree on their data; disarming the CORRUPT alarm.");
    Some(Decision::step(view.record.clone(), Some(Act::Disarm { via, alarm: Alarm::Corrupt }), Some(event)))
}
