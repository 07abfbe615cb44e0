//! One operator process: the real pass over a simulated cache, monitor and network.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt,
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::{Duration, Instant},
};

use super::{
    etcd::{self, Life, Refusal},
    faults::Fault,
    model::{self, Api, Fixtures, Model, State},
};
use crate::{
    api::{
        ClusterId, HealthSpec, MemberId, MemberState,
        names::{Names, Ordinal},
    },
    controller::etcd::pass::{Sight, World},
    health::{
        FaultKind, Reading, Reason, Vitals,
        consistency::{self, Digest, Verdict},
    },
    plan::{self, Act, Call, Chore, Fit, Gate, Observed, Process, Record, guard::Guard},
    platform::objects::Failure,
    render::Boot,
};

/// Who stands at this place is not ours.
pub const STRANGER: Ordinal = 9999;

/// What lies between the operators and the world.
#[derive(Default)]
pub struct Network {
    /// Out of 100 requests, how many go wrong in some way.
    pub unreliability: u8,
    pub stale_caches: bool,
    pub unseen: BTreeSet<Ordinal>,
    pub blind: bool,
    /// Calls that timed out and will land: when, when they were sent, and what they are.
    pub late: Vec<(u64, u64, Call)>,
    pub writes: usize,
    /// The operator dies right after this write.
    pub crash_after: Option<usize>,
    /// The next membership call is held up, and this strikes while it is.
    pub ambush: Option<Fault>,
    pub sprung: Option<Fault>,
}

struct Probe {
    pod: u64,
    vitals: Vitals,
    quorum: Option<(u64, plan::Quorum)>,
    began: u64,
    waiting: bool,
}

/// Everything that dies with the process, except the pass's own memory.
pub struct Senses {
    pub name: char,
    pub cache: Api,
    probes: BTreeMap<Ordinal, Probe>,
    pub woken: bool,
    pub wake_at: u64,
    pub crashed: bool,
    defragmenting_until: u64,
}

#[derive(Clone)]
pub struct Operator {
    pub model: Rc<RefCell<Model>>,
    pub network: Rc<RefCell<Network>>,
    pub senses: Rc<RefCell<Senses>>,
    epoch: Instant,
    /// The latest look.
    seen: Rc<Api>,
    generation: u64,
}

fn fixtures(api: &Api) -> Option<Fixtures> {
    let (record, _) = api.record.as_ref()?;
    let min_available = record.min_available(api.wanted.replicas).unwrap_or(0);
    Some(Fixtures { members: record.seats.keys().copied().collect(), client_port: record.is_founded(), min_available })
}

struct Summary<'a>(&'a Record);

impl fmt::Debug for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record")?;
        for (place, seat) in &self.0.seats {
            let marks = [
                (seat.learner, "/learner"),
                (!seat.fused, "/unfused"),
                (seat.replace, "/replace"),
                (self.0.drained() == Some(*place), "/drained"),
            ];
            write!(
                f,
                " {place}{}",
                marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| *mark).collect::<String>()
            )?;
        }
        self.0.pending.map_or(Ok(()), |pending| write!(f, ", pending {:?}", pending.call))
    }
}

fn lost() -> Failure {
    Failure::Passing(Reason::new("ApiError", "no answer"))
}

impl Operator {
    pub fn new(name: char, model: Rc<RefCell<Model>>, network: Rc<RefCell<Network>>) -> Self {
        let cache = model.borrow().api.clone();
        let senses = Senses {
            name,
            cache: cache.clone(),
            probes: BTreeMap::new(),
            woken: true,
            wake_at: 0,
            crashed: false,
            defragmenting_until: 0,
        };
        Self {
            model,
            network,
            senses: Rc::new(RefCell::new(senses)),
            epoch: Instant::now(),
            seen: Rc::new(cache),
            generation: 0,
        }
    }

    fn instant(&self, time: u64) -> Instant {
        self.epoch + Duration::from_millis(time)
    }

    /// What happens between passes: the cache follows the API server, and the monitor probes.
    pub fn tick(&self) {
        let (model, mut senses) = (self.model.borrow(), self.senses.borrow_mut());
        if !self.network.borrow().stale_caches && senses.cache != model.api {
            (senses.cache, senses.woken) = (model.api.clone(), true);
        }
        let senses = &mut *senses;
        senses.woken |= (senses.defragmenting_until..senses.defragmenting_until + super::TICK).contains(&model.now);
        for (place, probe) in &mut senses.probes {
            senses.woken |= self.probe(&model, *place, probe, false);
        }
    }

