//! Probes a cluster's members side by side and wakes its owner when something changes.
//!
//! Each member has a task of its own, so no member's silence delays another's verdict, and reading the latest
//! findings never waits.

mod discoverer;
mod prober;
mod survey;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

pub use discoverer::Discoverer;
pub use survey::Survey;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use crate::{
    api::{ClusterId, ClusterStatus, HealthSpec, MemberState, Protocol},
    client::{Credentials, Route, etcd::Etcd, retry},
    health::{Expect, Fault, FaultKind, Roster, Vitals},
    platform::lock,
};

pub type Wake = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    pub protocol: Protocol,
    pub health: HealthSpec,
    pub credentials: Arc<Credentials>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: String,
    pub route: Route,
    pub expect: Expect,
    pub managed: Option<Managed>,
}

/// What is known only of members that we run.
#[derive(Clone, Debug, PartialEq)]
pub struct Managed {
    /// A new Pod starts with no history, even at an old address.
    pub pod_uid: String,
    pub metrics_port: u16,
}

struct Cell {
    state: Mutex<State>,
    kick: Notify,
}

struct State {
    target: Target,
    settings: Settings,
    vitals: Vitals,
}

impl Cell {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// The findings, readable from anywhere while the monitor lives.
pub struct Board {
    cells: Mutex<Vec<Arc<Cell>>>,
    survey: Mutex<Survey>,
    /// Ticks after every probe.
    progress: watch::Sender<()>,
    wake: Wake,
    span: tracing::Span,
}

impl Board {
    fn cells(&self) -> MutexGuard<'_, Vec<Arc<Cell>>> {
        lock(&self.cells)
    }

    /// In the order in which they were aimed at.
    pub fn findings(&self) -> Vec<(Target, Vitals)> {
        let finding = |cell: &Arc<Cell>| {
            let state = cell.lock();
            (state.target.clone(), state.vitals.clone())
        };
        self.cells().iter().map(finding).collect()
    }

    pub fn survey(&self) -> MutexGuard<'_, Survey> {
        lock(&self.survey)
    }

    /// The member list from the most recent proof of quorum, if there is one now.
    pub fn roster(&self, cluster: Option<ClusterId>) -> Option<Roster> {
        let vitals = self.findings().into_iter().map(|(_, vitals)| vitals);
        let freshest = vitals
            .filter(|vitals| vitals.proof().is_some_and(|proof| Some(proof.cluster) == cluster))
            .max_by_key(Vitals::began)?;
        freshest.proof()?.roster.clone().or_else(|| self.survey().roster.clone())
    }
}

/// Dropping it ends its tasks and closes their connections.
pub struct Monitor {
    board: Arc<Board>,
    probers: Vec<(Arc<Cell>, JoinSet<()>)>,
    surveyor: JoinSet<()>,
    /// Who was Unhealthy in the status that this operator found.
    unhealthy: Vec<String>,
}

impl Monitor {
    /// `span` names the cluster in the log.
    pub fn new(span: tracing::Span, wake: Wake) -> Self {
        let board =
            Board { cells: Mutex::default(), survey: Mutex::default(), progress: watch::Sender::new(()), wake, span };
        Self { board: Arc::new(board), probers: Vec::new(), surveyor: JoinSet::new(), unhealthy: Vec::new() }
    }

    /// So that a new operator does not report a member as only Suspect while it counts the failures again.
    pub fn after(mut self, status: Option<&ClusterStatus>) -> Self {
        let members = status.iter().flat_map(|status| &status.members);
        self.unhealthy =
            members.filter(|member| member.state == MemberState::Unhealthy).map(|member| member.name.clone()).collect();
        self
    }

    pub fn board(&self) -> &Arc<Board> {
        &self.board
    }

