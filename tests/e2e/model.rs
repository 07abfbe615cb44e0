//! Holds the simulator's model of membership to real etcd: the same steps must have the same outcomes on both.

use std::{collections::BTreeMap, thread, time::Duration};

use serde_json::Value;

use self::{
    Step::*,
    rules::{Entry, Life, Membership, Refusal},
};
use crate::harness::{
    hosts::{Etcd, Process, address, etcdctl},
    *,
};

#[path = "../../src/sim/etcd.rs"]
mod rules;

/// Calls go through member 0, which leads.
#[derive(Clone, Copy, Debug)]
enum Step {
    Add(u32),
    Promote(u32),
    Remove(u32),
    Start(u32),
    Kill(u32),
    Hang(u32),
}

fn refusal(error: &str) -> Refusal {
    let known = [
        ("unhealthy cluster", Refusal::Unhealthy),
        ("not enough started members", Refusal::NotEnoughStarted),
        ("too many learner", Refusal::TooManyLearners),
        ("in sync with leader", Refusal::NotInSync),
        ("can only promote a learner member", Refusal::Done),
        ("already exist", Refusal::Done),
        ("member not found", Refusal::Done),
        ("deadline exceeded", Refusal::NoAnswer),
        ("timed out", Refusal::NoAnswer),
    ];
    known.into_iter().find(|(words, _)| error.contains(words)).unwrap_or_else(|| panic!("{error}")).1
}

fn play(namespace: &Namespace, minor: &str, size: u32, steps: &[Step]) {
    let mut etcd = Etcd::plain(namespace, minor, size as usize);
    etcd.ips.extend([address(), address(), address()]);
    etcd.members.resize_with(etcd.ips.len(), || None);
    let ips = etcd.ips.clone();
    let ask = |arguments: &str| {
        attempt(&mut etcdctl(&format!("--endpoints {}:2379 --command-timeout 4s {arguments}", ips[0])), "")
    };
    let listed = || ask("member list --consistency s").unwrap();
    let (mut ids, mut lives, mut hung) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    let mut learn_ids = || {
        let place = |line: &str| ips.iter().position(|ip| line.contains(&format!("//{ip}:2380"))).unwrap() as u32;
        ids.extend(listed().lines().map(|line| (place(line), line.split(',').next().unwrap().to_owned())));
        ids.clone()
    };
    // etcd trusts a peer only after five seconds of connection.
    let settle = || thread::sleep(Duration::from_secs(7));
    eventually("it has a quorum", || ask("put key value").is_ok());
    settle();
    let everyone: Vec<_> = ips[..size as usize].iter().map(|ip| format!("{ip}:2379")).collect();
    attempt(&mut etcdctl(&format!("--endpoints {} move-leader {}", everyone.join(","), learn_ids()[&0])), "").unwrap();
    let founder = |place| Entry { id: u64::from(place), place, learner: false, started: true };
    let mut model = Membership { entries: (0..size).map(founder).collect() };
    lives.extend((0..size).map(|place| (place, Life::Up)));

    for (at, &step) in steps.iter().enumerate() {
        let (ids, now) = (learn_ids(), lives.clone());
        let life = &|entry: &Entry| now.get(&entry.place).copied().unwrap_or(Life::Down);
        let (real, modelled) = match step {
            Add(n) => (
                ask(&format!("member add m{n} --learner --peer-urls http://{}:2380", ips[n as usize])),
                model.add_learner(n.into(), n, life),
            ),
            Promote(n) => (ask(&format!("member promote {}", ids[&n])), model.promote(n.into(), life)),
            Remove(n) => (ask(&format!("member remove {}", ids[&n])), model.remove(n.into(), life)),
            Start(n) => {
                let peers: Vec<_> = model
                    .entries
                    .iter()
                    .map(|it| format!("m{}=http://{}:2380", it.place, ips[it.place as usize]))
                    .collect();
                let line = format!("{} --initial-cluster-state existing", etcd.line(n as usize, &peers.join(",")));
                etcd.members[n as usize] =
                    Some(Process::start(&mut command(&line), &namespace.dir.join("joiners.log")));
                eventually("it has started", || listed().contains(&format!("started, m{n},")));
                model.entries.iter_mut().for_each(|entry| entry.started |= entry.place == n);
                lives.insert(n, Life::Up);
                settle();
                continue;
            }
            Kill(n) => {
                (etcd.members[n as usize], _) = (None, lives.insert(n, Life::Down));
                thread::sleep(Duration::from_secs(1));
                continue;
            }
            Hang(n) => {
                hung.push(etcd.hang(n as usize));
                lives.insert(n, Life::Hung);
                continue;
            }
        };
        let real = real.map(drop).map_err(|error| refusal(&error));
        assert_eq!(real, modelled, "etcd {minor}, step {at} of {steps:?}");
    }
    let life = &|entry: &Entry| lives.get(&entry.place).copied().unwrap_or(Life::Down);
    let members: Value = ask("member list --consistency s -w json").unwrap().parse().unwrap();
    let voters = items(&members["members"]).iter().filter(|member| member["isLearner"] != true).count();
    assert_eq!(
        (ask("put key value").is_ok(), voters),
        (model.has_quorum(life), model.voters().count()),
        "etcd {minor}, {steps:?}"
    );
}

#[test]
fn the_model_of_membership_agrees_with_real_etcd() {
    let namespace = Namespace::with("model", "replicaCount=0");
    let sequences: [(u32, &[Step]); 4] = [
        (
            1,
            &[
                Add(1),
                Add(1),
                Add(2),
                Promote(1),
                Start(1),
                Promote(1),
                Promote(1),
                Add(2),
                Remove(2),
                Remove(2),
                Remove(1),
            ],
        ),
        // A dead voter must go before a learner may come, and a live one may not go in its place.
        (3, &[Kill(2), Add(3), Remove(1), Remove(2), Add(3), Start(3), Kill(3), Promote(3)]),
        // etcd counts a hung peer as alive, and so lets go of the quorum.
        (3, &[Hang(2), Remove(1)]),
        (5, &[Kill(4), Add(5), Remove(5), Kill(3), Add(5), Remove(3), Add(5)]),
    ];
    for minor in ["3.5", "3.7"] {
        thread::scope(|scope| {
            sequences.iter().for_each(|(size, steps)| drop(scope.spawn(|| play(&namespace, minor, *size, steps))))
        });
    }
}