    fn probe(&self, model: &Model, place: Ordinal, probe: &mut Probe, kicked: bool) -> bool {
        let age = model.now - probe.began;
        if !probe.waiting {
            if age < 2000 && !kicked && probe.vitals.answer().is_some() {
                return false;
            }
            (probe.began, probe.waiting) = (model.now, true);
        }
        let network = self.network.borrow();
        let container = model.containers.get(&place).filter(|container| container.pod.uid == probe.pod);
        let silent =
            container.is_none_or(|c| c.state == State::Hung || c.pod.node.is_some_and(|node| model.nodes[node].off));
        let (began, entry) =
            (self.instant(probe.began), model.entry(place).filter(|entry| model.life(entry) == Life::Up));
        let fault = match (entry, model.leader.filter(|_| model.has_quorum())) {
            _ if silent || network.blind || network.unseen.contains(&place) => match model.now - probe.began {
                0..1500 => return false,
                1500..5000 => return probe.vitals.state() == MemberState::Healthy && probe.vitals.mark_overdue(),
                _ => FaultKind::Timeout,
            },
            (Some(_), _) if container.is_some_and(|container| container.busy_until > model.now) => FaultKind::Busy,
            (None, _) => FaultKind::Refused,
            (_, None) => FaultKind::NoLeader,
            (Some(entry), Some(leader)) => {
                let (cluster, leader) = (ClusterId(model.cluster), MemberId(leader));
                let same = |(_, known): &(u64, plan::Quorum)| {
                    known.entries.iter().map(|e| (e.id.0, e.learner)).eq(model
                        .etcd
                        .entries
                        .iter()
                        .map(|e| (e.id, e.learner)))
                };
                let kept = probe.quorum.take().filter(same);
                let changed = kept.is_none();
                let entries =
                    kept.map_or_else(|| model.etcd.entries.iter().map(listed).collect(), |(_, known)| known.entries);
                (probe.quorum, probe.waiting) = (Some((model.now, plan::Quorum { cluster, leader, entries })), false);
                let reading = Reading {
                    cluster,
                    leader,
                    learner: entry.learner,
                    db_size: u64::from(model.fragmented.contains(&place)) << 30,
                    ..Reading::of(entry.id)
                };
                return probe.vitals.succeed(reading, began, Duration::ZERO) || changed;
            }
        };
        probe.waiting = false;
        probe.vitals.fail(fault.because(""), began, &HealthSpec::default())
    }

    fn aim(&self) {
        let (api, probes) = (&self.seen, &mut self.senses.borrow_mut().probes);
        let seated = |place: &Ordinal| api.record.as_ref().is_some_and(|(record, _)| record.seats.contains_key(place));
        let address = |place: &Ordinal| {
            api.pods.get(place).filter(|pod| seated(place) && pod.process != Process::Starting).map(|pod| pod.uid)
        };
        probes.retain(|place, probe| address(place) == Some(probe.pod));
        for (place, pod) in api.pods.keys().filter_map(|place| Some((*place, address(place)?))) {
            probes.entry(place).or_insert_with(|| Probe {
                pod,
                vitals: Vitals::default(),
                quorum: None,
                began: 0,
                waiting: false,
            });
        }
    }

    async fn refresh(&self) {
        let since = self.model.borrow().now;
        loop {
            let mut stale = false;
            for (place, probe) in &mut self.senses.borrow_mut().probes {
                if probe.vitals.state() == MemberState::Healthy && probe.vitals.began() < Some(self.instant(since)) {
                    self.probe(&self.model.borrow(), *place, probe, true);
                    stale |= probe.waiting && probe.vitals.state() == MemberState::Healthy;
                }
            }
            if !stale {
                return;
            }
            self.sleep(500).await;
        }
    }

    async fn sleep(&self, time: u64) {
        let until = self.model.borrow().now + time;
        poll_fn(|_| {
            let mut senses = self.senses.borrow_mut();
            if self.model.borrow().now >= until && !senses.crashed {
                return Poll::Ready(());
            }
            senses.wake_at = senses.wake_at.min(until);
            Poll::Pending
        })
        .await;
    }

    /// Takes a request's time, and says whether the request goes wrong.
    async fn travel(&self) -> bool {
        let time = self.model.borrow_mut().rng.u64(5..60);
        self.sleep(time).await;
        self.model.borrow_mut().rng.u8(..100) < self.network.borrow().unreliability
    }

