//! Backups beside `etcdctl snapshot save`, and restores.

use std::{fs, time::Instant};

use serde_json::Value;

use crate::{
    figures::*,
    harness::{stores::Store, *},
};

/// Seconds by the Job's own clock, seconds from apply to Ready, and the worker's peak memory.
fn back_up(cluster: &Cluster, name: &str, to: &Value) -> [f64; 3] {
    let (backup, began) = (cluster.start_backup(name, to), Instant::now());
    let is_worker = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| {
            String::from_utf8_lossy(&line).contains(&cluster.namespace.name)
                && line.starts_with(b"/usr/local/bin/quorate\0worker")
        })
    };
    let (mut worker, mut peak) = (None, 0.0);
    let whole = until(began, 600, || {
        let pids = || fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        worker = worker.or_else(|| pids().find(is_worker));
        peak = worker.and_then(|pid| memory(pid, "VmHWM")).unwrap_or(peak);
        backup.status()["finishedAt"].is_string()
    });
    backup.finishes();
    [text(&backup.status()["duration"]).trim_end_matches('s').parse().unwrap(), whole, peak]
}

fn first_write(cluster: &Cluster, restore: impl FnOnce()) -> f64 {
    let (old, began) = (cluster.status()["clusterId"].take(), Instant::now());
    restore();
    until(began, 600, || {
        cluster.status()["clusterId"] != old && cluster.try_etcdctl("put key value --command-timeout 300ms").is_ok()
    })
}

pub fn run() {
    let runs = runs().min(3);
    for megabytes in setting("MEGABYTES", &[100, 1000]) {
        let namespace = Namespace::whole_lab("bench");
        let (folder, s3) = (stores::claim(&namespace), Store::s3(&namespace));
        let cluster = namespace.ready_cluster(json!({"version": etcd_version("3.6"), "replicas": 1}));
        cluster.fill(megabytes);
        let rows = (0..runs).map(|round| {
            let file = folder.join("stock.db");
            let stock = timed(|| {
                drop(cluster.try_etcdctl(&format!("snapshot save {} --command-timeout 10m", file.display())).unwrap())
            });
            fs::remove_file(file).unwrap();
            let claim = back_up(&cluster, &format!("claim{round}"), &json!({"claim": "backups"}));
            let store = back_up(&cluster, &format!("s3-{round}"), &s3.to);
            [stock, claim[0], claim[1], claim[2], store[0], store[2]]
        });
        println!("{megabytes} MB:");
        report(
            [
                "etcdctl snapshot save, s",
                "backup to a claim, s",
                "the same from apply to Ready, s",
                "its peak MiB",
                "backup to S3, s",
                "its peak MiB",
            ],
            rows,
        );
        let rows = (0..runs).map(|round| {
            [first_write(&cluster, || drop(cluster.restore(&format!("r{round}"), json!({"backup": "claim0"}))))]
        });
        report(["restore from a claim, apply to first write, s"], rows);
    }

    let rows = (0..runs).map(|_| {
        let (namespace, _mend) = (Namespace::whole_lab("bench"), mend_nodes());
        let cluster = namespace.ready_cluster(json!({"version": etcd_version("3.6")}));
        cluster.etcdctl("put key value");
        ["n2", "n3"].iter().for_each(|node| drop(crate::harness::run(&format!("lab stop {node}"))));
        cluster.awaits("Available", &["False QuorumLost"]);
        let spec = json!({"cluster": "demo", "replaces": cluster.status()["clusterId"], "from": {"survivor": {}}, "assumeStopped": true});
        [first_write(&cluster, || drop(namespace.resource("EtcdRestore", "recover", spec)))]
    });
    report(["survivor restore, apply to first write, s"], rows);
}