    /// Sets what is probed. A target that was already being probed keeps its connection and its history.
    pub fn aim(&mut self, settings: &Settings, targets: Vec<Target>) {
        let mut old = std::mem::take(&mut self.probers);
        for target in targets {
            let prober = match old.iter().position(|(cell, _)| continues(&cell.lock(), &target)) {
                Some(at) => {
                    let prober = old.swap_remove(at);
                    retarget(&prober.0, target, settings);
                    prober
                }
                None => {
                    let known = self.unhealthy.extract_if(.., |name| *name == target.name).count() > 0;
                    let vitals = if known { Vitals::relapsing() } else { Vitals::default() };
                    let state = State { target, settings: settings.clone(), vitals };
                    let cell = Arc::new(Cell { state: Mutex::new(state), kick: Notify::new() });
                    let mut task = JoinSet::new();
                    task.spawn(prober::run(cell.clone(), self.board.clone()));
                    (cell, task)
                }
            };
            self.probers.push(prober);
        }
        *self.board.cells() = self.probers.iter().map(|(cell, _)| cell.clone()).collect();
        self.board.progress.send_replace(());
        if settings.protocol == Protocol::PD && self.surveyor.is_empty() {
            self.surveyor.spawn(survey::run(self.board.clone()));
        }
    }

    pub fn stand_down(&mut self) {
        self.probers.clear();
        self.board.cells().clear();
    }

    /// Has every member probed now, without waiting for it.
    fn kick(&self) {
        self.probers.iter().for_each(|(cell, _)| cell.kick.notify_one());
    }

    /// Returns once each Healthy member owes that state to a probe that began after this call. One that has hung
    /// since its last probe becomes Suspect by being overdue, which bounds the wait.
    pub async fn refresh(&self) {
        let (since, mut progress) = (Instant::now(), self.board.progress.subscribe());
        self.kick();
        let stale = |(cell, _): &(Arc<Cell>, _)| {
            let vitals = &cell.lock().vitals;
            vitals.state() == MemberState::Healthy && vitals.began() < Some(since)
        };
        while self.probers.iter().any(stale) && progress.changed().await.is_ok() {}
    }

    pub fn caller(&self, member: &str) -> Result<Caller, Fault> {
        let found = self.probers.iter().map(|(cell, _)| cell.lock()).find(|state| state.target.name == member);
        let caller = found.map(|state| Caller { route: state.target.route.clone(), settings: state.settings.clone() });
        caller.ok_or_else(|| FaultKind::Unreachable.because("it has no address"))
    }
}

/// The way to one etcd member, for calls other than probes. Each gets a connection of its own.
#[derive(Clone)]
pub struct Caller {
    pub route: Route,
    pub settings: Settings,
}

impl Caller {
    async fn connect(&self) -> Result<Etcd, Fault> {
        Box::pin(Etcd::connect(&self.route, &self.settings.credentials)).await
    }

    /// Under the retry policy.
    pub async fn call<T, F: Future<Output = Result<T, Fault>>>(&self, call: impl Fn(Etcd) -> F) -> Result<T, Fault> {
        retry::call(self.settings.health.timeout.get(), || async { call(self.connect().await?).await }).await
    }

    /// For a call that is long, and goes on in etcd even if we stop waiting.
    pub async fn once<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        deadline: Duration,
        call: impl FnOnce(Etcd) -> F,
    ) -> Result<T, Fault> {
        let etcd = retry::once(self.settings.health.timeout.get(), self.connect()).await?;
        retry::once(deadline, call(etcd)).await
    }
}

/// Whether a running prober's history is also the history of `target`.
fn continues(state: &State, target: &Target) -> bool {
    let same_place = state.target.route == target.route && state.target.managed == target.managed;
    let same_member = state.target.expect.member.is_none_or(|member| Some(member) == target.expect.member);
    same_place && same_member && state.vitals.answer().is_none_or(|reading| target.expect.check(reading).is_ok())
}

fn retarget(cell: &Cell, target: Target, settings: &Settings) {
    let mut state = cell.lock();
    if state.settings.health != settings.health || !Arc::ptr_eq(&state.settings.credentials, &settings.credentials) {
        state.settings = settings.clone();
        cell.kick.notify_one();
    }
    state.target = target;
}