    /// A request that may be lost on the way there, or its reply on the way back.
    async fn request(
        &self,
        what: impl fmt::Debug,
        change: impl FnOnce(&mut Model) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let goes_wrong = self.travel().await;
        let outcome = {
            let (mut model, mut network, mut senses) =
                (self.model.borrow_mut(), self.network.borrow_mut(), self.senses.borrow_mut());
            if goes_wrong && model.rng.bool() {
                return Err(lost());
            }
            let outcome = change(&mut model);
            let name = senses.name;
            model.note(|| {
                format!(
                    "{name}: {what:?}{}",
                    outcome.as_ref().err().map_or(String::new(), |failure| format!(" -> {failure:?}"))
                )
            });
            network.writes += 1;
            senses.crashed |= network.crash_after == Some(network.writes) || (goes_wrong && model.rng.u8(..3) == 0);
            if goes_wrong { Err(lost()) } else { outcome }
        };
        self.sleep(0).await;
        outcome
    }

    fn observed(&self) -> Observed {
        let (api, senses) = (&self.seen, self.senses.borrow());
        let member = |place: &Ordinal| {
            let pod = api.pods.get(place).map(|pod| plan::Pod {
                boot: pod.boot.clone(),
                gate: pod.gate,
                labels: pod.labels,
                adopted: true,
                node: pod.node.map(|n| plan::Node {
                    name: ["a", "b", "c", "d"][n].into(),
                    zone: None,
                    cordoned: api.nodes[n].cordoned,
                }),
                process: pod.process,
                ready: pod.ready,
                terminating: pod.terminating,
                finished: false,
                blocked: None,
                replace: pod.replace,
                outdated: pod.template != api.template,
                distrusts: false,
                unprompted: false,
                quota: 8 << 30,
            });
            let claim = api.claims.get(place).map(|c| plan::Claim {
                token: c.token.clone(),
                mark: c.mark,
                bound: c.node.is_some(),
                terminating: c.terminating,
                size: 0,
                fit: if c.class == api.class { Fit::Fits } else { Fit::Replace },
            });
            let vitals = senses.probes.get(place).map(|probe| probe.vitals.clone());
            (*place, plan::Member { pod, claim, vitals, furnished: api.fixtures.members.contains(place) })
        };
        let proofs = senses
            .probes
            .values()
            .filter(|probe| probe.vitals.proof().is_some())
            .filter_map(|probe| probe.quorum.as_ref());
        let spare_token = self.model.borrow_mut().serial().to_string();
        Observed {
            names: Names { namespace: "n".into(), cluster: "m".into() },
            wanted: api.wanted.clone(),
            record: api.record.as_ref().map(|(record, _)| record.clone()),
            founded_before: api.status_has_id,
            members: api
                .claims
                .keys()
                .chain(api.pods.keys().filter(|place| !api.claims.contains_key(place)))
                .map(member)
                .collect(),
            quorum: proofs.max_by_key(|(time, _)| *time).map(|(_, quorum)| quorum.clone()),
            brake: senses.cache.nodes.iter().all(|node| node.lost).then_some("no node is Ready"),
            fixtures_due: fixtures(api).is_some_and(|wanted| wanted != api.fixtures),
            min_available: api.fixtures.min_available,
            auth: plan::Auth::Settled,
            rotating: None,
            defragmenting: senses.defragmenting_until > self.model.borrow().now,
            audit: self.audit(&senses),
            taken: Vec::new(),
            spare_token,
        }
    }

    fn audit(&self, senses: &Senses) -> Option<Verdict> {
        let model = self.model.borrow();
        let seats = &self.seen.record.as_ref()?.0.seats;
        let unflagged = |voter: &&etcd::Entry| seats.get(&voter.place).is_none_or(|seat| !seat.corrupt);
        let digest = |voter: &etcd::Entry| {
            senses.probes.get(&voter.place)?.vitals.proof()?;
            let hash = if model.diverged.contains(&voter.place) { voter.place + 1 } else { 0 };
            Some((MemberId(voter.id), Digest::Of { hash, compacted: 0 }))
        };
        consistency::verdict(
            &model
                .etcd
                .voters()
                .filter(unflagged)
                .map(digest)
                .collect::<Option<Vec<_>>>()
                .filter(|_| !model.diverged.is_empty())?,
        )
    }

    fn evict(&self, model: &mut Model, place: Ordinal) -> Result<(), Failure> {
        self.pod(model, place)?;
        if !model.may_evict(place) {
            return Err(Failure::NotYet(Reason::new("AwaitingBudget", "")));
        }
        model.judge_restart(place);
        model.terminate(place);
        Ok(())
    }

    fn defragment(&self, place: Ordinal) {
        let model = &mut *self.model.borrow_mut();
        let until = model.now + model.rng.u64(1000..90_000);
        model.note(|| format!("{place} defragments until {}", until / 1000));
        model.fragmented.remove(&place);
        model.containers.entry(place).and_modify(|container| container.busy_until = until);
        let mut senses = self.senses.borrow_mut();
        senses.defragmenting_until = until;
    }

