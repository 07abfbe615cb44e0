//! Gives etcd the root password that the spec names.

use super::{Act, Auth, Decision, View};
use crate::health::Reason;

pub(super) fn apply(view: &View) -> Option<Decision> {
    let via = view.leader().filter(|_| view.seen.auth == Auth::Due)?.ordinal;
    Some(Decision::step(
        view.record.clone(),
        Some(Act::SetAuth { via }),
        Some(Reason::new("AuthChanged", "Bringing etcd's auth in line with spec.auth.")),
    ))
}
