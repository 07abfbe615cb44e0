//! PD's slow calls, made apart from the probes so that no verdict waits for them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::Board;
use crate::{
    client::{pd::Pd, retry},
    health::Roster,
};

/// PD's health call takes three seconds for each hung member.
const DEADLINE: Duration = Duration::from_secs(30);
const PROBES_PER_SURVEY: u32 = 3;

#[derive(Clone, Default, PartialEq)]
pub struct Survey {
    /// Kept through failures: members are remembered.
    pub roster: Option<Roster>,
    /// Dropped on failure: old counts would be a claim about now.
    pub stores: Option<BTreeMap<String, u32>>,
    /// Whether a first survey has ended, well or not.
    pub done: bool,
}

pub(super) async fn run(board: Arc<Board>) {
    let mut progress = board.progress.subscribe();
    let mut logged = None;
    loop {
        let proven = board.cells().iter().find_map(|cell| {
            let state = cell.lock();
            // Only once the cluster is settled on, or the list could be another cluster's.
            state
                .vitals
                .proof()
                .and(state.target.expect.cluster)
                .map(|_| (state.target.route.clone(), state.settings.clone()))
        });
        let Some((route, settings)) = proven else {
            update(&board, |survey| survey.stores = None);
            let _ = progress.changed().await;
            continue;
        };
        let connect = || Pd::connect(&route, &settings.credentials);
        let (roster, stores) = tokio::join!(
            retry::once(DEADLINE, async { connect().await?.roster().await }),
            retry::once(DEADLINE, async { connect().await?.stores().await }),
        );
        let fault = roster.as_ref().err().or(stores.as_ref().err()).cloned();
        if let Some(cause) = fault.as_ref().filter(|_| fault != logged) {
            tracing::warn!(parent: &board.span, %cause, "listing PD's members and stores failed; retrying");
        }
        logged = fault;
        update(&board, |survey| {
            *survey = Survey { roster: roster.ok().or(survey.roster.take()), stores: stores.ok(), done: true };
        });
        tokio::time::sleep(settings.health.interval.get() * PROBES_PER_SURVEY).await;
    }
}

fn update(board: &Board, change: impl FnOnce(&mut Survey)) {
    let mut survey = board.survey();
    let before = survey.clone();
    change(&mut survey);
    if *survey != before {
        (board.wake)();
    }
}