    /// The Pod of the latest look, if it is still there.
    fn pod<'m>(&self, model: &'m mut Model, place: Ordinal) -> Result<&'m mut model::Pod, Failure> {
        model
            .api
            .pods
            .get_mut(&place)
            .filter(|pod| self.seen.pods.get(&place).is_some_and(|seen| seen.uid == pod.uid))
            .ok_or(Failure::Stale)
    }

    fn claim<'m>(&self, model: &'m mut Model, place: Ordinal) -> Result<&'m mut model::Claim, Failure> {
        model
            .api
            .claims
            .get_mut(&place)
            .filter(|claim| self.seen.claims.get(&place).is_some_and(|seen| seen.uid == claim.uid))
            .ok_or(Failure::Stale)
    }

    fn delete_claim(&self, model: &mut Model, place: Ordinal) -> Result<(), Failure> {
        self.claim(model, place)?.terminating = true;
        model.judge_claim_deletion(place);
        Ok(())
    }

    fn delete_pod(&self, model: &mut Model, place: Ordinal) -> Result<(), Failure> {
        self.pod(model, place)?;
        model.judged("deleting a Pod", model.now, |model| model.terminate(place));
        Ok(())
    }

    fn do_chore(&self, model: &mut Model, chore: &Chore) -> Result<(), Failure> {
        let (record, _) = self.seen.record.as_ref().ok_or(Failure::Stale)?;
        match chore.clone() {
            Chore::Furnish => model.api.fixtures = fixtures(&self.seen).ok_or(Failure::Stale)?,
            Chore::CreateClaim(place, _) if !model.api.claims.contains_key(&place) => {
                let claim = model::Claim {
                    uid: model.serial(),
                    token: record.token.clone(),
                    class: self.seen.class,
                    mark: None,
                    node: None,
                    terminating: false,
                };
                model.api.claims.insert(place, claim);
            }
            Chore::CreatePod(place, boot) if !model.api.pods.contains_key(&place) => {
                let gate = if matches!(boot, Boot::Found(_)) { Gate::Closed } else { Gate::None };
                let (uid, labels, process) = (model.serial(), Default::default(), Process::Starting);
                let pod = model::Pod {
                    uid,
                    boot,
                    gate,
                    labels,
                    node: None,
                    process,
                    ready: false,
                    terminating: false,
                    replace: false,
                    template: self.seen.template,
                };
                model.api.pods.insert(place, pod);
            }
            Chore::CreateClaim(..) | Chore::CreatePod(..) => return Err(Failure::Stale),
            Chore::MarkClaim(place) => self.claim(model, place)?.mark = record.cluster_id.zip(record.seats[&place].id),
            Chore::DeleteClaim(place) => self.delete_claim(model, place)?,
            Chore::SetBoot(place, boot) => {
                let pod = self.pod(model, place)?;
                if boot != Boot::Fused && *pod != self.seen.pods[&place] {
                    return Err(Failure::Stale);
                }
                pod.boot = boot;
            }
            Chore::PassGate(place) => self.pod(model, place)?.gate = Gate::Passed,
            Chore::Label(place, labels) => self.pod(model, place)?.labels = labels,
            Chore::GrowClaim(_) | Chore::Prompt(_) => unreachable!("the model never calls for {chore:?}"),
            Chore::DeletePod(place) => {
                model.checker.last_fault = model.now;
                if !self.seen.wanted.hibernate {
                    model.checker.fail("a running Pod was deleted");
                }
                self.delete_pod(model, place)?;
            }
            Chore::PurgePod(place) => {
                self.delete_pod(model, place)?;
                if model.checker.opened && model.entry(place).is_some_and(|entry| !entry.learner) {
                    model.checker.fail(format!("the Pod of the voter {place} was force-deleted"));
                }
                model.api.pods.remove(&place);
            }
        }
        Ok(())
    }

    async fn call(&self, call: Call, via: Ordinal) -> Result<(), Failure> {
        let mut goes_wrong = self.travel().await;
        if self.model.borrow_mut().rng.bool() {
            let mut network = self.network.borrow_mut();
            network.sprung = network.ambush.take();
            goes_wrong |= network.sprung.is_some();
        }
        let sent = self.model.borrow().now;
        let reaches = {
            let (model, network) = (self.model.borrow(), self.network.borrow());
            model.entry(via).is_some_and(|entry| model.life(&entry) == Life::Up)
                && !network.blind
                && !network.unseen.contains(&via)
        };
        if reaches && !goes_wrong {
            return self.request(call, |model| land(model, call, sent)).await;
        }
        if reaches {
            let mut model = self.model.borrow_mut();
            model.note(|| format!("{call:?} is held up"));
            self.network.borrow_mut().late.push((sent + model.rng.u64(500..9000), sent, call));
        }
        self.sleep(5000).await;
        Err(lost())
    }
}

