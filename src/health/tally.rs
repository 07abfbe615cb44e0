//! The one way that anything is counted. `missed` is what remains, so the counts always add up.

use crate::api::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ensured,
    Missed,
    Failed,
}

impl Tally {
    pub fn count(wanted: u32, outcomes: impl IntoIterator<Item = Outcome>) -> Self {
        let (mut actual, mut ensured, mut failed) = (0, 0, 0);
        for outcome in outcomes {
            actual += 1;
            ensured += u32::from(outcome == Outcome::Ensured);
            failed += u32::from(outcome == Outcome::Failed);
        }
        let total = wanted.max(actual);
        Self { total, ensured, failed, missed: total - ensured - failed }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::{Outcome::*, *};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn always_adds_up(wanted in 0u32..10, outcomes in vec(select(vec![Ensured, Missed, Failed]), 0..10)) {
            let tally = Tally::count(wanted, outcomes.clone());
            let of = |kind| outcomes.iter().filter(|outcome| **outcome == kind).count() as u32;
            prop_assert_eq!(tally.ensured + tally.missed + tally.failed, tally.total);
            prop_assert_eq!(tally.total, wanted.max(outcomes.len() as u32));
            prop_assert_eq!((tally.ensured, tally.failed), (of(Ensured), of(Failed)));
            prop_assert_eq!(tally.missed, of(Missed) + wanted.saturating_sub(outcomes.len() as u32));
        }
    }
}
