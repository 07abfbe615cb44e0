//! Founding, noticing, healing, growing and restarting.

use std::{fs, time::Instant};

use crate::{figures::*, floor::Bare, harness::*, subject::Subject};

const LIMIT: u64 = 400;
const NOTICE_LIMIT: u64 = 60;
const HEAL_LIMIT: u64 = 180;

fn at_once<T: Sync>(items: &[T], each: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| items.iter().for_each(|item| drop(scope.spawn(|| each(item)))));
}

pub fn start() {
    for (count, runs) in [(1, runs()), (10, runs().min(3))] {
        // By turns, so that whatever else the machine is doing falls on both alike.
        let mut subject = None;
        let rows = (0..runs).map(|round| {
            if count > 1 {
                subject = None;
            }
            let subject = subject.get_or_insert_with(Subject::new);
            let mut bare: Vec<_> =
                (0..count).map(|n| Bare { namespace: &subject.namespace, name: format!("bare{round}x{n}") }).collect();
            rest_at_random(2.0);
            let began = Instant::now();
            at_once(&bare, Bare::create);
            let floor = until(began, LIMIT, || {
                while bare.pop_if(|bare| bare.is_ready()).is_some() {}
                bare.is_empty()
            });
            subject.clear();
            let mut names: Vec<_> = (0..count).map(|n| format!("run{round}x{n}")).collect();
            rest_at_random(0.0);
            let began = Instant::now();
            at_once(&names, |name| subject.create(name));
            let ready = until(began, LIMIT, || {
                while names.pop_if(|name| subject.is_ready(name, 3)).is_some() {}
                names.is_empty()
            });
            subject.clear();
            [floor, ready]
        });
        report([&format!("floor for {count} clusters, s"), &format!("apply to Ready for {count} clusters, s")], rows);
    }
}

pub fn faults() {
    let subject = Subject::new();
    let rows = (0..runs()).map(|round| {
        let name = &format!("run{round}");
        let settle = || {
            require(LIMIT, || subject.is_ready(name, 3));
            // etcd takes no membership change for five seconds after a member connects.
            rest_at_random(6.0);
        };
        let victim = |at: usize| subject.pods(name).swap_remove((round + at) % 3);
        let status_differs = |before: &serde_json::Value| subject.object(name)["status"] != *before;
        subject.create(name);
        settle();
        let operator = hosts::container_pid(&subject.operator()).unwrap();
        let [memory, heap] = ["VmRSS", "RssAnon"].map(|field| memory(operator, field).unwrap());

        let (pid, before) = (hosts::container_pid(&victim(0)).unwrap(), subject.object(name)["status"].take());
        let began = Instant::now();
        run(&format!("kill -KILL {pid}"));
        let crash = until(began, NOTICE_LIMIT, || status_differs(&before));
        settle();

        let (ip, before) = (text(&victim(1)["status"]["podIP"]), subject.object(name)["status"].take());
        require(10, || subject.is_routed(&ip));
        // Its own kubelet still reaches it, as on a node that is cut off.
        let others =
            subject.pods(name).into_iter().chain([subject.operator()]).map(|pod| text(&pod["status"]["podIP"]));
        let others = format!("{{{}}}", others.collect::<Vec<_>>().join(","));
        let (began, cut) = (Instant::now(), Cut::between([(&ip, others)]));
        let [noticed, unrouted] = std::thread::scope(|scope| {
            let counted = || {
                if Subject::is_other() {
                    status_differs(&before)
                } else {
                    subject.object(name)["status"]["tally"]["failed"] == 1
                }
            };
            [
                scope.spawn(move || until(began, NOTICE_LIMIT, counted)),
                scope.spawn(|| until(began, NOTICE_LIMIT, || !subject.is_routed(&ip))),
            ]
            .map(|time| time.join().unwrap())
        });
        drop(cut);
        settle();

        let began = Instant::now();
        subject.scale(name, 5);
        let grown = until(began, HEAL_LIMIT, || subject.is_ready(name, 5));
        subject.confirm(name, 5);
        subject.scale(name, 3);
        settle();

        // A wiped leader can rejoin with nobody's help, since the new leader has no record of how far it had got.
        let pod = subject.follower(name);
        let hung = Hung::new(hosts::container_pid(&pod).unwrap());
        fs::read_dir(subject.volume(&pod)).unwrap().for_each(|entry| drop(fs::remove_dir_all(entry.unwrap().path())));
        let began = Instant::now();
        run(&format!("kill -KILL {}", hung.0));
        require(5, || !subject.is_ready(name, 3));
        // A member that restarts empty under its old ID can look well for a moment.
        let mut healed = 0.0;
        let lasting = until(began, HEAL_LIMIT, || {
            let whole = subject.is_ready(name, 3);
            healed = began.elapsed().as_secs_f64();
            whole && until(Instant::now(), 3, || !subject.is_ready(name, 3)).is_infinite()
        });
        let healed = if lasting.is_finite() { healed } else { lasting };
        subject.confirm(name, 3);
        subject.clear();
        [memory, heap, crash, noticed, unrouted, grown, healed]
    });
    report(
        [
            "operator's memory with one cluster, MiB",
            "of which is not mapped from files, MiB",
            "a crashed member in status, s",
            "a black-holed member in status, s",
            "a black-holed member out of the Service, s",
            "3 to 5, s",
            "a wiped member back to three voters, s",
        ],
        rows,
    );
}

pub fn rolling() {
    let subject = Subject::new();
    let bare = Bare { namespace: &subject.namespace, name: "bare".into() };
    bare.create();
    require(LIMIT, || bare.is_ready());
    subject.create("demo");
    let cluster = subject.namespace.find("EtcdCluster", "demo");
    cluster.ready();
    let rows = (0..runs()).map(|round| {
        let quiet = cluster.writer();
        rest_at_random(6.0);
        let (quiet, writer, pods) = (quiet.finish(), cluster.writer(), cluster.pod_uids());
        let floor = timed(|| bare.restart_in_turn());
        drop(writer);
        let (writer, began) = (cluster.writer(), Instant::now());
        let path = format!("/apis/quorate.dev/v1alpha1/namespaces/{}/etcdclusters/demo", subject.namespace.name);
        send("PATCH", &path, &json!({"metadata": {"annotations": {"quorate.dev/restartedAt": round.to_string()}}}));
        let is_new = |pod: &serde_json::Value| !pods.contains(&text(&pod["metadata"]["uid"]));
        let length = until(began, LIMIT, || subject.is_ready("demo", 3) && subject.pods("demo").iter().all(is_new));
        let outcome = writer.finish();
        let number = |value: &serde_json::Value| value.as_f64().unwrap();
        [floor, length, number(&quiet["longestGapMs"]), number(&outcome["longestGapMs"]), number(&outcome["failed"])]
    });
    report(
        [
            "three bare Pod restarts, s",
            "a rolling restart, s",
            "longest write gap at rest, ms",
            "longest write gap in it, ms",
            "failed writes in it",
        ],
        rows,
    );
}