fn listed(entry: &etcd::Entry) -> plan::Entry {
    let ordinal = Some(entry.place).filter(|place| *place != STRANGER);
    let peer_urls = ordinal.map_or_else(|| vec![format!("https://x-{STRANGER}.x")], |_| Vec::new());
    plan::Entry { id: MemberId(entry.id), ordinal, learner: entry.learner, peer_urls }
}

pub fn land(model: &mut Model, call: Call, sent: u64) -> Result<(), Failure> {
    let (mut etcd, id) = (model.etcd.clone(), model.serial());
    let life = &|entry: &etcd::Entry| model.life(entry);
    let outcome = match call {
        Call::AddLearner(place) => etcd.add_learner(id, place, life),
        Call::Promote(MemberId(id)) => etcd.promote(id, life),
        Call::Remove(MemberId(id)) => etcd.remove(id, life),
    };
    let removed = model.etcd.voters().find(|voter| !etcd.entries.iter().any(|entry| entry.id == voter.id)).copied();
    let removed = removed.map(|voter| (voter, model.has_data(&voter)));
    model.judged(&format!("{call:?}"), sent, |model| model.etcd = etcd);
    if let Some((voter, had_data)) = removed {
        model.judge_removal(voter, had_data, sent);
    }
    match outcome {
        Ok(()) | Err(Refusal::Done) => Ok(()),
        Err(Refusal::NoAnswer) => Err(lost()),
        Err(refusal) => Err(Failure::NotYet(Reason::new("AwaitingEtcd", format!("{refusal:?}")))),
    }
}

impl World for Operator {
    fn now(&self) -> Instant {
        self.instant(self.model.borrow().now)
    }

    async fn look(&mut self, sight: Sight) -> Result<Observed, Failure> {
        if sight == Sight::Cached {
            self.seen = Rc::new(self.senses.borrow().cache.clone());
            self.generation = self.seen.generation;
        } else {
            let first_failed = self.travel().await;
            let record = self.model.borrow().api.record.clone();
            if self.travel().await || first_failed {
                return Err(lost());
            }
            self.seen = Rc::new(Api { record, ..self.model.borrow().api.clone() });
            if self.seen.generation != self.generation {
                return Err(Failure::Stale);
            }
        }
        self.aim();
        if sight == Sight::Probed {
            self.refresh().await;
        }
        Ok(self.observed())
    }

    async fn is_free(&self, _: Ordinal) -> Result<bool, Failure> {
        Ok(true)
    }

    async fn chore(&self, chore: &Chore) -> Result<(), Failure> {
        self.request(chore, |model| self.do_chore(model, chore)).await
    }

    async fn write(&self, record: &Record) -> Result<(), Failure> {
        let version = |api: &Api| api.record.as_ref().map(|(_, version)| *version);
        let write = |model: &mut Model| {
            if version(&model.api) != version(&self.seen) && Guard::Fence.on() {
                return Err(Failure::Stale);
            }
            model.api.record = Some((record.clone(), model.serial()));
            model.api.status_has_id |= record.is_founded();
            Ok(())
        };
        self.request(Summary(record), write).await
    }

    async fn act(&self, act: &Act) -> Result<(), Failure> {
        match *act {
            Act::Call { call, via } => self.call(call, via).await,
            Act::MoveLeader { to, .. } => {
                let hand_over = |model: &mut Model| {
                    model.leader = model.leader.and(Some(to.0));
                    Ok(())
                };
                self.request(act, hand_over).await
            }
            Act::Kill(place) => self.request(act, |model| self.delete_pod(model, place)).await,
            Act::Evict(place) => self.request(act, |model| self.evict(model, place)).await,
            Act::Defragment(place) => {
                self.defragment(place);
                Ok(())
            }
            Act::Downgrade { .. } | Act::Compact { .. } | Act::Disarm { .. } | Act::SetAuth { .. } => {
                unreachable!("the model never calls for {act:?}")
            }
            Act::DeleteClaim(place) => self.request(act, |model| self.delete_claim(model, place)).await,
        }
    }

    async fn announce(&self, event: &Reason) {
        self.model.borrow_mut().note(|| format!("   {}", event.message));
    }

    fn complain(&self, _: &Reason, _: Duration) {}
}
