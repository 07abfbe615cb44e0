//! Overlapping faults under clients whose history must be linearizable. `make chaos FAULTS=200 SEED=7` runs it longer.
//!
//! The seed fixes which faults come, when, and for how long. The faults alone never destroy a majority's data.

use std::{
    any::Any,
    collections::BTreeMap,
    fs,
    time::{Duration, Instant},
};

use serde_json::Value;

use self::Fault::*;
use crate::harness::{hosts::Process, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Hang,
    Wipe,
    /// Unlike a wipe, this proves no loss, so the member is replaced only after `repair.after`.
    Garble,
    DeletePod,
    StopNode,
    CutNode,
    Drain,
    KillOperator,
    CutOperator,
    Scale,
    Upgrade,
}

const DECK: [Fault; 13] =
    [Kill, Kill, Hang, Hang, Wipe, DeletePod, StopNode, CutNode, Drain, KillOperator, CutOperator, Scale, Upgrade];

struct Chaos<'a> {
    cluster: &'a Cluster<'a>,
    /// Each ends when it is dropped.
    running: Vec<(Instant, Fault, Box<dyn Any>)>,
}

impl Chaos<'_> {
    fn is_running(&self, faults: &[Fault]) -> bool {
        self.running.iter().any(|(_, fault, _)| faults.contains(fault))
    }

    fn pass_time(&mut self, time: Duration) {
        let until = Instant::now() + time;
        while Instant::now() < until {
            self.running.retain(|(ends, ..)| *ends > Instant::now());
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Absent if there is nothing for it to strike just now.
    fn inflict(&self, fault: Fault, pick: usize) -> Option<Box<dyn Any>> {
        let (cluster, namespace, members) = (self.cluster, self.cluster.namespace, self.cluster.members());
        let member = &members[pick % members.len()];
        // The clients' route to the Service is through n1.
        let (pid, node) = (|| hosts::container_pid(&cluster.pod(member)), ["n2", "n3"][pick % 2]);
        let kill = |pid: u32| attempt(&mut command(&format!("kill -KILL {pid}")), "").ok();
        let operator =
            || namespace.operators().into_iter().find(|pod| pod["metadata"]["name"] == namespace.lease_holder());
        let spec = cluster.object()["spec"].take();
        Some(match fault {
            Kill => Box::new(kill(pid()?)?),
            Hang => Box::new(Hung::attempt(pid()?)?),
            Wipe | Garble => {
                // Asked of the members themselves, since the operator may be down and its status old.
                let health = cluster.try_etcdctl("endpoint health --cluster --command-timeout 2s");
                let voters = cluster.try_etcdctl("member list --command-timeout 2s").ok()?;
                let is_voter = voters.lines().any(|line| line.contains(&format!(" {member}, ")));
                (health.is_ok() && is_voter && voters.lines().count() >= 3 && !voters.contains(", true"))
                    .then_some(())?;
                let hung = Hung::attempt(pid()?)?;
                let data = cluster.volume(member).join("data");
                if fault == Wipe {
                    fs::remove_dir_all(data)
                } else {
                    fs::write(data.join("member/snap/db"), [7; 1 << 16])
                }
                .unwrap();
                Box::new(kill(hung.0))
            }
            DeletePod => Box::new(
                attempt(&mut command(&format!("kubectl -n {} delete pod {member} --wait=false", namespace.name)), "")
                    .ok()?,
            ),
            StopNode | CutNode if self.is_running(&[StopNode, CutNode]) => return None,
            StopNode => {
                run(&format!("lab stop {node}"));
                Box::new(Undo(format!("lab start {node}")))
            }
            CutNode => Box::new(Cut::between([(node, "0.0.0.0/0")])),
            Drain => {
                let mut drain = command(&format!("kubectl drain {node} --pod-selector quorate.dev/cluster=demo"));
                Box::new((
                    Process::start(&mut drain, &namespace.dir.join("drains")),
                    Undo(format!("kubectl uncordon {node}")),
                ))
            }
            KillOperator => {
                let pod = operator()?;
                kill(hosts::container_pid(&pod)?)?;
                // Or the kubelet would soon wait minutes before it starts the container again.
                Box::new(run(&format!(
                    "kubectl -n operators delete pod {} --wait=false",
                    text(&pod["metadata"]["name"])
                )))
            }
            CutOperator => {
                let from = ["10.89.0.1".into(), cluster.ip(member)]
                    .into_iter()
                    .filter(|ip: &String| !ip.is_empty())
                    .nth(pick / 2 % 2)?;
                Box::new(Cut::between([(operator()?["status"]["podIP"].as_str()?, from)]))
            }
            Scale => {
                Box::new(cluster.try_edit(json!({"replicas": if spec["replicas"] == 3 { 5 } else { 3 }})).unwrap())
            }
            Upgrade => {
                let minor = if text(&spec["version"]).starts_with("3.6") { "3.7" } else { "3.6" };
                Box::new(cluster.try_edit(json!({"version": etcd_version(minor)})).unwrap())
            }
        })
    }

    /// By etcd's own word.
    fn is_as_asked(&self) -> bool {
        let (cluster, spec) = (self.cluster, &self.cluster.object()["spec"]);
        let Ok(members) = cluster.try_etcdctl("endpoint status --cluster -w json") else { return false };
        let members: Value = members.parse().unwrap();
        let is_right =
            |member: &&Value| member["Status"]["version"] == spec["version"] && member["Status"]["isLearner"] != true;
        spec["replicas"] == items(&members).iter().filter(is_right).count()
            && spec["replicas"] == items(&members).len()
            && cluster.try_etcdctl("endpoint health --cluster").is_ok()
    }

    /// Ends every fault and gives the operator time, so that the next ones find a cluster to hurt.
    fn calm(&mut self) {
        self.running.clear();
        // The kubelet waits up to five minutes to restart a container that has been killed again and again.
        let began = Instant::now();
        while !(self.cluster.condition("Ready").starts_with("True") && self.is_as_asked()) {
            assert!(began.elapsed() < Duration::from_mins(8), "it did not become Ready by itself");
            std::thread::sleep(Duration::from_millis(500));
        }
        println!("Ready {:.0?} after the faults ended", began.elapsed());
    }
}

#[test]
fn nothing_acknowledged_is_lost_and_the_history_is_linearizable() {
    let setting = |name, default| std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default);
    let (faults, seed) = (setting("FAULTS", DECK.len() as u64), setting("SEED", 1));
    let namespace = Namespace::whole_lab("chaos");
    namespace.install("replicaCount=2");
    let _mend = mend_nodes();
    let cluster = namespace.ready_cluster(json!({"version": etcd_version("3.6"), "repair": {"after": "20s"}}));
    let clients = Writer::running("load linearize", cluster.env("client"));

    let (mut rng, began) = (fastrand::Rng::with_seed(seed), Instant::now());
    let (mut chaos, mut dealt) = (Chaos { cluster: &cluster, running: Vec::new() }, BTreeMap::<Fault, u64>::new());
    while dealt.values().sum::<u64>() < faults {
        assert!(began.elapsed().as_secs() < 600 + 30 * faults, "it is taking too long");
        let mut deck = DECK;
        rng.shuffle(&mut deck);
        // A wipe needs a whole cluster, which it is surest to find first.
        deck.sort_by_key(|fault| *fault != Wipe);
        if dealt.get(&Wipe) > dealt.get(&Garble) {
            deck[0] = Garble;
        }
        for fault in deck {
            let (pick, lasts, pause) = (rng.usize(..1000), rng.u64(2..30), rng.u64(500..5000));
            let Some(running) = chaos.inflict(fault, pick).or_else(|| chaos.inflict(fault, pick + 1)) else { continue };
            println!("{:4}s {fault:?} {pick}, for {lasts} s", began.elapsed().as_secs());
            chaos.running.push((Instant::now() + Duration::from_secs(lasts), fault, running));
            *dealt.entry(fault).or_default() += 1;
            chaos.pass_time(Duration::from_millis(pause));
        }
        chaos.calm();
    }

    let outcome = clients.finish();
    println!("{dealt:?} in {:.0?}\n{outcome}", began.elapsed());
    assert_eq!((&outcome["history"], &outcome["withPlantedStaleRead"]), (&json!("Ok"), &json!("Illegal")));
    assert!(
        faults < 100 || DECK.iter().chain([&Garble]).all(|fault| dealt.contains_key(fault)),
        "a kind was never dealt"
    );
    for count in ["acknowledged", "reads", "writes", "swaps"] {
        assert!(outcome[count].as_u64().unwrap() >= 20 * faults, "too few {count} to prove anything");
    }
    let revision = cluster.etcdctl("put last key -w json").parse::<Value>().unwrap()["header"]["revision"].take();
    let hashes: Value =
        cluster.etcdctl(&format!("endpoint hashkv --cluster --rev {revision} -w json")).parse().unwrap();
    let hash = |member: &Value| member["HashKV"]["hash"].as_u64().unwrap();
    assert!(
        items(&hashes).len() >= 3 && items(&hashes).iter().all(|member| hash(member) == hash(&hashes[0])),
        "{hashes}"
    );
}
