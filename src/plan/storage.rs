//! Claims that differ from the spec. Upkeep grows those that can grow, and the rest are replaced one by one.

use super::{Decision, Fit, View};

/// The size that new claims must keep, if the wanted one would not hold the data.
pub(super) fn size_to_keep(view: &View) -> Option<u64> {
    let data = view.serving().filter_map(|member| Some(member.reading()?.db_size)).max()?;
    let largest = view.voters().filter_map(|member| Some(member.claim?.size)).max()?;
    (largest > view.wanted.volume && data > view.wanted.room / 10 * 9).then_some(largest)
}

pub(super) fn explain(view: &View) -> Option<Decision> {
    if size_to_keep(view).is_some() {
        let message = format!(
            "The data would not fit in spec.storage.size, which leaves etcd {} MiB. Raise it; no volume is shrunk.",
            view.wanted.room >> 20
        );
        return Some(Decision::stall("StorageTooSmall", message));
    }
    let growing = view
        .seated
        .iter()
        .find(|member| member.claim.is_some_and(|claim| matches!(claim.fit, Fit::Grow | Fit::Growing)))?;
    Some(Decision::wait(
        "GrowingVolumes",
        format!("Waiting for the storage driver to grow claim {}.", view.name(growing.ordinal)),
    ))
}
