//! One member's probe loop.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::{sleep, sleep_until};
use tracing::{info, warn};

use super::{Board, Cell, Settings, Target};
use crate::{
    api::MemberState,
    client::{Credentials, Session, metrics_port, retry},
    health::{Fault, FaultKind, Reading},
};

/// A member that we run usually comes up within seconds of starting or failing, so it is asked this often at first.
const EAGER_INTERVAL: Duration = Duration::from_millis(100);
const EAGER_FOR: Duration = Duration::from_secs(15);
/// Keeps a peer that closes every connection from being redialled in a tight loop.
const REDIAL_GAP: Duration = Duration::from_millis(250);
/// A member that serves at all answers long before this.
const METRICS_PORT_AFTER: Duration = Duration::from_secs(1);
/// A founder is fused as soon as it is known to run.
const FOUNDERS_METRICS_PORT_AFTER: Duration = Duration::from_millis(50);

/// A connection can outlast the server's certificate, or its willingness to take new ones.
const LINK_LIFE: Duration = Duration::from_mins(5);
/// Signing in writes to etcd's log.
const SIGNED_IN_LINK_LIFE: Duration = Duration::from_hours(1);

struct Link {
    until: Instant,
    session: Session,
    credentials: Arc<Credentials>,
}

pub(super) async fn run(cell: Arc<Cell>, board: Arc<Board>) {
    let mut link: Option<Link> = None;
    let mut last_good = Instant::now();
    loop {
        let (target, settings, patience, leaderless) = {
            let state = cell.lock();
            let leaderless = state.vitals.failed_with(FaultKind::NoLeader);
            (state.target.clone(), state.settings.clone(), state.vitals.patience(), leaderless)
        };
        let is_new = target.expect.member.is_none() && !leaderless;
        let slow = if is_new { FOUNDERS_METRICS_PORT_AFTER } else { METRICS_PORT_AFTER };
        link.take_if(|link| !Arc::ptr_eq(&link.credentials, &settings.credentials) || link.until < Instant::now());
        let began = Instant::now();
        let overdue = async {
            sleep(patience).await;
            let changed = cell.lock().vitals.mark_overdue();
            announce(&board, changed);
            pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = examine(&mut link, &target, &settings, slow) => outcome,
            never = overdue => never,
        };
        let healthy = record(&cell, &board, outcome, began);
        if healthy {
            last_good = began;
        }
        let eager = !healthy && target.managed.is_some() && began.duration_since(last_good) < EAGER_FOR;
        let next = began + if eager { EAGER_INTERVAL } else { settings.health.interval.get() };
        let closed = async {
            match &mut link {
                Some(kept) => kept.session.closed().await,
                None => pending().await,
            }
            link = None;
            sleep_until((began + REDIAL_GAP).into()).await;
        };
        tokio::select! {
            () = sleep_until(next.into()) => {}
            () = cell.kick.notified() => {}
            () = closed => {}
        }
    }
}

/// One probe, with the metrics port as a second opinion on a member that has not answered after `slow`.
async fn examine(
    link: &mut Option<Link>,
    target: &Target,
    settings: &Settings,
    slow: Duration,
) -> Result<Reading, Fault> {
    let mut runs = false;
    let leaderless = async {
        let Some(managed) = &target.managed else { return pending().await };
        // etcd opens its client port before it has read its data, and its metrics port after.
        while !runs {
            sleep(slow).await;
            // Boxed, like the dial, so that the many probers at rest stay small.
            match Box::pin(metrics_port::has_leader(&target.route, managed.metrics_port)).await {
                Some(false) => return FaultKind::NoLeader.because("it has no leader, and serves only its metrics"),
                has_leader => runs = has_leader.is_some(),
            }
        }
        pending().await
    };
    let outcome = tokio::select! {
        biased;
        outcome = ask(link, target, settings) => outcome,
        fault = leaderless => Err(fault),
    };
    outcome.map_err(|fault| match fault.kind {
        FaultKind::Timeout if runs => FaultKind::Busy.because(format!("{fault}, though it runs and has a leader")),
        _ => fault,
    })
}

/// Leaves a link behind only if it is known to carry answers.
async fn ask(link: &mut Option<Link>, target: &Target, settings: &Settings) -> Result<Reading, Fault> {
    let deadline = settings.health.timeout.get();
    loop {
        let kept = link.take();
        let was_kept = kept.is_some();
        let mut used = match kept {
            Some(kept) => kept,
            None => {
                let open = Box::pin(Session::open(settings.protocol, &target.route, &settings.credentials));
                let life = if settings.credentials.signs_in() { SIGNED_IN_LINK_LIFE } else { LINK_LIFE };
                let until = Instant::now() + life.mul_f64(1.0 + fastrand::f64());
                Link { until, session: retry::once(deadline, open).await?, credentials: settings.credentials.clone() }
            }
        };
        let outcome = retry::once(deadline, Box::pin(used.session.probe())).await;
        if outcome.as_ref().is_ok_and(|reading| !reading.learner) {
            settings.credentials.note_voter(&target.route);
        }
        match outcome.as_ref().map_err(|fault| fault.kind) {
            Ok(_) | Err(FaultKind::NoLeader) => *link = Some(used),
            // An expired token or a connection that ended between probes says nothing about the member.
            Err(FaultKind::AuthFailed | FaultKind::Disconnected) if was_kept => continue,
            Err(_) => {}
        }
        return outcome;
    }
}

/// Returns whether the probe worked.
fn record(cell: &Cell, board: &Board, outcome: Result<Reading, Fault>, began: Instant) -> bool {
    let _span = board.span.enter();
    let mut guard = cell.lock();
    let state = &mut *guard;
    let (member, vitals) = (&state.target.name, &mut state.vitals);
    let was_down = vitals.answer().is_none();
    let (worked, changed) = match outcome.and_then(|reading| state.target.expect.check(&reading).map(|()| reading)) {
        Ok(reading) => {
            if was_down {
                info!(member, "member is available");
            }
            (true, vitals.succeed(reading, began, began.elapsed()))
        }
        Err(fault) => {
            let (reason, cause) = (fault.kind, fault.detail.clone());
            let changed = vitals.fail(fault, began, &state.settings.health);
            match vitals.state() {
                MemberState::Unhealthy if changed => warn!(member, %reason, cause, "member is unhealthy; retrying"),
                _ if changed => info!(member, %reason, cause, "probe failed; retrying"),
                _ => {}
            }
            (false, changed)
        }
    };
    drop(guard);
    announce(board, changed);
    worked
}

fn announce(board: &Board, changed: bool) {
    board.progress.send_replace(());
    if changed {
        (board.wake)();
    }
}
